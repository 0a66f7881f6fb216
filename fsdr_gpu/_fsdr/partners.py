"""Each anchor's valid partners: lines 18-23 of Algorithm 1, for all anchors at once.

With rows centred on their cluster, dist(x, y) < dist(x, c) reads x . y > |y|^2 / 2. So one batched
matrix product tests *tiles*: a few anchors x of one cluster against a *window* of candidates y.

A small cluster fits in one window. In a large one a window is a random run of the shuffled cluster,
so a uniform pick among the rows that it accepts is uniform over all valid partners. Anchors that
accept none try wider windows, until one has covered the whole cluster.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fsdr_gpu._array.arithmetic import squared_norms
from fsdr_gpu._array.budgets import budget
from fsdr_gpu._array.devices import Array, HostArray, arange, move, namespace, to_host
from fsdr_gpu._array.fusion import fused
from fsdr_gpu._array.indexing import concat, flatnonzero, put, take
from fsdr_gpu._array.random import Stream
from fsdr_gpu._array.sparse import SparseRows, dense_product, split_columns, sums_by
from fsdr_gpu._array.threads import map_pieces
from fsdr_gpu._fsdr.clusters import Anchors, Runs

# A tile has at most a quarter as many anchors as its window has candidates, within these bounds.
TILE_HEIGHTS = (64, 256)
CANDIDATES_PER_DRAW = 2
SHUFFLE_KEYS = 2**32


def tie_tolerance(values: Array) -> float:
    """Values that are equal on paper can differ by this share, which must not decide a test."""
    return float(namespace(values).finfo(values.dtype).eps) ** 0.75


@dataclass
class Offsets:
    """Each row minus its cluster's mean, in a form for dot products within clusters."""

    dense: Array  # the offsets; for sparse rows, only their well-filled columns
    squared_norms: Array
    sparse: Any = None  # their other columns, as a CSR matrix
    # A sparse offset is a sparse row s plus its group's fill f. The dot product of two offsets is
    # that of their sparse rows, plus one term for each offset: s . f + f . f / 2.
    fill_terms: Any = None

    @classmethod
    def of(cls, deviations: Array) -> "Offsets":
        """From the result of `GroupMoments.deviations`."""
        norms = squared_norms(deviations)
        if not isinstance(deviations, SparseRows):
            return cls(deviations, norms)
        (stored, fill), pattern = deviations.astype(np.float64).as_sum, deviations.pattern
        terms = sums_by(pattern.rows, stored.data * fill.take(pattern.fill_places), len(norms))
        terms += squared_norms(fill).take(pattern.groups) / 2
        dense, sparse = split_columns(stored, pattern.is_well_filled)
        return cls(dense, norms, sparse, terms)

    def tile_products(self, left: Array, right: Array) -> Array:
        """Dot products within groups: rows (n, height) and (n, width) give (n, height, width)."""
        products = take(self.dense, left) @ take(self.dense, right).mT
        if self.sparse is not None:
            # Each tile gets its own copy of the columns, so that a single sparse product multiplies
            # only rows of the same tile.
            others = self._in_own_columns(right).T.tocsr()
            others = csr_array(
                (others.data, others.indices % right.shape[1], others.indptr),
                (others.shape[0], right.shape[1]),
            )
            products += dense_product(self._in_own_columns(left), others).reshape(products.shape)
            products += self.fill_terms[left][:, :, None]
            products += self.fill_terms[right][:, None, :]
        return products

    def _in_own_columns(self, tiles: HostArray) -> Any:
        rows, (n_tiles, length) = self.sparse[tiles.ravel()], tiles.shape
        shifts = (np.arange(n_tiles) * rows.shape[1]).repeat(np.diff(rows.indptr[::length]))
        shape = rows.shape[0], n_tiles * rows.shape[1]
        return csr_array((rows.data, rows.indices + shifts, rows.indptr), shape)


@dataclass
class _Tiles:
    """A batch of tiles. Each array has a value per tile, in a column."""

    first: Array  # where its anchors start among the waiting ones
    height: Array  # how many anchors it has
    cluster_start: Array  # where its cluster starts in the shuffled order
    cluster_size: Array
    window_start: Array  # within the cluster; a window wraps around
    width: Array  # how many candidates it has


def find_partners(
    clusters: Anchors, offsets: Offsets, kept: Array, n_draws: int, stream: Stream
) -> tuple[Runs, Array, float]:
    """Enough valid partners of each anchor to serve `n_draws` new rows.

    Returns each anchor's run of places in a pool, that pool of rows of the class, and how many
    draws it serves, which is infinite if it has all valid partners. The pool starts with the kept
    rows, where an anchor without partners finds itself.
    """
    anchors = clusters.rows
    xp, n_anchors = namespace(anchors), anchors.shape[0]
    window = max(budget(anchors).partner_window, CANDIDATES_PER_DRAW * n_draws // n_anchors)
    is_complete = _covers(window, clusters.sizes.max())
    if is_complete:
        capacity, shuffled = np.inf, clusters.members
    else:
        capacity = float(max(window * n_anchors // 2, n_draws))
        # These keys sort the rows by cluster, and at random within each.
        keys = clusters.labels * SHUFFLE_KEYS + stream.integers(SHUFFLE_KEYS, kept.shape[0])
        shuffled = xp.argsort(keys, stable=False)

    # The lines that pad a tile write to one spare place after the anchors' own.
    first = xp.empty(n_anchors + 1, dtype=xp.int64, device=anchors.device)
    length = xp.empty_like(first, dtype=xp.float32)
    pool, pool_size = [kept], kept.shape[0]
    waiting, n_waiting = None, clusters.n_anchors
    while np.count_nonzero(n_waiting):
        batches = _lay_tiles(n_waiting, clusters.sizes, window, stream.host.random(), offsets)
        test = partial(_test, anchors, offsets, kept, shuffled, waiting)
        for numbers, rows, bounds, partners in map_pieces(test, batches, anchors):
            found = _partners_or_itself(rows, bounds[:-1], bounds[1:], pool_size)
            put(first, numbers, found.first)
            put(length, numbers, found.length)
            pool.append(partners)
            pool_size += partners.shape[0]
        is_covered = _covers(window, clusters.sizes)
        if is_complete or not n_waiting[~is_covered].any():
            break
        waiting, n_waiting = _still_waiting(clusters, offsets, length[:n_anchors], is_covered)
        window *= budget(anchors).window_growth
    return Runs(first[:n_anchors], length[:n_anchors]), concat(pool), capacity


@fused
def _partners_or_itself(anchors: Array, starts: Array, stops: Array, pool_size: int) -> Runs:
    """Lines 18-23 would never end for an anchor with no valid partner, so it takes itself."""
    xp = namespace(anchors)
    first = xp.where(stops > starts, starts + pool_size, xp.astype(anchors, xp.int64))
    return Runs(first, xp.astype(stops - starts, xp.float32))


def _covers(window: int, sizes: HostArray) -> HostArray:
    """Which clusters are searched whole. Doubling a window is cheaper than another round."""
    return sizes <= 2 * window


def _still_waiting(
    clusters: Anchors, offsets: Offsets, count: Array, is_covered: HostArray
) -> tuple[Array, HostArray]:
    """The numbers of the anchors that need a wider window, and how many each cluster has."""
    anchors, is_open = clusters.rows, move(~is_covered, count)
    # An anchor that sits on its centre can have no partner, so it needs no further search.
    is_waiting = (count == 0) & (take(offsets.squared_norms, anchors) > 0)
    waiting = flatnonzero(is_waiting & take(is_open, take(clusters.labels, anchors)))
    totals = namespace(count).searchsorted(waiting, move(clusters.n_anchors.cumsum(), count))
    return waiting, np.diff(to_host(totals), prepend=0)


def _lay_tiles(
    n_waiting: HostArray, sizes: HostArray, window: int, rotation: float, offsets: Offsets
) -> list[HostArray]:
    """Cut each cluster's waiting anchors into tiles, and batch tiles of similar width.

    A batch has a row for each field of `_Tiles`.
    """
    # Padding wastes little if a tile is about as tall as the average cluster has anchors.
    average = int(n_waiting.sum()) // int(np.count_nonzero(n_waiting)) + 1
    tallest = min(average, max(window // 4, TILE_HEIGHTS[0]), TILE_HEIGHTS[1])
    widths = np.where(_covers(window, sizes), sizes, window)
    by_width = (-widths).argsort(kind="stable")
    n_tiles = ((n_waiting + (tallest - 1)) // tallest)[by_width]
    cluster = by_width.repeat(n_tiles)
    rank = np.arange(len(cluster)) - (n_tiles.cumsum() - n_tiles).repeat(n_tiles)

    # Consecutive windows from a random start give every row of a cluster the same exposure.
    of_clusters = [n_waiting.cumsum() - n_waiting, n_waiting, sizes.cumsum() - sizes, sizes]
    table = np.array([*of_clusters, rotation * sizes, widths], np.int64).take(cluster, axis=1)
    table[0] += rank * tallest
    table[1] = np.minimum(table[1] - rank * tallest, tallest)
    table[4] += rank * window

    n_rows, row_cells = offsets.dense.shape
    row_cells += 0 if offsets.sparse is None else offsets.sparse.nnz // n_rows
    batches, most = [], budget(offsets.dense).tested_cells // (tallest + row_cells)
    while table.shape[1]:
        widths = table[5, : max(most // int(table[5, 0]), 1)]
        # A batch is padded to its first tile. It ends early if that would waste much of the work.
        is_worth_padding = (widths[0] - widths).cumsum() <= most // 4
        n_batched = np.count_nonzero(is_worth_padding | (2 * widths > widths[0]))
        batches.append(table[:, :n_batched])
        table = table[:, n_batched:]
    return batches


def _test(
    anchors: Array,
    offsets: Offsets,
    kept: Array,
    shuffled: Array,
    waiting: Array | None,
    batch: HostArray,
) -> tuple[Array, Array, Array, Array]:
    """Test a batch of tiles, each padded to one shape. A *line* of a tile tests one anchor.

    Returns each line's anchor, by number and as a row, and the bounds of its run of partners. The
    last result is all partners in one array, line by line.
    """
    xp = namespace(shuffled)
    table = move(np.ascontiguousarray(batch), shuffled)[..., None]
    tiles = _Tiles(*(table[field, ...] for field in range(len(batch))))
    height, width = int(batch[1].max()), int(batch[5, 0])
    numbers, rows, is_real = _lines(tiles, height, waiting, anchors)
    candidates, limits = _windows(tiles, width, shuffled, offsets.squared_norms)
    products = offsets.tile_products(rows, candidates)
    cells = flatnonzero(_accepted(products, limits, rows, candidates, is_real))
    del products
    line_starts = xp.arange(0, len(batch[0]) * height * width + 1, width, device=cells.device)
    partners = _partners(cells, xp.reshape(candidates, (-1,)), kept, height, width)
    numbers, rows = xp.reshape(numbers, (-1,)), xp.reshape(rows, (-1,))
    return numbers, rows, xp.searchsorted(cells, line_starts), partners


@fused
def _lines(tiles: _Tiles, height: int, waiting: Array | None, anchors: Array) -> tuple[Array, ...]:
    """Each line's anchor: its number, its row, and whether the line is more than padding."""
    xp, down = namespace(anchors), arange(height, anchors)
    numbers = tiles.first + down % tiles.height
    numbers = numbers if waiting is None else take(waiting, numbers)
    is_real = down < tiles.height
    return (
        xp.where(is_real, numbers, anchors.shape[0]),
        xp.astype(take(anchors, numbers), xp.int32),
        is_real,
    )


@fused
def _windows(tiles: _Tiles, width: int, shuffled: Array, norms: Array) -> tuple[Array, Array]:
    """Each candidate's row, and the product that an anchor must exceed. Padding passes no test."""
    xp, across = namespace(shuffled), arange(width, shuffled)
    rows = take(shuffled, tiles.cluster_start + (tiles.window_start + across) % tiles.cluster_size)
    # A row exactly as far away as the centre is no partner.
    least_products = take(norms, rows) * ((1 + tie_tolerance(norms)) / 2)
    limits = xp.where(across < tiles.width, least_products, xp.inf)
    return xp.astype(rows, xp.int32), limits


@fused
def _accepted(products: Array, limits: Array, rows: Array, others: Array, is_real: Array) -> Array:
    """Line 20 for each pair in the tiles. No anchor accepts itself, and padding accepts nothing."""
    accepted = products > limits[:, None, :]
    accepted &= rows[:, :, None] != others[:, None, :]
    accepted &= is_real[:, :, None]
    return accepted


@fused
def _partners(cells: Array, candidates: Array, kept: Array, height: int, width: int) -> Array:
    """For each accepted cell of the tiles, its candidate as a row of the class."""
    line = cells // width
    return take(take(kept, candidates), cells + (line // height - line) * width)
