"""Random oversampling, K-means SMOTE, the combined samplers and estimators as parameters."""

import gc
import weakref

import dask.array as da
import imblearn.combine
import imblearn.over_sampling as theirs
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from imblearn.under_sampling import AllKNN, EditedNearestNeighbours, TomekLinks
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.neighbors import NearestNeighbors
from sklearn.svm import SVC

import fsdr_gpu
from fsdr_gpu import (
    ADASYN,
    FSDRSMOTE,
    RNSMOTE,
    SMOTE,
    SMOTEENN,
    SVMSMOTE,
    BorderlineSMOTE,
    KMeansSMOTE,
    RandomOverSampler,
    SMOTETomek,
)
from tests.helpers import blobs, host, new_rows, with_majority


@pytest.mark.parametrize("name", [*theirs.__all__, *imblearn.combine.__all__])
def test_every_namesake_has_the_same_parameters_and_defaults(name):
    required = [[0]] * (name == "SMOTENC")
    module = theirs if name in theirs.__all__ else imblearn.combine
    expected = getattr(module, name)(*required).get_params()
    found = getattr(fsdr_gpu, name)(*required).get_params()
    assert {key: found[key] for key in expected} == expected


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("shrinkage", [None, 0, {1: 0, 2: 0.0}])
def test_plain_copies_take_any_table_without_a_warning(shrinkage):
    X = pd.DataFrame({"x": [np.inf, 1e300, np.nan] * 10, "text": ["1.5", "?", "2.5"] * 10})
    y = np.repeat([2, 1, 0], [1, 6, 23])
    for table in (X, X[["text"]]):
        sampler = RandomOverSampler(shrinkage=shrinkage)
        X_out, _ = sampler.fit_resample(table, y)
        assert X_out.equals(table.iloc[sampler.sample_indices_].reset_index(drop=True))
        assert len(X_out) == 69


def test_plain_copies_draw_every_row_alike(backend):
    rare = np.arange(7.0)[:, None]
    new = new_rows(RandomOverSampler(random_state=0), *with_majority(rare, 7000), backend)
    assert stats.chisquare(np.bincount(new[:, 0].astype(int), minlength=7)).pvalue > 1e-4


@pytest.mark.parametrize("n_rare", [3, 200])
def test_shrinkage_has_its_namesakes_spread_and_keeps_correlations(backend, n_rare):
    X, y = blobs((300, n_rare), 3)
    X[:, 1] = 10 * X[:, 0]
    parameters = {"sampling_strategy": {1: 20_000}, "shrinkage": 1.5, "random_state": 0}
    ours, other = RandomOverSampler(**parameters), theirs.RandomOverSampler(**parameters)
    jitter = new_rows(ours, X, y, backend) - X[host(ours.provenance_.anchor)]
    expected = new_rows(other, X, y) - X[other.sample_indices_[len(X) :]]
    assert_allclose(jitter.std(axis=0), expected.std(axis=0), rtol=0.04)
    assert (np.abs(jitter.mean(axis=0)) < 0.04 * jitter.std(axis=0)).all()
    assert_allclose(jitter[:, 1], 10 * jitter[:, 0], atol=1e-9)
    assert ours.shrinkage_ == {1: 1.5}


def test_shrinkage_goes_by_class_and_by_the_whole_table_on_dask_too():
    X, y = blobs((3000, 100, 100))
    sampler = RandomOverSampler(shrinkage={1: 0, 2: 9}, random_state=0)
    eager = new_rows(sampler, X, y)
    lazy = sampler.fit_resample(da.from_array(X, (800, 4)), da.from_array(y, 800))[0].compute()
    for new in (eager, lazy[len(X) :]):
        assert np.isin(new[:, 0], X[:, 0]).tolist() == [True] * 2900 + [False] * 2900
    assert lazy[-2900:].std() == pytest.approx(eager[-2900:].std(), rel=0.04)


def islands():
    """Class 1 has a tight island, a loose one, and strays among class 0."""
    centres = [[0, 0], [30, 0], [0, 30], [0, 0]]
    X, groups = make_blobs(
        [400, 40, 40, 10], centers=centres, cluster_std=[1, 0.9, 1, 1], random_state=0
    )
    return X, (groups > 0).astype(int), groups


@pytest.mark.parametrize("exponent", ["auto", 2])
def test_kmeans_smote_shares_rows_among_clusters_as_its_namesake_does(backend, exponent):
    X, y, groups = islands()
    parameters = {"sampling_strategy": {1: 5000}, "density_exponent": exponent, "random_state": 0}
    other = theirs.KMeansSMOTE(kmeans_estimator=KMeans(3, random_state=0), **parameters)
    expected = new_rows(other, X, y)
    for clusterer in (3, KMeans(3)):
        sampler = KMeansSMOTE(kmeans_estimator=clusterer, **parameters)
        new = new_rows(sampler, X, y, backend)
        model = sampler.class_models_[1]
        of_anchors = groups[host(model.anchor_indices)]
        assert set(of_anchors) == {1, 2}
        share = host(model.anchor_weights)[of_anchors == 1].sum()
        assert share == pytest.approx(np.mean(expected[:, 0] > 15), abs=1e-3)
        assert stats.ks_2samp(new, expected).statistic.max() < 0.04
        assert len(set(zip(sampler.kmeans_estimator_.predict(X), groups % 3, strict=True))) == 3


def test_kmeans_smote_weighs_large_clusters_whose_powers_overflow():
    X, groups = make_blobs([3000, 900, 900], 3, cluster_std=[0.1, 0.1, 0.2], random_state=0)
    sampler = KMeansSMOTE(kmeans_estimator=3, random_state=0).fit(X * 1e30, groups > 0)
    model = sampler.class_models_[True]
    assert model.anchor_weights[groups[model.anchor_indices] == 2].sum() > 0.999


def test_kmeans_smote_without_a_cluster_is_smote():
    with pytest.warns(UserWarning, match="Class 1 has no cluster.*cluster_balance_threshold"):
        sampler = KMeansSMOTE(cluster_balance_threshold=2).fit(*blobs())
    expected = SMOTE(k_neighbors=2).fit(*blobs()).class_models_[1].neighbor_indices
    assert_array_equal(sampler.class_models_[1].neighbor_indices, expected)


CLEANERS = [
    None,
    EditedNearestNeighbours(),
    EditedNearestNeighbours(sampling_strategy="majority", n_neighbors=4, kind_sel="mode"),
    EditedNearestNeighbours(sampling_strategy=[2], n_neighbors=NearestNeighbors(p=1)),
    TomekLinks(),
    TomekLinks(sampling_strategy="not majority"),
]


@pytest.mark.parametrize("cleaner", CLEANERS, ids=range(len(CLEANERS)))
def test_cleaning_removes_the_rows_that_imbalanced_learn_removes(backend, cleaner):
    data, smote = [backend(part) for part in blobs((50, 150, 30))], SMOTE(0.8, random_state=0)
    grown = [host(part) for part in smote.fit_resample(*data)]
    other = clone(cleaner or EditedNearestNeighbours(sampling_strategy="all"))
    other.fit_resample(*grown)
    if isinstance(cleaner, TomekLinks):
        sampler = SMOTETomek(smote=smote, tomek=cleaner)
    else:
        sampler = SMOTEENN(smote=smote, enn=cleaner)
    assert len(other.sample_indices_) < len(grown[0])
    assert_array_equal(
        host(sampler.fit_resample(*data)[0]), grown[0][np.sort(other.sample_indices_)]
    )
    assert_array_equal(host(sampler.smote_.sample_indices_), host(smote.sample_indices_))


@pytest.mark.parametrize(
    "smote", [FSDRSMOTE(drop_noise=True), RNSMOTE(), SMOTETomek(), ADASYN()], ids=repr
)
def test_any_sampler_can_be_the_first_step(smote):
    X, y = blobs()
    first = clone(smote).set_params(random_state=3, sampling_strategy=0.9)
    grown = first.fit_resample(X, y)
    cleaner = EditedNearestNeighbours(sampling_strategy="all")
    cleaner.fit_resample(*grown)
    kept, sampler = np.sort(cleaner.sample_indices_), SMOTEENN(0.9, smote=smote, random_state=3)
    assert_array_equal(sampler.fit_resample(pd.DataFrame(X), y)[0], grown[0][kept])
    assert_array_equal(sampler.sample_indices_, first.sample_indices_[kept])
    assert smote.random_state is None


def test_the_first_steps_own_parameters_win():
    sampler = SMOTETomek(0.5, k_neighbors=2, smote=SMOTE(0.75)).fit(*blobs())
    assert (sampler.sampling_strategy_, sampler.smote_.nn_k_.n_neighbors) == ({1: 110}, 3)


def test_cleaning_never_removes_a_whole_class():
    X, y = np.arange(60.0)[:, None], (np.arange(60) % 20 == 10).astype(int)
    with pytest.warns(UserWarning, match="every row of class 1, so the class is kept"):
        _, y_out = SMOTEENN({1: 3}).fit_resample(X, y)
    assert y_out.sum() == 3 < len(y_out) < 60


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        (SMOTEENN(smote=theirs.SMOTE()), "smote must be None or an instance of a fsdr_gpu"),
        (SMOTEENN(smote=SMOTE(k_neighbors=0)), "k_neighbors"),
        (SMOTEENN(smote=FSDRSMOTE(), k_neighbors=3), "k_neighbors is set, but"),
        (SMOTEENN(enn=AllKNN()), "enn must be None or"),
        (SMOTEENN(enn=EditedNearestNeighbours(kind_sel="any")), r"enn\.kind_sel"),
        (SMOTETomek(tomek=TomekLinks(sampling_strategy=len)), r"tomek\.sampling_strategy"),
        (SMOTETomek(tomek=TomekLinks(sampling_strategy=[5])), r"classes \[5\]"),
        (SMOTETomek(n_jobs="all"), "n_jobs"),
        (RandomOverSampler(shrinkage={1: -1}), "shrinkage must be"),
        (RandomOverSampler(shrinkage={0: 1}), "no factor for class 1"),
        (KMeansSMOTE(density_exponent=np.nan), "density_exponent"),
    ],
)
def test_what_cannot_be_honoured_is_named(sampler, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sampler.fit_resample(*blobs())


@pytest.mark.parametrize("make", [SMOTE, ADASYN, BorderlineSMOTE, SVMSMOTE, KMeansSMOTE])
def test_an_estimator_counts_the_row_itself(backend, make):
    names = [name for name in make().get_params() if name.endswith("_neighbors")]
    search, data = NearestNeighbors(n_neighbors=4), blobs((200, 100))
    expected = new_rows(make(random_state=0, **dict.fromkeys(names, 3)), *data, backend)
    found = new_rows(make(random_state=0, **dict.fromkeys(names, search)), *data, backend)
    assert_array_equal(found, expected)
    assert not hasattr(search, "n_features_in_")


@pytest.mark.parametrize("hold", [np.asarray, scipy.sparse.csr_array])
def test_an_estimators_metric_sees_the_users_numbers(hold):
    X, y = blobs()
    X[:, 0] = 3.0  # a constant column changes the angles
    search = NearestNeighbors(n_neighbors=4, metric="cosine")
    model, rare = SMOTE(k_neighbors=search).fit(hold(X), y).class_models_[1], np.flatnonzero(y)
    assert_array_equal(model.neighbor_indices, rare[search.fit(X[rare]).kneighbors(None, 3)[1]])


def test_an_estimator_of_cuml_gets_cupy_arrays(cupy):
    class Search(NearestNeighbors):
        __module__ = "cuml.neighbors"

        def fit(self, X):
            return super().fit(X.get())

        def kneighbors(self, X, **options):
            return cupy.asarray(super().kneighbors(X.get(), **options))

    data = *blobs(), cupy.asarray
    found = new_rows(ADASYN(n_neighbors=Search(n_neighbors=6), random_state=0), *data)
    assert_array_equal(found, new_rows(ADASYN(random_state=0), *data))


def test_fitted_attributes_describe_the_last_fit():
    X, y = blobs()
    sampler, other = BorderlineSMOTE(k_neighbors=3), theirs.BorderlineSMOTE()
    assert not hasattr(sampler, "nn_k_")
    sampler.fit(X, y).set_params(k_neighbors=9)
    other.fit_resample(X, y)
    assert (sampler.nn_k_.n_neighbors, sampler.nn_m_.n_neighbors) == (4, 11)
    assert_array_equal(sampler.in_danger_indices[1], other.in_danger_indices[1])
    with pytest.warns(UserWarning, match="no borderline row"):
        assert len(sampler.fit(X + 100 * y[:, None], y).in_danger_indices[1]) == 0
    assert_array_equal(SVMSMOTE().fit(X, y).svm_estimator_.support_, SVC().fit(X, y).support_)


def test_an_estimator_that_holds_on_to_x_is_not_kept():
    X, y = blobs()
    sampler = SVMSMOTE(svm_estimator=SVC(kernel=lambda a, b: a @ b.T)).fit(X, y)
    reference = weakref.ref(X)
    del X
    gc.collect()
    assert reference() is None
    assert isinstance(sampler.svm_estimator_, SVC)


def test_borderline_2_keeps_the_foreign_rows_of_a_wide_table_sparse(monkeypatch):
    X = scipy.sparse.random_array((600, 4000), density=0.004, random_state=0).tolil()
    X[:, :2], y = blobs((400, 200), 2)
    X, sampler = X.tocsr(), BorderlineSMOTE(kind="borderline-2", random_state=0)
    for literal in (False, True):
        found, _ = sampler.set_params(literal=literal).fit_resample(X, y)
        assert sampler._fitted.makers[1].fit.foreign_rows.data.size < X.nnz
        with monkeypatch.context() as patch:
            patch.setattr("fsdr_gpu._array.budgets.MAX_DENSIFIED_CELLS", 2**30)
            assert abs(found - sampler.fit_resample(X, y)[0]).max() < 1e-12
