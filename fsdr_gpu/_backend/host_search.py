"""SciPy's k-d tree, which on the host beats a matrix product for rows of few features."""

import numpy as np

from fsdr_gpu._backend.budgets import TREE_QUERIES, slices
from fsdr_gpu._backend.devices import Array, HostArray, on_host
from fsdr_gpu._backend.threads import map_pieces

# The fewest rows of 1, 2, 3, ... features for which the tree is the faster one. With more features
# than are listed it prunes next to nothing.
MIN_TREE_ROWS = (0, 0, 0, 0, 1000, 2000, 4000, 6000, 8000, 12_000, 16_000, 24_000, 32_000, 48_000)
MIN_TREE_ROWS += (64_000,)


def suits_tree(rows: Array) -> bool:
    """Whether a `Tree` is the faster way to search `rows`."""
    n_rows, n_features = rows.shape
    is_narrow = on_host(rows) and 0 < n_features <= len(MIN_TREE_ROWS)
    return is_narrow and n_rows >= MIN_TREE_ROWS[n_features - 1]


class Tree:
    """An index of `rows`. Its time grows with the square of the number of copies of a row."""

    def __init__(self, rows: HostArray) -> None:
        from scipy.spatial import KDTree

        self._tree = KDTree(rows, leafsize=16, balanced_tree=False)
        self._ranks = np.empty(len(rows), np.intp)
        self._ranks[self._tree.indices] = np.arange(len(rows))

    def nearest(self, queries: HostArray, k: int) -> tuple[HostArray, HostArray]:
        """The squared distances and numbers of the `k` rows nearest to each of `rows[queries]`."""
        distances, found = np.empty((len(queries), k)), np.empty((len(queries), k), np.intp)
        # Asking in the tree's own order keeps the nodes that a query visits in cache.
        order = np.argsort(self._ranks[queries])

        def search(part: slice) -> None:
            asking = self._tree.data[queries[order[part]]]
            distances[order[part]], found[order[part]] = self._tree.query(asking, range(1, k + 1))

        map_pieces(search, slices(len(queries), TREE_QUERIES), queries)
        return distances**2, found
