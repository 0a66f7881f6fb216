from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from fsdr_gpu._algorithm import neighbors
from fsdr_gpu._backend import budgets
from tests.helpers import host


def tables():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(1500, 20))
    islands = rng.integers(2, size=(1500, 1)) * 2 - 1
    yield "few features", noise[:, :3]
    yield "many features", noise.astype(np.float32)
    yield "far from the origin", (1e6 + noise).astype(np.float32)
    yield "tight groups far apart", (1e4 * islands + noise).astype(np.float32)
    yield "too far apart for float64", 1e9 * islands + noise
    yield "one huge outlier", np.vstack([noise, np.full(20, 1e60)])
    yield "duplicates", noise[rng.integers(200, size=1500)]
    yield "ties", rng.integers(2, size=(1500, 20)).astype(np.float32)
    yield "all equal", np.ones((50, 20))
    yield "barely enough rows", noise[:6]


def assert_nearest(X, queries, found):
    distances = cdist(X[queries], X)
    distances[np.arange(len(queries)), queries] = np.inf
    expected = np.sort(distances)[:, : found.shape[1]]
    assert_allclose(np.take_along_axis(distances, found, axis=1), expected, rtol=1e-6)
    assert (np.diff(np.sort(found)) > 0).all()


@pytest.mark.parametrize("X", [pytest.param(X, id=name) for name, X in tables()])
def test_neighbours_equal_brute_force(library, X):
    queries = np.arange(0, len(X), 3)
    found = neighbors.nearest_neighbors(library(X), library(queries), 5)
    assert library.holds(found)
    assert_nearest(X, queries, host(found))


def test_uneven_tiles_are_merged(library, monkeypatch):
    small = replace(budgets.HOST, distance_cells=2**16, distance_width=700)
    for name in ("HOST", "DEVICE"):
        monkeypatch.setattr(budgets, name, small)
    X, queries = np.random.default_rng(0).normal(size=(1403, 17)), np.arange(400)
    assert_nearest(X, queries, host(neighbors.nearest_neighbors(library(X), library(queries), 4)))


def test_sparse_rows_are_searched():
    X, queries = scipy.sparse.random_array((300, 40), density=0.3, random_state=0), np.arange(300)
    assert_nearest(X.toarray(), queries, neighbors.nearest_neighbors(X.tocsr(), queries, 5))
