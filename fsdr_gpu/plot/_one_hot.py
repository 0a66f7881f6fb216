"""Tables of categories alone as one-hot columns, which can be projected like numbers."""

import numpy as np
import scipy.sparse

from fsdr_gpu._backend.devices import HostArray, to_host
from fsdr_gpu._containers.sparse import SparseTable
from fsdr_gpu._containers.table import Table


def one_hot_pair(
    table: Table, output: Table, sources: HostArray, n_remaining: int
) -> tuple[Table, Table] | None:
    """A table and its output in the same one-hot columns, or None if those cannot span a plane.

    `sources` has each output row's input row or anchor. The first `n_remaining` are input rows.
    """
    everything = np.ones(table.n_columns, dtype=bool)
    before, after = to_host(table.codes(everything)), to_host(output.codes(everything))
    starts = np.cumsum([0, *(before.max(axis=0) + 1)])
    if starts[-1] < 3:
        return None
    # A level that only removed rows had shifts the output's codes, so look each one up.
    for old, new in zip(before.T, after.T, strict=True):
        old_codes = np.empty(new.max() + 1, new.dtype)
        old_codes[new] = old[sources]
        old_codes[new[:n_remaining]] = old[sources[:n_remaining]]
        new[:] = old_codes[new]

    def encoded(codes: HostArray) -> Table:
        places = (codes + starts[:-1]).ravel(), np.arange(0, codes.size + 1, codes.shape[1])
        shape = len(codes), starts[-1]
        return SparseTable(scipy.sparse.csr_array((np.ones(codes.size), *places), shape=shape))

    return encoded(before), encoded(after)
