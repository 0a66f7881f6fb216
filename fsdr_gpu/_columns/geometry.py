"""A class's *geometry*: its numbers as a float matrix, and which of the cells are blended.

A column is blended, rounded or copied according to the class's values in it, and never according
to its container. Within a blended column, the cells that hold a common value are copied too.
"""

import math
from collections.abc import Hashable

import numpy as np

from fsdr_gpu._array.arithmetic import nan_where
from fsdr_gpu._array.devices import Array, HostArray, dense, move, namespace, to_host, widest_float
from fsdr_gpu._array.fusion import fused
from fsdr_gpu._array.groups import with_means
from fsdr_gpu._array.indexing import (
    count_up_to,
    fetch,
    flatnonzero,
    put_columns,
    take,
    take_columns,
)
from fsdr_gpu._array.sparse import SparseRows
from fsdr_gpu._columns.numbers import FLOAT32_SPREADS, FLOAT64_SPREADS, Numbers, sorted_columns
from fsdr_gpu._columns.ties import Ties
from fsdr_gpu._tables.table import Table

# A value is common if at least this many rows hold it, and at least one in this many of the class.
LEAST_COMMON, COMMON_ONE_IN = 3, 10


class ClassGeometry:
    """A class's `numbers`, with the rules for cells applied to them.

    `values` holds the columns that vary, since a constant one adds nothing to any distance.
    `free_values` is the same matrix with NaN in each cell that is copied rather than blended. The
    masks, such as `is_blended`, have an entry for every column of `numbers`.
    """

    def __init__(self, numbers: Numbers, *, literal: bool, copy_binary: bool) -> None:
        self.numbers, self.literal, self.has_missing = numbers, literal, numbers.has_missing
        self.varying = varying = numbers.varies.nonzero()[0]
        self.values = take_columns(numbers.values, varying)
        self.positions = numbers.positions[varying]  # of the columns of `values`, in the table
        self.is_single = self.values.dtype == namespace(self.values).float32
        tally, special = numbers.tally, np.array([numbers.low, numbers.high, numbers.zero])
        low, high, zero = special

        # A two-valued column is a flag. The published methods know only those of 0 and 1.
        is_pair = (low == zero) & (high == zero + 1)
        if not literal:
            is_pair |= np.maximum(tally.n_low, tally.n_high) >= LEAST_COMMON
        is_pair &= tally.inner_low == high
        self.is_flag = is_pair & copy_binary

        # They know neither common values nor whole numbers in a float column.
        is_ruled = numbers.varies & ~is_pair & (not literal)
        is_common, others, is_all_common = _common_values(numbers, special, is_ruled)
        self.is_blended = numbers.varies & ~self.is_flag & ~is_all_common
        is_whole = numbers.is_integer | (is_ruled & (tally.n_fractional == 0))
        self.is_rounded = self.is_blended & is_whole

        # Each column's copied values, padded with NaN, for the columns of `values`.
        is_common[:2] |= self.is_flag
        copied = np.concatenate([np.where(is_common, special, np.nan), others])
        self.has_copied_values = (is_copied := copied == copied).any(axis=0)
        self._copied_values = take_columns(copied[is_copied.any(axis=1)], varying)
        # How many cells of a typical new row are more than a copied zero.
        n_copied_zeros = int(tally.n_zero @ (copied == zero).any(axis=0))
        self.row_cells = len(varying) - n_copied_zeros // self.values.shape[0]

        # Ties between columns matter only if some cell is copied or missing.
        self.ties = None
        if not literal and (len(self._copied_values) or self.has_missing):
            self.ties = Ties.find(numbers, self.values, self.is_blended[varying])
        self.free_values = self.free(self.values)

    def free(self, points: Array) -> Array:
        """`points` with NaN in each cell that is copied, for its value or because of a tie."""
        free = self.without_copied_values(points)
        return free if self.ties is None else self.ties.spread_nans(free)

    def without_copied_values(self, points: Array) -> Array:
        """`points` with NaN in each cell that holds a flag or a common value."""
        if not len(self._copied_values):
            return points
        dtype = np.float32 if points.dtype == namespace(points).float32 else np.float64
        table = move(self._copied_values.astype(dtype, copy=False), points)
        return _nan_where_equal(points, tuple(table[row, :] for row in range(table.shape[0])))

    def filled(self) -> Array:
        """`values` with the column's mean in each missing cell, as an array or a CSR matrix."""
        filled = with_means(self.values) if self.has_missing else self.values
        # Leaving out the fill of sparse rows moves them all alike, and so changes no distance.
        return filled.as_sum[0] if isinstance(filled, SparseRows) else filled

    def in_input_units(self, points: Array) -> Array:
        """`points` as the user's numbers, with a value in every numeric column."""
        points, origin = dense(points), self.numbers.origin
        xp, dtype = namespace(points), widest_float(points) if origin.any() else points.dtype
        full = xp.empty((points.shape[0], len(origin)), dtype=dtype, device=points.device)
        full[...] = xp.astype(move(np.nan_to_num(self.numbers.low), points), dtype)
        if len(self.varying):
            put_columns(full, self.varying, xp.astype(points, dtype))
        return full + xp.astype(move(origin, points), dtype)


@fused
def _nan_where_equal(values: Array, rows: tuple[Array, ...]) -> Array:
    is_equal = values == rows[0]
    for row in rows[1:]:
        is_equal |= values == row
    return nan_where(is_equal, values)


def _common_values(
    numbers: Numbers, special: HostArray, is_ruled: HostArray
) -> tuple[HostArray, HostArray, HostArray]:
    """The common values of the ruled columns. The rows of `special` are their extremes and zero.

    Returns which of `special` are common, a table of the other common values that is padded with
    NaN, and which columns hold common values alone.
    """
    (n_rows, width), tally, (low, high, zero) = numbers.values.shape, numbers.tally, special
    least = max(LEAST_COMMON, math.ceil(n_rows / COMMON_ONE_IN))
    counts = np.array([tally.n_low, tally.n_high, tally.n_zero])
    is_common = counts >= least
    # A repeated value far from all others, such as -999 for "unknown", is a code however rare.
    if np.count_nonzero(is_rare := (counts[:2] >= LEAST_COMMON) & ~is_common[:2]):
        is_common[:2] |= is_rare & tally.isolated(low, high)
    is_common[2] &= (low < zero) & (zero < high)  # a zero that is an extreme is listed already
    is_common &= is_ruled

    others, is_all_common = np.empty((0, width)), np.zeros(width, bool)
    searched = (is_ruled & tally.may_repeat & (n_rows - tally.n_zero >= least)).nonzero()[0]
    if len(searched) and (found := _frequent_values(take_columns(numbers.values, searched), least)):
        places, values, n_distinct = found
        is_all_common[searched] = np.bincount(places, minlength=len(searched)) == n_distinct
        columns = searched[places]
        is_other = (special[:, columns] != values).all(axis=0)
        columns, values = columns[is_other], values[is_other]
        ranks = np.arange(len(columns)) - columns.searchsorted(columns)
        others = np.full((ranks.max(initial=-1) + 1, width), np.nan)
        others[ranks, columns] = values
    return is_common, others, is_all_common


def _frequent_values(values: Array, least: int) -> tuple[HostArray, HostArray, HostArray] | None:
    """The values that `least` or more cells of a column hold, where `least` is at least 2.

    Returns the column of each such value, the values, and each column's number of distinct values;
    or None if there is no such value.
    """
    xp, ordered = namespace(values), sorted_columns(values)
    n_places = ordered.shape[1] - least + 1
    is_run_start = ordered[:, :n_places] == ordered[:, least - 1 :]
    if not count_up_to(is_run_start, 1):
        return None
    rises = ordered[:, 1:] > ordered[:, :-1]
    is_run_start[:, 1:] &= rises[:, : n_places - 1]
    cells = flatnonzero(is_run_start)
    columns = cells // n_places
    found = take(xp.reshape(ordered, (-1,)), cells + columns * (least - 1))
    columns, found, n_rises = fetch(columns, found, xp.count_nonzero(rises, axis=1))
    return columns, found, n_rises + 1


def refuse_unusable_values(numbers: Numbers, table: Table, label: Hashable, indices: Array) -> None:
    """Raise for values that a class cannot be interpolated with. `indices` are its input rows."""
    has_float64 = widest_float(numbers.values) == namespace(numbers.values).float64
    spreads = FLOAT64_SPREADS if has_float64 else FLOAT32_SPREADS
    if not np.count_nonzero(unusable := numbers.out_of(spreads)):
        return
    place = int(unusable.argmax())
    column = table.describe_column(numbers.positions[place])
    infinite = np.isinf(to_host(take_columns(numbers.values, np.array([place])))[:, 0])
    if infinite.any():
        row = int(indices[int(infinite.argmax())])
        msg = (
            f"Class {label!r} has an infinite value in row {row}, column {column}. "
            "Replace it with a finite value or NaN, or drop the row."
        )
    else:
        msg = (
            f"In class {label!r}, column {column} runs from {numbers.low[place]:g} to "
            f"{numbers.high[place]:g}. Distances need values within {spreads[1]:g} and a "
            f"spread of {spreads[0]:g} or more: rescale the column, or list it in "
            "categorical_features to have it copied."
        )
    raise ValueError(msg)
