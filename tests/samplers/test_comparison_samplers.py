"""The seven comparison samplers, against imbalanced-learn and brute force on real data."""

import imblearn.over_sampling as imblearn
import numpy as np
import pytest
import scipy.sparse
from imblearn.under_sampling import TomekLinks
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.cluster import DBSCAN
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.svm import SVC

import fsdr_gpu
from fsdr_gpu import ADASYN, RNSMOTE, SMOTE, SVMSMOTE, BorderlineSMOTE, RandomSMOTE, SMOTETomek
from tests.helpers import blobs, host, new_rows, rebuilt_rows, with_majority

X, y = load_breast_cancer(return_X_y=True)
RARE = np.flatnonzero(y == 0)


def nearest(rows, k):
    return NearestNeighbors(n_neighbors=k, algorithm="kd_tree").fit(rows).kneighbors()[1]


def model_of(sampler, backend):
    model = sampler.fit(backend(X), backend(y)).class_models_[0]
    return host(model.anchor_indices), host(model.anchor_weights), host(model.neighbor_indices)


def test_smote_finds_the_same_neighbours(backend):
    anchors, _, neighbors = model_of(SMOTE(k_neighbors=7), backend)
    assert_array_equal(anchors, RARE)
    assert_array_equal(neighbors, RARE[nearest(X[RARE], 7)])


@pytest.mark.parametrize("m_neighbors", [5, 10])
def test_borderline_smote_finds_the_same_danger_set(backend, m_neighbors):
    theirs = imblearn.BorderlineSMOTE(m_neighbors=m_neighbors)
    theirs.fit_resample(X, y)
    anchors, _, _ = model_of(BorderlineSMOTE(m_neighbors=m_neighbors), backend)
    assert_array_equal(anchors, theirs.in_danger_indices[0])


def test_borderline_2_moves_less_than_halfway_to_other_classes(backend):
    sampler = BorderlineSMOTE(kind="borderline-2", random_state=0)
    anchors, _, neighbors = model_of(sampler, backend)
    assert_array_equal(neighbors, nearest(X, 5)[anchors])
    new = new_rows(sampler, X, y, backend)
    assert_allclose(new, rebuilt_rows(sampler, X, None))
    steps, partners = host(sampler.provenance_.weights)[:, 1], host(sampler.provenance_.partner)
    assert steps[y[partners] == 1].max() < 0.5 < steps[y[partners] == 0].max()


def test_adasyn_weighs_rows_by_their_foreign_neighbours(backend):
    hardness = (y[nearest(X, 5)[RARE]] != 0).sum(axis=1)
    sampler = ADASYN({0: 50_000}, random_state=0)
    anchors, weights, _ = model_of(sampler, backend)
    assert_array_equal(anchors, RARE[hardness > 0])
    assert_allclose(weights, hardness[hardness > 0] / hardness.sum())
    new_rows(sampler, X, y, backend)
    drawn = np.bincount(host(sampler.provenance_.anchor))[anchors]
    assert stats.chisquare(drawn, weights * drawn.sum()).pvalue > 1e-4


def test_svm_smote_goes_inward_from_danger_and_outward_from_safety(backend):
    support = np.intersect1d(SVC(C=5).fit(X, y).support_, RARE)
    n_foreign = (y[nearest(X, 10)] != 0).sum(axis=1)
    sampler = SVMSMOTE({0: 3000}, svm_estimator=SVC(C=5), out_step=0.3, random_state=0)
    assert_array_equal(model_of(sampler, backend)[0], support[n_foreign[support] < 10])
    new_rows(sampler, X, y, backend)
    steps = host(sampler.provenance_.weights)[:, 1]
    in_danger = n_foreign[host(sampler.provenance_.anchor)] >= 5
    assert stats.kstest(steps[in_danger], "uniform").pvalue > 1e-4
    assert stats.kstest(steps[~in_danger] / -0.3, "uniform").pvalue > 1e-4
    assert 0.15 < in_danger.mean() < 0.85


def test_svm_smote_needs_support_vectors():
    with pytest.raises(TypeError, match="svm_estimator must have support_"):
        SVMSMOTE(svm_estimator=LogisticRegression()).fit(*blobs())


@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
def test_smote_tomek_removes_the_same_links(backend, load):
    data = [backend(array) for array in load(return_X_y=True)]
    grown = [host(array) for array in SMOTE(random_state=0).fit_resample(*data)]
    expected, _ = TomekLinks(sampling_strategy="all").fit_resample(*grown)
    assert len(expected) < len(grown[0])
    assert_array_equal(host(SMOTETomek(random_state=0).fit_resample(*data)[0]), expected)


def test_rn_smote_removes_what_dbscan_calls_noise_and_refills(backend):
    dbscan = DBSCAN(eps=60, min_samples=5)
    grown, labels = map(host, SMOTE(random_state=0).fit_resample(backend(X), backend(y)))
    noise = np.flatnonzero(labels == 0)[dbscan.fit_predict(grown[labels == 0]) == -1]
    sampler = RNSMOTE(dbscan_estimator=dbscan, random_state=0)
    X_out, y_out = map(host, sampler.fit_resample(backend(X), backend(y)))
    assert noise.min() < len(X) <= noise.max()
    assert_array_equal(X_out[: -len(noise)], np.delete(grown, noise, axis=0))
    assert np.bincount(y_out).tolist() == [357, 357]
    assert not np.isin(host(sampler.provenance_.partner)[-len(noise) :], noise).any()


def test_rn_smote_by_default_removes_an_outlier_and_little_else():
    table, labels = blobs((600, 300))
    outlier = np.flatnonzero(labels == 1)[0]
    table[outlier] = 50
    sampler = RNSMOTE(random_state=0)
    sampler.fit_resample(table, labels)
    kept = sampler.sample_indices_[: -sampler.sampling_strategy_[1]]
    assert outlier not in kept
    assert len(kept) > 0.95 * len(table)


def test_rn_smote_never_removes_a_whole_class():
    with pytest.warns(UserWarning, match="every input row of class 1 noise"):
        _, labels = RNSMOTE(dbscan_estimator=DBSCAN(1e-9)).fit_resample(*blobs())
    assert len(labels) == 400


def test_random_smote_follows_equations_2_and_3(backend):
    sampler = RandomSMOTE(random_state=0)
    new_rows(sampler, *with_majority(X[:5], 12_000), backend)
    provenance = sampler.provenance_
    parents = [provenance.anchor, provenance.partner, provenance.second_partner]
    triples, counts = np.unique([*map(host, parents)], axis=1, return_counts=True)
    assert [len(set(triple)) for triple in triples.T] == [3] * (5 * 4 * 3)
    assert stats.chisquare(counts).pvalue > 1e-4
    weights = host(provenance.weights)
    v = 1 - weights[:, 0]
    cells, _, _ = np.histogram2d(v, weights[:, 2] / v, 8, [[0, 1], [0, 1]])
    assert stats.chisquare(cells, axis=None).pvalue > 1e-4


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("SMOTE", {}),
        ("ADASYN", {}),
        ("BorderlineSMOTE", {}),
        ("BorderlineSMOTE", {"kind": "borderline-2"}),
        ("SVMSMOTE", {}),
    ],
)
def test_new_rows_match_imbalanced_learns_distribution(name, parameters):
    def pooled(module):
        """SVMSMOTE draws a share once per run, so pool many."""
        samplers = (
            getattr(module, name)(sampling_strategy={0: 512}, random_state=seed, **parameters)
            for seed in range(25)
        )
        return np.vstack([new_rows(sampler, X, y) for sampler in samplers])

    distances = stats.ks_2samp(pooled(fsdr_gpu), pooled(imblearn)).statistic
    assert distances.max() < 0.05


@pytest.mark.parametrize("make", [BorderlineSMOTE, ADASYN])
def test_without_a_hard_row_the_whole_class_serves(backend, make):
    table, labels = blobs()
    table[labels == 1] += 100
    with pytest.warns(UserWarning, match="Class 1 has no .* all its rows serve"):
        assert len(new_rows(make(), table, labels, backend)) == 160


def test_support_vectors_that_are_all_noise_fall_back_too():
    table = np.arange(300.0)[:, None]
    with pytest.warns(UserWarning, match="Class 1 has no support vector"):
        assert len(new_rows(SVMSMOTE(), table, (np.arange(300) % 30 == 0).astype(int))) == 280


@pytest.mark.parametrize("make", [SMOTE, ADASYN, BorderlineSMOTE, SVMSMOTE, SMOTETomek])
def test_sparse_counts_give_the_same_rows_as_dense_ones(make):
    counts, labels = np.random.default_rng(0).poisson(0.7, (300, 8)) * 1.0, np.arange(300) < 50
    cells = np.nonzero(counts)  # 64-bit indices, which scikit-learn's SVC refuses
    sparse = scipy.sparse.coo_array((counts[cells], cells), counts.shape)
    expected, _ = make(random_state=0).fit_resample(counts, labels)
    assert_array_equal(make(random_state=0).fit_resample(sparse, labels)[0].toarray(), expected)
