"""The rows of all classes as one float matrix, for the samplers that search the whole table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from fsdr_gpu._array.devices import Array, HostArray, arange, move, namespace
from fsdr_gpu._array.groups import with_means
from fsdr_gpu._array.indexing import flatnonzero, put_columns, take, take_columns
from fsdr_gpu._array.sparse import SparseRows
from fsdr_gpu._columns.geometry import ClassGeometry
from fsdr_gpu._columns.numbers import FLOAT64_SPREADS, Numbers
from fsdr_gpu._tables.sparse import SparseTable
from fsdr_gpu._tables.table import Table


@dataclass(frozen=True)
class TableGeometry:
    """The numeric columns of a whole table."""

    values: Any  # (n_finite, n_numeric), dense or CSR, with the column's mean in missing cells
    observed: Any  # the same with NaN there
    rows: Array  # the input rows that it holds: those with no infinite value
    positions: HostArray  # of its columns in the table
    origin: HostArray  # what to add to a row to get the input's units

    @classmethod
    def of(cls, table: Table, is_categorical: HostArray) -> "TableGeometry":
        """Read the whole table. A sparse one stays sparse."""
        if isinstance(table, SparseTable):
            return cls._of_sparse(table.matrix, is_categorical)
        device = table.work_device
        numbers = Numbers(table.blocks(), is_categorical, table.n_rows, device, tally=False)
        xp, values, rows = namespace(device), numbers.values, arange(table.n_rows, device)
        if numbers.out_of(FLOAT64_SPREADS).any():
            # Values whose squares overflow are as far from every row as infinite ones.
            rows = flatnonzero(~xp.any(xp.abs(values) > FLOAT64_SPREADS[1], axis=1))
            values = take(values, rows)
        filled = with_means(values) if numbers.has_missing else values
        return cls(filled, values, rows, numbers.positions, numbers.origin)

    @classmethod
    def _of_sparse(cls, matrix: Any, is_categorical: HostArray) -> "TableGeometry":
        positions = np.flatnonzero(~is_categorical)
        values = scipy.sparse.csr_array(matrix[:, positions], dtype=np.float64)
        values.sum_duplicates()
        infinite_cells = np.flatnonzero(np.abs(values.data) > FLOAT64_SPREADS[1])
        infinite_rows = values.indptr.searchsorted(infinite_cells, side="right") - 1
        rows = np.delete(np.arange(values.shape[0]), infinite_rows)
        values = values[rows]
        if max(values.nnz, *values.shape) < 2**31:  # scikit-learn's SVC refuses 64-bit indices
            values.indices, values.indptr = (
                values.indices.astype(np.int32, copy=False),
                values.indptr.astype(np.int32, copy=False),
            )
        filled, missing = values.copy(), np.isnan(values.data)
        filled.data[missing] = 0
        columns = values.indices[missing]
        n_observed = len(rows) - np.bincount(columns, minlength=len(positions))
        filled.data[missing] = (filled.sum(axis=0) / np.maximum(n_observed, 1))[columns]
        return cls(filled, values, rows, positions, np.zeros(len(positions)))

    def in_input_units(self) -> Any:
        """`values` as the user's numbers, for an estimator that may depend on them."""
        return self.values + move(self.origin, self.values) if self.origin.any() else self.values

    def seen_from(self, geometry: ClassGeometry, rows: Array) -> Array:
        """Some of `values`' rows as points of a class's geometry, with NaN where missing."""
        device = geometry.values
        xp = namespace(device)
        shared = np.isin(geometry.positions, self.positions)
        places = self.positions.searchsorted(geometry.positions[shared])
        shift = self.origin[places] - geometry.numbers.origin[geometry.varying[shared]]
        if not scipy.sparse.issparse(self.observed):
            cells = move(take_columns(take(self.observed, rows), places), device)
        elif isinstance(device, SparseRows):
            return (SparseRows.of(self.observed[rows][:, places]) + shift).astype(device.dtype)
        else:
            cells = self.observed[rows][:, places].toarray()
        shape = (rows.shape[0], len(shared))
        points = xp.full(shape, xp.nan, dtype=device.dtype, device=device.device)
        if len(places):
            cells = cells + xp.astype(move(shift, device), cells.dtype)
            put_columns(points, np.flatnonzero(shared), xp.astype(cells, device.dtype))
        return points
