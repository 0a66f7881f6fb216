"""Column means and variances that skip gaps and stay accurate far from the origin.

A *gap* is a cell that holds NaN: a missing one, or one that the caller wants left out.
"""

from dataclasses import dataclass

from fsdr_gpu._backend.cells import fill_nan
from fsdr_gpu._backend.devices import Array, namespace
from fsdr_gpu._backend.fusion import fused
from fsdr_gpu._backend.locks import cached_property
from fsdr_gpu._backend.reductions import column_totals, reduce_columns

ROUGH_ROWS = 64


@dataclass(frozen=True)
class Moments:
    """Rows seen from their mean. A gap stands at the mean, so its deviation is 0."""

    deviations: Array  # (n_rows, n_features)
    gaps: Array | None  # the mask of gaps; None if there can be none
    counts: Array  # the cells of each column that are no gap, at least 1; an int without gaps
    _rough: tuple[Array, Array]  # column sums and counts that give a rough mean
    _rest: Array  # the column sums of what is left after subtracting that

    @classmethod
    def of(cls, X: Array, *, has_gaps: bool) -> "Moments":
        """Measure `X`."""
        gaps, counts = None, X.shape[0]
        if has_gaps:
            gaps = namespace(X).isnan(X)
            counts = _observed(reduce_columns("sum", gaps), X.shape[0], X.dtype)
        # Far from the origin a sum rounds away a small spread. So a rough mean is subtracted first,
        # and only what is left is summed.
        if has_gaps:
            rough = reduce_columns("sum", fill_nan(X, 0.0)), counts
        else:
            n_rough = min(X.shape[0], ROUGH_ROWS)
            rough = reduce_columns("sum", X[:n_rough, :]), n_rough
        (rest,) = _residual_sums(X, *rough, has_gaps)
        deviations = _deviations(X, *rough, rest, counts, has_gaps)
        return cls(deviations, gaps, counts, rough, rest)

    @cached_property
    def mean(self) -> Array:
        """Eq. 9."""
        return self._rough[0] / self._rough[1] + self._rest / self.counts

    @cached_property
    def sums_of_squares(self) -> Array:
        """Of each column's deviations."""
        return _sums_of_squares(self.deviations)[0]

    @cached_property
    def variance(self) -> Array:
        """The population variance: Eq. 10, squared."""
        return self.sums_of_squares / self.counts

    def unit_scale(self) -> Array:
        """The factors that give each column a variance of 1, where it has any."""
        return namespace(self.variance).where(self.variance > 0, self.variance, 1.0) ** -0.5


def with_means(X: Array) -> Array:
    """`X` with the column's mean in each gap."""
    return fill_nan(X, Moments.of(X, has_gaps=True).mean)


@fused
def _observed(n_gaps: Array, n_rows: int, dtype: Array) -> Array:
    xp = namespace(n_gaps)
    return xp.astype(xp.where(n_gaps < n_rows, n_rows - n_gaps, 1), dtype)


@column_totals("sum")
def _residual_sums(X: Array, rough: Array, n_rough: Array, has_gaps: bool) -> tuple[Array]:
    residuals = X - rough / n_rough
    return (fill_nan(residuals, 0.0) if has_gaps else residuals,)


@fused
def _deviations(
    X: Array, rough: Array, n_rough: Array, rest: Array, counts: Array, has_gaps: bool
) -> Array:
    deviations = X - rough / n_rough
    deviations -= rest / counts
    return fill_nan(deviations, 0.0) if has_gaps else deviations


@column_totals("sum")
def _sums_of_squares(deviations: Array) -> tuple[Array]:
    return (deviations * deviations,)
