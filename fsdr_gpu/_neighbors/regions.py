"""Rows divided into regions by K-means, and the test that rules a region out for a query.

Take the line from the centre of the query's region to the centre of another region, and project
rows onto it. No two rows are nearer to each other than their projections are. So if the query's
projection is far from the first projection of the other region, it is far from all rows there.
This holds for any division of the rows. A good division only lets it rule out more.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from fsdr_gpu._array.arithmetic import fold, squared_norms
from fsdr_gpu._array.budgets import budget, row_pieces, slices
from fsdr_gpu._array.devices import Array, Device, HostArray, arange, move, namespace, to_host
from fsdr_gpu._array.fusion import fused, reusable
from fsdr_gpu._array.groups import Groups
from fsdr_gpu._array.indexing import concat, flatnonzero, put, sampled_rows, take
from fsdr_gpu._array.random import Seed
from fsdr_gpu._array.threads import map_pieces
from fsdr_gpu._fsdr.kmeans import kmeans, nearest_centre
from fsdr_gpu._neighbors.metric import MetricSpace, centred, product_rounding

# K-means runs on a sample, which has this many rows for each centre and at least this many in all.
SAMPLED_ROWS_EACH, LEAST_SAMPLED_ROWS = 24, 512
# A median is taken over this many rows.
MEDIAN_ROWS = 64
# The first round of K-means makes parts that are large enough for this many regions each.
REGIONS_PER_PART = 32
# In float32, the square of a length below this may have been lost to underflow.
TINY_LENGTH = 2.0**-50
# No scaled distance is this long, and float32 holds it.
HUGE_LENGTH = 2.0**100


@dataclass
class Regions:
    """A division of some rows of a space. With one region, a search compares all pairs."""

    space: MetricSpace
    sides: Array | None  # 0 or 1 for each row, if each side has its own regions
    centres: Array  # in the units of `space.sketches`
    of_rows: Array  # each row's region, by row number
    order: Array  # the rows region by region, and ascending within each
    bounds: HostArray  # where each region starts in `order`, and where the last one ends
    # Projected on the line from the centre of a to that of b, no row of b is nearer to the centre
    # of a than `fronts[a, b]`.
    fronts: Array = None

    @classmethod
    def of(cls, space: MetricSpace, rows: Array, count: int, sides: Array | None) -> "Regions":
        """Divide the `rows` into about `count` regions, none of them empty.

        K-means first makes a few parts, and then the regions of each part. That is quicker than a
        single round, and lets float32 tell rows apart in a part that lies far from the others.
        """
        xp, n_rows = namespace(rows), rows.shape[0]
        of_rows = xp.zeros(space.n_rows, dtype=rows.dtype, device=rows.device)
        if count == 1:
            centres = _median(space, rows)[None, :]
            return cls(space, None, centres, of_rows, rows, np.array([0, n_rows]))
        region_rows, parts = n_rows / count, []
        part_rows = max(n_rows / budget(rows).search_parts, REGIONS_PER_PART * region_rows)
        by_side = [rows] if sides is None else _split(rows, take(sides, rows), 2)
        for side in by_side:
            centres, labels = _clusters(space, part_rows, side)
            parts += _split(side, labels, centres.shape[0])

        clusters = map_pieces(partial(_clusters, space, region_rows), parts, rows)
        *firsts, n_clusters = accumulate((centres.shape[0] for centres, _ in clusters), initial=0)
        labels = [labels + first for (_, labels), first in zip(clusters, firsts, strict=True)]
        order, bounds = sorted_by(concat(parts), concat(labels), n_clusters)
        not_empty = move(np.flatnonzero(np.diff(bounds)), order)
        centres = take(concat([centres for centres, _ in clusters]), not_empty)
        bounds, places = np.unique(bounds), arange(n_rows, order)
        put(of_rows, order, xp.searchsorted(move(bounds[1:], order), places, side="right"))
        regions = cls(space, sides if len(by_side) == 2 else None, centres, of_rows, order, bounds)
        regions.fronts = regions._find_fronts()
        return regions

    @property
    def count(self) -> int:
        return self.centres.shape[0]

    def within(
        self, queries: Array, limits: Array, askers: Array, is_wanted: Array
    ) -> Iterator[tuple[Array, Array]]:
        """Pair each of `queries[askers]` with the regions that can hold a row within its limit.

        `limits` has a squared distance for each query. A query in region a is paired with b only
        if `is_wanted[a, b]`. Yields the askers and the regions of the pairs, in bounded pieces.
        """
        xp = namespace(queries)
        fronts = xp.where(is_wanted, self.fronts, xp.inf)
        radii = xp.clip(xp.sqrt(limits) * self.space.scale, max=HUGE_LENGTH)
        radii = xp.astype(radii, xp.float32) * (1 + 2.0**-20)  # a margin for ties and this cast
        askers, bounds = sorted_by(askers, take(self.of_rows, take(queries, askers)), self.count)
        for batch in self._batches(bounds):
            lines = self._lines(batch)[0]
            for piece in batch.pieces:
                asking, is_real = padded(askers, batch.queries, *piece)
                projections, errors = self._project(take(queries, asking), batch, lines)
                reaches = xp.where(is_real, take(radii, asking) + errors, -xp.inf)
                places = flatnonzero(_passes(projections, reaches, take(fronts, batch.regions)))
                yield take(xp.reshape(asking, (-1,)), places // self.count), places % self.count

    def _find_fronts(self) -> Array:
        """A region's front toward another centre is as far as its rows reach toward that centre."""
        xp = namespace(self.order)

        def seen_from_others(batch: Batch) -> Array:
            (lines, lengths), ends = self._lines(batch), None
            for piece in batch.pieces:
                rows = padded(self.order, batch.queries, *piece)[0]
                projections, errors = self._project(rows, batch, lines)
                farthest = fold(projections, "max") + xp.max(errors, axis=1, keepdims=True)
                ends = farthest if ends is None else xp.maximum(ends, farthest)
            return lengths * (1 - product_rounding(lines, lines.shape[2])) - ends

        planned = self._batches(self.bounds)
        fronts = concat(map_pieces(seen_from_others, planned, self.order))
        return take(fronts, xp.argsort(concat([batch.regions for batch in planned]))).T

    def _batches(self, bounds: HostArray) -> list["Batch"]:
        """Batches that project a run of rows of each region onto its lines to all regions."""
        return batches(plan_by_region(bounds, 0, self.count), self.centres.shape[1], self.order)

    def _lines(self, batch: "Batch") -> tuple[Array, Array]:
        """Unit vectors from each centre of a batch to all centres, and the distances to them."""
        xp, own_centres = namespace(self.centres), take(self.centres, batch.regions)
        lines = xp.astype(self.centres - own_centres[:, None, :], xp.float32, copy=False)
        lengths = xp.sqrt(squared_norms(lines))
        lines /= (lengths + TINY_LENGTH)[:, :, None]
        return lines, lengths

    def _project(self, rows: Array, batch: "Batch", lines: Array) -> tuple[Array, Array]:
        """The projections of rows onto their region's `lines`, and each row's largest error."""
        xp, own_centres = namespace(rows), take(self.centres, batch.regions)
        offsets = centred(self.space.sketches(rows), own_centres[:, None, :], xp.float32)
        errors = xp.sqrt(squared_norms(offsets)) * product_rounding(lines, lines.shape[2])
        return offsets @ lines.mT, errors + TINY_LENGTH


@fused
def _passes(projections: Array, reaches: Array, fronts: Array) -> Array:
    """Whether each query reaches each region's front. `projections` may be overwritten."""
    projections = reusable(projections)
    projections += reaches[:, :, None]
    return projections >= fronts[:, None, :]


def _clusters(space: MetricSpace, cluster_rows: float, rows: Array) -> tuple[Array, Array]:
    """Make clusters of about `cluster_rows` rows. Returns their centres, and each row's cluster."""
    xp, n_clusters = namespace(rows), math.ceil(rows.shape[0] / cluster_rows)
    origin = _median(space, rows)
    if n_clusters == 1:
        return origin[None, :], xp.zeros_like(rows)
    sample = sample_of(rows, max(SAMPLED_ROWS_EACH * n_clusters, LEAST_SAMPLED_ROWS))
    sample = centred(space.sketches(sample), origin, xp.float32)
    clusters = Groups(kmeans(sample, n_clusters, Seed(0).stream(rows)), n_clusters)
    centres, sizes = clusters.means(sample), clusters.sizes

    def assign(piece: slice) -> Array:
        offsets = centred(space.sketches(rows[piece]), origin, xp.float32)
        return nearest_centre(offsets, centres, sizes)

    labels = concat(map_pieces(assign, row_pieces(rows.shape[0], sample.shape[1], rows), rows))
    return xp.astype(centres, origin.dtype) + origin, labels


def _median(space: MetricSpace, rows: Array) -> Array:
    """The median sketch of a sample. Unlike a mean, it is not drawn away by outliers."""
    few = namespace(rows).sort(space.sketches(sample_of(rows, MEDIAN_ROWS)), axis=0, stable=False)
    return few[few.shape[0] // 2, :]


def sample_of(rows: Array, size: int) -> Array:
    """At most `size` of the `rows`, evenly spread."""
    return sampled_rows(rows, min(size, rows.shape[0]))


def sorted_by(items: Array, labels: Array, n_labels: int) -> tuple[Array, HostArray]:
    """`items` in the order of their `labels`, and the bounds of each label's run among them."""
    if n_labels == 1:
        return items, np.array([0, items.shape[0]])
    groups = Groups(labels, n_labels)
    return take(items, groups.order), np.concatenate([[0], np.cumsum(to_host(groups.sizes))])


def _split(rows: Array, labels: Array, n_labels: int) -> list[Array]:
    """The rows of each label that has any."""
    rows, bounds = sorted_by(rows, labels, n_labels)
    return [rows[start:stop] for start, stop in pairwise(np.unique(bounds).tolist())]


@dataclass(frozen=True)
class Batch:
    """Matrices that are padded to one shape, so that one batched product makes them all.

    Each matrix belongs to a region. It has a row for each query in a run of queries, and a column
    for each target in a run of targets. The targets are the region's rows, or all regions.
    """

    regions: Array  # (n_matrices,)
    queries: Array  # (n_matrices, 2): where each run starts and stops
    targets: Array  # (n_matrices, 2): likewise
    pieces: list[tuple[int, int]]  # the start and length, within the queries' runs, of each tile
    width: int  # the length of the longest run of targets


def plan_by_region(bounds: HostArray, starts: HostArray | int, stops: HostArray | int) -> HostArray:
    """A row for each matrix: its region, its queries' start and stop, and its targets' likewise.

    The queries of region i run from `bounds[i]` to `bounds[i + 1]`.
    """
    regions = np.arange(len(bounds) - 1)
    return np.column_stack(np.broadcast_arrays(regions, bounds[:-1], bounds[1:], starts, stops))


def narrowed(plan: HostArray, width: int) -> HostArray:
    """Cut each matrix of a plan that has more than `width` targets into equal narrower ones."""
    lengths = plan[:, 4] - plan[:, 3]
    counts = -(-lengths // width)
    sources = np.arange(len(plan)).repeat(counts)
    numbers = np.arange(len(sources)) - (np.cumsum(counts) - counts)[sources]
    ends = (numbers[:, None] + [0, 1]) * lengths[sources, None] // counts[sources, None]
    return np.column_stack([plan[sources, :3], plan[sources, 3:4] + ends])


def batches(plan: HostArray, row_cells: int, device: Device) -> list[Batch]:
    """Group the matrices of a plan by their shape.

    A batch grows until it fills a tile, or until its padding costs more than starting a new batch.
    So the number of batches follows the amount of work, and not the number of regions.
    """
    sizes, plan = budget(device), plan[plan[:, 2] > plan[:, 1]]
    heights, widths = plan[:, 2] - plan[:, 1], plan[:, 4] - plan[:, 3]
    order = np.lexsort((-heights, np.log(widths) // np.log(sizes.padded_ratio)))
    on_device = move(plan[order], device)
    # The queries and targets are copied too, which costs as much as a larger matrix would.
    heights, widths = heights[order] + row_cells, widths[order] + row_cells

    planned, start = [], 0
    while start < len(plan):
        most = max(sizes.distance_cells // heights[start] // widths[start], 1)
        next_heights, next_widths = heights[start : start + most], widths[start : start + most]
        # The size of a batch of the next one, two, three... matrices, and how much is padding.
        shapes = np.maximum.accumulate(next_heights) * np.maximum.accumulate(next_widths)
        totals = np.arange(1, len(shapes) + 1) * shapes
        padding = totals - np.cumsum(next_heights * next_widths)
        fits = (totals <= sizes.distance_cells) & (padding <= sizes.padded_cells)
        count = max(int(np.count_nonzero(fits)), 1)
        height, width = int(next_heights[:count].max()), int(next_widths[:count].max())
        n_pieces = math.ceil(count * (height - row_cells) * width / sizes.distance_cells)
        cuts = slices(height - row_cells, math.ceil((height - row_cells) / n_pieces))
        pieces = [(cut.start, cut.stop - cut.start) for cut in cuts]
        runs = on_device[start : start + count, :]
        planned.append(Batch(runs[:, 0], runs[:, 1:3], runs[:, 3:], pieces, width - row_cells))
        start += count
    return planned


@fused
def padded(items: Array, runs: Array, first: int, length: int) -> tuple[Array, Array]:
    """A piece of each run of `items`, and which of its places are real rather than padding.

    The piece starts `first` items into the run. A run that ends sooner repeats its last item.
    """
    places, stops = runs[:, 0][:, None] + first + arange(length, runs), runs[:, 1][:, None]
    return take(items, namespace(runs).minimum(places, stops - 1)), places < stops
