"""Primitives that compute: cell by cell, down columns and along rows."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, Literal, get_args

import numpy as np
from array_api_compat import is_cupy_array, is_torch_array

from fsdr_gpu._array.budgets import SMALL_OPERAND_CELLS, budget, slices
from fsdr_gpu._array.devices import Array, Device, namespace, on_host
from fsdr_gpu._array.fusion import fused, launch
from fsdr_gpu._array.sparse import SparseRows
from fsdr_gpu._array.tracing import Code, Index, lift, reduce_runs

_ONE_OR_NAN = {dtype: np.array([1, np.nan], dtype) for dtype in (np.float32, np.float64)}
Operation = Literal["sum", "min", "max"]

# Up to this many rows, a float32 sum that is taken row by row stays accurate.
SHORT_RUN = 2048
# How many rows one step of a column reduction combines, on the host and on a GPU.
FOLD_DEPTH, DEVICE_FOLD_DEPTH = 64, 96
# Added to a count before dividing by it. The mean of no cells is then 0, and no other mean changes.
NEVER_ZERO = 1e-30
_TORCH_METHODS = {"sum": "sum", "min": "amin", "max": "amax"}
_UFUNCS = {"sum": np.add, "min": np.minimum, "max": np.maximum}


def fill_nan(cells: Array, others: Any) -> Array:
    """`cells` with the values of `others` where it is NaN."""
    if on_host(cells):  # `where` branches on each cell, which takes 25 times as long
        filled = np.fmax(others, cells)
        return np.fmin(filled, cells, out=filled)
    xp = namespace(cells)
    return xp.where(xp.isnan(cells), others, cells)


def at_least(cells: Array, floor: float) -> Array:
    """A quicker `fill_nan`, for a `floor` that no cell is below."""
    return np.fmax(cells, floor) if on_host(cells) else fill_nan(cells, floor)


def at_most(cells: Array, ceiling: float) -> Array:
    """A quicker `fill_nan`, for a `ceiling` that no cell is above."""
    return np.fmin(cells, ceiling) if on_host(cells) else fill_nan(cells, ceiling)


@fused
def observed(cells: Array) -> Array:
    """0 for each cell that is NaN and 1 for the others, in the cells' dtype."""
    return namespace(cells).astype(cells == cells, cells.dtype)


def nan_where(mask: Array, cells: Array) -> Array:
    """`cells` with NaN where `mask` is true."""
    if isinstance(cells, np.ndarray):
        factors = _ONE_OR_NAN[cells.dtype.type].take(mask.view(np.uint8))
        return np.multiply(factors, cells, out=factors)
    xp = namespace(cells)
    return xp.where(mask, xp.nan, cells)


def lerp(start: Array, end: Array, fraction: Array, out: Array | None = None) -> Array:
    """The point `fraction` of the way from `start` to `end`, which may be overwritten.

    In this form equal points give back their exact value, and with a fraction in [0, 1) no rounding
    can carry the result past either end. NumPy can write it straight to `out`.
    """
    if not on_host(start) and is_torch_array(start):
        return start.lerp(end, fraction)
    end -= start
    end *= fraction
    if out is not None:
        return np.add(end, start, out=out)
    end += start
    return end


def write_cells(function: Callable[..., Array], arguments: tuple[Any, ...], out: Array) -> None:
    """Cast the result of `function` into `out`. On CuPy it is fused, and stores nothing else.

    On the host the function gets `out` as one more argument, and may write its result there.
    """
    if on_host(out):
        if (cells := function(*arguments, out)) is not out:
            out[...] = cells
    elif is_cupy_array(out):
        launch(function, arguments, out)
    else:
        out[...] = namespace(out).astype(function(*arguments), out.dtype, copy=False)


def blend_pieces(n_rows: int, row_bytes: int, device: Device) -> list[slice]:
    """Runs of rows whose temporaries stay in cache. A CuPy kernel has none, and takes all rows."""
    if is_cupy_array(device):
        return [slice(0, n_rows)]
    return slices(n_rows, budget(device).blend_bytes // max(row_bytes, 1))


@fused
def fold(cells: Array, operation: Operation) -> Array:
    """Reduce the middle axis of an (n, depth, width) array."""
    if on_host(cells):
        return _UFUNCS[operation].reduce(cells, axis=1)
    return getattr(namespace(cells), operation)(cells, axis=1)


def column_totals(*operations: Operation) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorate a function that returns a matrix for each operation, to reduce their columns.

    The function's first argument must have as many rows as the matrices, and at least one. On CuPy
    the function is fused with the reduction, so the matrices are never stored.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def run(*arguments: Any) -> Any:
            if not is_cupy_array(arguments[0]):
                return list(map(_fold_columns, operations, function(*arguments)))
            step, n_rows = function, arguments[0].shape[0]
            for levels in range(max(math.ceil(math.log(n_rows, DEVICE_FOLD_DEPTH)), 1), 0, -1):
                n_rows = math.ceil(n_rows ** (1 - 1 / levels))
                arguments = launch(_fold_level, (step, operations, arguments, n_rows))
                step = _same
            return [totals[0] for totals in arguments]

        return run

    return decorate


def _same(*matrices: Array) -> tuple[Array, ...]:
    return matrices


def _fold_level(function: Any, operations: Any, arguments: Any, n_totals: Any) -> Any:
    """Traced code in which row i of each result reduces the rows i, i + `n_totals`, ..."""

    def totals(operation: Operation, matrix: Any) -> Any:
        def run(code: Code, index: Index) -> Any:
            n_rows = lift(matrix.shape[0]).at(code, ())
            return index[0], n_rows, n_totals.at(code, ()), lambda row: (row, index[1])

        return reduce_runs(operation, matrix, (n_totals, matrix.shape[1]), run)

    return tuple(map(totals, operations, function(*arguments)))


def reduce_columns(operation: Operation, matrix: Array) -> Array:
    """Reduce each column of a matrix with at least one row. A sum of flags is their count."""
    if on_host(matrix):
        return _fold_columns(operation, matrix)
    return _COLUMN_REDUCERS[operation](matrix)[0]


_COLUMN_REDUCERS = {operation: column_totals(operation)(_same) for operation in get_args(Operation)}


def _fold_columns(operation: Operation, matrix: Array) -> Array:
    """Reduce each column. A tall matrix is first folded into a short and wide one.

    NumPy is many times slower going straight down a narrow matrix, and its float32 sum drifts.
    """
    n_rows, width = matrix.shape
    if isinstance(matrix, SparseRows):
        return matrix.reduce_columns(_UFUNCS[operation])
    xp = namespace(matrix)
    if is_torch_array(matrix):  # its own reductions work as a tree
        return getattr(matrix, _TORCH_METHODS[operation])(0)
    if matrix.dtype == xp.bool and not on_host(matrix):
        matrix = xp.astype(matrix, xp.int32)
    if n_rows <= SHORT_RUN or width == 0:
        return fold(matrix[None, ...], operation)[0, :]
    n_folded = n_rows // FOLD_DEPTH
    body = xp.reshape(matrix[: n_folded * FOLD_DEPTH, :], (1, FOLD_DEPTH, n_folded * width))
    if body.dtype == xp.bool:  # a count of so few flags fits a byte, which is far quicker
        folded = np.add.reduce(body.view(np.int8), axis=1, dtype=np.int8).reshape(-1, width)
    else:
        folded = xp.reshape(fold(body, operation), (n_folded, width))
    rest = matrix[n_folded * FOLD_DEPTH :, :] if n_rows % FOLD_DEPTH else None
    return _fold_columns(operation, folded if rest is None else xp.concat([folded, rest]))


def column_squares(matrix: Array) -> Array:
    """Each column's sum of squares."""
    n_rows, width = matrix.shape
    if n_rows <= SHORT_RUN or not isinstance(matrix, np.ndarray):
        return _column_squares(matrix)[0]
    # This folds as `_fold_columns` does, so float32 does not drift, but stores no squares.
    n_folded = n_rows // FOLD_DEPTH
    body = matrix[: n_folded * FOLD_DEPTH].reshape(FOLD_DEPTH, n_folded * width)
    folded = np.einsum("ij,ij->j", body, body).reshape(n_folded, width)
    return _fold_columns("sum", np.concatenate([folded, matrix[n_folded * FOLD_DEPTH :] ** 2]))


@column_totals("sum")
def _column_squares(matrix: Array) -> tuple[Array]:
    return (matrix * matrix,)


@fused
def squared_norms(rows: Array) -> Array:
    """The squared length of each vector along the last axis."""
    if isinstance(rows, np.ndarray):
        return np.einsum("...j,...j->...", rows, rows)
    return namespace(rows).sum(rows * rows, axis=-1)


@fused
def half_squared_norms(rows: Array) -> Array:
    """|y|^2 / 2 for each row y. Subtracting x . y from it ranks the rows by distance from x."""
    return squared_norms(rows) * 0.5


def inner_products(rows: Array, others: Array) -> Array:
    """`rows @ others.mT` as a dense matrix, or a stack of them."""
    if isinstance(rows, SparseRows):
        return rows.inner_products(others)
    if isinstance(rows, np.ndarray) and math.prod(others.shape[-2:]) <= SMALL_OPERAND_CELLS:
        # BLAS multiplies small matrices two to five times as fast if neither is transposed.
        return rows @ others.mT.copy()
    return rows @ others.mT
