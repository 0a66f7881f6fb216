"""Numeric columns of any dtype as floats, with a survey of their values."""

import numbers
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas

from fsdr_gpu._backend.devices import (
    Array,
    Device,
    DType,
    HostArray,
    dtype_kind,
    move,
    namespace,
    to_host,
    widest_float,
)
from fsdr_gpu._backend.indexing import concat, row_major, take_columns
from fsdr_gpu._backend.locks import cached_property
from fsdr_gpu._backend.reductions import reduce_columns
from fsdr_gpu._containers.table import Block
from fsdr_gpu._features.survey import Survey, survey

# Integers beyond this are held as offsets from their column's minimum, to keep their last digits.
LARGEST_PLAIN_INTEGER = 2**20


@dataclass
class Columns:
    """Columns of one numeric dtype, from one block."""

    block: int  # which of the table's blocks they come from
    places: HostArray  # in that block
    positions: HostArray  # in the table
    values: Array  # float, NaN where missing, minus `origin`
    survey: Survey  # of `values`
    integer_limits: tuple[int, int] | None = None  # of the dtype; None for floats
    origin: tuple[int, ...] | None = None

    @cached_property
    def varying(self) -> HostArray:
        """The places in `values` of the columns that are not constant."""
        return self.survey.varies.nonzero()[0]

    def zero(self) -> HostArray:
        """What the input's 0 is in `values`."""
        return np.zeros(len(self.places)) if self.origin is None else -np.array(self.origin, float)


def read_columns(
    blocks: Sequence[Block], is_categorical: HostArray, *, tally: bool = False
) -> list[Columns]:
    """The numeric columns of `blocks` that are not marked as categorical.

    Without `tally`, their surveys have only the extremes.
    """
    found = []
    for number, block in enumerate(blocks):
        wanted = (~is_categorical[block.positions]).nonzero()[0]
        for places, cells, missing in _typed_cells(block, wanted):
            positions = take_columns(block.positions, places)
            found.append(Columns(number, places, positions, *_as_floats(cells, missing, tally)))
    return found


def side_by_side(
    parts: Sequence[tuple[HostArray, Array]], n_rows: int, dtype: DType, device: Device
) -> tuple[HostArray, Array]:
    """Join (positions, matrix) pairs in the table's order, so the container changes no rounding."""
    xp = namespace(device)
    if not parts:
        return np.empty(0, np.intp), xp.empty((n_rows, 0), dtype=dtype, device=device.device)
    if len(parts) == 1:
        return parts[0][0], row_major(xp.astype(parts[0][1], dtype, copy=False))
    positions = concat([positions for positions, _ in parts])
    joined = concat([xp.astype(matrix, dtype, copy=False) for _, matrix in parts], axis=1)
    order = positions.argsort()
    return positions[order], row_major(xp.take(joined, move(order, device), axis=1))


def _typed_cells(block: Block, places: HostArray) -> Iterator[tuple[HostArray, Array, Array]]:
    """(places, numeric cells, missing mask or None): all at once, or one object column each."""
    if (kind := dtype_kind(block.cells)) == "O":
        for place in places:
            if (column := _object_numbers(block.cells[:, place])) is not None:
                yield np.array([place]), column[0][:, None], column[1][:, None]
    elif len(places) and kind in "biuf":
        missing = None if block.missing is None else take_columns(block.missing, places)
        yield places, take_columns(block.cells, places), missing


def _object_numbers(column: HostArray) -> tuple[HostArray, HostArray] | None:
    """The cells and missing mask of an object column, if it holds only numbers."""
    blanks = (type(None), type(getattr(get_pandas(), "NA", None)))
    kinds = set(map(type, column)).difference(blanks)
    if not all(
        issubclass(kind, numbers.Integral | float | np.floating | np.bool) for kind in kinds
    ):
        return None
    if any(issubclass(kind, np.timedelta64) for kind in kinds):
        return None
    missing = np.array([isinstance(cell, blanks) or cell != cell for cell in column], dtype=bool)
    observed = column[~missing].tolist()
    dtype = np.array(observed).dtype
    if dtype.kind == "O":  # integers that no NumPy dtype holds
        return None
    cells = np.zeros(len(column), dtype)
    cells[~missing] = observed
    return cells, missing


def _as_floats(cells: Array, missing: Array | None, tally: bool) -> tuple[Array, Survey, Any, Any]:
    """The last four fields of `Columns`."""
    xp = namespace(cells)
    limits = integer_limits(cells)
    is_narrow = limits is None and xp.finfo(cells.dtype).bits <= 32
    dtype = xp.float32 if is_narrow or limits == (0, 1) else widest_float(cells)

    def floats(cells: Array) -> Array:
        values = xp.astype(cells, dtype, copy=False)
        return values if missing is None else xp.where(missing, xp.nan, values)

    (values, found), origin = survey(floats(cells), 0.0 if tally else None), None
    if limits and (is_large := np.fmax(-found.low, found.high) > LARGEST_PLAIN_INTEGER).any():
        origin = _origin(cells, missing, limits, is_large)
        values = floats(xp.astype(cells, xp.int64) - move(wrapped(origin), cells))
        values, found = survey(values, move(-np.array(origin, float), values) if tally else None)
    return values, found, limits, origin


def integer_limits(cells: Array) -> tuple[int, int] | None:
    """The least and greatest value of an integer or bool dtype; None for a float dtype."""
    xp = namespace(cells)
    if dtype_kind(cells) == "f":
        return None
    if cells.dtype == xp.bool:
        return 0, 1
    limits = xp.iinfo(cells.dtype)
    return int(limits.min), int(limits.max)


def wrapped(integers: Sequence[int]) -> HostArray:
    """Integers modulo 2**64, as int64. Sums and differences of 64-bit values stay right there."""
    return np.array([value % 2**64 for value in integers], dtype=np.uint64).view(np.int64)


def _origin(
    cells: Array, missing: Array | None, limits: tuple[int, int], is_large: HostArray
) -> tuple[int, ...]:
    """Each large column's minimum, raised where offsets from it would overflow int64."""
    xp = namespace(cells)
    # PyTorch cannot compare uint64; flipping the top bit gives int64 values in the same order.
    bias = 2**63 if limits[1] >= 2**63 else 0
    signed = xp.astype(cells, xp.int64) ^ -bias
    for_min = signed if missing is None else xp.where(missing, 2**63 - 1, signed)
    for_max = signed if missing is None else xp.where(missing, -(2**63), signed)
    lows, highs = to_host(reduce_columns("min", for_min)), to_host(reduce_columns("max", for_max))
    return tuple(
        max(int(low), int(high) - 2**63 + 1) + bias if large else 0
        for low, high, large in zip(lows, highs, is_large, strict=True)
    )
