"""Dask arrays and data frames, on the local scheduler and on a cluster of worker processes."""

import os
import pickle
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, wait
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy import stats

from fsdr_gpu import FSDRSMOTE, SMOTE, RandomOverSampler, RandomSMOTE
from tests.helpers import NO_DASHBOARD, SAMPLERS, SMOTENC, JitteredOverSampler, blobs, host

LAZY = [FSDRSMOTE, SMOTE, RandomSMOTE, RandomOverSampler, JitteredOverSampler, SMOTENC]
X, y = blobs((6000, 300, 200))
N = len(X)


def assert_same_models(sampler, X, y):
    expected = type(sampler)(**sampler.get_params()).fit(X, y)
    assert sampler.sampling_strategy_ == expected.sampling_strategy_
    for label, model in expected.class_models_.items():
        for name, value in vars(model).items():
            if value is not None:
                assert_array_equal(host(getattr(sampler.class_models_[label], name)), host(value))


def unknown_sizes(array):
    return array[da.from_array(np.ones(N, bool), chunks=(array.chunks[0],))]


LAYOUTS = {
    "even": lambda: (da.from_array(X, (1000, 4)), da.from_array(y, 1000)),
    "uneven and empty": lambda: (
        da.from_array(X, ((0, 3, 0, N - 3, 0), 4)),
        da.from_array(y, ((3000, 0, N - 3000),)),
    ),
    "split by column": lambda: (da.from_array(X, (2000, 3)), da.from_array(y, 777)),
    "unknown sizes": lambda: (
        unknown_sizes(da.from_array(X, (900, 2))),
        unknown_sizes(da.from_array(y, 2500)),
    ),
    "labels in memory": lambda: (da.from_array(X, (1000, 4)), y.tolist()),
    "frame and array": lambda: (dd.from_pandas(pd.DataFrame(X), 3), da.from_array(y, 1000)),
    "array and series": lambda: (da.from_array(X, (1000, 4)), dd.from_pandas(pd.Series(y), 4)),
    "frame and series": lambda: (
        dd.from_pandas(pd.DataFrame(X), 3),
        dd.from_pandas(pd.Series(y), 5),
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.filterwarnings("ignore:Computing mixed collections")
def test_any_chunking_gives_the_in_memory_model_and_the_input_first(layout):
    table, labels = LAYOUTS[layout]()
    sampler = FSDRSMOTE(random_state=0)
    X_out, y_out = sampler.fit_resample(table, labels)
    assert type(X_out) is type(table)
    assert_same_models(sampler, X, y)
    X_out, y_out = map(np.asarray, dask.compute(X_out, y_out))
    expected_X, expected_y = FSDRSMOTE(random_state=0).fit_resample(X, y)
    assert_array_equal(X_out[:N], X)
    assert_array_equal(y_out, expected_y)
    assert stats.ks_2samp(X_out[N:], expected_X[N:]).pvalue.min() > 1e-4


@pytest.mark.parametrize("as_frame", [False, True])
def test_drop_noise_removes_the_same_rows_as_in_memory(as_frame):
    sampler = FSDRSMOTE(drop_noise=True, random_state=0)
    lazy = sampler.fit_resample(*LAYOUTS["frame and series" if as_frame else "split by column"]())
    X_out, y_out = map(np.asarray, dask.compute(*lazy))
    expected_X, expected_y = sampler.fit_resample(X, y)
    n_kept = len(expected_y) - sum(sampler.sampling_strategy_.values())
    assert_array_equal(X_out[:n_kept], expected_X[:n_kept])
    assert_array_equal(y_out, expected_y)


def test_one_hot_labels_come_back_one_hot():
    table = dd.from_pandas(pd.DataFrame(X), 3)
    for labels in (da.from_array(np.eye(3)[y], (999, 2)), dd.from_pandas(pd.get_dummies(y), 3)):
        one_hot = FSDRSMOTE().fit_resample(table, labels)[1].compute()
        assert np.asarray(one_hot).sum(axis=0).tolist() == [6000] * 3
    assert one_hot.columns.tolist() == [0, 1, 2]


@pytest.mark.parametrize("index", [np.arange(N) % 50 + 10**6, pd.date_range("2020", periods=N)])
def test_mixed_frames_with_unknown_categories_and_partitions_without_rare_rows(index):
    order = np.argsort(y, kind="stable")
    frame = pd.DataFrame({"x": X[order, 0], "code": np.arange(N) // 100 * 10}, index)
    frame = frame.assign(text="0" + frame["code"].astype(str), label=np.array([*"abc"])[y[order]])
    lazy = dd.from_pandas(frame, chunksize=210, sort=False)
    lazy = lazy.astype({"code": "category", "label": "category"})
    table, labels = lazy.drop(columns="label"), lazy["label"]
    X_out, y_out = FSDRSMOTE(random_state=0).fit_resample(table, labels)

    assert_frame_equal(X_out.partitions[3].compute(), table.partitions[3].compute())
    assert_series_equal(y_out.partitions[3].compute(), labels.partitions[3].compute())
    joined = X_out.assign(label=y_out).compute()
    assert_array_equal(joined["x"][:N], frame["x"])
    assert joined["label"].value_counts().tolist() == [6000] * 3
    assert (joined["code"].dtype, joined.index.dtype) == ("category", frame.index.dtype)
    assert_array_equal(joined["text"], "0" + joined["code"].astype(int).astype(str))
    assert joined["code"][N:].astype(int).min() >= 60_000 // 100
    if frame.index.dtype.kind == "i":
        assert_array_equal(joined.index[N:], 10**6 + 50 + np.arange(len(joined) - N))


def test_object_columns_are_not_turned_into_text():
    with dask.config.set({"dataframe.convert-string": False}):
        table = dd.from_pandas(pd.DataFrame({"x": X[:, 0], "raw": [b"\xff"] * N}), 3)
    X_out, _ = FSDRSMOTE().fit_resample(table, pd.Series(y))
    assert set(X_out["raw"].compute()) == {b"\xff"}


def test_a_lazy_fit_samples_and_pickles_but_has_no_per_row_attributes():
    sampler = FSDRSMOTE(random_state=0).fit(*LAYOUTS["even"]())
    twin, in_memory = pickle.loads(pickle.dumps(sampler)), FSDRSMOTE(random_state=0).fit(X, y)
    assert_array_equal(twin.sample(9, label=2)[0], in_memory.sample(9, label=2)[0])
    sampler.fit_resample(*LAYOUTS["even"]())
    assert sum(len(labels) for _, labels in sampler.iter_batches(5000)) == 11_500
    with pytest.raises(AttributeError, match="held in memory"):
        _ = sampler.sample_indices_


def test_cupy_chunks_stay_on_the_gpu(cupy):
    sampler = FSDRSMOTE(random_state=0)
    table = da.from_array(cupy.asarray(X), (1000, 3), asarray=False)
    X_out, y_out = dask.compute(*sampler.fit_resample(table, da.from_array(cupy.asarray(y), 700)))
    assert isinstance(X_out, cupy.ndarray)
    assert np.bincount(host(y_out)).tolist() == [6000] * 3
    assert_same_models(sampler, cupy.asarray(X), cupy.asarray(y))


def test_problems_surface_at_the_call():
    table, labels = LAYOUTS["even"]()
    with pytest.raises(ValueError, match="6,500 rows but y has 6,499"):
        FSDRSMOTE().fit_resample(table, labels[1:])
    with pytest.raises(TypeError, match="y is a Dask collection but X is not"):
        FSDRSMOTE().fit_resample(X, labels)
    row = np.flatnonzero(y == 2)[-1]
    infinite = da.where(da.arange(N)[:, None] == row, np.inf, table)
    with pytest.raises(ValueError, match=f"Class 2 has an infinite value in row {row}"):
        FSDRSMOTE().fit_resample(infinite, labels)
    with pytest.warns(UserWarning, match="Class True has only one row"):
        FSDRSMOTE().fit_resample(table, np.arange(N) == 7)


@pytest.mark.parametrize("make", [make for make in SAMPLERS if make not in LAZY])
def test_samplers_that_need_the_whole_table_refuse(make):
    with pytest.raises(TypeError, match="cannot take Dask collections"):
        make().fit_resample(*LAYOUTS["even"]())


@pytest.mark.parametrize(
    "prepare",
    [lambda X: X, lambda X: X.fillna(0), lambda X: X[["x0", "x1", "x2"]] * 2],
    ids=["as read", "filled", "few columns"],
)
def test_parquet_partitions_that_dask_merges_stay_paired_with_their_labels(tmp_path, prepare):
    X, y = blobs((2000, 400), 12)
    table = pd.DataFrame(X).add_prefix("x").assign(label=y)
    dd.from_pandas(table, npartitions=24).to_parquet(tmp_path)
    lazy, in_memory = FSDRSMOTE(random_state=0), FSDRSMOTE(random_state=0)
    frame = dd.read_parquet(tmp_path)

    X_out, y_out = lazy.fit_resample(prepare(frame.drop(columns="label")), frame["label"])

    in_memory.fit(prepare(table.drop(columns="label")), y)
    centres = (sampler.class_models_[1].cluster_centers for sampler in (lazy, in_memory))
    np.testing.assert_array_equal(*centres)
    output = X_out.assign(label=y_out).compute()
    assert output["label"].tolist() == [*y, *[1] * 1600]


@pytest.mark.parametrize("index", [np.arange(240), np.arange(240).astype(str)])
def test_labels_with_the_same_index_in_other_partitions_are_refused(index):
    X, y = blobs()
    frame = dd.from_pandas(pd.DataFrame(X, index), npartitions=3, sort=False)
    labels = pd.Series(y, frame.index.compute())

    with pytest.raises(ValueError, match="same labels as that of X, in another order"):
        FSDRSMOTE().fit_resample(frame, labels[::-1].iloc[np.r_[0:80, 160:240, 80:160]])
    unrelated = pd.Series(y, np.arange(240) + 1000)
    assert FSDRSMOTE().fit(frame, unrelated).sampling_strategy_ == {1: 160}


REORDERINGS = {
    "join": lambda frame: frame.drop(columns="label").merge(frame[["id", "label"]], on="id"),
    "shuffle": lambda frame: frame.shuffle("id", ignore_index=True),
    "drop_duplicates": lambda frame: frame.drop_duplicates("id"),
}


@pytest.mark.parametrize("step", REORDERINGS)
def test_rows_keep_their_labels_after_a_step_that_reorders_them(tmp_path, step):
    X, y = blobs((2000, 400), 8)
    table = pd.DataFrame(X + 100 * y[:, None]).add_prefix("x").assign(id=range(len(y)), label=y)
    dd.from_pandas(table, npartitions=12).to_parquet(tmp_path)
    frame = REORDERINGS[step](dd.read_parquet(tmp_path))

    X_out, y_out = FSDRSMOTE().fit_resample(frame.drop(columns="label"), frame["label"])

    output = X_out.assign(label=y_out).compute()
    assert output["label"].sum() == 2000
    np.testing.assert_array_equal(output["x0"] > 50, output["label"])


def loaded_anew(change):
    """Lazy X and y from one loader, which draws its rows afresh on each call."""
    X, y = blobs((2000, 400))
    X, rng = X + 100 * y[:, None], np.random.default_rng(0)
    table = dask.delayed(lambda: change(rng, np.column_stack([X, y])))()
    table = da.from_delayed(table, (len(y), 5), float)
    return table[:, :4], table[:, 4]


def test_rows_keep_their_labels_when_a_loader_shuffles():
    lazy = loaded_anew(np.random.Generator.permutation)
    X, y = dask.compute(*FSDRSMOTE().fit_resample(*lazy))
    np.testing.assert_array_equal(X[:, 0] > 50, y)


@pytest.mark.parametrize(
    ("change", "what"),
    [
        (np.random.Generator.permutation, "order of rows"),
        (lambda rng, table: rng.choice(table, len(table)), "class counts"),
    ],
)
def test_input_that_changes_is_refused_where_that_would_give_a_wrong_result(change, what):
    with pytest.raises(ValueError, match=f"The {what} changed"):
        dask.compute(*FSDRSMOTE(drop_noise=True).fit_resample(*loaded_anew(change)))


class TestOnACluster:
    @pytest.fixture(scope="class")
    @classmethod
    def client(cls):
        options = {"host": "127.0.0.1", "memory_limit": "1GB", **NO_DASHBOARD}
        cluster = LocalCluster(n_workers=2, threads_per_worker=1, **options)
        with cluster, Client(cluster) as client:
            yield client

    @pytest.mark.parametrize("make", [make for make in LAZY if make is not RandomOverSampler])
    @pytest.mark.parametrize("layout", ["split by column", "frame and series"])
    def test_same_model_same_bits_and_no_partition_repeats_another(self, client, make, layout):
        sampler = make(random_state=0)
        X_out, _ = sampler.fit_resample(*LAYOUTS[layout]())
        assert_same_models(sampler, X, y)
        first = np.asarray(X_out.compute())
        assert_array_equal(first, X_out.compute())
        assert_array_equal(first, sampler.fit_resample(*LAYOUTS[layout]())[0].compute())
        assert X_out.npartitions > 6
        # Only an anchor that is a cluster of its own gives the same row twice: itself.
        new = first[N:][~np.isin(first[N:, 0], X[:, 0])]
        assert len(np.unique(new, axis=0)) == len(new) > 10_000

    def test_a_class_too_large_for_a_worker_is_refused_before_it_is_gathered(self, client):
        def unreadable(block):
            raise AssertionError("X was read")

        table = da.zeros((3000, 100_000), chunks=(100, -1)).map_blocks(unreadable, meta=X[:0])
        with pytest.raises(ValueError, match=r"Class 1 has 1,000 rows.* 6.40 GB.* at most 1.00 GB"):
            FSDRSMOTE().fit_resample(table, np.repeat([0, 1], [2000, 1000]))

    def test_killing_the_worker_that_holds_a_model_changes_nothing(self, client, tmp_path):
        X_out, _ = FSDRSMOTE(random_state=0).fit_resample(*LAYOUTS["even"]())
        expected = X_out.compute()
        holder = next(workers[0] for key, workers in client.who_has().items() if "fit" in str(key))
        victim = client.run(os.getpid, workers=[holder])[holder]

        def kill_once(block, block_id):
            if block_id[0] == X_blocks - 3 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(victim, signal.SIGTERM if os.name == "nt" else signal.SIGKILL)
            return block

        X_blocks = X_out.numblocks[0]
        running = X_out.map_blocks(kill_once, meta=X[:0]).persist()
        wait(running, timeout=120)
        assert_array_equal(running.compute(), expected)
        assert (tmp_path / "killed").exists()
        assert victim not in client.run(os.getpid, on_error="ignore").values()


def test_rows_that_are_chunked_along_further_axes_come_back_whole():
    X, y = blobs(n_features=24)
    X_out, _ = FSDRSMOTE().fit_resample(da.from_array(X.reshape(-1, 4, 6), (50, 2, 3)), y)
    assert X_out.compute().shape == X_out.shape == (400, 4, 6)
    assert_array_equal(X_out[:240].compute().reshape(240, 24), X)
