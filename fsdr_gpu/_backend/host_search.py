"""SciPy's k-d tree, which on the host beats a matrix product for rows of few features."""

import numpy as np

from fsdr_gpu._backend.budgets import TREE_QUERIES, slices
from fsdr_gpu._backend.devices import Array, HostArray, on_host
from fsdr_gpu._backend.threads import map_pieces

# Rows of up to the first number of features always go to the tree, and of over the second never.
TREE_FEATURES = (4, 16)
# A query costs the tree about what it costs a product with this many rows, times 2 ** dimension.
ROWS_PER_QUERY = 300


def suits_tree(rows: Array, sample: HostArray) -> bool:
    """Whether a `Tree` is the faster way to search `rows`, of which `sample` holds a few."""
    (n_rows, n_features), (few, many) = rows.shape, TREE_FEATURES
    if not on_host(rows) or n_features > many:
        return False
    if n_features <= few:
        return True
    affordable = np.log2(n_rows / ROWS_PER_QUERY)
    return affordable > 3 and affordable >= min(n_features, _dimension(sample))


def _dimension(sample: HostArray) -> float:
    """In how many dimensions rows spread around each other: Levina and Bickel's estimate."""
    from scipy.spatial.distance import cdist

    near = np.sort(cdist(sample[:64], sample))[:, 1:6]
    near = near[near[:, 0] > 0]
    growth = np.log(near[:, -1:] / near[:, :-1])
    return growth.size / growth.sum() if growth.any() else np.inf


class Tree:
    """An index of `rows`. Its time grows with the square of the number of copies of a row."""

    def __init__(self, rows: HostArray) -> None:
        from scipy.spatial import KDTree

        self._tree = KDTree(rows, leafsize=32, balanced_tree=False)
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
