"""SciPy sparse matrices and arrays. Only a rare class's used columns are ever dense."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse

from fsdr_gpu._backend.budgets import DENSE_COPIES
from fsdr_gpu._backend.devices import HOST_DEVICE, Array, to_host, total_memory
from fsdr_gpu._backend.threads import map_pieces
from fsdr_gpu._containers.table import Addition, Block, Table


class SparseTable(Table):
    """A sparse matrix, held as CSR and returned in the format that it came in."""

    def __init__(self, X: Any) -> None:
        if X.ndim != 2 or X.dtype.kind == "c":
            msg = f"A sparse X must be real and 2-D, but it is {X.dtype} with the shape {X.shape}."
            raise ValueError(msg)
        self._type = type(X)
        self.matrix = scipy.sparse.csr_array(X)
        self.n_rows, self.n_columns = X.shape
        self.work_device = self.user_device = HOST_DEVICE

    @property
    def row_bytes(self) -> float:
        return self.matrix.nnz / max(self.n_rows, 1) * (self.matrix.dtype.itemsize + 4)

    def take(self, rows: Array) -> Self:
        return self._holding(self.matrix[to_host(rows)])

    def blocks(self) -> list[Block]:
        used = np.unique(self.matrix.indices[self.matrix.data != 0]).astype(np.intp)
        needed = DENSE_COPIES * self.n_rows * len(used) * 8
        if needed > total_memory(self.work_device):
            msg = (
                f"A class of {self.n_rows:,} sparse rows uses {len(used):,} columns, and modelling "
                f"it needs about {needed / 1e9:,.1f} GB, more than this machine has. Reduce the "
                "columns first, for example with sklearn.decomposition.TruncatedSVD."
            )
            raise ValueError(msg)
        return [Block(used, self.matrix[:, used].toarray())]

    def extended(self, additions: Sequence[Addition]) -> Self:
        parts = [self.matrix]
        for addition in additions:
            parts += map_pieces(
                partial(self._render, addition), addition.pieces(), self.work_device
            )
        return self._holding(scipy.sparse.vstack(parts, format="csr"))

    def native(self) -> Any:
        return self._type(self.matrix)

    def _render(self, addition: Addition, piece: slice) -> Any:
        (block,) = addition.blocks
        n_rows, width = piece.stop - piece.start, len(block.positions)
        dense = np.empty((n_rows, width), self.matrix.dtype)
        addition.write(piece, [dense])
        cells = np.flatnonzero(dense != 0)
        row_starts = np.arange(n_rows + 1) * width
        index_dtype = self.matrix.indices.dtype
        indptr = cells.searchsorted(row_starts).astype(index_dtype)
        places = cells - row_starts[:-1].repeat(np.diff(indptr))
        stored = (dense.take(cells), block.positions.astype(index_dtype).take(places), indptr)
        return scipy.sparse.csr_array(stored, shape=(n_rows, self.n_columns))

    def _holding(self, matrix: Any) -> Self:
        return self._with(matrix=matrix, n_rows=matrix.shape[0])
