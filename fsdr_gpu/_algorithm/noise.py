"""Stage 1: rows too far from their class's mean are noise (Eqs. 4-8)."""

from fsdr_gpu._algorithm.moments import Moments
from fsdr_gpu._backend.devices import Array, namespace
from fsdr_gpu._backend.fusion import fused
from fsdr_gpu._backend.reductions import row_dots, squared_norms

# Distances that are equal on paper can differ by this many roundings, which must not decide.
ROUNDING_ULPS = 16


def distances_to_mean(moments: Moments, scale: Array | None) -> Array:
    """Each row's distance to the mean, with feature j multiplied by `scale[j]`."""
    variance = None if moments.weights is None else moments.variance
    return _distances(moments.deviations, moments.weights, variance, scale)


@fused
def _distances(deviations: Array, weights: Array, variance: Array, scale: Array) -> Array:
    squares = squared_norms(deviations if scale is None else deviations * scale)
    if weights is not None:
        # A gap counts as a typical deviation, or the complete rows would look like noise.
        typical = variance if scale is None else variance * scale * scale
        squares = squares + row_dots(1 - weights, typical)
    return namespace(squares).sqrt(squares)


def split_at_fence(
    distances: Array, is_judged: Array | None, *, iqr_factor: float
) -> tuple[Array, Array]:
    """Flag the judged rows within Q1 + `iqr_factor` * (Q3 - Q1), and those beyond. None judges all.

    The fence starts at Q1 as Eq. 8 prints it, not at Q3 as Tukey's does: that is what reproduces
    the shares of kept rows in the paper's section 4.6.
    """
    judged = distances if is_judged is None else distances[is_judged]
    ordered = namespace(judged).sort(judged, stable=False)
    m = judged.shape[0]
    q1, q3 = ordered[_quartile_rank(m, 1) - 1], ordered[_quartile_rank(m, 3) - 1]
    return _sides(distances, is_judged, q1, q3, iqr_factor)


@fused
def _sides(
    distances: Array, is_judged: Array, q1: Array, q3: Array, iqr_factor: float
) -> tuple[Array, Array]:
    rounding = ROUNDING_ULPS * float(namespace(distances).finfo(distances.dtype).eps)
    is_far = distances > q1 + iqr_factor * (q3 - q1) + rounding * q3
    return (~is_far, is_far) if is_judged is None else (~is_far & is_judged, is_far & is_judged)


def _quartile_rank(m: int, quarter: int) -> int:
    """round(quarter * (m + 1) / 4) with halves rounded up, within 1..m (Eqs. 4-5)."""
    return min(max((quarter * (m + 1) + 2) // 4, 1), m)
