"""The primitive that multiplies two sparse matrices into a dense one."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fsdr_gpu._backend.devices import HostArray

# With more terms than this in an average cell, SciPy's own product is as fast and needs less room.
MAX_TERMS_PER_CELL = 2


def dense_product(left: Any, right: Any) -> HostArray:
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
