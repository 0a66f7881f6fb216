"""Column means and variances that skip gaps and stay accurate far from the origin.

A *gap* is a cell that holds NaN: a missing one, or one that the caller wants left out.
"""

from dataclasses import dataclass

import numpy as np

from fsdr_gpu._backend.cells import at_least, at_most, fill_nan
from fsdr_gpu._backend.devices import Array, namespace
from fsdr_gpu._backend.fusion import fused
from fsdr_gpu._backend.locks import cached_property
from fsdr_gpu._backend.reductions import column_totals, reduce_columns
from fsdr_gpu._backend.sparse_rows import SparseRows


@dataclass(frozen=True)
class Moments:
    """Rows seen from their mean. A gap stands at the mean, so its deviation is 0."""

    deviations: Array  # (n_rows, n_features)
    gaps: Array | None  # the mask of gaps; None if there can be none
    counts: Array  # the cells of each column that are no gap, at least 1; an int without gaps
    _pivot: Array  # a value of each column
    _rest: Array  # the column sums of what is left after subtracting that

    @classmethod
    def of(cls, X: Array, *, has_gaps: bool) -> "Moments":
        """Measure `X`.

        Far from the origin a sum rounds away a small spread. Subtracting one of the column's own
        values is exact there, so only what is left is summed.
        """
        if not has_gaps:
            pivot = _typical_row(X)
            residuals = X - pivot
            rest = reduce_columns("sum", residuals)
            return cls(_centred(residuals, rest, X.shape[0], None), None, X.shape[0], pivot, rest)
        gaps = namespace(X).isnan(X)
        n_gaps, lowest = _gaps_and_lowest(X, gaps)
        counts, pivot = _counts_and_pivot(n_gaps, lowest, X.shape[0])
        residuals = _residuals(X, pivot)
        rest = reduce_columns("sum", residuals)
        return cls(_centred(residuals, rest, counts, gaps), gaps, counts, pivot, rest)

    @cached_property
    def mean(self) -> Array:
        """Eq. 9."""
        return self._pivot + self._rest / self.counts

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


def _typical_row(X: Array) -> Array:
    """Each column's median over three rows, so that one outlier cannot become the pivot."""
    if isinstance(X, SparseRows):
        X = X[np.array([0, X.shape[0] // 2, X.shape[0] - 1])].toarray()
    return _median(X[0, :], X[X.shape[0] // 2, :], X[-1, :])


@fused
def _median(first: Array, second: Array, third: Array) -> Array:
    xp = namespace(first)
    return xp.maximum(xp.minimum(first, second), xp.minimum(xp.maximum(first, second), third))


@column_totals("sum", "min")
def _gaps_and_lowest(X: Array, gaps: Array) -> tuple[Array, Array]:
    return gaps, at_most(X, np.inf)


@fused
def _counts_and_pivot(n_gaps: Array, lowest: Array, n_rows: int) -> tuple[Array, Array]:
    xp, is_observed = namespace(n_gaps), n_gaps < n_rows
    counts = xp.astype(xp.where(is_observed, n_rows - n_gaps, 1), lowest.dtype)
    return counts, xp.where(is_observed, lowest, 0.0)


@fused
def _residuals(X: Array, lowest: Array) -> Array:
    return at_least(X - lowest, 0.0)


@fused
def _centred(residuals: Array, rest: Array, counts: Array, gaps: Array | None) -> Array:
    residuals -= rest / counts
    if gaps is not None:
        residuals *= namespace(gaps).astype(~gaps, residuals.dtype)
    return residuals


@column_totals("sum")
def _sums_of_squares(deviations: Array) -> tuple[Array]:
    return (deviations * deviations,)
