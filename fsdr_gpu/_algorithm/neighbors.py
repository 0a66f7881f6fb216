"""Exact nearest neighbours, the same on every device and for dense and sparse rows.

Rows are ranked by `SearchPoints.distances`, and equally near ones by row number. A k-d tree or a
matrix product only shortlists candidates. A query whose shortlist could have missed a row is asked
again in float64, and then every row that might be near enough is a candidate.
"""

from typing import Any

import numpy as np

from fsdr_gpu._algorithm.search.points import NEGLIGIBLE, SearchPoints
from fsdr_gpu._algorithm.search.preview import Preview
from fsdr_gpu._algorithm.search.products import Products
from fsdr_gpu._algorithm.search.repeats import first_copies, has_repeats
from fsdr_gpu._algorithm.search.shortlists import Shortlist
from fsdr_gpu._backend.budgets import MAX_MEASURED_SEARCH
from fsdr_gpu._backend.devices import (
    Array,
    HostArray,
    arange,
    move,
    namespace,
    to_host,
    widest_float,
)
from fsdr_gpu._backend.estimators import kneighbors
from fsdr_gpu._backend.fusion import fused
from fsdr_gpu._backend.host_search import Tree, suits_tree
from fsdr_gpu._backend.indexing import put, take, take_along_rows
from fsdr_gpu._backend.selection import smallest

# A tree's shortlist stops growing at this many candidates for each neighbour wanted.
MAX_TREE_WIDENING = 30


def nearest_neighbors(
    rows: Any, queries: Array, k: int, codes: Array | None = None, penalty: float = 0.0
) -> Array:
    """The `k` nearest other rows to each of `rows[queries]`, nearest first: (n_queries, k).

    `rows` is a dense or CSR matrix of more than `k` rows of finite floats; `queries` is not empty.
    Each column of the integers `codes` (n_rows, n_categorical) in which two rows differ adds
    `penalty`**2 to their squared distance. Of equally near rows the first comes first.
    """
    points = SearchPoints.of(rows, codes, penalty)
    if rows.shape[1] == 0 and points.codes is None:  # every row is as near as any other
        return (queries[:, None] + 1 + arange(k, queries)) % rows.shape[0]
    return without_self(_nearest(points, queries, k + 1), queries, k)


def neighbors_by_estimator(estimator: Any, rows: Any, queries: Array, k: int) -> Array:
    """`nearest_neighbors`, as another library's estimator finds them with its own metric."""
    return without_self(kneighbors(estimator, rows, queries, k + 1), queries, k)


def _nearest(points: SearchPoints, queries: Array, k: int) -> Array:
    """The `k` nearest rows, among which a query counts too."""
    xp = namespace(queries)
    if queries.shape[0] * points.n_rows * points.row_cells <= MAX_MEASURED_SEARCH:
        every_row = xp.zeros_like(queries)[:, None] + arange(points.n_rows, queries)
        return smallest(points.distances(queries, every_row), k)[1]
    preview = Preview.of(points)
    if not has_repeats(preview.sample):
        return _search(points, queries, k, preview)
    # Copies of a row share one answer, and only the first `k` of them can be in any answer.
    kept, first_copy = first_copies(points, k)
    asked, answers = xp.unique_inverse(take(first_copy, queries))
    found = _search(points.take(kept), xp.searchsorted(kept, asked), k, preview)
    return take(take(kept, found), answers)


def _search(points: SearchPoints, queries: Array, k: int, preview: Preview) -> Array:
    if points.is_plain and suits_tree(points.dense, preview.sample.dense):
        found, is_sure = _ask_tree(Tree(points.dense), points, queries, k, k + 1)
    else:
        products = Products(points, preview, namespace(queries).float32)
        found, is_sure = products.shortlist(queries, k).settle(points, queries, k)
    if len(unsure := np.flatnonzero(~to_host(is_sure))):
        places, products = move(unsure, queries), Products(points, preview, widest_float(queries))
        put(found, places, products.nearest(take(queries, places), k))
    return found


def _ask_tree(
    tree: Tree, points: SearchPoints, queries: HostArray, k: int, length: int
) -> tuple[HostArray, HostArray]:
    """Neighbours and whether they are sure. Where ties fill a shortlist, a longer one follows."""
    distances, candidates = tree.nearest(queries, min(length, points.n_rows))
    shortlist = Shortlist(candidates, distances, error=NEGLIGIBLE * distances[:, -1])
    found, is_sure = shortlist.settle(points, queries, k)
    if length < MAX_TREE_WIDENING * k and len(unsure := np.flatnonzero(~is_sure)):
        found[unsure], is_sure[unsure] = _ask_tree(tree, points, queries[unsure], k, 3 * length)
    return found, is_sure


@fused
def without_self(found: Array, queries: Array, k: int) -> Array:
    """Among duplicates a row need not be its own first hit, nor a hit at all."""
    xp, places = namespace(found), arange(k, found)
    is_skipped = (found == queries[:, None]) | (arange(k + 1, found) == k)
    own_place = xp.argmax(xp.astype(is_skipped, xp.int32), axis=1)
    columns = places + xp.astype(places >= own_place[:, None], xp.int64)
    return take_along_rows(found, columns)
