"""What is particular to CuPy arrays. The `backend` fixture runs the shared tests on them."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import iqr

from fsdr_gpu import FSDRSMOTE
from tests.helpers import ADDING, NO_DASHBOARD, SAMPLERS, blobs, host, load_data


def test_dry_bean_stays_in_cupy_and_matches_numpy(cupy):
    X, names = load_data("dry_bean")
    y = np.unique(names, return_inverse=True)[1]
    on_device, on_host = FSDRSMOTE(random_state=0), FSDRSMOTE(random_state=0)

    X_out, y_out = on_device.fit_resample(cupy.asarray(X), cupy.asarray(y))

    expected_X, expected_y = on_host.fit_resample(X, y)
    assert (type(X_out), type(y_out)) == (cupy.ndarray, cupy.ndarray)
    assert_array_equal(X_out[: len(X)].get(), X, strict=True)
    assert_array_equal(y_out.get(), expected_y, strict=True)
    assert np.bincount(expected_y).tolist() == [3546] * 7
    assert len(on_host.class_models_) == 6
    for label, expected in on_host.class_models_.items():
        model = on_device.class_models_[label]
        assert_array_equal(model.noise_indices.get(), expected.noise_indices)
        assert_array_equal(model.boundary_indices.get(), expected.boundary_indices)
        new = len(X) + np.flatnonzero(expected_y[len(X) :] == label)
        ours, theirs = X_out.get()[new], expected_X[new]
        # The two libraries draw other numbers, so only the distributions can agree. Two seeds
        # of NumPy alone give interquartile ranges that differ by up to 18%.
        assert_allclose(iqr(ours, axis=0), iqr(theirs, axis=0), rtol=0.25)
        assert (abs(ours.mean(axis=0) - theirs.mean(axis=0)) < 0.25 * theirs.std(axis=0)).all()


@pytest.mark.parametrize("backend", ["cupy", "cupy-device"], indirect=True)
@pytest.mark.parametrize(("X_device", "y_device"), [(1, 1), (1, 0), (0, 1)])
@pytest.mark.parametrize("make", SAMPLERS)
def test_arrays_stay_on_a_gpu_that_is_not_current(cupy, backend, make, X_device, y_device):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    X, y = blobs()
    with cupy.cuda.Device(X_device):
        table = cupy.asarray(X)
    with cupy.cuda.Device(y_device):
        labels = cupy.asarray(y)
    sampler = make(random_state=0)

    outputs = [sampler.fit_resample(table, labels)]
    if make in ADDING:
        outputs.append(sampler.sample(5))

    expected = make(random_state=0).fit_resample(backend(X), backend(y))
    assert_array_equal(outputs[0][0].get(), expected[0].get())
    assert_array_equal(outputs[0][1].get(), expected[1].get())
    assert {(rows.device.id, labels.device.id) for rows, labels in outputs} == {
        (X_device, y_device)
    }
    fitted = {**vars(sampler.class_models_[1]), **vars(sampler.provenance_)}.values()
    arrays = [sampler.sample_indices_, *(array for array in fitted if array is not None)]
    assert {array.device.id for array in arrays} == {X_device}
    assert cupy.cuda.Device().id == 0


def test_a_sparse_matrix_is_refused_with_remedies_that_work(cupy, monkeypatch):
    import cupyx.scipy.sparse
    import dask
    import dask.array as da

    # A matrix asks cuSPARSE for a descriptor that nothing here uses, and cupy_on_host has none.
    monkeypatch.setattr("cupyx.cusparse.MatDescriptor.create", lambda: None)
    X, y = blobs()
    matrix = cupyx.scipy.sparse.csr_matrix(scipy.sparse.csr_matrix(X))
    chunked = da.from_delayed(dask.delayed(matrix), matrix.shape, meta=matrix)

    for data in [(matrix, y), (X, matrix), (chunked, y)]:
        with pytest.raises(TypeError, match=r"sparse matrix on a GPU.*\.toarray\(\).*\.get\(\)"):
            FSDRSMOTE().fit_resample(*data)
    assert FSDRSMOTE().fit_resample(matrix.get(), y)[0].shape == (400, 4)


def test_chunks_travel_between_the_processes_of_a_cluster(cupy):
    import dask
    import dask.array as da
    from distributed import Client, LocalCluster

    X, y = blobs((600, 60, 40))
    table = da.from_array(cupy.asarray(X), (100, 4), asarray=False)
    labels = da.from_array(cupy.asarray(y), 150, asarray=False)
    sampler = FSDRSMOTE(random_state=0)
    expected = dask.compute(*sampler.fit_resample(table, labels))

    cluster = LocalCluster(n_workers=2, threads_per_worker=1, **NO_DASHBOARD)
    with cluster, Client(cluster):
        found = dask.compute(*sampler.fit_resample(table, labels))
        X_new, _ = sampler.sample(3, label=2)

    assert {type(array) for array in (*found, X_new)} == {cupy.ndarray}
    assert_array_equal(host(found[0]), host(expected[0]))
    assert_array_equal(host(found[1]), host(expected[1]))
