"""Sums, means and variances of rows, by group or as a whole, that stay accurate far from 0."""

from typing import Any

import numpy as np
from array_api_compat import is_cupy_array, is_torch_array
from scipy.sparse import csc_array

from fsdr_gpu._array.arithmetic import (
    NEVER_ZERO,
    at_least,
    at_most,
    column_squares,
    column_totals,
    fill_nan,
    fold,
    observed,
    reduce_columns,
)
from fsdr_gpu._array.budgets import row_pieces
from fsdr_gpu._array.devices import Array, DType, arange, dense, namespace, on_host
from fsdr_gpu._array.fusion import fused, launch
from fsdr_gpu._array.indexing import stable_order, take
from fsdr_gpu._array.locks import cached_property
from fsdr_gpu._array.sparse import SparseRows
from fsdr_gpu._array.tracing import Code, Index, reduce_runs

# A float32 sum of more terms than this, taken one by one, drifts too far to be corrected.
LONGEST_RUN = 2048
# On the host, a larger one-hot matrix is quicker to multiply as a sparse one.
MAX_DENSE_ONE_HOT = 2**14
# On a GPU, several threads share the sum of a large group. Each adds about this many cells.
CELLS_PER_THREAD = 32


class Groups:
    """Rows that are labelled with numbers below `n`. A group may be empty."""

    def __init__(self, labels: Array, n: int) -> None:
        self.labels, self.n = labels, n
        self._one_hots: dict[DType, Any] = {}

    def among(self, rows: Array) -> "Groups":
        """The groups of some of the rows, under the same numbers."""
        return Groups(take(self.labels, rows), self.n)

    @cached_property
    def order(self) -> Array:
        """The row numbers, group by group and ascending within each."""
        return stable_order(self.labels, bound=self.n)

    @cached_property
    def sizes(self) -> Array:
        """How many rows each group has."""
        if on_host(self.labels):
            return np.bincount(self.labels, minlength=self.n)
        return self._runs[1]

    def sums(self, rows: Array) -> Array:
        """Sum the floats of each group: (n_rows, ...) gives (n, ...), for a vector or a matrix.

        No route uses atomic additions, whose order, and so whose rounding, differs between runs.
        """
        if isinstance(rows, SparseRows):
            return rows.group_sums(self.labels, self.n)
        if rows.ndim == 1 and on_host(rows):
            return np.bincount(self.labels, rows, self.n).astype(rows.dtype, copy=False)
        if rows.ndim == 1:
            return self.sums(rows[:, None])[:, 0]
        if self.n == 1:
            return reduce_columns("sum", rows)[None, :]
        if on_host(rows):
            return (self._host_one_hot(rows.dtype) @ rows).astype(rows.dtype, copy=False)
        xp, n_rows = namespace(rows), rows.shape[0]
        if is_cupy_array(rows):
            n_threads = -(-n_rows // (self.n * CELLS_PER_THREAD))
            sums = launch(_partial_sums, (rows, self.order, *self._runs, n_threads))
            return sums[:, 0, :] if n_threads == 1 else fold(sums, "sum")
        if is_torch_array(rows) and n_rows < LONGEST_RUN * self.n:
            from torch.nn.functional import embedding_bag

            return embedding_bag(self.order, rows, self._runs[0], mode="sum")
        sums = xp.zeros((self.n, rows.shape[1]), dtype=rows.dtype, device=rows.device)
        for part in row_pieces(n_rows, self.n, rows):
            is_member = arange(self.n, rows)[:, None] == self.labels[part]
            sums += xp.astype(is_member, rows.dtype) @ rows[part, :]
        return sums

    def means(self, rows: Array) -> Array:
        """The mean row of each group, or zeros for an empty group."""
        return mean_of(self.sums(rows), self.sizes[:, None])

    @cached_property
    def _runs(self) -> tuple[Array, Array]:
        return _starts_and_sizes(self.labels, self.order, self.n)

    def _host_one_hot(self, dtype: DType) -> Any:
        """The matrix whose product with rows sums them by group. A large one is sparse."""
        if dtype not in self._one_hots:
            n_rows = len(self.labels)
            if n_rows * self.n <= MAX_DENSE_ONE_HOT:
                matrix = np.eye(self.n, dtype=dtype).take(self.labels, 0).T
            else:
                ones = np.ones(n_rows, np.float64 if self.sizes.max() > LONGEST_RUN else dtype)
                matrix = csc_array((ones, self.labels, np.arange(n_rows + 1)), (self.n, n_rows))
            self._one_hots[dtype] = matrix
        return self._one_hots[dtype]


@fused
def _starts_and_sizes(labels: Array, order: Array, n_groups: int) -> tuple[Array, Array]:
    """Where each group starts in the `order` that sorts `labels`, and how many rows it has."""
    xp, ordered, groups = namespace(labels), take(labels, order), arange(n_groups, labels)
    starts = xp.searchsorted(ordered, groups)
    return starts, xp.searchsorted(ordered, groups, side="right") - starts


def _partial_sums(rows: Any, order: Any, starts: Any, sizes: Any, n_threads: Any) -> Any:
    """Traced code in which thread t of a group sums its rows t, t + `n_threads`, ..."""

    def run(code: Code, index: Index) -> Any:
        group, thread, column = index
        start, stop = starts.at(code, (group,)), (starts + sizes).at(code, (group,))
        return f"{start} + {thread}", stop, n_threads.at(code, ()), lambda row: (row, column)

    return reduce_runs("sum", take(rows, order), (starts.shape[0], n_threads, rows.shape[1]), run)


def spread(table: Array, labels: Array, like: Array) -> Array:
    """For each row, its group's row of `table`, in a form that can be combined with `like`."""
    return like.spread(table, labels) if isinstance(like, SparseRows) else take(table, labels)


@fused
def mean_of(sums: Array, counts: Array) -> Array:
    """`sums / counts`, where the mean of no cell is 0."""
    return sums / (namespace(sums).astype(counts, sums.dtype, copy=False) + NEVER_ZERO)


class GroupMoments:
    """Each row's deviation from the mean of its group. A NaN is skipped, and its deviation is 0.

    A second sum corrects the rounding of the first. So a value that a whole group shares stays
    exact, and a small spread survives far from the origin.
    """

    def __init__(self, rows: Array, groups: Groups, *, has_nan: bool) -> None:
        self.groups, self.has_nan, self._sums = groups, has_nan, []
        # For each group and column, how many cells are not NaN.
        self.counts = groups.sums(observed(rows)) if has_nan else groups.sizes[:, None]
        for _ in range(2):
            self._sums.append(groups.sums(fill_nan(rows, 0.0) if has_nan else rows))
            rows = _less_means(rows, self._sums[-1], self.counts, groups.labels)
        self.deviations = fill_nan(rows, 0.0) if has_nan else rows

    def means(self, groups: Array) -> Array:
        """The mean row of each of some groups. The mean of no cell is NaN."""
        return _corrected_means(self._sums[0], self._sums[1], self.counts, groups)


@fused
def _less_means(rows: Array, sums: Array, counts: Array, labels: Array) -> Array:
    deviations = spread(-mean_of(sums, counts), labels, rows)
    deviations += rows
    return deviations


@fused
def _corrected_means(sums: Array, corrections: Array, counts: Array, groups: Array) -> Array:
    means = mean_of(sums, counts) + mean_of(corrections, counts)
    return take(namespace(means).where(counts < 1, np.nan, means), groups)


class Moments:
    """Each row's deviation from the mean of all rows. A NaN is skipped, and its deviation is 0.

    Far from the origin, a sum rounds away a small spread. So one of each column's own values, the
    *pivot*, is subtracted first. That is exact there, and leaves small numbers to be summed.
    """

    def __init__(self, X: Array, *, has_nan: bool) -> None:
        # For each column, how many cells are not NaN. Without any NaN it is a plain number.
        self.counts: Any = X.shape[0]
        if has_nan:
            counts, self._pivot = _counts_and_lowest(X, is_observed := observed(X))
            residuals, self.counts = at_least(X - self._pivot, 0.0), counts + NEVER_ZERO
        else:
            # The median of three rows, so that a single outlier cannot become the pivot.
            rows = (dense(X[at : at + 1, :])[0, :] for at in (0, self.counts // 2, self.counts - 1))
            self._pivot = median_of_three(*rows)
            residuals = X - self._pivot
        self._mean_residual = reduce_columns("sum", residuals) / self.counts
        residuals -= self._mean_residual
        if has_nan:
            residuals *= is_observed
        self.deviations = residuals

    def mean(self) -> Array:
        """Eq. 9. It is 0 in a column that is all NaN."""
        mean = self._pivot + self._mean_residual
        if isinstance(self.counts, int):
            return mean
        return namespace(mean).where(self.counts < 1, 0.0, mean)

    def variance(self) -> Array:
        """The population variance: Eq. 10, squared."""
        return column_squares(self.deviations) / self.counts


def with_means(X: Array) -> Array:
    """`X` with the column's mean in place of each NaN."""
    return fill_nan(X, Moments(X, has_nan=True).mean())


@fused
def median_of_three(first: Array, second: Array, third: Array) -> Array:
    """The middle value of three arrays, cell by cell."""
    xp = namespace(first)
    return xp.maximum(xp.minimum(first, second), xp.minimum(xp.maximum(first, second), third))


@column_totals("sum", "min")
def _counts_and_lowest(X: Array, is_observed: Array) -> tuple[Array, Array]:
    return is_observed, at_most(X, np.inf)
