"""Categories in neighbour searches, and the two samplers that are made for them."""

import tracemalloc

import imblearn.over_sampling as theirs
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from imblearn.metrics.pairwise import ValueDifferenceMetric
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.neighbors import NearestNeighbors

from fsdr_gpu import ADASYN, SMOTE, SMOTEENN, SMOTEN, SMOTENC, BorderlineSMOTE, SMOTETomek
from tests.helpers import blobs, host, new_rows


def mixed(counts=(200, 60)):
    """Four measurements and two columns of codes."""
    X, y = blobs(counts)
    return np.hstack([X * [1, 2, 3, 4], np.random.default_rng(0).integers(3, size=(len(y), 2))]), y


def codes(counts):
    _, y = blobs(counts)
    return np.random.default_rng(0).binomial(4, 0.3 + 0.15 * y[:, None], (len(y), 6)), y


@pytest.mark.parametrize("search", [5, NearestNeighbors(n_neighbors=6)], ids=["ours", "estimator"])
def test_smote_nc_finds_its_namesakes_neighbours(backend, search):
    X, y = mixed()
    other = theirs.SMOTENC([4, 5], sampling_strategy={1: 5000}, random_state=0)
    sampler = SMOTENC([4, 5], sampling_strategy={1: 5000}, k_neighbors=search, random_state=0)
    expected, new = new_rows(other, X, y), new_rows(sampler, X, y, backend)
    neighbors = np.flatnonzero(y)[other.nn_k_.kneighbors(None, 5)[1]]
    assert_array_equal(host(sampler.class_models_[1].neighbor_indices), neighbors)
    assert sampler.median_std_ == pytest.approx(other.median_std_)
    assert_array_equal(sampler.categorical_features_, other.categorical_features_)
    assert_array_equal(sampler.continuous_features_, other.continuous_features_)
    assert stats.ks_2samp(new[:, :4], expected[:, :4]).statistic.max() < 0.04
    assert_array_equal(new[:, 4:], X[host(sampler.provenance_.anchor), 4:])


@pytest.mark.parametrize(("named", "message"), [("auto", "use SMOTE"), (range(4), "Use SMOTEN")])
def test_smote_nc_needs_both_kinds_of_column(named, message):
    with pytest.raises(ValueError, match=message):
        SMOTENC(named).fit(*blobs())


def test_a_search_of_the_whole_table_counts_categories(backend):
    X, y = mixed()
    X[0, 0], y[0] = np.inf, 0
    sampler = BorderlineSMOTE(kind="borderline-2", categorical_features=[4, 5])
    model, rows = sampler.fit(backend(X), backend(y)).class_models_[1], X[1:]
    distances = ((rows[:, None, :4] - rows[:, :4]) ** 2).sum(axis=2)
    distances += np.median(rows[:, :4].std(axis=0)) ** 2 * (rows[:, None, 4:] != rows[:, 4:]).sum(2)
    expected = 1 + distances.argsort(axis=1)[host(model.anchor_indices) - 1, 1:6]
    assert_array_equal(host(model.neighbor_indices), expected)


@pytest.mark.parametrize("make", [SMOTETomek, SMOTEENN])
def test_cleaning_spares_classes_that_a_category_separates(make):
    y = np.arange(1000) < 100
    X = pd.DataFrame(
        {"kind": np.where(y, "fraud", "ok"), "x": np.random.default_rng(0).random(1000)}
    )
    assert len(make(random_state=0).fit_resample(X, y)[0]) == 1800


@pytest.mark.parametrize("make", [SMOTE, ADASYN, SMOTETomek, SMOTEENN])
def test_ids_text_and_times_change_no_row(make):
    X, y = blobs((200, 40, 40))
    frame = pd.DataFrame(X).assign(
        id=[f"customer {n}" for n in range(len(y))],
        time=pd.date_range("2020-01-01", periods=len(y), freq="h"),
        country="NL",
    )
    found, _ = make(random_state=0).fit_resample(frame, y)
    assert_array_equal(found.iloc[:, :4], make(random_state=0).fit_resample(X, y)[0])


@pytest.mark.parametrize("make", [SMOTE, ADASYN, SMOTEENN])
def test_containers_agree_on_categories(make):
    X, y = mixed()
    sampler = make(categorical_features=[4, 5], random_state=0)
    expected, _ = sampler.fit_resample(X, y)
    assert_allclose(sampler.fit_resample(scipy.sparse.csr_array(X), y)[0].toarray(), expected)
    text = pd.DataFrame(X).astype({4: str, 5: "category"})
    assert_allclose(make(random_state=0).fit_resample(text, y)[0].astype(float), expected)


def test_memory_does_not_grow_with_the_levels():
    X, y = blobs((3000, 2000))

    def peak(n_levels):
        table = np.column_stack([X, np.arange(len(y)) % n_levels])
        tracemalloc.start()
        SMOTE(categorical_features=[4]).fit(table, y)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(1000) < 2.5 * peak(3)


@pytest.mark.parametrize("counts", [(200, 70), (200, 70, 50)])
@pytest.mark.parametrize("search", [5, NearestNeighbors(n_neighbors=6)], ids=["ours", "estimator"])
def test_smote_n_votes_among_the_nearest_rows_by_value_difference(backend, counts, search):
    X, y = codes(counts)
    sampler, rare = SMOTEN(sampling_strategy={1: 400}, k_neighbors=search), np.flatnonzero(y == 1)
    new = new_rows(sampler, X, y, backend)
    neighbors = host(sampler.class_models_[1].neighbor_indices)
    distances = ValueDifferenceMetric().fit(X, y).pairwise(X[rare], X)
    expected = np.sort(distances[:, rare], axis=1)[:, 1:6]
    assert_allclose(np.take_along_axis(distances, neighbors, axis=1), expected, atol=1e-9)
    modes = stats.mode(X[np.column_stack([rare, neighbors])], axis=1).mode
    assert_array_equal(new, modes[rare.searchsorted(host(sampler.provenance_.anchor))])


def test_smote_n_matches_its_namesakes_distribution():
    data, parameters = codes((600, 300)), {"sampling_strategy": {1: 8000}, "random_state": 0}
    found, expected = (new_rows(make(**parameters), *data) for make in (SMOTEN, theirs.SMOTEN))
    assert stats.ks_2samp(found, expected).statistic.max() < 0.04


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_smote_n_makes_new_combinations_of_text_and_gaps(frame):
    X, y = codes((200, 60, 40))
    words = np.array(["a", "b", "c", "d", None])
    table = frame({f"x{n}": words[column].tolist() for n, column in enumerate(X.T)})
    found, expected = (SMOTEN(random_state=0).fit_resample(data, y)[0] for data in (table, X))
    assert list(found.dtypes) == list(table.dtypes)
    assert (
        pd.DataFrame(found.to_numpy()).fillna("").equals(pd.DataFrame(words[expected]).fillna(""))
    )
    assert set(map(tuple, expected)) > set(map(tuple, X))


def test_the_warning_about_copies_points_to_smote_n():
    X, y = codes((50, 20))
    with pytest.warns(UserWarning, match="nothing to interpolate.*SMOTEN"):
        SMOTE(categorical_features=range(6)).fit(X, y)
