"""Exact nearest neighbours, the same on every device and for dense and sparse rows.

Rows are ranked by `MetricSpace.distances`, and equally near rows by their row number. The search
first divides the rows into regions by K-means. A query's k-th nearest row in its own region limits
how far it has to look, and that rules out most other regions (regions.py). Matrix products pick
candidates from the regions that remain, and only the candidates whose order is in doubt are
measured (tiles.py). The regions affect how long a search takes, but never its result.
"""

import math
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from fsdr_gpu._array import budgets
from fsdr_gpu._array.devices import Array, HostArray, arange, move, namespace
from fsdr_gpu._array.estimators import kneighbors
from fsdr_gpu._array.fusion import fused
from fsdr_gpu._array.indexing import concat, flatnonzero, put, stable_order, take, take_along_rows
from fsdr_gpu._array.random import Seed
from fsdr_gpu._array.selection import smallest
from fsdr_gpu._array.threads import map_pieces, thread_count
from fsdr_gpu._neighbors.metric import TIE, MetricSpace
from fsdr_gpu._neighbors.regions import Regions, sample_of
from fsdr_gpu._neighbors.tiles import Search
from fsdr_gpu._notices import Progress

# A region has at least this many rows for each neighbour wanted, so that it gives a useful limit.
REGION_ROWS_PER_NEIGHBOR = 8
# Regions are used if a trial with so many queries compares no more than this share of its pairs.
TRIAL_QUERIES, MOST_COMPARED_SHARE = 128, 0.7


def nearest_neighbors(
    space: MetricSpace, queries: Array, neighbors: Any, sides: Array | None = None
) -> Array:
    """The nearest other rows to each of the rows `queries`, nearest first: (n_queries, k).

    `neighbors` is the number k, or an unfitted estimator that searches with its own metric. If the
    space has too few rows, k is lowered. In a space of one row, that row is its own neighbour.

    `sides` puts each row on side 0 or 1, and lets the search stop early: where all of a query's
    nearest rows are on one side, it may get other rows of that side instead.
    """
    k = min(neighbor_count(neighbors), space.n_rows - 1)
    if k == 0 or queries.shape[0] == 0:
        return queries[:, None]
    if space.is_blank:  # every row is as near as any other
        return (queries[:, None] + 1 + arange(k, queries)) % space.n_rows
    if is_estimator(neighbors):
        found = kneighbors(neighbors, space.as_matrix(), queries, k + 1)
    else:
        found = _nearest(space, queries, k + 1, sides)
    return without_self(found, queries, k)


def is_estimator(neighbors: Any) -> bool:
    """Whether a parameter such as `k_neighbors` is an estimator rather than a number."""
    return hasattr(neighbors, "kneighbors")


def neighbor_count(neighbors: Any) -> int:
    """How many other rows are meant. An estimator's `n_neighbors` counts the row itself too."""
    return int(neighbors.n_neighbors) - 1 if is_estimator(neighbors) else int(neighbors)


@fused
def without_self(found: Array, queries: Array, k: int) -> Array:
    """Remove each query from its k + 1 nearest rows.

    Earlier copies of the query can push it down that list. If they push it off, the last row goes.
    """
    xp, places = namespace(found), arange(k, found)
    is_skipped = (found == queries[:, None]) | (arange(k + 1, found) == k)
    own_place = xp.argmax(xp.astype(is_skipped, xp.int32), axis=1)
    columns = places + xp.astype(places >= own_place[:, None], xp.int64)
    return take_along_rows(found, columns)


def _nearest(space: MetricSpace, queries: Array, k: int, sides: Array | None) -> Array:
    """The `k` nearest rows to each query. From here on, the query itself counts among them."""
    xp, every_row = namespace(queries), arange(space.n_rows, queries)
    if queries.shape[0] * space.n_rows * space.row_cells <= budgets.MAX_MEASURED_SEARCH:
        return smallest(space.distances(queries, xp.zeros_like(queries)[:, None] + every_row), k)[1]
    if not _has_many_copies(space):
        return _search(space, every_row, queries, k, sides)
    # Copies of a row share one answer, and only the first `k` of them can be in any answer.
    members, first_copy = _first_copies(space, k)
    asked, answers = xp.unique_inverse(take(first_copy, queries))
    return take(_search(space, members, asked, k, sides), answers)


def _has_many_copies(space: MetricSpace) -> bool:
    """Whether the pairs of equal rows seem to outnumber the rows. Fewer cost a search little.

    With that many pairs, a sample of twice the square root of the rows is likely to hold one.
    """
    xp, n_rows = namespace(space.dense), space.n_rows
    sample = Seed(0).generator().choice(n_rows, min(2 * math.isqrt(n_rows), n_rows), replace=False)
    fingerprints = xp.sort(_fingerprints(space, move(sample, space.dense)), stable=False)
    return bool(xp.any(fingerprints[1:] == fingerprints[:-1]))


def _first_copies(space: MetricSpace, n_copies: int) -> tuple[Array, Array]:
    """The rows that have fewer than `n_copies` earlier copies, and the first copy of every row.

    Where different rows share a fingerprint, copies may go unnoticed, which only costs time.
    """
    xp, every_row = namespace(space.dense), arange(space.n_rows, space.dense)
    pieces = budgets.row_pieces(space.n_rows, space.row_cells, every_row)
    order = xp.argsort(concat([_fingerprints(space, every_row[at]) for at in pieces]), stable=True)
    is_first = space.distances(order[1:], order[:-1][:, None])[:, 0] > 0
    is_first = xp.concat([xp.ones_like(is_first[:1]), is_first])
    starts = take(flatnonzero(is_first), xp.cumulative_sum(xp.astype(is_first, xp.int64)) - 1)
    first_copy = xp.empty_like(order)
    put(first_copy, order, take(order, starts))
    return xp.sort(order[every_row - starts < n_copies]), first_copy


def _fingerprints(space: MetricSpace, rows: Array) -> Array:
    """A number for each of the `rows`, which equal rows share and others hardly ever do."""
    xp, rng, sums = namespace(rows), Seed(0).generator(), 0.0
    for matrix in [space.dense] if space.codes is None else [space.dense, space.codes]:
        weights = move(1 + rng.random(matrix.shape[1]), rows)
        # A matrix product could round equal rows differently, by their place in its blocks.
        sums += xp.sum(xp.astype(take(matrix, rows), weights.dtype, copy=False) * weights, axis=1)
    if space.sparse is not None:
        sums += space.sparse[rows] @ (1 + rng.random(space.sparse.shape[1]))
    return sums


def _search(
    space: MetricSpace, members: Array, queries: Array, k: int, sides: Array | None
) -> Array:
    """The `k` nearest among the rows `members`, which ascend and include the queries.

    The queries are sorted and cut into jobs, so that the queries of a job need the same rows.
    """
    xp, n_queries = namespace(queries), queries.shape[0]
    progress = Progress("Finding neighbours", n_queries)
    answer: Callable[[Array], Array]
    is_plain = space.sparse is None and space.codes is None
    if is_plain and space.row_cells <= budgets.budget(queries).tree_features:
        from scipy.spatial import KDTree

        tree = KDTree(take(space.dense, members), leafsize=32, balanced_tree=False)
        answer = partial(_nearest_by_tree, tree, space, members, k)
        job_size = budgets.MIN_JOB_QUERIES
        order = xp.argsort(take(space.dense[:, 0], queries), stable=False)
    else:
        is_pruned = _pruning_pays(space, members, queries, k, sides)
        count = _region_count(members, queries, k) if is_pruned else 1
        regions = Regions.of(space, members, count, sides)
        answer = lambda asked: Search(regions, asked, k).run()  # noqa: E731
        job_size = _job_size(regions, queries)
        order = stable_order(take(regions.of_rows, queries), regions.count)
    found = xp.empty((n_queries, k), dtype=queries.dtype, device=queries.device)

    def run(job: slice) -> None:
        put(found, order[job], answer(take(queries, order[job])))
        progress.advance(job.stop - job.start)

    with closing(progress):
        map_pieces(run, budgets.slices(n_queries, job_size), queries)
    return found


def _pruning_pays(
    space: MetricSpace, members: Array, queries: Array, k: int, sides: Array | None
) -> bool:
    """Whether regions rule out enough pairs, by a trial on a sample with 1/256 of the pairs."""
    n_queries, n_pairs = queries.shape[0], queries.shape[0] * members.shape[0]
    is_small = n_pairs < budgets.budget(queries).pruned_pairs
    if space.sparse is not None or is_small or n_queries < budgets.MIN_PRUNED_QUERIES:
        return False
    asked = sample_of(queries, TRIAL_QUERIES)
    size = max(math.isqrt(n_pairs // 256), 8 * REGION_ROWS_PER_NEIGHBOR * k)
    rows = namespace(asked).unique_values(concat([asked, sample_of(members, size)]))
    trial = Search(Regions.of(space, rows, _region_count(rows, rows, k), sides), asked, k)
    trial.run()
    return trial.n_compared <= MOST_COMPARED_SHARE * asked.shape[0] * rows.shape[0]


def _region_count(members: Array, queries: Array, k: int) -> int:
    """More regions take longer to make, and fewer take longer to search. This balances the two."""
    balanced = math.isqrt(2 * queries.shape[0])
    return max(min(balanced, members.shape[0] // (REGION_ROWS_PER_NEIGHBOR * k)), 1)


def _job_size(regions: Regions, queries: Array) -> int:
    """Each job reads all rows again, so jobs are as large as memory and the progress bar allow."""
    sizes, n_queries, row_cells = budgets.budget(queries), queries.shape[0], regions.space.row_cells
    region_rows = regions.order.shape[0] // regions.count
    # Besides its product, a distance costs about as much as 32 multiplications.
    timely = max(sizes.job_products // (region_rows * (row_cells + 32)), budgets.MIN_JOB_QUERIES)
    most = min(timely, sizes.job_queries, math.ceil(sizes.distance_cells / row_cells))
    n_jobs = math.ceil(n_queries / most)
    # Every thread gets as many jobs. A few queries stay in one job, whose threads share the rows.
    if n_queries >= budgets.MIN_JOB_QUERIES:
        n_jobs += -n_jobs % thread_count(queries)
    return math.ceil(n_queries / n_jobs)


def _nearest_by_tree(
    tree: Any, space: MetricSpace, members: HostArray, k: int, queries: HostArray, n_spare: int = 1
) -> HostArray:
    """Ask a k-d tree of the `members` for `k` rows and a few spare ones, and put ties in row order.

    If a tie runs to the end of a query's list, the tree is asked again for a longer list.
    """
    length = min(k + n_spare, len(members))
    estimates, places = tree.query(space.dense[queries], range(1, length + 1))
    estimates, found = np.square(estimates), members[places[:, :k]]
    tied = np.flatnonzero((np.diff(estimates) <= 2 * TIE * estimates[:, 1:]).any(axis=1))
    if len(tied) == 0:
        return found
    candidates = members[np.sort(places[tied])]
    distances, columns = smallest(space.distances(queries[tied], candidates), k)
    found[tied] = take_along_rows(candidates, columns)
    if length < len(members):
        unsure = tied[estimates[tied, -1] <= distances[:, -1] * (1 + TIE)]
        for piece in budgets.row_pieces(len(unsure), 3 * length, queries):
            again = unsure[piece]
            found[again] = _nearest_by_tree(tree, space, members, k, queries[again], 2 * length)
    return found
