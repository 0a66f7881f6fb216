"""Primitives that reduce: down columns, by group, and to the smallest few."""

from typing import Literal

import numpy as np
import scipy.sparse
from array_api_compat import is_cupy_array, is_torch_array

from fsdr_gpu._backend import kernels
from fsdr_gpu._backend.budgets import row_pieces
from fsdr_gpu._backend.devices import Array, HostArray, arange, namespace, on_host

Operation = Literal["sum", "min", "max"]

FOLD_DEPTH = 64
# Rows with fewer cells than this for each one wanted are quicker to partition.
CELLS_PER_PASS = 12
# This many passes of NumPy's `argmin` cost about as much as its `argpartition`.
MAX_PASSES = 100
_UFUNCS = {"sum": np.add, "min": np.minimum, "max": np.maximum}


def fold(operation: Operation, cells: Array) -> Array:
    """Reduce the middle axis of an (n, depth, width) array."""
    if on_host(cells):
        return _UFUNCS[operation].reduce(cells, axis=1)
    xp = namespace(cells)
    if is_cupy_array(cells):
        n, depth, width = cells.shape
        out = xp.empty((n, width), dtype=cells.dtype)
        strides = (stride // cells.itemsize for stride in cells.strides)
        return kernels.fold(operation)(cells, depth, width, *strides, out)
    return getattr(xp, operation)(cells, axis=1)


def reduce_columns(operation: Operation, matrix: Array) -> Array:
    """Reduce each column of a matrix with at least one row.

    A tall matrix is folded into a wide one first. Straight down a narrow matrix NumPy and CuPy are
    many times slower, and a float32 sum drifts.
    """
    xp = namespace(matrix)
    n_rows, width = matrix.shape
    if n_rows <= 8 * FOLD_DEPTH or width == 0:
        return fold(operation, matrix[None, ...])[0, :]
    n_folded = n_rows // FOLD_DEPTH
    body = xp.reshape(matrix[: n_folded * FOLD_DEPTH, :], (1, FOLD_DEPTH, n_folded * width))
    folded = xp.reshape(fold(operation, body), (n_folded, width))
    rest = matrix[n_folded * FOLD_DEPTH :, :] if n_rows % FOLD_DEPTH else None
    return reduce_columns(operation, folded if rest is None else xp.concat([folded, rest]))


def squared_norms(rows: Array) -> Array:
    """The squared length of each vector along the last axis."""
    if on_host(rows):
        is_few = rows.size < 2**12  # vecdot is the quicker to call, einsum the quicker per row
        return np.vecdot(rows, rows) if is_few else np.einsum("...j,...j->...", rows, rows)
    return namespace(rows).sum(rows * rows, axis=-1)


def group_sums(rows: Array, groups: Array, n_groups: int) -> Array:
    """Sum the rows of each group: (n, width) and (n,) give (n_groups, width).

    This is a product with a one-hot matrix, because atomic additions do not repeat their bits.
    """
    xp = namespace(rows)
    n_rows = rows.shape[0]
    if on_host(rows) and n_rows * n_groups > 2**15:
        one_hot = (np.ones(n_rows, rows.dtype), groups, np.arange(n_rows + 1))
        return scipy.sparse.csc_array(one_hot, shape=(n_groups, n_rows)) @ rows
    every_group = arange(n_groups, rows)[:, None]
    first, *others = [
        xp.astype(every_group == groups[part], rows.dtype) @ rows[part, :]
        for part in row_pieces(n_rows, n_groups, rows)
    ]
    return sum(others, first)


def argsmallest(matrix: Array, k: int) -> Array:
    """Columns of the `k` smallest cells of each row of floats, in no set order."""
    if is_torch_array(matrix):
        return matrix.topk(k, dim=1, largest=False, sorted=False).indices
    is_few = k <= min(matrix.shape[1] // CELLS_PER_PASS, MAX_PASSES)
    if is_few and on_host(matrix) and matrix.shape[0] >= 16:
        return _repeated_argmin(matrix, k)
    if on_host(matrix) or is_cupy_array(matrix):
        return matrix.argpartition(k - 1, axis=1)[:, :k]
    return namespace(matrix).argsort(matrix, axis=1)[:, :k]


def _repeated_argmin(matrix: HostArray, k: int) -> HostArray:
    left = np.minimum(matrix, np.finfo(matrix.dtype).max, order="C")  # infinity marks a taken cell
    row_starts = np.arange(len(left)) * left.shape[1]
    columns = np.empty((k, len(left)), np.intp)
    for found in columns:
        left.put(row_starts + left.argmin(axis=1, out=found), np.inf)
    return columns.T
