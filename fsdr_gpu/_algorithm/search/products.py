"""Squared distances as |x|^2 + |y|^2 - 2xy, in tiles of bounded size.

That is fast, but its error grows with |x|^2 rather than with the distance.
"""

import math
from collections.abc import Callable

from fsdr_gpu._algorithm.search.points import (
    NEGLIGIBLE,
    TIE,
    SearchPoints,
    rounded,
    sparse_squared_norms,
)
from fsdr_gpu._algorithm.search.preview import Preview
from fsdr_gpu._algorithm.search.shortlists import Shortlist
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
from fsdr_gpu._backend.sparse_products import dense_product
from fsdr_gpu._backend.threads import map_pieces

SPARE_CANDIDATES = 2

# Takes queries, a span of rows and k. Returns the values and columns of each query's k best cells.
Chooser = Callable[[Array, slice, int], tuple[Array, Array]]


class Products:
    """`points`, centred and scaled so that their products in `dtype` lose little."""

    def __init__(self, points: SearchPoints, preview: Preview, dtype: DType) -> None:
        xp, device = namespace(points.dense), points.dense
        self._points, self._scale = points, preview.scale
        n_spans = math.ceil(points.n_rows / budget(device).distance_width)
        self._spans = slices(points.n_rows, math.ceil(points.n_rows / n_spans))
        self._targets = _as_targets(points.dense, move(preview.centre, device), self._scale, dtype)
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
        self._is_exact = _is_whole(preview.sample) and self._rounds_nothing()

    def shortlist(self, queries: Array, k: int) -> Shortlist:
        """The rows with the smallest estimates for each query: `k`, and a few spare if need be."""
        length = min(k if self._is_exact else k + SPARE_CANDIDATES, self._points.n_rows)
        cells, candidates = self._best_of_tiles(self._smallest_in_tile, queries, length, n_copies=1)
        norms = take(self._norms, queries)
        estimates = _as_distances(cells, norms, self._scale, widest_float(queries))
        if self._is_exact:
            return Shortlist(candidates, estimates, None)
        bounds = self._rounding, self._underflow, self._scale, estimates.dtype
        return Shortlist(candidates, estimates, _error(cells, norms, *bounds))

    def nearest(self, queries: Array, k: int) -> Array:
        """The `k` nearest rows to each query, whatever the number of ties and the cancellation."""
        return self._best_of_tiles(self._nearest_in_tile, queries, k, n_copies=4)[1]

    def _smallest_in_tile(self, queries: Array, span: slice, k: int) -> tuple[Array, Array]:
        return smallest(self._tile(queries, span), k, stable=self._is_exact)

    def _nearest_in_tile(self, queries: Array, span: slice, k: int) -> tuple[Array, Array]:
        """Every cell within the error of the k-th smallest is a candidate."""
        xp, width = namespace(queries), span.stop - span.start
        cells, norms = self._tile(queries, span), take(self._norms, queries)
        best = smallest(cells, k, stable=False)[0]
        error = _error(best, norms, self._rounding, self._underflow, 1.0, cells.dtype)
        limit = best[:, -1] + 2 * error + TIE * xp.abs(best[:, -1] + norms)
        places = flatnonzero(cells <= limit[:, None])
        askers, columns = places // width, places % width
        estimates = take(xp.reshape(cells, (-1,)), places) + take(norms, askers)
        distances = rounded(estimates) / self._scale / self._scale
        if (blurred := flatnonzero(take(error, askers) > NEGLIGIBLE * estimates)).shape[0]:
            rows, others = take(queries, take(askers, blurred)), take(columns, blurred) + span.start
            put(distances, blurred, self._points.distances(rows, others[:, None])[:, 0])
        bounds = xp.searchsorted(askers, arange(queries.shape[0] + 1, queries))
        nearest, chosen = _smallest_of_runs(distances, bounds, k)
        return nearest, take(columns, chosen)

    def _tile(self, queries: Array, span: slice) -> Array:
        """Scaled estimates, without the query's own |x|^2, which changes no order."""
        xp = namespace(queries)
        cells = _as_queries(self._targets, queries) @ self._targets[span, :].T
        if self._points.sparse is not None:
            cells += dense_product(self._sparse[queries], self._sparse_spans[span.start])
        if self._points.codes is not None:
            asking = xp.take(self._codes, queries, axis=1)
            weight = (self._points.penalty * self._scale) ** 2
            cells = plus_mismatches(cells, asking, self._codes[:, span], weight)
        return cells

    def _best_of_tiles(
        self, choose: Chooser, queries: Array, k: int, n_copies: int
    ) -> tuple[Array, Array]:
        """The `k` best of what `choose` picks, which holds `n_copies` arrays of a tile's size."""

        def search(part: slice) -> tuple[Array, Array]:
            chosen = [choose(queries[part], at, min(k, at.stop - at.start)) for at in self._spans]
            values, columns = zip(*chosen, strict=True)
            if len(self._spans) == 1:
                return values[0], columns[0]
            rows = [found + at.start for found, at in zip(columns, self._spans, strict=True)]
            return smallest(concat(values, axis=1), k, concat(rows, axis=1))

        sizes, n_queries = budget(queries), queries.shape[0]
        query_cells = n_copies * max(self._spans[0].stop, self._targets.shape[1])
        height = sizes.distance_cells // query_cells
        n_jobs = min(sizes.search_jobs, n_queries * self._points.n_rows // sizes.min_job_cells)
        height = min(height, math.ceil(n_queries / max(n_jobs, 1)))
        values, rows = zip(*map_pieces(search, slices(n_queries, height), queries), strict=True)
        return concat(values), concat(rows)

    def _rounds_nothing(self) -> bool:
        """Whether all terms and sums are whole numbers that float32 holds, as for counts."""
        points, xp = self._points, namespace(self._norms)
        if points.dense.shape[1] and not has_exact_products(points.dense):
            return False
        largest = 4 * float(xp.max(self._norms)) / self._scale**2
        return largest + points.row_cells * points.penalty**2 < 2**24 and _is_whole(points)


def _smallest_of_runs(values: Array, bounds: Array, k: int) -> tuple[Array, Array]:
    """The `k` smallest of each run `values[bounds[i] : bounds[i + 1]]`, and their places."""
    xp = namespace(values)
    starts, stops = bounds[:-1][:, None], bounds[1:][:, None]
    places = starts + arange(int(xp.max(stops - starts)), values)
    padded = xp.where(places < stops, take(values, xp.minimum(places, stops - 1)), xp.inf)
    best, steps = smallest(padded, k)
    return best, starts + steps


def _is_whole(points: SearchPoints) -> bool:
    xp, dense = namespace(points.dense), points.dense
    parts = [dense[part, :] for part in row_pieces(points.n_rows, dense.shape[1], dense)]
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
    gaps = xp.astype(rows, wider, copy=False) * scale
    gaps -= xp.astype(centre, wider) * scale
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
