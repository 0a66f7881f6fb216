"""Column means and variances that skip missing cells and stay accurate far from the origin."""

from functools import cached_property

from fsdr_gpu._backend.devices import Array, namespace
from fsdr_gpu._backend.reductions import reduce_columns


class Moments:
    """The rows of `X` (n_rows, n_features) seen from their mean.

    A missing cell (NaN) stands at the mean, so its deviation is 0. `missing` is the mask of those
    cells, or None when `has_missing` is false.
    """

    def __init__(self, X: Array, *, has_missing: bool) -> None:
        xp = namespace(X)
        self.missing = xp.isnan(X) if has_missing else None
        self._counts: Array = X.shape[0]
        if self.missing is not None:
            observed = reduce_columns("sum", xp.astype(~self.missing, X.dtype))
            self._counts = xp.where(observed > 0, observed, 1.0)
            lowest = reduce_columns("min", xp.where(self.missing, xp.inf, X))
            X = xp.where(self.missing, xp.where(observed > 0, lowest, 0.0), X)
        # Subtracting a value of the column is exact for values close to it, where a sum of the
        # raw values would round away a small spread.
        pivot = _typical_row(X)
        deviations = self._zero_missing(X - pivot)
        shift = reduce_columns("sum", deviations) / self._counts
        deviations -= shift
        self.deviations = self._zero_missing(deviations)
        self._pivot, self._shift = pivot, shift

    @cached_property
    def mean(self) -> Array:
        """Eq. 9."""
        return self._pivot + self._shift

    @cached_property
    def variance(self) -> Array:
        """The population variance: Eq. 10, squared."""
        return reduce_columns("sum", self.deviations * self.deviations) / self._counts

    def filled(self, X: Array) -> Array:
        """`X`, the matrix that these moments describe, with the mean in its missing cells."""
        return X if self.missing is None else namespace(X).where(self.missing, self.mean, X)

    def _zero_missing(self, cells: Array) -> Array:
        return cells if self.missing is None else namespace(cells).where(self.missing, 0.0, cells)


def _typical_row(X: Array) -> Array:
    """Each column's median over three rows, so that one outlier cannot become the pivot."""
    xp = namespace(X)
    first, middle, last = X[0, :], X[X.shape[0] // 2, :], X[-1, :]
    return xp.maximum(xp.minimum(first, middle), xp.minimum(xp.maximum(first, middle), last))
