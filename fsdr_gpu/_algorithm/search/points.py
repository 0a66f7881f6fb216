"""The rows that a search ranks, and the distance by which it ranks them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from fsdr_gpu._backend.budgets import row_pieces
from fsdr_gpu._backend.devices import Array, DType, namespace, widest_float
from fsdr_gpu._backend.fusion import fused
from fsdr_gpu._backend.indexing import concat, take
from fsdr_gpu._backend.locks import cached_property
from fsdr_gpu._backend.reductions import squared_norms
from fsdr_gpu._backend.sparse_products import WELL_FILLED_SHARE

# Squared distances keep this many bits, so that the order of a sum's terms decides no tie.
DISTANCE_BITS = 32
# Squared distances that differ by more than this share of their size are never a tie.
TIE = 2.0 ** (2 - DISTANCE_BITS)
# An estimate whose error is below this share of its size is as good as a measured distance.
NEGLIGIBLE = TIE / 2**12


@dataclass(frozen=True)
class SearchPoints:
    """Rows in up to three parts, each of which adds to a squared distance."""

    dense: Array  # may have no columns
    sparse: Any  # CSR, or None
    codes: Array | None
    penalty: float  # its square is added for each code that differs

    @classmethod
    def of(cls, rows: Any, codes: Array | None = None, penalty: float = 0.0) -> "SearchPoints":
        """Take dense or CSR rows."""
        dense, sparse = _split(rows) if scipy.sparse.issparse(rows) else (rows, None)
        if codes is None or codes.shape[1] == 0 or penalty == 0:
            return cls(dense, sparse, None, 0.0)
        # With nothing to weigh it against, any penalty ranks alike, and 1 is never rounded.
        return cls(dense, sparse, codes, abs(float(penalty)) if rows.shape[1] else 1.0)

    @property
    def n_rows(self) -> int:
        return self.dense.shape[0]

    @property
    def is_plain(self) -> bool:
        """Whether the dense part is all there is."""
        return self.sparse is None and self.codes is None

    @cached_property
    def row_cells(self) -> int:
        """The most cells that one row stores."""
        n_sparse = 0 if self.sparse is None else int(np.diff(self.sparse.indptr).max())
        return self.dense.shape[1] + n_sparse + (0 if self.codes is None else self.codes.shape[1])

    def take(self, rows: Array) -> "SearchPoints":
        """Some of the rows."""
        sparse = None if self.sparse is None else self.sparse[rows]
        codes = None if self.codes is None else take(self.codes, rows)
        return SearchPoints(take(self.dense, rows), sparse, codes, self.penalty)

    def distances(self, rows: Array, others: Array) -> Array:
        """Squared distances from each of `rows` (n,) to its `others` (n, m), from differences."""
        parts = row_pieces(rows.shape[0], 2 * others.shape[1] * self.row_cells, rows)
        return concat([self._distances(rows[part], others[part, :]) for part in parts])

    def _distances(self, rows: Array, others: Array) -> Array:
        dtype, rest = widest_float(rows), None
        if self.sparse is not None:
            gaps = self.sparse[others.ravel()] - self.sparse[rows.repeat(others.shape[1])]
            rest = sparse_squared_norms(gaps).reshape(others.shape)
        return _measure(self.dense, self.codes, self.penalty, rows, others, rest, dtype)


@fused
def _measure(
    dense: Array,
    codes: Array | None,
    penalty: float,
    rows: Array,
    others: Array,
    rest: Array | None,
    dtype: DType,
) -> Array:
    xp = namespace(dense)
    gaps = xp.astype(take(dense, others), dtype, copy=False)
    gaps -= xp.astype(take(dense, rows), dtype, copy=False)[:, None, :]
    distances = squared_norms(gaps)
    if codes is not None:
        differs = take(codes, others) != take(codes, rows)[:, None, :]
        distances += penalty * penalty * xp.sum(xp.astype(differs, dtype), axis=2)
    return rounded(distances if rest is None else distances + rest)


def rounded(distances: Array) -> Array:
    """Squared distances rounded to `DISTANCE_BITS` bits, by Veltkamp's splitting."""
    if distances.dtype == namespace(distances).float32:
        return distances
    enlarged = distances * 2.0 ** (53 - DISTANCE_BITS) + distances
    return enlarged - (enlarged - distances)


def sparse_squared_norms(rows: Any) -> Array:
    """The squared length of each row of a CSR matrix that stores no cell twice."""
    squares = scipy.sparse.csr_array((rows.data**2, rows.indices, rows.indptr), rows.shape)
    return squares.sum(axis=1)


def _split(matrix: Any) -> tuple[Array, Any]:
    """The well-filled columns as a dense matrix, which can be centred, and the others as CSR."""
    matrix = scipy.sparse.csr_array(matrix)
    counts = np.bincount(matrix.indices, minlength=matrix.shape[1])
    is_filled = counts > WELL_FILLED_SHARE * matrix.shape[0]
    dense = matrix[:, np.flatnonzero(is_filled)].toarray()
    sparse = matrix[:, np.flatnonzero(~is_filled & (counts > 0))].astype(np.float64, copy=False)
    sparse.sum_duplicates()
    return dense, sparse if sparse.nnz else None
