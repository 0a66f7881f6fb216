"""Finding the rows that are copies of each other."""

import numpy as np

from fsdr_gpu._algorithm.search.points import SearchPoints
from fsdr_gpu._backend.budgets import row_pieces
from fsdr_gpu._backend.devices import Array, arange, move, namespace, widest_float
from fsdr_gpu._backend.indexing import concat, flatnonzero, put, take
from fsdr_gpu._backend.random import Seed


def has_repeats(sample: SearchPoints) -> bool:
    """Whether two of these rows, which are on the host, seem equal."""
    return not np.diff(np.sort(_fingerprints(sample))).all()


def first_copies(points: SearchPoints, n_copies: int) -> tuple[Array, Array]:
    """The rows with fewer than `n_copies` earlier copies, and the first copy of every row.

    Where different rows share a fingerprint, copies may go unnoticed, which only costs time.
    """
    xp = namespace(points.dense)
    order = xp.argsort(_fingerprints(points), stable=True)
    is_new = points.distances(order[1:], order[:-1][:, None])[:, 0] > 0
    is_new = xp.concat([xp.ones_like(is_new[:1]), is_new])
    starts = take(flatnonzero(is_new), xp.cumulative_sum(xp.astype(is_new, xp.int64)) - 1)
    first_copy = xp.empty_like(order)
    put(first_copy, order, take(order, starts))
    return xp.sort(order[arange(points.n_rows, order) - starts < n_copies]), first_copy


def _fingerprints(points: SearchPoints) -> Array:
    """A number for each row, which equal rows share and others hardly ever do."""
    xp, rng = namespace(points.dense), Seed(0).generator()
    dtype = widest_float(points.dense)

    def weighted_sums(matrix: Array) -> Array:
        # A matrix product could round equal rows differently, by their place in its blocks.
        weights = move(1 + rng.random(matrix.shape[1]), matrix)
        parts = row_pieces(points.n_rows, matrix.shape[1], matrix)
        return concat([xp.sum(xp.astype(matrix[at, :], dtype) * weights, axis=1) for at in parts])

    sums = weighted_sums(points.dense)
    if points.codes is not None:
        sums += weighted_sums(points.codes)
    if points.sparse is not None:
        sums += points.sparse @ (1 + rng.random(points.sparse.shape[1]))
    return sums
