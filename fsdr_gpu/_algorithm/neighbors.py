"""Exact nearest neighbours, in tiles of bounded size.

A float32 matrix product shortlists candidates. Those too close for it to rank are measured
directly, and where its rounding could have hidden a nearer row, the query is repeated in float64.
"""

import math
from collections.abc import Iterable
from typing import Any

from fsdr_gpu._algorithm.moments import Moments
from fsdr_gpu._backend.budgets import budget, row_pieces, slices
from fsdr_gpu._backend.devices import (
    Array,
    DType,
    arange,
    has_exact_products,
    namespace,
    widest_float,
)
from fsdr_gpu._backend.host_search import host_search, suits_host_search
from fsdr_gpu._backend.indexing import concat, flatnonzero, put, take, take_along_rows
from fsdr_gpu._backend.reductions import argsmallest, fold, squared_norms
from fsdr_gpu._backend.threads import map_pieces

SPARE_CANDIDATES = 3
GROUP_SIZE = 32
# Squared distances this close, relative to their size, are a tie.
TIE = 1e-7


def nearest_neighbors(rows: Any, queries: Array, k: int) -> Array:
    """The `k` nearest other rows to each of `rows[queries]`, nearest first: (n_queries, k).

    `rows` is finite and has more than `k` rows; `queries` is not empty.
    """
    if rows.shape[1] == 0:  # every row is as near as any other
        return (queries[:, None] + 1 + arange(k, queries)) % rows.shape[0]
    search = host_search if suits_host_search(rows) else _search
    found = search(rows, queries, k + 1)
    # Among duplicates a row need not be its own first hit, nor a hit at all.
    xp = namespace(found)
    is_self = xp.astype(found[:, :k] == queries[:, None], xp.int32)
    return xp.where(xp.cumulative_sum(is_self, axis=1) > 0, found[:, 1:], found[:, :k])


def _search(rows: Array, queries: Array, k: int) -> Array:
    xp = namespace(rows)
    found, is_sure = _search_by_product(rows, queries, k, xp.float32)
    unsure = flatnonzero(~is_sure)
    if unsure.shape[0]:
        rows = xp.astype(rows, widest_float(rows), copy=False)
        again, is_sure = _search_by_product(rows, take(queries, unsure), k, rows.dtype)
        put(found, unsure, again)
        unsure = unsure[~is_sure]
    if unsure.shape[0]:
        put(found, unsure, _search_by_differences(rows, take(queries, unsure), k))
    return found


def _search_by_product(rows: Array, queries: Array, k: int, dtype: DType) -> tuple[Array, Array]:
    """Each query's neighbours, and whether rounding cannot have changed them."""
    xp = namespace(rows)
    n_rows, n_features = rows.shape
    # In units of the largest deviation no square overflows float32.
    scaled = Moments.of(rows, has_gaps=False).deviations
    unit = float(xp.max(xp.abs(scaled))) or 1.0
    scaled /= unit
    scaled = xp.astype(scaled, dtype, copy=False)
    targets = _as_targets(scaled)
    limits = xp.finfo(dtype)
    rounding = (4 + math.sqrt(n_features)) * float(limits.eps)
    n_candidates = min(k + SPARE_CANDIDATES, n_rows)
    sizes = budget(rows)
    tiles = slices(n_rows, sizes.distance_width)

    def search(part: slice) -> tuple[Array, Array]:
        asking = _as_queries(take(scaled, queries[part]))
        estimated = ((tile, asking @ targets[tile, :].T) for tile in tiles)
        candidates, estimates = _shortlist(estimated, n_candidates)
        error = rounding * (4 * asking[:, -1] + xp.max(estimates, axis=1))
        error += float(limits.smallest_normal)
        if not has_exact_products(rows):
            return _measure(rows, unit, k, queries[part], candidates, estimates, error)
        order = xp.argsort(estimates, axis=1, stable=False)
        steps = xp.diff(take_along_rows(estimates, order[:, : k + 1]), axis=1)
        found = take_along_rows(candidates, order[:, :k])
        is_sure = xp.all(steps > 2 * error[:, None], axis=1)
        if (close := flatnonzero(~is_sure)).shape[0]:
            unclear = (take(each, close) for each in (queries[part], candidates, estimates, error))
            found[close], is_sure[close] = _measure(rows, unit, k, *unclear)
        return found, is_sure

    height = sizes.distance_cells // max(tiles[0].stop, 2 * n_candidates * n_features)
    if height < queries.shape[0]:
        height = min(height, math.ceil(queries.shape[0] / sizes.search_jobs))
    found, is_sure = zip(*map_pieces(search, slices(queries.shape[0], height), rows), strict=True)
    return concat(found), concat(is_sure)


def _measure(
    rows: Array,
    unit: float,
    k: int,
    queries: Array,
    candidates: Array,
    estimates: Array,
    error: Array,
) -> tuple[Array, Array]:
    """The nearest candidates by direct measure, and whether no other row can be nearer."""
    xp = namespace(rows)
    gaps = take(rows, candidates)
    gaps -= take(rows, queries)[:, None, :]
    distances = squared_norms(gaps) / unit**2
    nearest = xp.argsort(distances, axis=1, stable=False)[:, :k]
    kth = take_along_rows(distances, nearest[:, -1:])[:, 0]
    error = error + 2 * xp.max(xp.abs(estimates - distances), axis=1)
    is_sure = (kth + error <= xp.max(estimates, axis=1)) | (error <= TIE * kth)
    if xp.any(kth == 0):  # no row is nearer than a duplicate
        is_sure |= xp.all(take_along_rows(xp.all(gaps == 0, axis=2), nearest), axis=1)
    return take_along_rows(candidates, nearest), is_sure


def _search_by_differences(rows: Array, queries: Array, k: int) -> Array:
    """The slow way, which no cancellation can spoil."""
    xp = namespace(rows)
    n_rows, n_features = rows.shape
    width = min(n_rows, max(budget(rows).temporary_cells // (16 * n_features), 1))

    def search(part: slice) -> Array:
        asking = take(rows, queries[part])[:, None, :]
        measured = ((tile, squared_norms(rows[tile, :] - asking)) for tile in slices(n_rows, width))
        found, distances = _shortlist(measured, k)
        return take_along_rows(found, xp.argsort(distances, axis=1))

    parts = row_pieces(queries.shape[0], width * n_features, rows)
    return concat(map_pieces(search, parts, rows))


def _shortlist(tiles: Iterable[tuple[slice, Array]], k: int) -> tuple[Array, Array]:
    """The columns and values of each row's `k` smallest cells, over tiles side by side."""
    columns, values = [], []
    for tile, cells in tiles:
        best = _smallest(cells, min(k, cells.shape[1]))
        columns.append(best + tile.start)
        values.append(take_along_rows(cells, best))
        del cells
    if len(columns) == 1:
        return columns[0], values[0]
    joined = concat(values, axis=1)
    best = argsmallest(joined, k)
    return take_along_rows(concat(columns, axis=1), best), take_along_rows(joined, best)


def _smallest(cells: Array, k: int) -> Array:
    """`argsmallest` for wide rows: the k smallest lie in the k groups with the smallest minima."""
    xp = namespace(cells)
    n_rows, width = cells.shape
    n_groups = width // GROUP_SIZE
    if n_groups < 6 * k:
        return argsmallest(cells, k)
    grouped = n_groups * GROUP_SIZE
    minima = fold(xp.reshape(cells[:, :grouped], (n_rows, GROUP_SIZE, n_groups)), "min")
    members = argsmallest(minima, k)[:, :, None] + arange(GROUP_SIZE, cells) * n_groups
    ungrouped = xp.broadcast_to(arange(width - grouped, cells) + grouped, (n_rows, width - grouped))
    columns = xp.concat([xp.reshape(members, (n_rows, -1)), ungrouped], axis=1)
    return take_along_rows(columns, argsmallest(take_along_rows(cells, columns), k))


def _as_queries(rows: Array) -> Array:
    """Each row x as [x, 1, |x|^2]. Its product with a target is their squared distance."""
    xp, norms = namespace(rows), squared_norms(rows)[:, None]
    return xp.concat([rows, xp.ones_like(norms), norms], axis=1)


def _as_targets(rows: Array) -> Array:
    """Each row y as [-2y, |y|^2, 1]."""
    xp, norms = namespace(rows), squared_norms(rows)[:, None]
    return xp.concat([-2 * rows, norms, xp.ones_like(norms)], axis=1)
