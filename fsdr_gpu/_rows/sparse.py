"""The writer for sparse tables, whose work follows the cells that the new rows store.

Many new rows share their parents. So the parents' cells are first lined up once for each distinct
set of parents, and each new row then blends a copy of those runs.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from fsdr_gpu._array.arithmetic import blend_pieces, fill_nan, lerp
from fsdr_gpu._array.devices import Array, HostArray
from fsdr_gpu._array.indexing import concat
from fsdr_gpu._array.sparse import SparseRows, row_cells
from fsdr_gpu._rows.plans import Plan
from fsdr_gpu._rows.writer import Rounding, Writer, to_dtype

# Lining up each set of parents only once pays if the average set has this many new rows.
LEAST_SHARING = 1.5


@dataclass
class LinedUp:
    """For each set of parents, or each new row, a run of the cells that it stores."""

    row_starts: HostArray
    lengths: HostArray
    positions: HostArray  # each cell's column of the table
    values: list[HostArray]  # of each parent in turn; a NaN has been replaced by the anchor's value
    # Only where cells are rounded or cast, three more arrays: whether each cell is copied, the
    # anchor's own cell, and its column of the block.
    exact: list[HostArray]

    def take(self, sets: HostArray) -> "LinedUp":
        """Copies of some of the runs."""
        cells, row_starts = row_cells(self.row_starts, sets)
        values = [part.take(cells) for part in self.values]
        exact = [part.take(cells) for part in self.exact]
        lengths, positions = self.lengths.take(sets), self.positions.take(cells)
        return LinedUp(row_starts, lengths, positions, values, exact)


class SparseWriter(Writer):
    """A sparse table has one block. Unless said otherwise, columns are those of that block."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.only_copies:
            return
        (block,), (source,) = self.blocks, self.geometry.numbers.sources
        is_narrow = self.table.n_columns < 2**31
        self._positions = block.positions.astype(np.int32 if is_narrow else np.int64)
        varying = block.positions.searchsorted(self.geometry.positions)

        # An unstored cell is the input's zero. It counts as NaN in the columns that copy zeros.
        zero = self.geometry.numbers.zero[self.geometry.varying].astype(self.dtype)
        unstored = np.full(len(block.positions), np.nan, self.dtype)
        unstored[varying] = self.geometry.without_copied_values(zero[None, :])[0]
        self._index_points(block.cells, varying, unstored)

        self._rounding = Rounding.of(self, source, np.arange(len(source.places)))
        self._in_source = np.zeros(len(block.positions), np.intp)
        self._in_source[source.places] = np.arange(len(source.places))

    def _index_points(self, cells: Array, varying: HostArray, unstored: HostArray) -> None:
        """Prepare to look up the cells of the points, whose columns are `varying`.

        `unstored` is what an unstored cell of each column is: NaN, or a zero that is blended.
        """
        is_blended_zero, (n_rows, width) = ~np.isnan(unstored), cells.shape
        self._cells = _without_zeros(cells, is_blended_zero)
        if cells.dtype.kind == "f":
            with np.errstate(invalid="ignore"):  # R's NA is a signalling NaN, and this quiets it
                self._cells.data *= 1
        stored = vstack([_unlike(part, unstored[varying]) for part in self.points], format="csr")
        stored.sort_indices()
        shape, columns = (stored.shape[0], width), varying[stored.indices]
        # A cell's number is its place in `_values`. SciPy gives 0 for a cell that is not stored.
        self._values = np.concatenate([[np.nan], stored.data], dtype=self.dtype)
        self._numbers = csr_array((np.arange(1, stored.nnz + 1), columns, stored.indptr), shape)
        has_unstored_zero = is_blended_zero & (np.bincount(columns, minlength=width) < shape[0])
        self._unstored = unstored if has_unstored_zero.any() else None

        # Where zeros are blended, a partner's cell makes the new row store one that its anchor
        # does not. `_additions` marks such cells for each point.
        is_blended_zero &= np.bincount(self._cells.indices, minlength=width) < n_rows
        self._additions = None
        if (adds := is_blended_zero[columns]).any():
            self._additions = csr_array((adds, columns, stored.indptr), shape, copy=True)
            self._additions.eliminate_zeros()
        else:  # a new row then stores just its anchor's cells, so those are looked up once
            own_cells = np.diff(self._cells.indptr), self._cells.indices
            self._own_values = self._look_up(np.arange(n_rows), *own_cells)

    def rows(self, plan: Plan, draws: Array | None) -> Any:
        """The planned rows as a CSR matrix in the table's columns, which may store zeros."""
        parents = [plan.anchor, *(target for target, _ in plan.steps)]
        sets, distinct = _distinct(parents)
        shared = self._line_up(*distinct) if len(distinct[0]) * LEAST_SHARING <= len(sets) else None
        lengths, columns, values = [], [], []
        for rows in blend_pieces(len(sets), 8 * self.geometry.row_cells, sets):
            runs = shared.take(sets[rows]) if shared else self._line_up(*(p[rows] for p in parents))
            own_draws = None if draws is None else draws[rows]
            lengths.append(runs.lengths)
            columns.append(runs.positions)
            values.append(self._blend(runs, plan.part(rows), own_draws))
        row_starts = np.concatenate([[0], *lengths]).cumsum()
        dtype = np.result_type(self._positions, np.min_scalar_type(-row_starts[-1] - 1))
        stored = concat(values), concat(columns), row_starts.astype(dtype)
        return csr_array(stored, shape=(len(sets), self.table.n_columns))

    def _line_up(self, anchors: HostArray, *targets: HostArray) -> LinedUp:
        """Each set of parents is an anchor and a point of each of `targets`."""
        if self._additions is None:
            cells, row_starts = row_cells(self._cells.indptr, anchors)
            lengths, columns = np.diff(row_starts), self._cells.indices.take(cells)
            originals, start = self._cells.data.take(cells), self._own_values.take(cells)
        else:
            own = self._cells[anchors]
            stored = csr_array((np.ones(own.nnz, bool), own.indices, own.indptr), own.shape)
            pattern = sum((self._additions[points] for points in targets), stored)
            row_starts, lengths, columns = pattern.indptr, np.diff(pattern.indptr), pattern.indices
            originals = _cells_at(own, np.arange(len(anchors)).repeat(lengths), columns)
            start = self._look_up(anchors, lengths, columns)

        is_plain = self._rounding is None and originals.dtype == self.dtype
        exact = [] if is_plain else [np.isnan(start), originals, columns]
        nan_or_zero = 0 * start  # adding this makes an end NaN where the start is
        start = fill_nan(start, originals if originals.dtype == self.dtype else 0.0)
        ends = (self._look_up(points, lengths, columns) + nan_or_zero for points in targets)
        values = [start, *(fill_nan(end, start) for end in ends)]
        return LinedUp(row_starts, lengths, self._positions.take(columns), values, exact)

    def _look_up(self, points: HostArray, lengths: HostArray, columns: HostArray) -> HostArray:
        """The values in `columns`, which has a run of `lengths[i]` cells for `points[i]`."""
        numbers = _cells_at(self._numbers, points.repeat(lengths), columns)
        values = self._values.take(numbers)
        if self._unstored is None:
            return values
        return np.where(numbers > 0, values, self._unstored.take(columns))

    def _blend(self, runs: LinedUp, plan: Plan, draws: Array | None) -> HostArray:
        new, *ends = runs.values
        for end, (_, fraction) in zip(ends, plan.steps, strict=True):
            new = lerp(new, end, fraction.repeat(runs.lengths))
        if not runs.exact:
            return new
        is_copied, originals, columns = runs.exact
        columns = self._in_source.take(columns)
        if self._rounding is not None and draws is not None:
            new = self._rounding.of_columns(columns).apply(new, draws.repeat(runs.lengths))
        cells = to_dtype(fill_nan(new, 0.0), originals, self.geometry.numbers.sources[0], columns)
        return np.where(is_copied, originals, cells)


def _distinct(parents: list[HostArray]) -> tuple[HostArray, list[HostArray]]:
    """Each row's set of parents by number, and the parents of each set."""
    sets = parents[0]
    for more in parents[1:]:
        sets = np.unique_inverse(sets * (more.max() + 1) + more).inverse_indices
    example = np.zeros(sets.max() + 1, np.intp)
    example[sets] = np.arange(len(sets))
    return sets, [each[example] for each in parents]


def _cells_at(matrix: Any, rows: HostArray, columns: HostArray) -> HostArray:
    """`matrix[rows, columns]` as a vector. For no cells at all, SciPy gives a sparse matrix."""
    return matrix[rows, columns] if len(rows) else matrix.data[:0]


def _without_zeros(cells: Array, is_spared: HostArray) -> Any:
    """A CSR matrix that stores no zero, except where `cells` does in the spared columns."""
    if not isinstance(cells, SparseRows):
        return csr_array(cells)
    data, columns, row_starts = cells.data, cells.pattern.columns, cells.pattern.row_starts
    kept = ((data != 0) | is_spared.take(columns)).nonzero()[0]
    return csr_array((data[kept], columns[kept], kept.searchsorted(row_starts)), cells.shape)


def _unlike(points: Array, unstored: HostArray) -> Any:
    """A CSR matrix that stores at least the cells that differ from their column's `unstored`."""
    if isinstance(points, SparseRows):
        return points.pattern.holding(points.data)
    rows, columns = ((points != unstored) & ~(np.isnan(points) & np.isnan(unstored))).nonzero()
    starts = rows.searchsorted(np.arange(len(points) + 1))
    return csr_array((points[rows, columns], columns, starts), shape=points.shape)
