import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from fsdr_gpu._algorithm.neighbors import nearest_neighbors
from fsdr_gpu._algorithm.search.products import Products
from fsdr_gpu._backend import budgets, host_search
from tests import cupy_on_host
from tests.helpers import host

N_ROWS = 600


def tables():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(N_ROWS, 20))
    islands = rng.integers(2, size=(N_ROWS, 1)) * 2 - 1
    words = rng.poisson(0.01, size=(N_ROWS, 300)) * 1.0
    lengths = np.linalg.norm(words, axis=1, keepdims=True)
    yield "few features", noise[:, :3]
    yield "many features", noise.astype(np.float32)
    yield "column-major", np.asfortranarray(noise)
    yield "far from the origin", (1e6 + noise).astype(np.float32)
    yield "tight groups far apart", (1e4 * islands + noise).astype(np.float32)
    yield "too far apart for float64", 1e9 * islands + noise
    yield "one huge outlier", np.vstack([noise, np.full(20, 1e60)])
    yield "tiny", 1e-100 * noise
    yield "tiny in float32", (1e-30 * noise).astype(np.float32)
    yield "duplicates", noise[rng.integers(80, size=N_ROWS)]
    yield "zero-heavy", rng.lognormal(size=(N_ROWS, 4)) * (rng.random((N_ROWS, 4)) < 0.2)
    yield "lattice", rng.integers(9, size=(N_ROWS, 3)) * 1.0
    yield "lattice of tenths", rng.integers(4, size=(N_ROWS, 6)) / 10
    yield "flags", rng.integers(2, size=(N_ROWS, 20)).astype(np.float32)
    yield "scaled flags", rng.integers(2, size=(N_ROWS, 20)) * 0.3
    yield "large counts", 4097.0 * rng.integers(3, size=(N_ROWS, 20)) + islands
    yield "all equally far", 0.7 * np.eye(200)
    yield "word counts", words
    yield "short texts of length 1", words / np.maximum(lengths, 1)
    yield "words and a timestamp", np.hstack([words, 1.7e9 + 1e7 * islands + noise[:, :1]])
    yield "words and a rare timestamp", np.hstack([words, 1.7e9 * (noise[:, :1] > 1.5)])
    yield "all equal", np.ones((90, 20))
    yield "all zero", np.zeros((90, 20))
    yield "barely enough rows", noise[:6]


TABLES = [pytest.param(X, id=name) for name, X in tables()]


def brute_force(X, queries, k, codes=None, penalty=0.0):
    distances = cdist(X[queries], X, "sqeuclidean")
    if codes is not None:
        distances += penalty**2 * (codes[queries, None] != codes).sum(axis=2)
    fraction, exponent = np.frexp(distances)
    distances = np.ldexp(np.round(fraction * 2**32), exponent)
    distances[np.arange(len(queries)), queries] = np.inf
    return np.argsort(distances, kind="stable")[:, :k]


def some_queries(X):
    return np.arange(len(X))[::-7].copy()


@pytest.mark.parametrize("X", TABLES)
def test_neighbours_equal_brute_force_with_ties_by_row_number(library, X):
    queries = some_queries(X)
    found = nearest_neighbors(library(X), library(queries), 5)
    assert library.holds(found)
    assert_array_equal(host(found), brute_force(X, queries, 5))


@pytest.mark.parametrize("X", TABLES)
@pytest.mark.parametrize("k", [1, 5])
def test_sparse_rows_and_the_tree_give_the_same_neighbours(X, k, monkeypatch):
    queries = np.arange(len(X))
    expected = brute_force(X, queries, k)
    assert_array_equal(nearest_neighbors(scipy.sparse.csr_array(X), queries, k), expected)
    monkeypatch.setattr(host_search, "TREE_FEATURES", (X.shape[1],) * 2)
    assert_array_equal(nearest_neighbors(X, queries, k), expected)


def test_sparse_rows_may_be_unsorted_and_store_zeros_and_a_cell_twice():
    rng = np.random.default_rng(0)
    cells = rng.integers(3, size=3000) * np.float32(0.5), rng.integers(200, size=3000)
    X, queries = scipy.sparse.csr_matrix((*cells, np.arange(301) * 10)), np.arange(300)
    before = X.copy()
    assert_array_equal(nearest_neighbors(X, queries, 5), brute_force(X.toarray(), queries, 5))
    assert_array_equal(X.indices, before.indices)
    assert_array_equal(X.data, before.data)


@pytest.mark.parametrize("density", [0.002, 0.1])
def test_sparse_rows_that_share_few_or_many_columns(density):
    X = scipy.sparse.random_array((200, 2000), density=density, format="csr", random_state=0)
    queries = np.arange(200)
    assert_array_equal(nearest_neighbors(X, queries, 5), brute_force(X.toarray(), queries, 5))


@pytest.mark.parametrize("n_features", [0, 1, 6])
@pytest.mark.parametrize("n_levels", [2, 10, 100_000])
@pytest.mark.parametrize("penalty", [0.7, 1, 1e6])
def test_each_differing_category_adds_the_squared_penalty(library, n_features, n_levels, penalty):
    rng = np.random.default_rng(0)
    X = rng.poisson(2, size=(300, n_features)).astype(np.float32)
    codes, queries = rng.integers(-1, n_levels, size=(300, 3), dtype=np.int32), np.arange(0, 300, 3)
    expected = brute_force(X, queries, 5, codes, penalty)
    found = nearest_neighbors(library(X), library(queries), 5, library(codes), penalty)
    assert_array_equal(host(found), expected)
    if library.name == "numpy":
        found = nearest_neighbors(scipy.sparse.csr_array(X), queries, 5, codes, penalty)
        assert_array_equal(found, expected)


@pytest.mark.parametrize("step", [1, 0.1])
@pytest.mark.parametrize("k", [4, 90])
def test_uneven_tiles_are_merged(library, monkeypatch, step, k):
    small = replace(budgets.HOST, distance_cells=2**12, distance_width=200, temporary_cells=2**12)
    for name in ("HOST", "DEVICE"):
        monkeypatch.setattr(budgets, name, small)
    X, queries = step * (np.random.default_rng(0).random((403, 60)) < 0.04), np.arange(30)
    expected = brute_force(X * 1.0, queries, k)
    assert_array_equal(host(nearest_neighbors(library(X, float), library(queries), k)), expected)
    assert_array_equal(nearest_neighbors(scipy.sparse.csr_array(X * 1.0), queries, k), expected)


def test_products_that_keep_three_digits_are_noticed(library, monkeypatch):
    def coarse_tile(self, queries, span, tile=Products._tile):
        cells = tile(self, queries, span)
        if host(cells).dtype == np.float64:
            return cells
        return library((host(cells).view(np.int32) & -(2**13)).view(np.float32))

    monkeypatch.setattr(Products, "_tile", coarse_tile)
    monkeypatch.setattr("fsdr_gpu._algorithm.search.shortlists.has_exact_products", lambda _: False)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, 20)) + 30 * rng.integers(2, size=(N_ROWS, 1))
    found = nearest_neighbors(library(X), library(some_queries(X)), 5)
    assert_array_equal(host(found), brute_force(X, some_queries(X), 5))


def test_the_tree_holds_only_the_copies_that_can_be_neighbours(monkeypatch):
    sizes, build = [], host_search.Tree.__init__
    monkeypatch.setattr(
        host_search.Tree, "__init__", lambda tree, X: (sizes.append(len(X)), build(tree, X))[1]
    )
    X = np.random.default_rng(0).integers(3, size=(20_000, 4)) * 1.0
    found = nearest_neighbors(X, np.arange(len(X)), 5)
    assert sizes == [6 * 3**4]
    assert_allclose(X[found[:, -1]], X)


def test_the_tree_takes_rows_that_spread_in_few_dimensions():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(10_000, 12))
    flat = noise[:, :3] @ rng.normal(size=(3, 12))
    assert host_search.suits_tree(flat, flat[:200])
    assert not host_search.suits_tree(noise, noise[:200])


def peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_memory_follows_stored_values_and_not_columns_or_levels():
    rng, queries = np.random.default_rng(0), np.arange(100)
    words = scipy.sparse.random_array((2000, 100_000), density=2e-4, format="csr", random_state=0)
    codes = rng.permutation(8000).reshape(2000, 4).astype(np.int32)
    assert peak_bytes(lambda: nearest_neighbors(words, queries, 5, codes, 0.5)) < 10e6


def test_a_search_gives_a_gpu_few_launches_and_two_waits(cupy):
    if not cupy_on_host.is_installed():
        pytest.skip("counts need -p tests.cupy_on_host")
    X = cupy.asarray(np.random.default_rng(0).normal(size=(N_ROWS, 32)).astype(np.float32))
    queries = cupy.arange(50)
    with cupy_on_host.count("fsdr_gpu") as counted:
        nearest_neighbors(X, queries, 5)
    assert counted.waits == 2
    assert counted.launches <= 20
