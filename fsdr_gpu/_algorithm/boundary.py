"""Stage 2: rows that stand out in some feature are the boundary (Eqs. 9-12)."""

from fsdr_gpu._algorithm.moments import Moments
from fsdr_gpu._backend.devices import Array, namespace
from fsdr_gpu._backend.fusion import fused

# Every row of a balanced two-valued column is exactly one deviation out; rounding must not decide.
RELATIVE_TOLERANCE = 1e-5


def boundary_mask(moments: Moments, *, std_factor: float) -> Array:
    """Flag rows more than `std_factor` deviations from the mean in any feature.

    A constant feature has deviations of 0 and marks nothing.
    """
    factor = std_factor * (1 + RELATIVE_TOLERANCE)
    return _stands_out(moments.deviations, moments.sums_of_squares, moments.counts, factor)


@fused
def _stands_out(deviations: Array, sums_of_squares: Array, counts: Array, factor: float) -> Array:
    xp = namespace(deviations)
    return xp.any(xp.abs(deviations) > factor * xp.sqrt(sums_of_squares / counts), axis=1)
