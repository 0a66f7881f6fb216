"""A sparse class's points, lined up cell by cell for each set of parents."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from fsdr_gpu._backend.cell_index import CellIndex
from fsdr_gpu._backend.devices import Array, HostArray
from fsdr_gpu._backend.sparse_rows import SparseRows, row_cells


@dataclass
class LinedUp:
    """For each set of parents, a run of the cells that its new rows store."""

    row_starts: HostArray
    lengths: HostArray
    columns: HostArray
    originals: HostArray  # the anchor's own cells
    values: list[HostArray]  # of each parent in turn, with NaN in its gaps


class SparsePoints:
    """The points that plans refer to. Columns are those of the class's block."""

    def __init__(self, cells: Array, parts: list[Array], varying: HostArray, unstored: HostArray):
        """`parts` hold the points in the columns `varying`, and `cells` the class's own rows.

        `unstored` is what an unstored cell of each column is: a gap, or a zero that is blended.
        """
        is_blended_zero, width = ~np.isnan(unstored), cells.shape[1]
        self._cells = _without_zeros(cells, is_blended_zero)
        if cells.dtype.kind == "f":
            with np.errstate(invalid="ignore"):  # R's NA is a signalling NaN, and this quiets it
                self._cells.data *= 1
        stored = vstack([_unlike(part, unstored[varying]) for part in parts], format="csr")
        stored.sort_indices()
        shape, columns = (stored.shape[0], width), varying[stored.indices]
        self._values = np.concatenate([[np.nan], stored.data], dtype=parts[0].dtype)
        self._index = CellIndex(csr_array((stored.data, columns, stored.indptr), shape))
        has_unstored_zero = is_blended_zero & (np.bincount(columns, minlength=width) < shape[0])
        self._unstored = unstored if has_unstored_zero.any() else None

        # The cells of each point that make a new row store a cell where its anchor has none.
        is_blended_zero &= np.bincount(self._cells.indices, minlength=width) < cells.shape[0]
        self._additions = None
        if (adds := is_blended_zero[columns]).any():
            self._additions = csr_array((adds, columns, stored.indptr), shape, copy=True)
            self._additions.eliminate_zeros()
        else:  # a new row then stores just its anchor's cells, so those are looked up once
            own_cells = np.diff(self._cells.indptr), self._cells.indices
            self._own_values = self._look_up(np.arange(cells.shape[0]), *own_cells)

    def line_up(self, anchors: HostArray, targets: list[HostArray]) -> LinedUp:
        """Each set of parents is an anchor and a point of each of `targets`."""
        if self._additions is None:
            cells, row_starts = row_cells(self._cells.indptr, anchors)
            columns, originals = self._cells.indices.take(cells), self._cells.data.take(cells)
            values, others = [self._own_values.take(cells)], targets
        else:
            own = self._cells[anchors]
            stored = csr_array((np.ones(own.nnz, bool), own.indices, own.indptr), own.shape)
            pattern = sum((self._additions[points] for points in targets), stored)
            row_starts, columns = pattern.indptr, pattern.indices
            owners = np.arange(len(anchors)).repeat(np.diff(row_starts))
            originals = own[owners, columns] if len(owners) else own.data[:0]
            values, others = [], [anchors, *targets]
        lengths = np.diff(row_starts)
        values += [self._look_up(points, lengths, columns) for points in others]
        return LinedUp(row_starts, lengths, columns, originals, values)

    def _look_up(self, points: HostArray, lengths: HostArray, columns: HostArray) -> HostArray:
        places = self._index.places(points, lengths, columns)
        values = self._values.take(places)
        if self._unstored is None:
            return values
        return np.where(places > 0, values, self._unstored.take(columns))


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
