"""All classes as one float matrix, for samplers that look at a class's surroundings."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from fsdr_gpu._algorithm.moments import with_means
from fsdr_gpu._backend.devices import Array, HostArray, arange, move, namespace
from fsdr_gpu._backend.indexing import flatnonzero, put_columns, take, take_columns
from fsdr_gpu._backend.sparse_rows import SparseRows
from fsdr_gpu._containers.sparse import SparseTable
from fsdr_gpu._containers.table import Table
from fsdr_gpu._features.columns import read_columns, side_by_side
from fsdr_gpu._features.geometry import (
    FLOAT64_SPREADS,
    ClassGeometry,
    distance_dtype,
    origins,
    out_of,
)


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
        return cls._of_dense(table, is_categorical)

    @classmethod
    def _of_dense(cls, table: Table, is_categorical: HostArray) -> "TableGeometry":
        """Read the whole table into a dense matrix."""
        xp = namespace(table.work_device)
        columns = read_columns(table.blocks(), is_categorical)
        dtype = distance_dtype(columns, table.work_device)
        parts = [(group.positions, group.values) for group in columns]
        positions, values = side_by_side(parts, table.n_rows, dtype, table.work_device)
        rows = arange(table.n_rows, values)
        if any(out_of(FLOAT64_SPREADS, group).any() for group in columns):
            # Values whose squares overflow are as far from every row as infinite ones.
            rows = flatnonzero(~xp.any(xp.abs(values) > FLOAT64_SPREADS[1], axis=1))
            values = take(values, rows)
        has_missing = any(group.survey.has_missing for group in columns)
        filled = with_means(values) if has_missing else values
        return cls(filled, values, rows, positions, origins(columns)[1])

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
        gaps = values.indices[missing]
        n_observed = len(rows) - np.bincount(gaps, minlength=len(positions))
        filled.data[missing] = (filled.sum(axis=0) / np.maximum(n_observed, 1))[gaps]
        return cls(filled, values, rows, positions, np.zeros(len(positions)))

    def in_input_units(self) -> Any:
        """`values` as the user's numbers, for an estimator that may depend on them."""
        return self.values + move(self.origin, self.values) if self.origin.any() else self.values

    def as_rows(self) -> Array:
        """`values` in a form that takes the calls of a dense matrix."""
        return SparseRows.of(self.values) if scipy.sparse.issparse(self.values) else self.values

    def seen_from(self, geometry: ClassGeometry, rows: Array) -> Array:
        """Some of `values`' rows as points of a class's geometry, with NaN where missing."""
        device = geometry.values
        xp = namespace(device)
        shared = np.isin(geometry.positions, self.positions)
        places = self.positions.searchsorted(geometry.positions[shared])
        positions, origin = origins(geometry.columns)
        shift = self.origin[places] - origin[positions.searchsorted(geometry.positions[shared])]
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
