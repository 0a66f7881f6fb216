"""Stage 4, first half: the rejection sampling of Algorithm 1, lines 18-23, done in tiles.

With rows centred on their cluster, dist(x, y) < dist(x, c) reads x . y > |y|^2 / 2, so one batched
matrix product tests blocks of anchors against windows of candidates. A window is a random run of
the shuffled cluster, so a uniform pick among those it accepts is uniform over all valid partners.
Anchors that accept none try wider windows, until one has covered the whole cluster.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fsdr_gpu._algorithm.clusters import shuffled_by_cluster
from fsdr_gpu._algorithm.fsdr import RowRoles, TrianglePlanner
from fsdr_gpu._backend.budgets import budget
from fsdr_gpu._backend.devices import Array, HostArray, arange, move, namespace, to_host
from fsdr_gpu._backend.indexing import concat, flatnonzero, put, take
from fsdr_gpu._backend.random import Stream
from fsdr_gpu._backend.reductions import squared_norms
from fsdr_gpu._backend.threads import map_pieces

MAX_TILE_HEIGHT = 64
WINDOW_GROWTH = 8
CANDIDATES_PER_DRAW = 2


@dataclass(frozen=True)
class _Tiles:
    """A batch of tiles, padded to one shape. Each tile is a column of `table`."""

    table: HostArray  # first anchor, anchor count, cluster start, cluster size, window start
    height: int
    width: int


def find_partners(
    roles: RowRoles, n_draws: int, stream: Stream, *, extrapolate: bool
) -> TrianglePlanner:
    """Find enough valid partners for each boundary row to serve `n_draws` new rows."""
    clusters = roles.clusters
    offsets = clusters.offsets
    xp = namespace(offsets)
    n_rows, n_features = offsets.shape
    # A slot is a place in the shuffled order. The slot after the last is a row of zeros that pads
    # the tiles: it fails the test both as anchor and as candidate.
    order = shuffled_by_cluster(clusters.labels, stream)
    padding = xp.zeros((1, n_features), dtype=offsets.dtype, device=offsets.device)
    rows = xp.concat([take(offsets, order), padding])
    test = partial(_test, rows, squared_norms(rows) / 2, order)
    bounds = np.concatenate([[0], np.cumsum(clusters.sizes)])

    anchors = pending = flatnonzero(take(roles.is_boundary, order))
    window = max(budget(rows).partner_window, CANDIDATES_PER_DRAW * n_draws // anchors.shape[0])
    is_complete = _covers(window, clusters.sizes).all()
    capacity = np.inf if is_complete else max(window * anchors.shape[0] // 2, n_draws)

    start = arange(n_rows + 1, rows)
    count = xp.zeros_like(start)
    pool, pool_size = [order], n_rows
    unsearched = clusters.sizes > 1
    while unsearched.any():
        waiting = to_host(xp.searchsorted(pending, move(bounds, rows)))
        batches = _lay_tiles(waiting, bounds, unsearched, window, stream.host.random(), rows)
        for slots, first, found, partners in map_pieces(partial(test, pending), batches, rows):
            put(start, xp.where(found > 0, slots, n_rows), first + pool_size)
            put(count, slots, found)
            pool.append(partners)
            pool_size += partners.shape[0]
        unsearched &= ~_covers(window, clusters.sizes) & (waiting[1:] > waiting[:-1])
        if unsearched.any():
            pending = pending[take(count, pending) == 0]
        window *= WINDOW_GROWTH
    kept_anchors = take(order, anchors)
    return TrianglePlanner(
        anchors=take(roles.kept, kept_anchors),
        centres=take(clusters.labels, kept_anchors) + roles.is_noise.shape[0],
        start=take(start, anchors),
        count=xp.astype(take(count, anchors), xp.float32),
        pool=take(roles.kept, concat(pool)),
        capacity=capacity,
        extrapolate=extrapolate,
    )


def _covers(window: int, sizes: HostArray) -> HostArray:
    """Which clusters are searched whole. Stretching a window is cheaper than another round."""
    return sizes <= 2 * window


def _lay_tiles(
    waiting: HostArray,
    bounds: HostArray,
    unsearched: HostArray,
    window: int,
    rotation: float,
    rows: Array,
) -> list[_Tiles]:
    """Cut each cluster's waiting anchors into tiles, and batch tiles of similar width.

    Cluster c holds the slots `bounds[c]:bounds[c + 1]` and the anchors `waiting[c]:waiting[c + 1]`.
    """
    n_waiting = (waiting[1:] - waiting[:-1]) * unsearched
    # Tiles as tall as the average cluster needs waste little on padding.
    average = int(n_waiting.sum()) // max(int(np.count_nonzero(n_waiting)), 1)
    tallest = min(average + 1, MAX_TILE_HEIGHT)
    n_tiles = (n_waiting + (tallest - 1)) // tallest
    sizes = bounds[1:] - bounds[:-1]
    by_size = np.argsort(-sizes, kind="stable")
    n_tiles = n_tiles[by_size]
    cluster = by_size.repeat(n_tiles)
    rank = np.arange(len(cluster)) - (n_tiles.cumsum() - n_tiles).repeat(n_tiles)

    size = sizes[cluster]
    first = waiting[cluster] + rank * tallest
    height = np.minimum(waiting[cluster + 1] - first, tallest)
    width = np.where(_covers(window, size), size, window)
    # Consecutive windows from a random start give every row of a cluster the same exposure.
    window_start = (rotation * size).astype(np.int64) + rank * window
    table = np.array([first, height, bounds[cluster], size, window_start])

    batches, done = [], 0
    # Windows that were not stretched come first in size order but are narrower: batch them apart.
    for stop in (int(np.count_nonzero(width < size)), len(cluster)):
        while done < stop:
            widest = int(width[done])
            cells = widest * (tallest + rows.shape[1])
            batch = slice(done, min(done + max(budget(rows).temporary_cells // cells, 1), stop))
            batches.append(_Tiles(table[:, batch], int(height[batch].max()), widest))
            done = batch.stop
    return batches


def _test(
    rows: Array, half_norms: Array, order: Array, pending: Array, tiles: _Tiles
) -> tuple[Array, Array, Array, Array]:
    """Test a batch of tiles.

    Returns each anchor's slot, the start and length of its run of partners, and the runs.
    """
    xp = namespace(rows)
    padding = rows.shape[0] - 1
    table = move(np.ascontiguousarray(tiles.table), rows)[..., None]
    first, height, cluster_start, size, window_start = (table[field, ...] for field in range(5))
    down, across = arange(tiles.height, rows), arange(tiles.width, rows)
    anchors = xp.where(down < height, take(pending, first + down % height), padding)
    candidates = xp.where(across < size, cluster_start + (window_start + across) % size, padding)

    products = take(rows, anchors) @ take(rows, candidates).mT
    accepted = xp.reshape(products > take(half_norms, candidates)[:, None, :], (-1,))
    del products

    # An anchor accepts itself wherever its window holds it; partners are the other rows.
    anchors_flat = xp.reshape(anchors, (-1,))
    line_starts = arange(anchors_flat.shape[0] + 1, rows) * tiles.width
    own_place = xp.reshape((anchors - cluster_start - window_start) % size, (-1,))
    own_cell = line_starts[:-1] + own_place % tiles.width
    put(accepted, own_cell, take(accepted, own_cell) & (own_place >= tiles.width))

    cells = flatnonzero(accepted)
    runs = xp.searchsorted(cells, line_starts)
    line = cells // tiles.width
    place = cells + (line // tiles.height - line) * tiles.width
    partners = take(take(order, xp.reshape(candidates, (-1,)) % padding), place)
    return anchors_flat, runs[:-1], runs[1:] - runs[:-1], partners
