"""Compare queries with the rows of regions, by matrix products in tiles of bounded size.

A product estimates squared distances as |x|^2 + |y|^2 - 2xy. That is fast, but its error grows with
|x|^2 rather than with the distance. So both rows are first centred on the region that holds y, and
each estimate stands for a range of distances. A pair is measured only where ranges overlap.

An *asker* is a query's position in the array of queries. A *place* is a position in a flat array.
"""

import math
import threading
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fsdr_gpu._array.arithmetic import fold, squared_norms
from fsdr_gpu._array.budgets import MIN_FOLDED_WIDTH, budget
from fsdr_gpu._array.devices import Array, DType, arange, move, namespace, widest_float
from fsdr_gpu._array.fusion import fused
from fsdr_gpu._array.indexing import (
    concat,
    count_up_to,
    flatnonzero,
    put,
    stable_order,
    take,
    take_cells,
)
from fsdr_gpu._array.selection import plus_mismatches, smallest
from fsdr_gpu._array.sparse import dense_product
from fsdr_gpu._array.threads import map_pieces
from fsdr_gpu._neighbors.metric import TIE, MetricSpace, centred, product_rounding, rounded
from fsdr_gpu._neighbors.regions import (
    Batch,
    Regions,
    batches,
    narrowed,
    padded,
    plan_by_region,
    sorted_by,
)

# The estimate for a row that only pads a tile. It is above every real estimate and every cutoff.
FAR = 2.0**120
# A tile may give each query 2k candidates, and this many more for each group of columns. Any more
# are thinned out within the tile.
CANDIDATES_PER_GROUP = 1 / 8


class Search:
    """The search for the `k` nearest rows to each of some queries."""

    def __init__(self, regions: Regions, queries: Array, k: int) -> None:
        self._regions, self._space, self._queries, self._k = regions, regions.space, queries, k
        self._factors = _with_column(self._space.scaled_dense(queries), 1)  # each x as [x, 1]
        self._found = Candidates(self._space, queries, k)
        self.n_compared = 0  # pairs of rows

    def run(self) -> Array:
        """Compare the queries with their own regions, then with the others that are near enough."""
        queries, regions, xp = self._queries, self._regions, namespace(self._queries)
        askers = arange(queries.shape[0], queries)
        self._visit(askers, take(regions.of_rows, queries))
        if regions.count > 1:
            every_region = arange(regions.count, queries)
            is_unvisited = every_region[:, None] != every_region
            if (sides := regions.sides) is not None:
                # The other side comes first. A query that finds no neighbour there is finished.
                of_regions = take(sides, take(regions.order, move(regions.bounds[:-1], queries)))
                is_across = of_regions[:, None] != of_regions
                self._visit_within_limits(askers, is_across)
                askers, rows = self._found.settle()
                crosses = take(sides, rows) != take(sides, take(queries, askers))
                askers, is_unvisited = xp.unique_values(askers[crosses]), is_unvisited & ~is_across
            self._visit_within_limits(askers, is_unvisited)
        return xp.reshape(self._found.settle()[1], (queries.shape[0], self._k))

    def _visit_within_limits(self, askers: Array, is_wanted: Array) -> None:
        """Visit the regions that may hold a nearer row than was found; see `Regions.within`."""
        if askers.shape[0] == 0:
            return
        waiting: list[tuple[Array, Array]] = []
        for pairs in self._regions.within(self._queries, self._found.limits, askers, is_wanted):
            if sum(regions.shape[0] for _, regions in waiting) > budget(askers).held_pairs:
                self._visit(*map(concat, zip(*waiting, strict=True)))
                waiting.clear()
            waiting.append(pairs)
        self._visit(*map(concat, zip(*waiting, strict=True)))

    def _visit(self, askers: Array, regions: Array) -> None:
        """Compare `askers[i]` with every row of the region `regions[i]`."""
        sizes, row_cells, row_bounds = budget(askers), self._space.row_cells, self._regions.bounds
        askers, bounds = sorted_by(askers, regions, self._regions.count)
        self.n_compared += int(np.diff(bounds) @ np.diff(row_bounds))
        widest = min(sizes.distance_width, math.ceil(sizes.distance_cells / row_cells))
        plan = narrowed(plan_by_region(bounds, row_bounds[:-1], row_bounds[1:]), widest)
        map_pieces(partial(self._visit_batch, askers), batches(plan, row_cells, askers), askers)

    def _visit_batch(self, askers: Array, batch: Batch) -> None:
        targets = _TargetRows.of(self._regions, batch, self._k, namespace(askers).float32)
        for piece in batch.pieces:
            asking, is_real = padded(askers, batch.queries, *piece)
            while not self._visit_tile(asking, is_real, targets):
                targets = _TargetRows.of(self._regions, batch, self._k, widest_float(askers))

    def _visit_tile(self, askers: Array, is_real: Array, targets: "_TargetRows") -> bool:
        """Add a tile's candidates. Returns False instead if the tile must be redone in float64."""
        xp, k, height = namespace(askers), self._k, askers.shape[1]
        tile, ranges = self._estimates(askers, targets)
        askers, is_real = xp.reshape(askers, (-1,)), xp.reshape(is_real, (-1,))
        (n_askers, width), depth = tile.shape, targets.depth
        candidates_at = partial(_candidates, tile, ranges, askers, targets.rows, height)

        # One pass over a wide tile finds the least estimate in each group of columns, and only the
        # groups that are near are read again. The groups interleave, which makes that pass quick.
        least = tile if depth == 1 else fold(xp.reshape(tile, (n_askers, depth, -1)), "min")
        limits = take(self._found.limits, askers)
        cutoffs = ranges.cutoffs(limits, is_real)
        is_near = least <= cutoffs[:, None]
        if count_up_to(is_near, k * n_askers) == k * n_askers:
            # The limits let many rows in, so the k-th nearest row of this tile may lower them.
            kth = smallest(least, k, stable=False)[0][:, -1]
            limits = xp.minimum(limits, ranges.around(kth, ranges.norms)[1])
            put(self._found.limits, askers, limits)
            cutoffs = ranges.cutoffs(limits, is_real)
            is_near = least <= cutoffs[:, None]
        groups = flatnonzero(is_near)

        n_bearable = n_askers * (2 * k + CANDIDATES_PER_GROUP * least.shape[1])
        if groups.shape[0] <= n_bearable:
            places = _near_places(groups, tile, cutoffs, depth)
            if places.shape[0] <= n_bearable:
                self._found.add(*candidates_at(places))
                return True
        # So many near rows are either ties, or rows that float32 is too coarse to tell apart.
        if self._space.is_exact_in_float32:
            places = _first_places(tile, k, tile, cutoffs)
        elif tile.dtype != limits.dtype:
            return False
        else:
            places = _near_places(groups, tile, cutoffs, depth)
            measured = xp.full(n_askers * width, xp.inf, dtype=limits.dtype, device=tile.device)
            put(measured, places, self._found.measured(*candidates_at(places)))
            places = _first_places(xp.reshape(measured, tile.shape), k, tile, cutoffs)
        self._found.add(*candidates_at(places))
        return True

    def _estimates(self, askers: Array, targets: "_TargetRows") -> tuple[Array, "_Ranges"]:
        """The tile of |y|^2 - 2xy, with a row for each x in `askers` (n_matrices, height)."""
        xp, space = namespace(askers), self._space
        offsets = centred(take(self._factors, askers), targets.centres, targets.factors.dtype)
        tile, norms = offsets @ targets.factors.mT, squared_norms(offsets[:, :, :-1])
        for number, columns in enumerate(targets.sparse):
            scaled, sparse_norms = space.scaled_sparse(self._queries[askers[number]], tile.dtype)
            tile[number] += dense_product(scaled, columns)
            norms[number] += sparse_norms
        if targets.codes is not None:
            codes = take(space.codes, take(self._queries, askers))
            tile = plus_mismatches(tile, codes, targets.codes, (space.penalty * space.scale) ** 2)
        return xp.reshape(tile, (-1, tile.shape[2])), _Ranges.of(xp.reshape(norms, (-1,)), space)


@dataclass(frozen=True)
class _TargetRows:
    """The rows that a batch compares its queries with, scaled and centred on their regions."""

    rows: Array  # (n_matrices, width)
    factors: Array  # each row y as [-2y, |y|^2], for the product with a query's [x, 1]
    centres: Array  # each centre c as [c, 0]: (n_matrices, 1, n_columns + 1)
    sparse: list[Any]  # for each matrix, the sparse columns of -2y, transposed
    codes: Array | None
    depth: int  # how many of a tile's columns form a group

    @classmethod
    def of(cls, regions: Regions, batch: Batch, k: int, dtype: DType) -> "_TargetRows":
        xp, space = namespace(batch.regions), regions.space
        depth = max(math.isqrt(batch.width // (6 * k)), 1) if batch.width >= MIN_FOLDED_WIDTH else 1
        width = depth * math.ceil(max(batch.width, k) / depth)
        rows, is_real = padded(regions.order, batch.targets, 0, width)
        centres = take(regions.centres, batch.regions)[:, None, : space.dense.shape[1]]
        if space.is_exact_in_float32:  # centring would turn the whole numbers into fractions
            centres = xp.zeros_like(centres)
        offsets = centred(space.scaled_dense(rows), centres, dtype)
        norms, sparse = squared_norms(offsets), []
        if space.sparse is not None:
            for number, members in enumerate(rows):
                scaled, sparse_norms = space.scaled_sparse(members, dtype)
                norms[number] += sparse_norms
                scaled.data *= -2
                sparse.append(scaled.T.tocsr())
        offsets *= -2
        factors = xp.concat([offsets, xp.where(is_real, norms, FAR)[:, :, None]], axis=2)
        codes = None if space.codes is None else take(space.codes, rows)
        return cls(rows, factors, _with_column(centres, 0), sparse, codes, depth)


def _with_column(vectors: Array, value: float) -> Array:
    xp = namespace(vectors)
    return xp.concat([vectors, xp.full_like(vectors[..., :1], value)], axis=-1)


@dataclass(frozen=True)
class _Ranges:
    """Converts between a tile's estimates and the squared distances that they may stand for."""

    norms: Array  # for each row of the tile, the |x|^2 that its estimates leave out
    rounding: float
    underflow: float
    scale: float
    dtype: DType  # of the distances

    @classmethod
    def of(cls, norms: Array, space: MetricSpace) -> "_Ranges":
        xp, n_terms, dtype = namespace(norms), space.row_cells, widest_float(norms)
        if space.is_exact_in_float32:
            return cls(norms, 0.0, 0.0, space.scale, dtype)
        tiny = max(float(xp.finfo(array.dtype).smallest_normal) for array in (norms, space.dense))
        return cls(norms, product_rounding(norms, n_terms), n_terms * tiny, space.scale, dtype)

    @fused
    def around(self, estimates: Array, norms: Array) -> tuple[Array, Array]:
        """The least and the greatest distance that each estimate can stand for, unscaled."""
        xp = namespace(estimates)
        norms = xp.astype(norms, self.dtype, copy=False)
        distances = xp.astype(estimates, self.dtype, copy=False) + norms
        error = self._error(norms, xp.abs(distances))
        lows, highs = distances - error, distances + error
        return lows / self.scale / self.scale, highs / self.scale / self.scale

    @fused
    def cutoffs(self, limits: Array, is_real: Array) -> Array:
        """For each row of the tile, the largest estimate of a distance within its limit."""
        xp = namespace(limits)
        norms = xp.astype(self.norms, self.dtype, copy=False)
        limits = xp.minimum(limits * self.scale * self.scale, FAR / 2) * (1 + TIE)
        cutoffs = xp.where(is_real, limits - norms + self._error(norms, limits), -FAR)
        return xp.astype(cutoffs, self.norms.dtype, copy=False)

    def _error(self, norms: Array, distances: Array) -> Array:
        """Rounding is relative to |x|^2 + |y|^2, and |y|^2 is at most 2|x|^2 + 2|x - y|^2."""
        return self.rounding * (3 * norms + 2 * distances) + self.underflow


def _near_places(groups: Array, tile: Array, cutoffs: Array, depth: int) -> Array:
    """The places of the tile's estimates that are in the `groups` and within their row's cutoff."""
    if depth == 1:
        return groups
    xp, n_groups = namespace(tile), tile.shape[1] // depth
    lines = groups // n_groups
    firsts = groups + lines * (tile.shape[1] - n_groups)
    places = firsts[:, None] + n_groups * arange(depth, groups)
    return places[take(xp.reshape(tile, (-1,)), places) <= take(cutoffs, lines)[:, None]]


def _first_places(distances: Array, k: int, tile: Array, cutoffs: Array) -> Array:
    """The places of each row's `k` smallest `distances`, where the tile is within the cutoff.

    Of equal distances the first column wins. That is the lowest row, since a region's rows ascend.
    """
    xp, (height, width) = namespace(tile), tile.shape
    places = smallest(distances, k)[1] + width * arange(height, tile)[:, None]
    return places[take(xp.reshape(tile, (-1,)), places) <= cutoffs[:, None]]


@fused
def _candidates(
    tile: Array, ranges: _Ranges, askers: Array, rows: Array, height: int, places: Array
) -> tuple[Array, ...]:
    """The arguments of `Candidates.add` for some places in a tile of matrices of that `height`."""
    lines = places // tile.shape[1]
    columns = places - lines * tile.shape[1]
    lows, highs = ranges.around(take_cells(tile, lines, columns), take(ranges.norms, lines))
    return take(askers, lines), take_cells(rows, lines // height, columns), lows, highs


class Candidates:
    """The rows found so far that may be among the `k` nearest to each of some queries.

    A candidate is an asker, a row, and the least and the greatest squared distance that the two
    can have. Several threads may add candidates at once.
    """

    def __init__(self, space: MetricSpace, queries: Array, k: int) -> None:
        xp = namespace(queries)
        self._space, self._queries, self._k = space, queries, k
        # No query's k-th nearest row is farther than this squared distance.
        self.limits = xp.full_like(queries, xp.inf, dtype=widest_float(queries))
        self._held: list[tuple[Array, ...]] = []
        self._n_added, self._lock = 0, threading.Lock()

    def add(self, askers: Array, rows: Array, lows: Array, highs: Array) -> None:
        """Take pairs that were not added before. When too many are held, the losers are dropped."""
        with self._lock:
            self._held.append((askers, rows, lows, highs))
            self._n_added += askers.shape[0]
            if self._n_added > budget(askers).held_pairs + self._k * self._queries.shape[0]:
                self.settle()

    def settle(self) -> tuple[Array, Array]:
        """Keep each query's `k` nearest candidates. Returns askers and rows, the nearest first."""
        xp, n_queries, k = namespace(self._queries), self._queries.shape[0], self._k
        askers, rows, lows, highs = map(concat, zip(*self._held, strict=True))
        order = self._by_asker(xp.argsort(highs, stable=False), askers)
        askers, rows, lows, highs = _select(order, askers, rows, lows, highs)
        bounds = xp.searchsorted(askers, arange(n_queries + 1, askers))
        is_first_k, overlaps = _overlaps(askers, lows, highs, bounds, k)

        # If any of a query's ranges overlap, all candidates that may be in its answer are measured.
        # Candidates that overlap nothing write to a spare last place, which saves a wait on a GPU.
        is_in_doubt = xp.zeros(n_queries + 1, dtype=xp.bool, device=askers.device)
        put(is_in_doubt, xp.where(overlaps, askers, n_queries), overlaps)
        if (places := flatnonzero(take(is_in_doubt, askers) & (is_first_k | overlaps))).shape[0]:
            doubted = _select(places, askers, rows, lows, highs)
            ordered, distances = self._measured_in_order(*doubted)
            for field, values in ((rows, ordered), (lows, distances), (highs, distances)):
                put(field, places, values)

        kth_places, stops = bounds[:-1] + (k - 1), bounds[1:]
        kth = xp.where(kth_places < stops, take(highs, xp.minimum(kth_places, stops - 1)), xp.inf)
        self.limits = xp.minimum(self.limits, kth)
        kept = _select(flatnonzero(is_first_k), askers, rows, lows, highs)
        self._held, self._n_added = [kept], 0
        return kept[0], kept[1]

    def measured(self, askers: Array, rows: Array, lows: Array, highs: Array) -> Array:
        """The exact squared distances of candidates."""
        # Where both ends of a range round to the same distance, that distance is known already.
        distances = rounded(lows)
        if (vague := flatnonzero(distances != rounded(highs))).shape[0]:
            askers, rows = _select(vague, askers, rows)
            measured = self._space.distances(take(self._queries, askers), rows[:, None])
            put(distances, vague, measured[:, 0])
        return distances

    def _measured_in_order(self, askers: Array, rows: Array, *ranges: Array) -> tuple[Array, ...]:
        """Rows and their distances, sorted by asker, then by distance, and then by row."""
        xp, distances = namespace(rows), self.measured(askers, rows, *ranges)
        order = xp.argsort(rows, stable=False)
        order = take(order, xp.argsort(take(distances, order), stable=True))
        return _select(self._by_asker(order, askers), rows, distances)

    def _by_asker(self, order: Array, askers: Array) -> Array:
        """`order` sorted by asker. The candidates of one asker keep their order."""
        return take(order, stable_order(take(askers, order), self._queries.shape[0]))


@fused
def _select(places: Array, *fields: Array) -> tuple[Array, ...]:
    """The same `places` of each vector."""
    return tuple(take(field, places) for field in fields)


@fused
def _overlaps(askers: Array, lows: Array, highs: Array, bounds: Array, k: int) -> tuple[Array, ...]:
    """Which candidates are among their asker's first `k`, and which may overtake one of those.

    The candidates are sorted by asker and then by `highs`. `bounds` has each asker's first place.
    """
    xp, firsts = namespace(askers), take(bounds, askers)
    ranks = arange(askers.shape[0], askers) - firsts
    rivals = firsts + xp.maximum(xp.minimum(ranks, k) - 1, 0)
    return ranks < k, (ranks > 0) & (lows <= take(highs, rivals) * (1 + TIE))
