"""A distant group must not take over a class's new rows. The paper has no such rule.

A group of over a quarter of its class moves the quartiles, so it is not noise. It also widens the
standard deviation, until the boundary test marks the whole group and hardly any other row.
"""

from fsdr_gpu._algorithm.moments import Moments
from fsdr_gpu._algorithm.subgroups import SAMPLED_ROWS, least_group
from fsdr_gpu._backend.cells import fill_nan
from fsdr_gpu._backend.devices import Array, to_host
from fsdr_gpu._backend.fusion import fused
from fsdr_gpu._backend.indexing import flatnonzero, spread_sample, take
from fsdr_gpu._backend.reductions import squared_norms

# With a larger share of the rows on the boundary, no group can get much more than its own share.
MOST_BOUNDARY_SHARE = 0.8
# Seen from the safe rows' mean, a distant group starts this many times as far out as the rest ends.
LEAP = 2


def distant_rows(
    free: Array, stands_out: Array, has_gaps: bool, scale: Array | None
) -> Array | None:
    """Flag the rows of distant groups, if they are fewer than half. None if there are none."""
    m = free.shape[0]
    n_sampled = min(m, SAMPLED_ROWS)
    first, last = n_sampled // 2, n_sampled - least_group(m, n_sampled)
    if last <= first:
        return None
    rows = free
    if m > n_sampled:
        sample = spread_sample(stands_out, m, n_sampled)
        rows, stands_out = take(free, sample), take(stands_out, sample)
    if not 0 < (safe := flatnonzero(~stands_out)).shape[0] < n_sampled:
        return None
    centre = Moments.of(take(rows, safe), has_gaps=has_gaps).mean
    radii = to_host(_squared_radii(rows, centre, has_gaps, scale))
    radii.sort()
    inner, outer = radii[first:last], radii[first + 1 : last + 1]
    if not len(leaps := flatnonzero((outer > LEAP**2 * inner) & (inner > 0))):
        return None
    halfway = (float(inner[leaps[0]]) ** 0.5 + float(outer[leaps[0]]) ** 0.5) / 2
    return _squared_radii(free, centre, has_gaps, scale) > halfway**2


@fused
def _squared_radii(rows: Array, centre: Array, has_gaps: bool, scale: Array | None) -> Array:
    offsets = fill_nan(rows - centre, 0.0) if has_gaps else rows - centre
    return squared_norms(offsets if scale is None else offsets * scale)
