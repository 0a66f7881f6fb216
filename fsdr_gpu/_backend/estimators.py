"""Calling another library's clusterer or SVM on our rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from fsdr_gpu._backend import blas
from fsdr_gpu._backend.devices import HOST_DEVICE, Array, Device, from_cupy, move, to_cupy, to_host
from fsdr_gpu._backend.random import Seed


def hand_over(array: Array, estimator: Any) -> Any:
    """`array` where `estimator` works: on the GPU for cuML, and on the host for any other."""
    if scipy.sparse.issparse(array):
        return array
    return to_cupy(array) if _is_cuml(estimator) else to_host(array)


def take_back(result: Any, device: Device) -> Array:
    """An estimator's integer vector as int64, where `device` is."""
    if hasattr(result, "__cuda_array_interface__"):
        return from_cupy(to_cupy(result).astype(np.int64), device)
    return move(np.asarray(result, dtype=np.int64), device)


def call_freely(method: Callable[..., Any], *arguments: Any) -> Any:
    """Call a method of the user's estimator with the BLAS threads that the user allows."""
    with blas.Holding(False):
        return method(*arguments)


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
