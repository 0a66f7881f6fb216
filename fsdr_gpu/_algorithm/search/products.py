"""Squared distances as |x|^2 + |y|^2 - 2xy, in tiles of bounded size.

That is fast, but its error grows with |x|^2 rather than with the distance.
"""

import math
from collections.abc import Callable

from fsdr_gpu._algorithm.search.points import TIE, Points, rounded, sparse_squared_norms
from fsdr_gpu._algorithm.search.shortlists import Shortlist
from fsdr_gpu._algorithm.search.survey import Survey
from fsdr_gpu._backend.budgets import budget, row_pieces, slices
from fsdr_gpu._backend.devices import (
    Array,
    DType,
    arange,
    has_exact_products,
    move,
    namespace,
    widest_float,
)
from fsdr_gpu._backend.fusion import fused
from fsdr_gpu._backend.indexing import concat, flatnonzero, put, take
from fsdr_gpu._backend.mismatches import packed_columns, plus_mismatches
from fsdr_gpu._backend.reductions import squared_norms
from fsdr_gpu._backend.selection import smallest
from fsdr_gpu._backend.threads import map_pieces

# An estimate whose error is below this share of its size is as good as a measured distance.
NEGLIGIBLE = TIE / 2**12

# Takes queries and a span of rows. Returns the values and columns of the best cells of their tile.
Chooser = Callable[[Array, slice], tuple[Array, Array]]


class Products:
    """`points`, centred and scaled so that their products in `dtype` lose little."""

    def __init__(self, points: Points, survey: Survey, dtype: DType) -> None:
        xp, device = namespace(points.dense), points.dense
        self._points, self._scale = points, survey.scale
        self._spans = slices(points.n_rows, budget(device).distance_width)
        self._targets = _as_targets(points.dense, move(survey.centre, device), self._scale, dtype)
        self._norms = self._targets[:, -1]
        if points.sparse is not None:
            scaled = points.sparse * self._scale
            self._norms += sparse_squared_norms(scaled)
            self._sparse = scaled.astype(dtype)
            self._sparse_spans = {at.start: (-2 * self._sparse[at]).T.tocsr() for at in self._spans}
        if points.codes is not None:
            self._codes = packed_columns(points.codes)
        self._rounding = (4 + math.sqrt(points.row_cells)) * float(xp.finfo(dtype).eps)
        self._underflow = points.row_cells * float(xp.finfo(dtype).smallest_normal)
        self.is_exact = _is_whole(survey.sample) and self._rounds_nothing()

    def shortlist(self, queries: Array, length: int) -> Shortlist:
        """The `length` rows with the smallest estimates, for each query."""

        def choose(asking: Array, span: slice) -> tuple[Array, Array]:
            cells = self._tile(asking, span)
            return smallest(cells, min(length, cells.shape[1]), stable=self.is_exact)

        cells, candidates = self._best_of_tiles(choose, queries, length, n_copies=1)
        norms = take(self._norms, queries)
        estimates = _as_distances(cells, norms, self._scale, widest_float(queries))
        if self.is_exact:
            return Shortlist(candidates, estimates, None)
        bounds = self._rounding, self._underflow, self._scale, estimates.dtype
        return Shortlist(candidates, estimates, _error(cells, norms, *bounds))

    def nearest(self, queries: Array, k: int) -> Array:
        """The `k` nearest rows to each query, whatever the number of ties and the cancellation."""

        def choose(asking: Array, span: slice) -> tuple[Array, Array]:
            n_wanted = min(k, span.stop - span.start)
            return smallest(self._contenders(asking, span, n_wanted), n_wanted)

        return self._best_of_tiles(choose, queries, k, n_copies=8)[1]

    def _contenders(self, queries: Array, span: slice, k: int) -> Array:
        """A tile with the distances of all that can be among the `k` nearest, and infinity."""
        xp, width = namespace(queries), span.stop - span.start
        cells, norms = self._tile(queries, span), take(self._norms, queries)
        best = smallest(cells, k, stable=False)[0]
        error = _error(best, norms, self._rounding, self._underflow, 1.0, cells.dtype)
        limit = best[:, -1] + 2 * error + TIE * xp.abs(best[:, -1] + norms)
        places = flatnonzero(cells <= limit[:, None])
        askers = places // width
        estimates = take(xp.reshape(cells, (-1,)), places) + take(norms, askers)
        distances = rounded(estimates) / self._scale / self._scale
        if (blurred := flatnonzero(take(error, askers) > NEGLIGIBLE * estimates)).shape[0]:
            rows, others = take(queries, take(askers, blurred)), take(places, blurred) % width
            put(
                distances, blurred, self._points.distances(rows, others[:, None] + span.start)[:, 0]
            )
        tile = xp.reshape(xp.full_like(cells, xp.inf), (-1,))
        put(tile, places, distances)
        return xp.reshape(tile, cells.shape)

    def _tile(self, queries: Array, span: slice) -> Array:
        """Scaled estimates, without the query's own |x|^2, which changes no order."""
        xp = namespace(queries)
        cells = _as_queries(self._targets, queries) @ self._targets[span, :].T
        if self._points.sparse is not None:
            cells += (self._sparse[queries] @ self._sparse_spans[span.start]).toarray()
        if self._points.codes is not None:
            asking, weight = (
                xp.take(self._codes, queries, axis=1),
                self._points.penalty * self._scale,
            )
            cells = plus_mismatches(cells, asking, self._codes[:, span], weight**2)
        return cells

    def _best_of_tiles(
        self, choose: Chooser, queries: Array, k: int, n_copies: int
    ) -> tuple[Array, Array]:
        """The `k` best of what `choose` picks, which holds `n_copies` arrays of a tile's size."""

        def search(part: slice) -> tuple[Array, Array]:
            values, columns = zip(*(choose(queries[part], at) for at in self._spans), strict=True)
            if len(self._spans) == 1:
                return values[0], columns[0]
            rows = [found + at.start for found, at in zip(columns, self._spans, strict=True)]
            return smallest(concat(values, axis=1), k, concat(rows, axis=1))

        sizes, n_queries = budget(queries), queries.shape[0]
        height = sizes.distance_cells // (
            n_copies * max(self._spans[0].stop, self._targets.shape[1])
        )
        height = min(height, max(math.ceil(n_queries / sizes.search_jobs), sizes.min_job_queries))
        values, rows = zip(*map_pieces(search, slices(n_queries, height), queries), strict=True)
        return concat(values), concat(rows)

    def _rounds_nothing(self) -> bool:
        """Whether all terms and sums are whole numbers that float32 holds, as for counts."""
        points, xp = self._points, namespace(self._norms)
        if points.dense.shape[1] and not has_exact_products(points.dense):
            return False
        largest = 4 * float(xp.max(self._norms)) / self._scale**2
        return largest + points.row_cells * points.penalty**2 < 2**24 and _is_whole(points)


def _is_whole(points: Points) -> bool:
    xp, dense = namespace(points.dense), points.dense
    parts = [dense[part, :] for part in row_pieces(*dense.shape, dense)]
    parts += [] if points.sparse is None else [points.sparse.data]
    return points.penalty.is_integer() and all(xp.all(xp.floor(part) == part) for part in parts)


def _as_targets(rows: Array, centre: Array, scale: float, dtype: DType) -> Array:
    """Each centred and scaled row y as [y, |y|^2]."""
    xp, (n_rows, n_features) = namespace(rows), rows.shape
    targets = xp.empty((n_rows, n_features + 1), dtype=dtype, device=rows.device)

    def fill(part: slice) -> None:
        scaled = _scaled(rows[part, :], centre, scale, dtype)
        targets[part, :n_features], targets[part, n_features] = scaled, squared_norms(scaled)

    map_pieces(fill, row_pieces(n_rows, n_features, rows), rows)
    return targets


@fused
def _scaled(rows: Array, centre: Array, scale: float, dtype: DType) -> Array:
    xp = namespace(rows)
    wider = rows.dtype if dtype == xp.float32 else dtype
    gaps = xp.astype(rows, wider, copy=False) - xp.astype(centre, wider)
    gaps *= scale
    return xp.astype(gaps, dtype, copy=False)


@fused
def _as_queries(targets: Array, queries: Array) -> Array:
    """Each row x as [-2x, 1]. Its product with a target is |y|^2 - 2xy."""
    xp, width = namespace(targets), targets.shape[1]
    return xp.where(arange(width, targets) < width - 1, -2 * take(targets, queries), 1.0)


@fused
def _as_distances(cells: Array, norms: Array, scale: float, dtype: DType) -> Array:
    xp = namespace(cells)
    return (xp.astype(cells, dtype) + xp.astype(norms, dtype)[:, None]) / scale / scale


@fused
def _error(
    cells: Array, norms: Array, rounding: float, underflow: float, scale: float, dtype: DType
) -> Array:
    """The most that a query's estimates are off, up to its largest cell.

    Rounding is relative to |x|^2 + |y|^2, and |y|^2 is at most 2|x|^2 + 2|x - y|^2.
    """
    xp = namespace(cells)
    size = 3 * norms + 2 * xp.abs(xp.max(cells, axis=1) + norms)
    return xp.astype(rounding * size + underflow, dtype) / scale / scale
