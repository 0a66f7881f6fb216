"""Stage 2: rows that stand out in some feature are the boundary (Eqs. 9-12)."""

from fsdr_gpu._algorithm.moments import Moments
from fsdr_gpu._backend.devices import Array, namespace

# Every row of a balanced two-valued column is exactly one deviation out; rounding must not decide.
RELATIVE_TOLERANCE = 1e-5


def boundary_mask(moments: Moments, *, std_factor: float) -> Array:
    """Flag rows more than `std_factor` deviations from the mean in any feature.

    Where that is no row, all rows serve. A constant feature has deviations of 0 and marks nothing.
    """
    xp = namespace(moments.deviations)
    limit = std_factor * (1 + RELATIVE_TOLERANCE) * xp.sqrt(moments.variance)
    stands_out = xp.any(xp.abs(moments.deviations) > limit, axis=1)
    return stands_out | ~xp.any(stands_out)
