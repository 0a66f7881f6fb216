"""Testing every pair of a small class, a few clusters at a time.

This makes a handful of calls for each block, which only the host can afford.
"""

import math
from bisect import bisect_left
from itertools import accumulate, pairwise

import numpy as np

from fsdr_gpu._algorithm.fsdr import RowRoles
from fsdr_gpu._algorithm.partners.rule import Partners, least_products
from fsdr_gpu._backend.budgets import block_rows
from fsdr_gpu._backend.devices import HostArray
from fsdr_gpu._backend.indexing import concat, stable_order


def search_blocks(roles: RowRoles) -> Partners:
    """All valid partners of every anchor."""
    clusters, n_kept = roles.clusters, len(roles.kept)
    n_blocks = round(n_kept / block_rows(roles.offsets.row_cells))
    if n_blocks < 2:
        found = [_test(roles, clusters.anchors, None, clusters.anchors, range(len(clusters.sizes)))]
    else:
        order, places = (
            stable_order(clusters.labels, len(clusters.sizes)),
            np.empty(n_kept, np.intp),
        )
        places[order] = np.arange(n_kept)
        row_starts, anchor_starts = (
            [0, *accumulate(counts.tolist())] for counts in (clusters.sizes, clusters.n_anchors)
        )
        cuts = (bisect_left(row_starts, block * n_kept / n_blocks) for block in range(n_blocks + 1))
        found = []
        for start, stop in pairwise(dict.fromkeys(cuts)):
            rows = order[row_starts[start] : row_starts[stop]]
            anchors = clusters.anchors[anchor_starts[start] : anchor_starts[stop]]
            if len(anchors):
                own = places.take(anchors) - row_starts[start]
                found.append(_test(roles, anchors, rows, own, range(start, stop)))
    counts, partners = zip(*found, strict=True)
    count = concat(counts)
    return Partners(
        concat([roles.kept, *partners]), count.cumsum() - count + n_kept, count, math.inf
    )


def _test(
    roles: RowRoles, anchors: HostArray, rows: HostArray | None, own: HostArray, numbers: range
) -> tuple[HostArray, HostArray]:
    """How many partners each anchor has, and those in turn.

    `rows` are the members of the clusters with these `numbers`, or None for all kept rows. `own` is
    each anchor's place among them.
    """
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
