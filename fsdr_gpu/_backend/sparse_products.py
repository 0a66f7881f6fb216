"""Primitives for multiplying two sparse matrices into a dense one."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

# With more terms than this in an average cell, SciPy's own product is as fast and needs less room.
MAX_TERMS_PER_CELL = 2
# A column that more than this share of the rows store is quicker to multiply as a dense one.
WELL_FILLED_SHARE = 1 / 8


def split_columns(matrix: Any, is_dense: Any) -> tuple[Any, Any]:
    """The flagged columns of a CSR matrix as an array, and the matrix without their cells."""
    flags, n_rows = is_dense.take(matrix.indices), matrix.shape[0]
    moved, kept = flags.nonzero()[0], (~flags).nonzero()[0]
    rest = matrix.data.take(kept), matrix.indices.take(kept), kept.searchsorted(matrix.indptr)
    places = (is_dense.cumsum() - 1).take(matrix.indices.take(moved))
    cells = matrix.data.take(moved), places, moved.searchsorted(matrix.indptr)
    return csr_array(cells, (n_rows, is_dense.sum())).toarray(), csr_array(rest, matrix.shape)


def dense_product(left: Any, right: Any) -> Any:
    """`(left @ right).toarray()` for CSR matrices.

    SciPy goes through all terms twice to build a sparse result. Here they are listed, row by row,
    and `toarray` adds up those of one cell.
    """
    shape = left.shape[0], right.shape[1]
    n_terms = right.indptr[1:].take(left.indices) - right.indptr.take(left.indices)
    if n_terms.sum() > MAX_TERMS_PER_CELL * shape[0] * shape[1]:
        return (left @ right).toarray()
    terms = right[left.indices]
    terms.data *= np.repeat(left.data, n_terms)
    return csr_array((terms.data, terms.indices, terms.indptr[left.indptr]), shape).toarray()
