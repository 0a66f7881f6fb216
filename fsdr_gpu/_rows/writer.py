"""What the dense and the sparse writer share: parents, pieces of new rows, and rounding.

Among the parents, a cell that is missing or copied holds NaN. A new row has its anchor's own cell
where the anchor has NaN, and another parent's NaN takes the anchor's value.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fsdr_gpu._array.arithmetic import fill_nan
from fsdr_gpu._array.budgets import budget, slices
from fsdr_gpu._array.devices import (
    Array,
    HostArray,
    dtype_kind,
    float_bits,
    move,
    namespace,
    widest_float,
)
from fsdr_gpu._array.indexing import concat
from fsdr_gpu._array.random import Seed, Stream
from fsdr_gpu._columns.geometry import ClassGeometry
from fsdr_gpu._columns.numbers import Source
from fsdr_gpu._rows.plans import Plan, Planner
from fsdr_gpu._tables.table import Addition, Block, Table


@dataclass
class Writer:
    """Turns plans into one class's new rows. There is a subclass for each kind of storage."""

    table: Table  # the rows that can be anchors
    blocks: Sequence[Block]  # of `table`
    geometry: ClassGeometry
    centres: Array | None  # points after the class's rows, at which a plan's second step aims
    foreign_rows: Array | None  # or in their place rows of other classes, at which any step may aim
    extrapolates: bool

    def __post_init__(self) -> None:
        geometry, device = self.geometry, self.table.work_device
        self.only_copies, self.rounds = not geometry.is_blended.any(), geometry.is_rounded.any()
        # The dtype of the fractions in plans.
        self.dtype = namespace(device).float32 if geometry.is_single else widest_float(device)
        # What the numbers in a plan stand for, in the columns of the geometry.
        self.points = [geometry.free_values]
        if self.centres is not None:
            self.points.append(self.centres)
        if self.foreign_rows is not None:
            self.points.append(geometry.free(self.foreign_rows))


class NewRows(Addition):
    """Rows of one class, made piece by piece when a table asks. One seed gives the same rows again.

    Plans are drawn again rather than stored: on a narrow table they are as large as the rows.
    """

    def __init__(self, writer: Any, planner: Planner, seed: Seed, n_rows: int) -> None:
        self.writer, self.planner, self.seed, self.n_rows = writer, planner, seed, n_rows
        self.parents, self.blocks = writer.table, writer.blocks

    def pieces(self) -> list[slice]:
        """The pieces depend on the numbers alone, so every container gets the same draws."""
        geometry, sizes = self.writer.geometry, budget(self.parents.work_device)
        least, most = sizes.rendered_rows
        width = len(geometry.positions)
        if self.n_rows * width > sizes.rendered_cells:
            width = geometry.row_cells
        return slices(self.n_rows, min(max(sizes.rendered_cells // max(width, 1), least), most))

    def plan(self, piece: slice) -> tuple[Plan, Stream]:
        """A piece's plan, and the rest of its random stream."""
        stream = self.seed.child(piece.start).stream(self.parents.work_device)
        return self.planner.plan(piece.stop - piece.start, stream, self.writer.dtype), stream

    def anchors(self) -> Array:
        """Every row's anchor, as a row of its class."""
        return concat([self.plan(piece)[0].anchor for piece in self.pieces()])

    def write(self, piece: slice, outs: Sequence[Array]) -> Array:
        plan, stream = self.plan(piece)
        self.writer.write(plan, self._rounding_draws(piece, stream), outs)
        return plan.anchor

    def sparse_rows(self, piece: slice) -> tuple[Any, Array]:
        plan, stream = self.plan(piece)
        draws = self._rounding_draws(piece, stream)
        return None if self.writer.only_copies else self.writer.rows(plan, draws), plan.anchor

    def _rounding_draws(self, piece: slice, stream: Stream) -> Array | None:
        n_rows = piece.stop - piece.start
        return stream.uniform(n_rows, self.writer.dtype) if self.writer.rounds else None


@dataclass
class Rounding:
    """Bounds for each column that is rounded to whole numbers, and NaN for the others."""

    highest: Array
    lowest: Array | None  # None where no value can fall below the class's least one
    is_partial: bool  # whether some blended column is not rounded

    @classmethod
    def of(cls, writer: Writer, source: Source, chosen: HostArray) -> "Rounding | None":
        """For the `chosen` columns of `source`. None if none of them is rounded."""
        geometry, numbers, limits = writer.geometry, writer.geometry.numbers, source.integer_limits
        columns = numbers.columns_of(source)[chosen]
        if not (is_rounded := geometry.is_rounded[columns]).any():
            return None
        bounds = np.array([numbers.low[columns], numbers.high[columns]])
        if writer.extrapolates and limits is None:
            bounds[0], bounds[1] = -np.inf, np.inf
        elif writer.extrapolates and limits is not None:
            origin = source.origin or [0] * len(source.places)
            exact = [[limit - origin[column] for column in chosen] for limit in limits]
            bounds = np.array(exact, dtype=np.float64).clip(-(2.0**63), 2.0**63)
        is_single = writer.dtype == namespace(writer.table.work_device).float32
        bounds = bounds.astype(np.float32 if is_single else np.float64)
        if source.origin is not None or (writer.extrapolates and limits is not None):
            # Past the last exact integer a bound may have been rounded outward.
            is_inexact = np.abs(bounds) >= 2 / np.finfo(bounds.dtype).eps
            bounds = np.where(is_inexact, np.nextafter(bounds, 0), bounds)
        lowest, highest = np.where(is_rounded, bounds, np.nan)
        is_partial = bool((geometry.is_blended[columns] & ~is_rounded).any())
        has_floor = writer.extrapolates or source.origin is not None
        return cls(highest, lowest if has_floor else None, is_partial)

    def of_columns(self, places: HostArray) -> "Rounding":
        """The bounds at some of its places."""
        lowest = None if self.lowest is None else self.lowest.take(places)
        return Rounding(self.highest.take(places), lowest, self.is_partial)

    def apply(self, values: Array, draws: Array) -> Array:
        """Round up with odds equal to the fractional part, which adds no bias.

        All cells of a row share one uniform draw, so equal cells stay equal and keep their order.
        """
        xp = namespace(values)
        whole = xp.minimum(xp.floor(values + draws), self.highest)
        if self.lowest is not None:
            whole = xp.maximum(whole, self.lowest)
        return fill_nan(whole, values) if self.is_partial else whole


def to_dtype(values: Array, out: Array, source: Source, columns: HostArray) -> Array:
    """Floats without NaN in the dtype of `out`. `columns` places their last axis in `source`."""
    xp = namespace(values)
    if source.integer_limits is not None:
        values = xp.astype(values, xp.bool if source.integer_limits == (0, 1) else xp.int64)
        if source.origin is not None:
            values += move(source.wrapped_origin.take(columns), values)
    elif dtype_kind(out) == "f" and float_bits(out) < float_bits(values):
        largest = float(xp.finfo(out.dtype).max)  # an extrapolated float saturates
        values = xp.clip(values, -largest, largest)
    return xp.astype(values, out.dtype, copy=False)
