"""Finding many single cells of a sparse matrix at once."""

from typing import Any

import numpy as np

from fsdr_gpu._backend.devices import HostArray

BUCKETS_PER_CELL = 4


class CellIndex:
    """Each row of a CSR matrix, cut into buckets of columns that nearly all hold one cell or none.

    A look-up then takes no branch. SciPy's bisects a row, and takes twice as long.
    """

    def __init__(self, matrix: Any) -> None:
        """`matrix` has its cells in order, and none twice."""
        n_rows, self._width = matrix.shape
        self._n_buckets = BUCKETS_PER_CELL * matrix.nnz // n_rows + 1
        counts = np.bincount(matrix.indices, minlength=self._width)
        self._buckets = (counts.cumsum() - counts) * self._n_buckets // (matrix.nnz + 1)
        rows = np.arange(n_rows).repeat(np.diff(matrix.indptr))
        self._keys = np.append(rows * self._width + matrix.indices, n_rows * self._width)
        own_buckets = rows * self._n_buckets + self._buckets.take(matrix.indices)
        sizes = np.bincount(own_buckets + 1, minlength=n_rows * self._n_buckets + 1)
        self._firsts = sizes.cumsum(out=sizes)

    def places(self, rows: HostArray, lengths: HostArray, columns: HostArray) -> HostArray:
        """Each cell's place among the stored ones, counted from 1, or 0 if it is not stored.

        `columns` has a run of `lengths[i]` cells for `rows[i]`.
        """
        wanted = (rows * self._width).repeat(lengths) + columns
        buckets = (rows * self._n_buckets).repeat(lengths) + self._buckets.take(columns)
        places = self._firsts.take(buckets)
        places += self._keys.take(places) < wanted
        found = self._keys.take(places)
        # The few cells that lie past the second of their bucket are found by bisection.
        if len(early := (found < wanted).nonzero()[0]):
            places[early] = self._keys.searchsorted(wanted[early])
            found[early] = self._keys.take(places[early])
        places += 1
        places *= found == wanted
        return places
