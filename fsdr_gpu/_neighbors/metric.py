"""The rows that a search ranks, and the distance by which it ranks them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from fsdr_gpu._array.arithmetic import squared_norms
from fsdr_gpu._array.budgets import MAX_DENSIFIED_RATIO, is_fitted_dense, row_pieces
from fsdr_gpu._array.devices import (
    HOST_DEVICE,
    Array,
    DType,
    arange,
    has_exact_products,
    move,
    namespace,
    to_host,
    widest_float,
)
from fsdr_gpu._array.fusion import fused, reusable
from fsdr_gpu._array.groups import Moments
from fsdr_gpu._array.indexing import concat, fetch, take
from fsdr_gpu._array.locks import cached_property
from fsdr_gpu._array.sparse import WELL_FILLED_SHARE, SparseRows

# Squared distances are rounded to this many bits, so that equal distances stay equal in whatever
# order a library adds their terms.
DISTANCE_BITS = 32
# Two squared distances that differ by more than this share of their size are never a tie.
TIE = 2.0 ** (2 - DISTANCE_BITS)
# Rows are scaled until their largest value is near 2 to this power. float32 then holds the squares
# of both large and small values. The scale itself must fit float32 too.
SCALED_EXPONENT, MAX_SCALE_EXPONENT = 40, 120
# A sketch has about 48 one-hot columns in all, of which each category gets from 2 to 16.
CODE_COLUMNS, COLUMNS_PER_CODE = 48, (2, 16)
# A GPU may cut the operands of a float32 product to the 11 bits of TF32, which costs this much.
TF32_ROUNDING = 3 * 2.0**-10


@dataclass(frozen=True)
class MetricSpace:
    """Rows of numbers and categories, with the distance between them.

    The distance is Euclidean in `values`. Each column of `codes` in which two rows differ adds
    `penalty`**2 to their squared distance, which is the rule of SMOTE-NC.
    """

    values: Any  # finite floats, dense or CSR
    codes: Array | None = None  # integers, in at least one column
    penalty: float = 0.0

    @classmethod
    def of(cls, values: Any, codes: Array | None) -> "MetricSpace":
        """The space whose penalty is the median standard deviation of the numeric columns."""
        if codes is None:
            return cls(values)
        device = HOST_DEVICE if scipy.sparse.issparse(values) else values
        return cls(values, move(codes, device), median_spread(values) or 1.0)

    @property
    def n_rows(self) -> int:
        return self.values.shape[0]

    @property
    def is_blank(self) -> bool:
        """Whether there is nothing to tell one row from another by."""
        return self.n_rows < 2 or (self.values.shape[1] == 0 and self.codes is None)

    def take(self, rows: Array) -> "MetricSpace":
        """Some of the rows, with the same penalty."""
        if scipy.sparse.issparse(self.values):
            values = self.values[rows]
        else:
            values = take(self.values, rows := move(rows, self.values))
        codes = None if self.codes is None else take(self.codes, rows)
        return MetricSpace(values, codes, self.penalty)

    def as_matrix(self) -> Any:
        """One matrix with these Euclidean distances: the numbers beside one-hot columns."""
        if self.codes is None:
            return self.values
        from sklearn.preprocessing import OneHotEncoder

        # Rows of different levels differ in two one-hot columns.
        one_hot = OneHotEncoder().fit_transform(to_host(self.codes)) * (self.penalty / math.sqrt(2))
        is_sparse = scipy.sparse.issparse(self.values)
        numbers = scipy.sparse.csr_array(self.values if is_sparse else to_host(self.values))
        matrix = scipy.sparse.hstack([numbers, one_hot], format="csr")
        is_dense = not is_sparse and is_fitted_dense(math.prod(matrix.shape), matrix.nnz)
        return matrix.toarray() if is_dense else matrix

    @cached_property
    def dense(self) -> Array:
        """The columns of `values` that are searched as a dense matrix, and so can be centred."""
        dense = self.values
        if scipy.sparse.issparse(dense):
            dense = dense[:, np.flatnonzero(self._is_dense_column)].toarray()
        if dense.shape[1] == 0:  # a column of zeros changes no distance, and spares special cases
            return namespace(dense).zeros((self.n_rows, 1), dtype=dense.dtype, device=dense.device)
        return dense

    @cached_property
    def sparse(self) -> Any:
        """The other columns that hold any value, as CSR. None if there are no such columns."""
        if not scipy.sparse.issparse(self.values):
            return None
        columns = np.flatnonzero(~self._is_dense_column & (self._column_counts > 0))
        sparse = scipy.sparse.csr_array(self.values[:, columns], dtype=np.float64)
        sparse.sum_duplicates()
        return sparse if sparse.nnz else None

    @cached_property
    def _column_counts(self) -> Array:
        return np.bincount(self.values.indices, minlength=self.values.shape[1])

    @property
    def _is_dense_column(self) -> Array:
        """A table of numbers and a few dummies is made wholly dense, so that it can be pruned."""
        counts = self._column_counts
        is_narrow = self.n_rows * np.count_nonzero(counts) <= MAX_DENSIFIED_RATIO * self.values.nnz
        return counts > (0 if is_narrow else WELL_FILLED_SHARE * self.n_rows)

    @cached_property
    def row_cells(self) -> int:
        """The most cells that any row stores."""
        n_sparse = 0 if self.sparse is None else int(np.diff(self.sparse.indptr).max())
        n_codes = 0 if self.codes is None else self.codes.shape[1]
        return self.dense.shape[1] + n_sparse + n_codes

    @cached_property
    def _largest(self) -> float:
        """The largest absolute value of any cell, or the penalty if that is larger."""
        xp = namespace(self.dense)
        ends = fetch(xp.min(self.dense, keepdims=True), xp.max(self.dense, keepdims=True))
        if self.sparse is not None:
            ends.append(np.abs(self.sparse.data).max())
        return float(max(self.penalty, *(abs(end.item()) for end in ends)))

    @cached_property
    def scale(self) -> float:
        """What rows are multiplied by before a product. As a power of two, it rounds nothing."""
        return 2.0 ** min(SCALED_EXPONENT - math.frexp(self._largest)[1], MAX_SCALE_EXPONENT)

    @cached_property
    def is_exact_in_float32(self) -> bool:
        """Whether all values are such small whole numbers that a product of rows rounds nothing."""
        xp, is_small = namespace(self.dense), self._largest < math.sqrt(2**22 / self.row_cells)
        if not (is_small and self.penalty % 1 == 0 and has_exact_products(self.dense)):
            return False
        pieces = row_pieces(self.n_rows, self.dense.shape[1], self.dense)
        numbers = [self.dense[piece, :] for piece in pieces]
        if self.sparse is not None:
            numbers.append(self.sparse.data)
        return all(xp.all(xp.floor(some) == some) for some in numbers)

    def scaled_dense(self, rows: Array) -> Array:
        """A scaled copy of the dense columns of some rows."""
        scaled = take(self.dense, rows)
        scaled *= self.scale
        return scaled

    def scaled_sparse(self, rows: Array, dtype: DType) -> tuple[Any, Array]:
        """A scaled copy of the sparse columns of some rows, in `dtype`, and its squared norms."""
        scaled = self.sparse[rows]
        scaled.data *= self.scale
        norms = _sparse_squared_norms(scaled)
        scaled.data = scaled.data.astype(dtype, copy=False)
        return scaled, norms

    def sketches(self, rows: Array) -> Array:
        """Scaled rows as dense vectors for K-means. They never lie farther apart than the rows.

        Each category becomes a few one-hot columns. If it has many levels, some share a column.
        """
        xp, numbers = namespace(rows), self.scaled_dense(rows)
        if self.codes is None:
            return numbers
        least, most = COLUMNS_PER_CODE
        n_columns = max(min(CODE_COLUMNS // self.codes.shape[1], most), least)
        codes = xp.astype(take(self.codes, rows), xp.int64)
        is_level = codes[..., None] % n_columns == arange(n_columns, rows)
        one_hot = xp.astype(xp.reshape(is_level, (*rows.shape, -1)), numbers.dtype)
        one_hot *= self.penalty * self.scale / math.sqrt(2)
        return xp.concat([numbers, one_hot], axis=-1)

    def distances(self, rows: Array, others: Array) -> Array:
        """The squared distances from each of `rows` (n,) to its `others` (n, m).

        These define the order of neighbours. They are summed from differences, in float64 where
        the device has it, so no digits are lost to cancellation.
        """
        dtype, found = widest_float(rows), []
        for piece in row_pieces(rows.shape[0], 2 * others.shape[1] * self.row_cells, rows):
            first, second = rows[piece], others[piece, :]
            distances = _dense_distances(self.dense, self.codes, self.penalty, first, second, dtype)
            if self.sparse is not None:
                steps = self.sparse[second.ravel()] - self.sparse[first.repeat(second.shape[1])]
                distances += _sparse_squared_norms(steps).reshape(second.shape)
            found.append(rounded(distances))
        return concat(found)


@fused
def _dense_distances(
    dense: Array, codes: Array | None, penalty: float, rows: Array, others: Array, dtype: DType
) -> Array:
    xp = namespace(dense)
    steps = xp.astype(take(dense, others), dtype, copy=False)
    steps -= xp.astype(take(dense, rows), dtype, copy=False)[:, None, :]
    distances = squared_norms(steps)
    if codes is not None:
        differs = take(codes, others) != take(codes, rows)[:, None, :]
        distances += penalty * penalty * xp.sum(xp.astype(differs, dtype), axis=2)
    return distances


def _sparse_squared_norms(rows: Any) -> Array:
    """The squared length of each row of a CSR matrix that stores no cell twice."""
    squares = scipy.sparse.csr_array((rows.data**2, rows.indices, rows.indptr), rows.shape)
    return squares.sum(axis=1)


@fused
def rounded(distances: Array) -> Array:
    """Squared distances rounded to `DISTANCE_BITS` bits, by Veltkamp's splitting."""
    if distances.dtype == namespace(distances).float32:
        return distances
    enlarged = distances * 2.0 ** (53 - DISTANCE_BITS) + distances
    return enlarged - (enlarged - distances)


@fused
def centred(rows: Array, centres: Array, dtype: DType) -> Array:
    """`rows - centres` in `dtype`. Only the result is rounded. `rows` may be overwritten."""
    xp = namespace(rows)
    rows = xp.astype(reusable(rows), rows.dtype if dtype == xp.float32 else dtype, copy=False)
    rows -= xp.astype(centres, rows.dtype, copy=False)
    return xp.astype(rows, dtype, copy=False)


def product_rounding(operand: Array, n_terms: int) -> float:
    """The largest error of |y|^2 - 2xy in the dtype of `operand`, as a share of |x|^2 + |y|^2."""
    xp = namespace(operand)
    rounding = (4 + math.sqrt(n_terms)) * float(xp.finfo(operand.dtype).eps)
    is_coarse = operand.dtype == xp.float32 and not has_exact_products(operand)
    return rounding + TF32_ROUNDING if is_coarse else rounding


def median_spread(values: Any) -> float:
    """The median standard deviation of the columns that vary, or 0 if none does."""
    if 0 in values.shape:
        return 0.0
    rows = SparseRows.of(values) if scipy.sparse.issparse(values) else values
    variances = to_host(Moments(rows, has_nan=False).variance())
    return float(np.median(np.sqrt(variances[variances > 0]))) if (variances > 0).any() else 0.0
