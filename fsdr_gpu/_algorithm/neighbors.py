"""Exact nearest neighbours, the same on every device and for dense and sparse rows.

Rows are ranked by `Points.distances`, and equally near ones by row number. A k-d tree or a matrix
product only shortlists candidates. A query whose shortlist could have missed a row is asked again,
with more precision or more candidates, and in the end of every row.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fsdr_gpu._algorithm.search.points import Points
from fsdr_gpu._algorithm.search.products import Products
from fsdr_gpu._algorithm.search.repeats import first_copies, has_repeats
from fsdr_gpu._algorithm.search.shortlists import Shortlist
from fsdr_gpu._algorithm.search.survey import Survey
from fsdr_gpu._backend.budgets import MAX_MEASURED_SEARCH
from fsdr_gpu._backend.devices import Array, arange, move, namespace, to_host, widest_float
from fsdr_gpu._backend.fusion import fused
from fsdr_gpu._backend.host_search import Tree, suits_tree
from fsdr_gpu._backend.indexing import put, take, take_along_rows
from fsdr_gpu._backend.selection import smallest

# Each further shortlist is this many times as long as the one before.
WIDENING = 4


def nearest_neighbors(
    rows: Any, queries: Array, k: int, codes: Array | None = None, penalty: float = 0.0
) -> Array:
    """The `k` nearest other rows to each of `rows[queries]`, nearest first: (n_queries, k).

    `rows` is a dense or CSR matrix of more than `k` rows of finite floats; `queries` is not empty.
    Each column of the integers `codes` (n_rows, n_categorical) in which two rows differ adds
    `penalty`**2 to their squared distance. Of equally near rows the first comes first.
    """
    points = Points.of(rows, codes, penalty)
    if rows.shape[1] == 0 and points.codes is None:  # every row is as near as any other
        return (queries[:, None] + 1 + arange(k, queries)) % rows.shape[0]
    return _without_self(_nearest(points, queries, k + 1), queries, k)


def _nearest(points: Points, queries: Array, k: int) -> Array:
    """The `k` nearest rows, among which a query counts too."""
    xp = namespace(queries)
    if queries.shape[0] * points.n_rows * points.row_cells <= MAX_MEASURED_SEARCH:
        every_row = xp.zeros_like(queries)[:, None] + arange(points.n_rows, queries)
        return smallest(points.distances(queries, every_row), k)[1]
    survey = Survey.of(points)
    if not has_repeats(survey.sample):
        return _search(points, queries, k, survey)
    # Copies of a row share one answer, and only the first `k` of them can be in any answer.
    kept, first_copy = first_copies(points, k)
    asked, answers = xp.unique_inverse(take(first_copy, queries))
    found = _search(points.take(kept), xp.searchsorted(kept, asked), k, survey)
    return take(take(kept, found), answers)


def _search(points: Points, queries: Array, k: int, survey: Survey) -> Array:
    xp = namespace(queries)
    found, pending = None, None
    for route, length in _attempts(points, k, survey):
        asking = queries if pending is None else take(queries, pending)
        shortlist = _shortlist(route, asking, min(length, points.n_rows))
        nearest, is_sure = shortlist.settle(points, asking, k)
        if found is None:
            found = xp.asarray(nearest)
        else:
            put(found, pending, nearest)
        unsure = np.flatnonzero(~to_host(is_sure))
        if len(unsure) == 0:
            return found
        pending = move(unsure, queries) if pending is None else take(pending, move(unsure, queries))
    if isinstance(route, Tree):
        route = Products(points, survey, widest_float(queries))
    put(found, pending, route.nearest(take(queries, pending), k))
    return found


def _attempts(points: Points, k: int, survey: Survey) -> Iterator[tuple[Tree | Products, int]]:
    """The ways to make a shortlist, cheapest first, each with the list's length."""
    if points.is_plain and suits_tree(points.dense):
        tree = Tree(points.dense)
        for attempt in range(3):
            yield tree, (k + 1) * WIDENING**attempt
        return
    products = Products(points, survey, namespace(points.dense).float32)
    yield products, k if products.is_exact else k + 2
    yield Products(points, survey, widest_float(points.dense)), k * WIDENING


def _shortlist(route: Tree | Products, queries: Array, length: int) -> Shortlist:
    if isinstance(route, Products):
        return route.shortlist(queries, length)
    distances, candidates = route.nearest(queries, length)
    return Shortlist(candidates, distances, error=2**-48 * distances[:, -1])


@fused
def _without_self(found: Array, queries: Array, k: int) -> Array:
    """Among duplicates a row need not be its own first hit, nor a hit at all."""
    xp, places = namespace(found), arange(k, found)
    is_self = xp.astype(found == queries[:, None], xp.int64)
    own_place = xp.where(xp.max(is_self, axis=1) > 0, xp.argmax(is_self, axis=1), k)
    columns = places + xp.astype(places >= own_place[:, None], xp.int64)
    return take_along_rows(found, columns)
