"""Testing every pair of a small class, a few clusters at a time.

This makes a handful of calls for each block, which only the host can afford.
"""

import math
from itertools import accumulate, pairwise

import numpy as np

from fsdr_gpu._algorithm.fsdr import RowRoles
from fsdr_gpu._algorithm.partners.rule import Partners, least_products
from fsdr_gpu._backend.budgets import block_rows
from fsdr_gpu._backend.devices import HostArray
from fsdr_gpu._backend.indexing import concat, flatnonzero


def search_blocks(roles: RowRoles) -> Partners:
    """All valid partners of every anchor."""
    clusters, n_kept = roles.clusters, len(roles.kept)
    n_blocks = round(n_kept / block_rows(roles.offsets.row_cells))
    if n_blocks < 2:
        found = [_test(roles, clusters.anchors, None, range(len(clusters.sizes)))]
    else:
        ends = clusters.sizes.cumsum().searchsorted(np.arange(1, n_blocks + 1) * n_kept // n_blocks)
        firsts = [0, *accumulate(clusters.n_anchors.tolist())]
        found = []
        for start, stop in pairwise(dict.fromkeys([0, *(ends + 1).tolist()])):
            rows = flatnonzero((clusters.labels >= start) & (clusters.labels < stop))
            anchors = clusters.anchors[firsts[start] : firsts[stop]]
            found.append(_test(roles, anchors, rows, range(start, stop)))
    counts, partners = zip(*found, strict=True)
    count = concat(counts)
    return Partners(
        concat([roles.kept, *partners]), count.cumsum() - count + n_kept, count, math.inf
    )


def _test(
    roles: RowRoles, anchors: HostArray, rows: HostArray | None, numbers: range
) -> tuple[HostArray, HostArray]:
    """How many partners each anchor has, and those in turn.

    `rows` are the ascending members of the clusters with these `numbers`; None is all kept rows.
    """
    labels, norms, kept, own = (
        roles.clusters.labels,
        roles.offsets.squared_norms,
        roles.kept,
        anchors,
    )
    lines = labels.take(anchors)
    if rows is not None:
        labels, norms, kept = labels.take(rows), norms.take(rows), kept.take(rows)
        lines, own = lines - numbers.start, rows.searchsorted(anchors)
    is_member = np.arange(numbers.start, numbers.stop)[:, None] == labels
    limits = np.where(is_member, least_products(norms), np.inf).take(lines, 0)
    accepted = (roles.offsets.products(anchors, rows) > limits).ravel()
    line_starts = np.arange(0, accepted.size + 1, len(kept))
    accepted[line_starts[:-1] + own] = False  # an anchor is not its own partner
    cells = accepted.nonzero()[0]
    bounds = cells.searchsorted(line_starts)
    counts = bounds[1:] - bounds[:-1]
    return counts, kept.take(cells - line_starts[:-1].repeat(counts))
