"""The writer for dense tables: it turns a plan into finished cells, block by block."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fsdr_gpu._array.arithmetic import blend_pieces, fill_nan, lerp, write_cells
from fsdr_gpu._array.devices import Array, HostArray, dtype_kind, float_bits, namespace, signed_view
from fsdr_gpu._array.fusion import fused
from fsdr_gpu._array.indexing import (
    concat,
    move_fields,
    put_columns,
    take,
    take_briefly,
    take_columns,
)
from fsdr_gpu._columns.numbers import Source
from fsdr_gpu._rows.plans import Plan
from fsdr_gpu._rows.writer import Rounding, Writer, to_dtype

# If at least this share of a block's columns is blended, it is quicker to blend them all and put
# the copied cells back than to write the blended columns one by one.
LEAST_BLENDED_SHARE = 0.25


@dataclass
class Blend:
    """The arrays from which a plan's cells are blended, on the table's device."""

    points: Array
    cells: Array | None  # the class's values, from which the anchor's copied cells are put back
    rounding: Rounding | None
    steps_with_nan: tuple[bool, ...]  # whether a step's target can be NaN where the anchor is not

    @fused
    def rows(self, plan: Plan, draws: Array, out: Array | None = None) -> Array:
        """The planned rows. Without `cells`, they are NaN where the anchor is."""
        is_finished_by_steps = self.cells is None and self.rounding is None
        rows = anchors = take_briefly(self.points, plan.anchor, 0)
        for number, (target, fraction) in enumerate(plan.steps):
            ahead = take_briefly(self.points, target, 1 + number)
            ahead = fill_nan(ahead, anchors) if self.steps_with_nan[number] else ahead
            is_result = is_finished_by_steps and number == len(plan.steps) - 1
            rows = lerp(rows, ahead, fraction[:, None], out if is_result else None)
        if self.rounding is not None:
            rows = self.rounding.apply(rows, draws[:, None])
        return rows if self.cells is None else fill_nan(rows, take(self.cells, plan.anchor))


@dataclass
class PartialBlend:
    """Some columns of a block, blended over the anchors' cells and cast to the block's dtype."""

    blend: Blend
    source: Source
    chosen: HostArray  # the columns of `source` that it writes
    exact_range: HostArray | None  # the class's extremes, for floats wider than float64

    def write(self, plan: Plan, draws: Array | None, out: Array) -> None:
        """Write into `out`, which holds the anchors' cells."""
        values, places = self.blend.rows(plan, draws), self.source.places[self.chosen]
        if not any(self.blend.steps_with_nan):
            cells = to_dtype(values, out, self.source, self.chosen)
        else:
            cells = to_dtype(fill_nan(values, 0.0), out, self.source, self.chosen)
            xp, anchors = namespace(values), signed_view(take_columns(out, places))
            signed_view(cells)[...] = xp.where(xp.isnan(values), anchors, signed_view(cells))
        if self.exact_range is not None:
            cells = cells.clip(*self.exact_range)
        put_columns(out, places, cells)


class DenseWriter(Writer):
    """Each block is blended as a whole, or copied from the anchors and then blended in parts."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._whole: dict[int, Blend] = {}
        self._parts: list[list[PartialBlend]] = [[] for _ in self.blocks]
        numbers = self.geometry.numbers
        for source in numbers.sources:
            is_blended = self.geometry.is_blended[numbers.columns_of(source)]
            chosen, width = is_blended.nonzero()[0], len(is_blended)
            if len(chosen) >= LEAST_BLENDED_SHARE * width and self._is_plain_block(source):
                self._whole[source.block] = self._blend(source, np.arange(width), is_whole=True)
            elif len(chosen):
                blend = self._blend(source, chosen, is_whole=False)
                part = PartialBlend(blend, source, chosen, self._exact_range(source, chosen))
                self._parts[source.block].append(part)

    def write(self, plan: Plan, draws: Array | None, outs: Sequence[Array]) -> None:
        """Write each block's columns into its own matrix of `outs`. `draws` are for rounding."""
        cell_bytes = 4 if self.geometry.is_single else 8
        for number, out in enumerate(outs):
            pieces = blend_pieces(out.shape[0], cell_bytes * out.shape[1], out)
            for rows in pieces:
                piece, cells = (plan, out) if len(pieces) == 1 else (plan.part(rows), out[rows, :])
                own_draws = None if draws is None else draws[rows]
                if number in self._whole:
                    write_cells(Blend.rows, (self._whole[number], piece, own_draws), cells)
                    continue
                cells[...] = take(self.blocks[number].cells, piece.anchor)
                for part in self._parts[number]:
                    part.write(piece, own_draws, cells)

    def _blend(self, source: Source, chosen: HostArray, *, is_whole: bool) -> Blend:
        """For the `chosen` columns of `source`."""
        geometry, xp = self.geometry, namespace(self.geometry.values)
        columns = geometry.numbers.columns_of(source)[chosen]
        varies, is_blended = geometry.numbers.varies[columns], geometry.is_blended[columns]
        varying = geometry.varying.searchsorted(columns[varies])
        points = concat([take_columns(part, varying) for part in self.points])
        if not varies.all():  # a constant column is all NaN, and so is copied
            shape = (points.shape[0], len(columns))
            full = xp.full(shape, np.nan, dtype=points.dtype, device=points.device)
            put_columns(full, varies.nonzero()[0], points)
            points = full

        is_ever_copied = geometry.has_copied_values | geometry.numbers.is_incomplete
        has_nan = bool((is_ever_copied[columns] & is_blended).any()) or geometry.ties is not None
        needs_cells = is_whole and (has_nan or not is_blended.all())
        cells = take_columns(geometry.numbers.values, columns) if needs_cells else None
        # A centre has a value wherever one of its rows has, but a row of another class need not.
        if self.foreign_rows is None:
            steps_with_nan = has_nan, has_nan and self.centres is None
        else:
            steps_with_nan = True, True
        blend = Blend(points, cells, Rounding.of(self, source, chosen), steps_with_nan)
        return move_fields(blend, self.table.work_device)

    def _is_plain_block(self, source: Source) -> bool:
        """Whether `source` is its whole block, and a plain cast turns its floats into cells."""
        block = self.blocks[source.block]
        if len(source.places) < len(block.positions) or source.origin or block.missing is not None:
            return False
        if (kind := dtype_kind(block.cells)) != "f":
            return kind != "O"
        bits, blended_bits = float_bits(block.cells), float_bits(self.geometry.values)
        return bits == blended_bits or (bits < blended_bits and not self.extrapolates)

    def _exact_range(self, source: Source, chosen: HostArray) -> HostArray | None:
        """A long double that is blended as a float64 can be rounded past its column's extremes."""
        cells = self.blocks[source.block].cells
        is_long = dtype_kind(cells) == "f" and float_bits(cells) > 64
        if not is_long or self.extrapolates:
            return None
        own = cells[:, source.places[chosen]]
        return np.array([np.fmin.reduce(own), np.fmax.reduce(own)])
