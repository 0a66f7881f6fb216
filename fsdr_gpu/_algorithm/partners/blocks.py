"""Testing every pair of a small class, a few clusters at a time.

This makes a handful of calls for each block, which only the host can afford.
"""

import math
from bisect import bisect_left
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from fsdr_gpu._algorithm.clusters import Clusters
from fsdr_gpu._algorithm.fsdr import RowRoles
from fsdr_gpu._algorithm.partners.rule import Partners, least_products
from fsdr_gpu._backend.budgets import THREADED_BLOCK_PRODUCTS, block_rows
from fsdr_gpu._backend.devices import HostArray
from fsdr_gpu._backend.indexing import concat, stable_order
from fsdr_gpu._backend.threads import map_pieces


class _Block(NamedTuple):
    """Some consecutive clusters."""

    numbers: range
    rows: HostArray | None  # their members; None is all kept rows
    anchors: HostArray
    own: HostArray  # each anchor's place among `rows`


def search_blocks(roles: RowRoles) -> Partners:
    """All valid partners of every anchor."""
    clusters, row_cells = roles.clusters, roles.offsets.row_cells
    blocks = _blocks(clusters, round(len(roles.kept) / block_rows(row_cells)))
    is_heavy = clusters.n_pairs * row_cells > THREADED_BLOCK_PRODUCTS * len(blocks)
    test = partial(_test, roles)
    found = map_pieces(test, blocks, roles.kept) if is_heavy else map(test, blocks)
    counts, partners = zip(*found, strict=True)
    count = concat(counts)
    start = count.cumsum() - count + len(roles.kept)
    return Partners(concat([roles.kept, *partners]), start, count, math.inf)


def _blocks(clusters: Clusters, n_blocks: int) -> list[_Block]:
    """Up to `n_blocks` with about as many rows each. Those without an anchor are left out."""
    n_rows, n_clusters = len(clusters.labels), len(clusters.sizes)
    if n_blocks < 2:
        return [_Block(range(n_clusters), None, clusters.anchors, clusters.anchors)]
    order, places = stable_order(clusters.labels, n_clusters), np.empty(n_rows, np.intp)
    places[order] = np.arange(n_rows)
    row_starts = [0, *accumulate(clusters.sizes.tolist())]
    anchor_starts = [0, *accumulate(clusters.n_anchors.tolist())]
    cuts = (bisect_left(row_starts, block * n_rows / n_blocks) for block in range(n_blocks + 1))
    blocks = []
    for start, stop in pairwise(dict.fromkeys(cuts)):
        if len(anchors := clusters.anchors[anchor_starts[start] : anchor_starts[stop]]):
            rows = order[row_starts[start] : row_starts[stop]]
            own = places.take(anchors) - row_starts[start]
            blocks.append(_Block(range(start, stop), rows, anchors, own))
    return blocks


def _test(roles: RowRoles, block: _Block) -> tuple[HostArray, HostArray]:
    """How many partners each anchor has, and those in turn."""
    numbers, rows, anchors, own = block
    labels, norms, kept = roles.clusters.labels, roles.offsets.squared_norms, roles.kept
    lines = labels.take(anchors)
    if rows is not None:
        labels, norms, kept = labels.take(rows), norms.take(rows), kept.take(rows)
        lines -= numbers.start
    is_member = np.arange(numbers.start, numbers.stop)[:, None] == labels
    limits = np.where(is_member, least_products(norms), np.inf).take(lines, 0)
    accepted = (roles.offsets.products(anchors, rows) > limits).ravel()
    line_starts = np.arange(0, accepted.size + 1, len(kept))
    accepted[line_starts[:-1] + own] = False  # an anchor is not its own partner
    cells = accepted.nonzero()[0]
    bounds = cells.searchsorted(line_starts)
    counts = bounds[1:] - bounds[:-1]
    return counts, kept.take(cells - line_starts[:-1].repeat(counts))
