"""The numeric columns of a table, whatever their dtypes, as one float matrix."""

import numbers
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas

from fsdr_gpu._array.arithmetic import at_least, at_most, column_totals, nan_where, reduce_columns
from fsdr_gpu._array.devices import (
    Array,
    Device,
    HostArray,
    dense,
    dtype_kind,
    float_bits,
    move,
    namespace,
    widest_float,
)
from fsdr_gpu._array.indexing import concat, fetch, row_major, sampled_rows, take_columns
from fsdr_gpu._array.locks import cached_property
from fsdr_gpu._array.sparse import SparseRows
from fsdr_gpu._tables.table import Block

# A sample of a large class shows which columns are plain measurements, and so need no full count.
# A value that a tenth of all rows hold fails to repeat this often in it once in ten million times.
SAMPLED_ROWS, SAMPLED_REPEATS = 512, 20
# An extreme is isolated if it lies this many times as far from the inner values as those span.
ISOLATION = 2
# Integers beyond this are held as offsets from their column's minimum, to keep their last digits.
LARGEST_PLAIN_INTEGER = 2**20
# Spreads whose squares, summed over any realistic table, neither overflow nor vanish.
FLOAT32_SPREADS = (1e-12, 1e12)
FLOAT64_SPREADS = (1e-140, 1e140)


@dataclass
class Source:
    """Where a table stores some numeric columns of one dtype."""

    block: int  # the number of their block
    places: HostArray  # their columns in that block
    positions: HostArray  # their columns in the table
    integer_limits: tuple[int, int] | None  # the range of the dtype; None for floats
    origin: tuple[int, ...] | None  # what has been subtracted from large integers

    @cached_property
    def wrapped_origin(self) -> HostArray:
        """`origin` modulo 2**64, as int64, where sums of any 64-bit integers stay right."""
        return np.array([value % 2**64 for value in self.origin or ()], np.uint64).view(np.int64)


@dataclass
class Tally:
    """Counts for each column. Where a column plainly has no repeats, they come from a sample."""

    may_repeat: HostArray  # False if no value fills a tenth of the column
    n_low: HostArray  # how many cells hold the column's least value
    n_high: HostArray  # how many hold its greatest value
    n_zero: HostArray  # how many were zero in the input
    n_fractional: HostArray  # how many are not whole numbers
    inner_low: HostArray  # the second least value, or infinity
    inner_high: HostArray  # the second greatest value, or minus infinity

    def isolated(self, low: HostArray, high: HostArray) -> tuple[HostArray, HostArray]:
        """Whether the least value, and the greatest, lies far from the rest, as -999 does."""
        with np.errstate(invalid="ignore", over="ignore"):
            span = self.inner_high - self.inner_low
            reach = np.where(span > 0, ISOLATION * span, np.inf)
            return self.inner_low - low > reach, high - self.inner_high > reach


class Numbers:
    """The numeric columns of some blocks, in the table's order, so that no container changes a sum.

    `values` is the matrix. It has NaN in missing cells, and large integers less their `origin`. The
    other arrays have an entry for each of its columns, and are on the host.
    """

    def __init__(
        self,
        blocks: Sequence[Block],
        is_skipped: HostArray,
        n_rows: int,
        device: Device,
        tally: bool,
    ) -> None:
        """Without `tally`, only the extremes of each column are measured."""
        xp, parts = namespace(device), list(_as_floats(blocks, is_skipped))
        empty = xp.empty((n_rows, 0), dtype=xp.float32, device=device.device)
        self.sources = [source for source, _ in parts]
        positions = concat([source.positions for source in self.sources] or [np.arange(0)])
        values = concat([floats for _, floats in parts] or [empty], axis=1)
        if len(parts) > 1:
            values = xp.take(values, move(positions.argsort(), values), axis=1)
        self.positions, self.values, width = np.sort(positions), row_major(values), len(positions)

        self.origin, self.is_integer = np.zeros(width), np.zeros(width, bool)
        for source in self.sources:
            if source.integer_limits:
                columns = self.columns_of(source)
                self.origin[columns], self.is_integer[columns] = source.origin or 0, True
        self.zero = 0 - self.origin  # what the input's 0 is in `values`

        # R's NA is a signalling NaN. NumPy warns of it, and skips it only after `* 1` quiets it.
        with np.errstate(invalid="ignore"):
            self.low, self.high, self.tally = _measure(self.values, self.zero, _extremes, tally)
            self.is_incomplete = np.isnan(self.low)  # plain extremes are NaN if any cell is
            self.has_missing = bool(self.is_incomplete.any())
            if self.has_missing:
                self.values = self.values * 1
                found = _measure(self.values, self.zero, _observed_extremes, tally)
                self.low, self.high, self.tally = found
        self.varies = self.high > self.low
        if self.values.dtype == xp.float32 and self.out_of(FLOAT32_SPREADS).any():
            self.values = xp.astype(self.values, widest_float(device))

    def columns_of(self, source: Source) -> HostArray:
        """The columns of `values` that came from `source`."""
        return self.positions.searchsorted(source.positions)

    def out_of(self, spreads: tuple[float, float]) -> HostArray:
        """Which columns vary by less than `spreads[0]`, or hold a value beyond `spreads[1]`."""
        low, high = self.low, self.high
        return (self.varies & (high < low + spreads[0])) | (np.maximum(high, -low) > spreads[1])


def _measure(
    values: Array, zero: HostArray, find_extremes: Any, is_counted: bool
) -> tuple[HostArray, HostArray, Any]:
    """Each column's least and greatest value, or NaN if it has none, and the `Tally` if wanted.

    On a GPU all of that takes one wait, unless the sample leaves some columns to count in full.
    """
    values = values if values.shape[1] else np.empty((1, 0))
    extremes, counts = find_extremes(values), []
    is_sampled = values.shape[0] > 2 * SAMPLED_ROWS and not isinstance(values, SparseRows)
    if is_counted:
        sample = sampled_rows(values, SAMPLED_ROWS) if is_sampled else values
        counts += _count(sample, *extremes, move(zero, values) if zero.any() else 0.0)
        if is_sampled:
            ordered, n = sorted_columns(sample), SAMPLED_REPEATS - 1
            counts.append(namespace(ordered).any(ordered[:, :-n] == ordered[:, n:], axis=1))
    low, high, *counts = fetch(*extremes, *counts)
    low, high = np.where(low > high, np.nan, np.array([low, high], np.float64))
    if not is_counted:
        return low, high, None

    table = np.array(counts[:6], np.float64)
    tally = Tally(counts[6] if is_sampled else high > low, *table)
    if is_sampled:
        # A column is counted in full unless the sample shows it to be a plain measurement.
        is_special = tally.may_repeat | (tally.n_fractional == 0) | (tally.inner_low >= high)
        is_special |= np.logical_or(*tally.isolated(low, high))
        if len(special := np.flatnonzero(is_special & (high > low))):
            parts = [take_columns(array, special) for array in (values, *extremes)]
            own_zero = move(zero[special], values) if zero.any() else 0.0
            table[:, special] = fetch(*_count(*parts, own_zero))
    return low, high, tally


@column_totals("min", "max")
def _extremes(values: Array) -> tuple[Array, Array]:
    return values, values


@column_totals("min", "max")
def _observed_extremes(values: Array) -> tuple[Array, Array]:
    return at_most(values, np.inf), at_least(values, -np.inf)


@column_totals("sum", "sum", "sum", "sum", "min", "max")
def _count(values: Array, low: Array, high: Array, zero: Array) -> tuple[Array, ...]:
    """The last six fields of `Tally`."""
    is_low, is_high = values == low, values == high
    is_fractional = namespace(values).floor(values) < values
    above_low = at_most(nan_where(is_low, values), np.inf)
    below_high = at_least(nan_where(is_high, values), -np.inf)
    return is_low, is_high, values == zero, is_fractional, above_low, below_high


def sorted_columns(values: Array) -> Array:
    """A row for each column, in which equal values form a run."""
    return namespace(values).sort(row_major(dense(values).T), axis=1, stable=False)


def _as_floats(blocks: Sequence[Block], is_skipped: HostArray) -> Iterator[tuple[Source, Array]]:
    """The wanted numeric columns of each block. Those of an object block come one at a time."""
    for number, block in enumerate(blocks):
        wanted, kind = (~is_skipped[block.positions]).nonzero()[0], dtype_kind(block.cells)
        if kind == "O":
            parts = [part for place in wanted if (part := _object_numbers(block.cells, place))]
        elif len(wanted) and kind in "biuf":
            missing = None if block.missing is None else take_columns(block.missing, wanted)
            parts = [(wanted, take_columns(block.cells, wanted), missing)]
        else:
            continue
        for places, cells, missing in parts:
            xp, limits, origin = namespace(cells), None, None
            if cells.dtype == xp.bool:
                limits, dtype = (0, 1), xp.float32
            elif dtype_kind(cells) == "f":
                dtype = xp.float32 if float_bits(cells) <= 32 else widest_float(cells)
            else:
                limits = int(xp.iinfo(cells.dtype).min), int(xp.iinfo(cells.dtype).max)
                origin, dtype = _origin(cells, missing, limits), widest_float(cells)
            source = Source(number, places, block.positions[places], limits, origin)
            if origin is not None:
                cells = xp.astype(cells, xp.int64) - move(source.wrapped_origin, cells)
            floats = xp.astype(cells, dtype, copy=False)
            floats = floats if missing is None else xp.where(missing, xp.nan, floats)
            yield source, floats


def _object_numbers(objects: HostArray, place: Any) -> tuple[Any, Any, Any] | None:
    """The place, the cells and the missing mask of an object column, if it holds only numbers."""
    column, blanks = objects[:, place], (type(None), type(getattr(get_pandas(), "NA", None)))
    for kind in set(map(type, column)).difference(blanks):
        is_number = issubclass(kind, numbers.Integral | float | np.floating | np.bool)
        if not is_number or issubclass(kind, np.timedelta64):
            return None
    missing = np.array([isinstance(cell, blanks) or cell != cell for cell in column], dtype=bool)
    observed = column[~missing].tolist()
    dtype = np.array(observed).dtype
    if dtype.kind == "O":  # integers that no NumPy dtype holds
        return None
    cells = np.zeros(len(column), dtype)
    cells[~missing] = observed
    return np.array([place]), cells[:, None], missing[:, None]


def _origin(cells: Array, missing: Array | None, limits: tuple[int, int]) -> tuple[int, ...] | None:
    """The minimum of each column of large integers, and 0 for the others. None if all are small."""
    xp = namespace(cells)
    # PyTorch cannot compare uint64; flipping the top bit gives int64 values in the same order.
    bias = 2**63 if limits[1] >= 2**63 else 0
    signed = xp.astype(cells, xp.int64) ^ -bias if bias else xp.astype(cells, xp.int64, copy=False)
    for_min = signed if missing is None else xp.where(missing, 2**63 - 1, signed)
    for_max = signed if missing is None else xp.where(missing, -(2**63), signed)
    ends = fetch(reduce_columns("min", for_min), reduce_columns("max", for_max))
    lows, highs = (end.astype(object) + bias for end in ends)
    if not (is_large := np.maximum(-lows, highs) > LARGEST_PLAIN_INTEGER).any():
        return None
    # The origin is raised where offsets from the minimum would overflow int64.
    return tuple(np.where(is_large, np.maximum(lows, highs - 2**63 + 1), 0))
