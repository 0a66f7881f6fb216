"""Stage 1: rows too far from their class's mean are noise (Eqs. 4-8)."""

import math

from fsdr_gpu._algorithm.moments import Moments
from fsdr_gpu._backend.devices import Array, namespace
from fsdr_gpu._backend.reductions import squared_norms


def distances_to_mean(moments: Moments, scale: Array | None) -> Array:
    """Each row's distance to the mean, with feature j multiplied by `scale[j]`."""
    xp = namespace(moments.deviations)
    deviations = moments.deviations
    if moments.missing is not None:
        # A missing cell counts as a typical deviation, or the complete rows would look like noise.
        deviations = xp.where(moments.missing, xp.sqrt(moments.variance), deviations)
    return xp.sqrt(squared_norms(deviations if scale is None else deviations * scale))


def noise_mask(distances: Array, *, iqr_factor: float) -> Array:
    """Flag the distances above Q1 + `iqr_factor` * (Q3 - Q1).

    The fence starts at Q1 as Eq. 8 prints it, not at Q3 as Tukey's does: that is what reproduces
    the shares of kept rows in the paper's section 4.6.
    """
    xp = namespace(distances)
    if math.isinf(iqr_factor):
        return xp.zeros_like(distances, dtype=xp.bool)
    m = distances.shape[0]
    ordered = xp.sort(distances, stable=False)
    q1, q3 = (ordered[_quartile_rank(m, quarter) - 1] for quarter in (1, 3))
    # Measured from Q1, a row at Q3 is exactly on the fence when the factor is 1.
    return distances - q1 > iqr_factor * (q3 - q1)


def _quartile_rank(m: int, quarter: int) -> int:
    """round(quarter * (m + 1) / 4) with halves rounded up, within 1..m (Eqs. 4-5)."""
    return min(max((quarter * (m + 1) + 2) // 4, 1), m)
