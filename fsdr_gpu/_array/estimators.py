"""Calling another library's clusterer, SVM or neighbour search on our rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import clone

from fsdr_gpu._array.devices import (
    HOST_DEVICE,
    Array,
    Device,
    HostArray,
    from_cupy,
    move,
    namespace,
    to_cupy,
    to_host,
)
from fsdr_gpu._array.indexing import take
from fsdr_gpu._array.random import Seed
from fsdr_gpu._array.threads import run_on


def hand_over(array: Array, estimator: Any) -> Any:
    """`array` where `estimator` works: on the GPU for cuML, and on the host for any other."""
    if scipy.sparse.issparse(array):
        return array
    return to_cupy(array) if _is_cuml(estimator) else to_host(array)


def take_back(result: Any, device: Device) -> Array:
    """An estimator's integers as int64, where `device` is."""
    if hasattr(result, "__cuda_array_interface__"):
        return from_cupy(to_cupy(result).astype(np.int64), device)
    return move(np.asarray(result, dtype=np.int64), device)


def call_freely(method: Callable[..., Any], *arguments: Any) -> Any:
    """Call a method of the user's estimator with the BLAS threads that the user allows."""
    return run_on(HOST_DEVICE, method, *arguments, holds_blas=False)


def cluster_labels(estimator: Any, rows: Array) -> Array:
    """`fit_predict`, checked to give one label per row."""
    found = call_freely(estimator.fit_predict, hand_over(rows, estimator))
    labels = take_back(found, HOST_DEVICE if scipy.sparse.issparse(rows) else rows)
    if labels.shape != rows.shape[:1]:
        msg = (
            f"{type(estimator).__name__}.fit_predict returned the shape {tuple(labels.shape)} for "
            f"{rows.shape[0]} rows. A clusterer must return one integer per row."
        )
        raise ValueError(msg)
    return labels


def kneighbors(estimator: Any, rows: Any, queries: Array, k: int) -> Array:
    """Fit `estimator`, and get the `k` rows nearest to each of `rows[queries]`, itself included."""
    asked = (
        rows[to_host(queries)] if scipy.sparse.issparse(rows) else take(rows, move(queries, rows))
    )
    call_freely(estimator.fit, hand_over(rows, estimator))
    search = partial(estimator.kneighbors, n_neighbors=k, return_distance=False)
    found = take_back(call_freely(search, hand_over(asked, estimator)), queries)
    # An approximate search marks the places that it could not fill with -1.
    is_whole = tuple(found.shape) == (queries.shape[0], k) and int(namespace(found).min(found)) >= 0
    if not is_whole:
        msg = (
            f"{type(estimator).__name__}.kneighbors did not return {k} rows for each query. Use "
            "an exact search, or give the number of neighbours as an integer."
        )
        raise ValueError(msg)
    return found


def without_rows(estimator: Any, rows: Any) -> Any:
    """The fitted `estimator`, or an unfitted copy if it keeps a reference to its `rows`."""
    is_holding = any(value is rows for value in vars(estimator).values())
    return clone(estimator) if is_holding else estimator


def kmeans_with_centres(centres: HostArray) -> Any:
    """A scikit-learn `KMeans` whose `predict` gives the nearest of `centres`."""
    from sklearn.cluster import KMeans

    return KMeans(len(centres), init=centres, n_init=1, max_iter=1).fit(centres)


def cuml_kmeans(n_clusters: int, seed: Seed) -> Any:
    """cuML's K-means. The import is late because it replaces CuPy's memory allocator."""
    try:
        from cuml.cluster import KMeans
    except ImportError as error:
        msg = (
            'clusterer="cuml" needs cuML, which runs on Linux with an NVIDIA GPU. Install it with '
            'pip install "fsdr-gpu[cuml-cuda13]" (or cuml-cuda12), or use clusterer=None.'
        )
        raise ImportError(msg) from error
    return KMeans(
        n_clusters=n_clusters, n_init=1, random_state=seed.as_integer(), output_type="cupy"
    )


def _is_cuml(estimator: Any) -> bool:
    return any(base.__module__.partition(".")[0] == "cuml" for base in type(estimator).__mro__)
