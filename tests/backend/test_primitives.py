import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fsdr_gpu._backend import indexing, reductions
from fsdr_gpu._backend.cells import lerp
from fsdr_gpu._backend.devices import active_device, namespace
from fsdr_gpu._backend.groups import group_sums
from fsdr_gpu._backend.random import Seed
from tests.helpers import host


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("operation", ["sum", "min", "max"])
@pytest.mark.parametrize("n_rows", [1, 256, 257, 640, 20_001])
def test_column_reductions_match_numpy_and_keep_nan(library, rng, operation, n_rows):
    X = rng.normal(size=(n_rows, 3))
    X[n_rows // 2, 1] = np.nan
    expected = getattr(np, operation)(X, axis=0)
    assert_allclose(host(reductions.reduce_columns(operation, library(X))), expected)
    assert_allclose(host(reductions.reduce_columns(operation, library(X.T.copy()).T)), expected)


def test_a_long_float32_sum_does_not_drift(library):
    X = library(np.full((2_000_000, 2), 100.1, np.float32))
    assert_allclose(host(reductions.reduce_columns("sum", X)) / 2e6, 100.1, rtol=3e-6)


@pytest.mark.parametrize("n_rows", [10, 5000])
def test_group_sums_match_a_loop(library, rng, n_rows):
    X, groups = rng.normal(size=(n_rows, 3)), rng.integers(19, size=n_rows)
    expected = [X[groups == group].sum(axis=0) for group in range(20)]
    assert_allclose(host(group_sums(library(X), library(groups), 20)), expected)


def test_put_sets_only_the_given_rows_and_columns(library):
    vector, matrix = library(np.zeros(4)), library(np.zeros((2, 3)))
    indexing.put(vector, library([3, 1]), library([7.0, 8.0]))
    indexing.put_columns(matrix, np.array([0, 2]), library([[1.0, 2.0], [3.0, 4.0]]))
    assert_array_equal(host(vector), [0, 8, 0, 7])
    assert_array_equal(host(matrix), [[1, 0, 2], [3, 0, 4]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_largest_fraction_does_not_pass_its_target(library, rng, dtype):
    points = (rng.normal(size=(2000, 8)) * 10.0 ** rng.integers(-8, 8, (2000, 8))).astype(dtype)
    start, target = np.arange(1000), np.arange(1000, 2000)
    almost_one = np.full(1000, np.nextafter(dtype(1), dtype(0)))
    out = lerp(library(points[start]), library(points[target]), library(almost_one[:, None]))
    assert np.all(host(out) <= np.maximum(points[start], points[target]))
    assert np.all(host(out) >= np.minimum(points[start], points[target]))


def test_streams_are_uniform_repeatable_and_independent(library):
    def draws(seed):
        stream, xp = seed.stream(library.like), namespace(library.like)
        with active_device(library.like):
            floats = [stream.uniform(50_000, dtype) for dtype in (xp.float32, xp.float64)]
            return np.array([*map(host, floats), host(stream.integers(10**6, 50_000)) / 1e6])

    first, other = draws(Seed(0).child(1)), draws(Seed(0).child(1, 0))
    assert_array_equal(first, draws(Seed(0).child(1)))
    assert first.min() >= 0
    assert first.max() < 1
    assert all(stats.kstest(row, "uniform").pvalue > 1e-4 for row in first)
    assert np.abs(np.corrcoef([*first, *other]) - np.eye(6)).max() < 0.02
