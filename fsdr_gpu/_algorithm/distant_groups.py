"""A distant group must not take over a class's new rows. The paper has no such rule.

A group of over a quarter of its class moves the quartiles, so it is not noise. It also widens the
standard deviation, until the boundary test marks the whole group and hardly any other row.
"""

import numpy as np

from fsdr_gpu._algorithm.moments import Moments
from fsdr_gpu._algorithm.subgroups import SAMPLED_ROWS, least_group
from fsdr_gpu._backend.devices import Array, namespace, to_host
from fsdr_gpu._backend.fusion import fused
from fsdr_gpu._backend.groups import group_sums, group_totals
from fsdr_gpu._backend.indexing import flatnonzero, spread_sample, take
from fsdr_gpu._backend.reductions import NEVER_ZERO, squared_norms

# With a larger share of the rows on the boundary, no group can get much more than its own share.
MOST_BOUNDARY_SHARE = 0.8
# Seen from the safe rows' mean, a distant group starts this many times as far out as the rest ends.
LEAP = 2


def distant_rows(moments: Moments, stands_out: Array, scale: Array | None) -> Array | None:
    """Flag the rows of distant groups, if they are fewer than half. None if there are none."""
    xp, m = namespace(stands_out), stands_out.shape[0]
    n_sampled = min(m, SAMPLED_ROWS)
    first, last = n_sampled // 2, n_sampled - least_group(m, n_sampled)
    if last <= first:
        return None
    sides, weights = xp.astype(stands_out, xp.int64), moments.weights
    sums, sizes = group_totals(moments.deviations, sides, 2)
    counts = sizes[:, None] if weights is None else group_sums(weights, sides, 2)
    radii = _squared_radii(moments.deviations, sums[0, :], counts[0, :], weights, scale)
    ordered = np.sort(to_host(radii if m == n_sampled else _sample(radii, n_sampled)))
    inner, outer = ordered[first:last], ordered[first + 1 : last + 1]
    leaps = flatnonzero(outer > LEAP**2 * inner)
    if len(leaps) == 0 or (end := float(inner[leaps[0]])) == 0:
        return None
    return radii > (end**0.5 + float(outer[leaps[0]]) ** 0.5) ** 2 / 4


@fused
def _squared_radii(
    deviations: Array, sums: Array, counts: Array, weights: Array | None, scale: Array | None
) -> Array:
    """Each row's squared distance from the safe rows' mean, over its free cells."""
    offsets = deviations - sums / (counts + NEVER_ZERO)
    for factor in (weights, scale):
        offsets = offsets if factor is None else offsets * factor
    return squared_norms(offsets)


@fused
def _sample(values: Array, size: int) -> Array:
    return take(values, spread_sample(values, values.shape[0], size))
