"""A clustering of rows, whoever made it: its sizes, its centres, and each row's offset."""

from dataclasses import dataclass

import numpy as np

from fsdr_gpu._backend.devices import Array, HostArray, arange, move, namespace, to_host
from fsdr_gpu._backend.indexing import take
from fsdr_gpu._backend.random import Stream
from fsdr_gpu._backend.reductions import group_sums

SHUFFLE_KEYS = 2**32


@dataclass(frozen=True)
class Clusters:
    """Non-empty clusters, numbered from 0."""

    labels: Array  # (n_rows,)
    sizes: HostArray  # (n_clusters,)
    centres: Array  # (n_clusters, n_features): the mean of each cluster's observed cells
    offsets: Array  # (n_rows, n_features): each row minus its centre, in the units of distance


def describe_clusters(
    X: Array, missing: Array | None, labels: Array, n_labels: int, scale: Array | None
) -> Clusters:
    """Drop the unused labels below `n_labels`, and measure the clusters that remain.

    `X` has the class mean in the cells that `missing` flags.
    """
    xp = namespace(X)
    order = xp.argsort(labels * X.shape[0] + arange(X.shape[0], X), stable=False)
    bounds = to_host(xp.searchsorted(take(labels, order), arange(n_labels + 1, X)))
    sizes = bounds[1:] - bounds[:-1]
    in_use = sizes > 0
    if not in_use.all():
        labels, sizes = take(move(np.cumsum(in_use) - 1, X), labels), sizes[in_use]

    # Averaging offsets from a member keeps a value that the whole cluster shares exact.
    members = take(X, take(order, move(bounds[:-1][in_use], X)))
    offsets = X - take(members, labels)
    if missing is None:
        counts = xp.astype(move(sizes, X), X.dtype)[:, None]
        shifts = group_sums(offsets, labels, len(sizes)) / counts
    else:
        observed = xp.astype(~missing, X.dtype)
        counts = group_sums(observed, labels, len(sizes))
        shifts = group_sums(offsets * observed, labels, len(sizes))
        shifts /= xp.where(counts > 0, counts, 1.0)
    offsets -= take(shifts, labels)
    if scale is not None:
        offsets *= scale
    return Clusters(labels, sizes, members + shifts, offsets)


def shuffled_by_cluster(labels: Array, stream: Stream) -> Array:
    """Row numbers, cluster by cluster, in random order within each."""
    keys = labels * SHUFFLE_KEYS + stream.integers(SHUFFLE_KEYS, labels.shape[0])
    return namespace(labels).argsort(keys, stable=False)


def number_clusters(labels: Array) -> tuple[Array, int]:
    """Renumber any integer labels from 0, with a cluster of its own for each row labelled -1."""
    xp = namespace(labels)
    own_label = xp.max(labels) + 2 + arange(labels.shape[0], labels)
    distinct, numbers = xp.unique_inverse(xp.where(labels == -1, own_label, labels))
    return numbers, distinct.shape[0]
