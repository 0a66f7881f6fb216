"""Library searches that beat a matrix product on the host: for few features, and sparse rows."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack, issparse

from fsdr_gpu._backend.devices import HostArray, on_host
from fsdr_gpu._backend.threads import thread_count

# A k-d tree prunes next to nothing in more dimensions.
MAX_TREE_FEATURES = 15
MIN_QUERIES_FOR_THREADS = 500


def suits_host_search(rows: Any) -> bool:
    """Whether `host_search` is the faster way to search `rows`."""
    return issparse(rows) or (on_host(rows) and rows.shape[1] <= MAX_TREE_FEATURES)


def host_search(rows: Any, queries: HostArray, k: int) -> HostArray:
    """The `k` nearest rows to each of `rows[queries]`, nearest first, itself included."""
    if issparse(rows):
        from sklearn.neighbors import NearestNeighbors

        rows = _near_origin(rows)
        search = NearestNeighbors(n_neighbors=k).fit(rows)
        return search.kneighbors(rows[queries], return_distance=False)

    from scipy.spatial import KDTree

    workers = thread_count() if len(queries) >= MIN_QUERIES_FOR_THREADS else 1
    tree = KDTree(rows, leafsize=16, balanced_tree=False)
    # Asking in the tree's own order keeps the nodes that a query visits in cache.
    rank = np.empty(len(rows), np.intp)
    rank[tree.indices] = np.arange(len(rows))
    order = np.argsort(rank[queries])
    found = np.empty((len(queries), k), np.intp)
    found[order] = tree.query(rows[queries[order]], k=range(1, k + 1), workers=workers)[1]
    return found


def _near_origin(rows: Any) -> Any:
    """CSR rows with their well-filled columns centred, since the search cancels large terms."""
    is_filled = 2 * np.bincount(rows.indices, minlength=rows.shape[1]) > rows.shape[0]
    if not is_filled.any():
        return rows
    filled = rows[:, is_filled].toarray()
    return hstack([csr_array(filled - np.median(filled, axis=0)), rows[:, ~is_filled]], "csr")
