"""The renderer for sparse tables, whose work follows the cells that the new rows store.

Many new rows share their parents. So the parents' cells are first lined up once for each distinct
set of parents, and each new row then blends a copy of those runs.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from fsdr_gpu._algorithm.plan import Plan
from fsdr_gpu._backend.cells import blend_pieces, fill_nan, lerp
from fsdr_gpu._backend.devices import Array, HostArray
from fsdr_gpu._backend.sparse_rows import SparseRows, row_cells
from fsdr_gpu._containers.table import Block
from fsdr_gpu._features.geometry import ClassGeometry
from fsdr_gpu._render.points import Points
from fsdr_gpu._render.rounding import Rounding, offsets_from, to_dtype


class SparseRenderer:
    """One sparse class's rows, ready to be blended. Columns are those of its only block."""

    def __init__(self, block: Block, geometry: ClassGeometry, points: Points) -> None:
        (self._group,), (kinds,) = geometry.columns, geometry.kinds
        group, self._dtype = self._group, points.matrix.dtype
        self._cells = _as_csr(block.cells)
        width = self._cells.shape[1]
        varying = block.positions.searchsorted(points.positions)

        def spread(values: HostArray, places: HostArray, default: Any) -> HostArray:
            in_block = np.full(width, default, values.dtype)
            in_block[places] = values
            return in_block

        # What an unstored cell of the points is: a gap, or else a zero that is blended.
        zero = spread(group.zero(), group.places, 0)[varying]
        self._unstored = spread(
            geometry.free(zero[None, :].astype(self._dtype))[0], varying, np.nan
        )
        parts = [part for part in (points.matrix, points.extra) if part is not None]
        stored = vstack([_unlike(part, self._unstored[varying]) for part in parts], format="csr")
        shape, columns = (stored.shape[0], width), varying[stored.indices]
        self._values = np.concatenate([[np.nan], stored.data], dtype=self._dtype)
        self._places = csr_array((np.arange(1, stored.nnz + 1), columns, stored.indptr), shape)
        # The cells of each point that make a new row store a cell where its anchor has none.
        self._additions = None
        if (adds := ~np.isnan(self._unstored)[columns]).any():
            self._additions = csr_array((adds, columns, stored.indptr), shape, copy=True)
            self._additions.eliminate_zeros()

        every = np.arange(len(group.places))
        self._rounding = Rounding.of(group, kinds, every, self._dtype, points.extrapolates)
        origin = offsets_from(group, every)
        self._origin = None if origin is None else spread(origin, group.places, 0)
        self._in_group = spread(every, group.places, 0)

    def rows(self, plan: Plan, draws: Array | None) -> Any:
        """The planned rows as a CSR matrix, which may store zeros."""
        sets, parents = _distinct([plan.anchor, *(target for target, _ in plan.steps)])
        pattern, originals = self._pattern(parents)
        owners = np.arange(len(parents[0])).repeat(np.diff(pattern.indptr))
        start, *ends = (self._look_up(points[owners], pattern.indices) for points in parents)
        is_gap = np.isnan(start)
        # Adding 0 * start makes each end a gap where the start is one.
        ends = [end + 0 * start for end in ends]
        start = fill_nan(start, originals if originals.dtype == self._dtype else 0.0)
        ends = [fill_nan(end, start) for end in ends]

        lengths = np.diff(pattern.indptr).take(sets)
        row_starts = np.concatenate([[0], lengths.cumsum()])
        n_cells = int(row_starts[-1])
        columns, values = (
            np.empty(n_cells, pattern.indices.dtype),
            np.empty(n_cells, originals.dtype),
        )
        for rows in blend_pieces(len(sets), 8 * n_cells // len(sets), values):
            cells, _ = row_cells(pattern.indptr, sets[rows])
            span = slice(row_starts[rows.start], row_starts[rows.stop])
            columns[span], new = pattern.indices.take(cells), start.take(cells)
            for end, (_, fraction) in zip(ends, plan.steps, strict=True):
                new = lerp(new, end.take(cells), fraction[rows].repeat(lengths[rows]))
            if self._rounding is not None and draws is not None:
                rounding = self._rounding_of(columns[span])
                new = rounding.apply(new, draws[rows].repeat(lengths[rows]))
            if self._rounding is not None or originals.dtype != self._dtype:
                origin = None if self._origin is None else self._origin.take(columns[span])
                new = to_dtype(fill_nan(new, 0.0), originals, self._group, origin)
                new = np.where(is_gap.take(cells), originals.take(cells), new)
            values[span] = new
        row_starts = row_starts.astype(np.result_type(columns, np.min_scalar_type(-n_cells - 1)))
        return csr_array((values, columns, row_starts), shape=(len(sets), pattern.shape[1]))

    def _pattern(self, parents: list[HostArray]) -> tuple[Any, HostArray]:
        """The cells that each set of parents' new rows store, and the anchor's values in them."""
        anchors = self._cells[parents[0]]
        if self._additions is None:
            return anchors, anchors.data
        stored = (np.ones(anchors.nnz, bool), anchors.indices, anchors.indptr)
        pattern = sum((self._additions[p] for p in parents[1:]), csr_array(stored, anchors.shape))
        return pattern, _cells_at(anchors, pattern.tocoo().row, pattern.indices)

    def _look_up(self, points: HostArray, columns: HostArray) -> HostArray:
        places = _cells_at(self._places, points, columns)
        values = self._values.take(places)
        if self._additions is None and np.isnan(self._unstored).all():
            return values
        return np.where(places > 0, values, self._unstored.take(columns))

    def _rounding_of(self, columns: HostArray) -> Rounding:
        assert self._rounding is not None
        places, lowest = self._in_group.take(columns), self._rounding.lowest
        lowest = None if lowest is None else lowest.take(places)
        return replace(self._rounding, highest=self._rounding.highest.take(places), lowest=lowest)


def _distinct(parents: list[HostArray]) -> tuple[HostArray, list[HostArray]]:
    """Each row's set of parents by number, and the parents of each set."""
    sets = parents[0]
    for more in parents[1:]:
        sets = np.unique_inverse(sets * (more.max() + 1) + more).inverse_indices
    example = np.zeros(sets.max() + 1, np.intp)
    example[sets] = np.arange(len(sets))
    return sets, [each[example] for each in parents]


def _cells_at(matrix: Any, rows: HostArray, columns: HostArray) -> HostArray:
    return matrix[rows, columns] if len(rows) else matrix.data[:0]


def _as_csr(cells: Array) -> Any:
    matrix = cells.pattern.holding(cells.data) if isinstance(cells, SparseRows) else cells
    return csr_array(matrix)


def _unlike(points: Array, unstored: HostArray) -> Any:
    """A CSR matrix that stores at least the cells that differ from their column's `unstored`."""
    if isinstance(points, SparseRows):
        return points.pattern.holding(points.data)
    rows, columns = ((points != unstored) & ~(np.isnan(points) & np.isnan(unstored))).nonzero()
    starts = rows.searchsorted(np.arange(len(points) + 1))
    return csr_array((points[rows, columns], columns, starts), shape=points.shape)
