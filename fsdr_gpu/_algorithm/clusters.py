"""From cluster labels, whoever made them, to clusters that can make new rows."""

from dataclasses import dataclass

import numpy as np

from fsdr_gpu._algorithm.kmeans import centres_of, nearest_centre
from fsdr_gpu._backend.devices import Array, HostArray, arange, move, namespace, to_host
from fsdr_gpu._backend.fusion import fused
from fsdr_gpu._backend.groups import group_means, run_bounds
from fsdr_gpu._backend.indexing import stable_order, take
from fsdr_gpu._backend.random import Stream

SHUFFLE_KEYS = 2**32


@dataclass(frozen=True)
class Labelling:
    """A label below `n_labels` for each row. Labels from `n_shared` on belong to loners."""

    labels: Array
    n_labels: int
    n_shared: int

    @classmethod
    def from_estimator(cls, labels: Array) -> "Labelling":
        """Renumber any integer labels from 0. Each row labelled -1 is a loner."""
        xp = namespace(labels)
        own_label = xp.max(labels) + 2 + arange(labels.shape[0], labels)
        distinct, numbers = xp.unique_inverse(xp.where(labels == -1, own_label, labels))
        n_labels = distinct.shape[0]
        return cls(numbers, n_labels, n_labels - int(xp.count_nonzero(labels == -1)))


@dataclass(frozen=True)
class Clusters:
    """Non-empty clusters, numbered from 0, and their boundary rows."""

    labels: Array  # (n_rows,)
    sizes: HostArray  # (n_clusters,)
    n_anchors: HostArray  # (n_clusters,): how many of each cluster's rows are on the boundary
    anchors: Array  # those rows, cluster by cluster
    _members: Array  # one row of each cluster
    _sizes: Array  # on the device

    @classmethod
    def of(cls, labelling: Labelling, centred: Array, is_boundary: Array) -> "Clusters":
        """Drop empty clusters and join those of one row. With no boundary row, all rows serve."""
        labels, n_labels = labelling.labels, labelling.n_labels
        order, bounds, counts = _sorted(labels, is_boundary, n_labels)
        if (sizes := counts[0] + counts[1]).min() < 2:
            joined = _join_single_rows(labelling, sizes, centred)
            numbers = (np.bincount(joined, sizes, n_labels) > 0).cumsum() - 1
            labels, n_labels = take(move(numbers[joined], labels), labels), int(numbers[-1]) + 1
            order, bounds, counts = _sorted(labels, is_boundary, n_labels)
            sizes = counts[0] + counts[1]
        n_anchors = counts[0] if counts[0].any() else sizes
        anchors = order[: int(n_anchors.sum())]
        return cls(labels, sizes, n_anchors, anchors, *_members_and_sizes(order, bounds, n_labels))

    def means(self, X: Array, guess: Array | None) -> Array:
        """Each cluster's mean. If `X` has gaps, `guess` is a typical row, and gaps are skipped."""
        return group_means(X, self.labels, self._sizes, self._members, guess)


def _sorted(labels: Array, is_boundary: Array, n_labels: int) -> tuple[Array, Array, HostArray]:
    """Sort the boundary rows first and the safe rows last, each by cluster.

    Returns that order, where each run of it starts, and the runs' lengths as (2, n_labels).
    """
    keys = _sort_keys(labels, is_boundary, n_labels)
    order = stable_order(keys, bound=2 * n_labels)
    bounds = run_bounds(keys, order, 2 * n_labels + 1)
    starts = to_host(bounds)
    return order, bounds, (starts[1:] - starts[:-1]).reshape(2, n_labels)


@fused
def _sort_keys(labels: Array, is_boundary: Array, n_labels: int) -> Array:
    return labels + n_labels * namespace(labels).astype(~is_boundary, labels.dtype)


@fused
def _members_and_sizes(order: Array, bounds: Array, n_labels: int) -> tuple[Array, Array]:
    runs = arange(n_labels, order)
    boundary, safe = take(bounds, runs), take(bounds, runs + n_labels)
    n_boundary, n_safe = (
        take(bounds, runs + 1) - boundary,
        take(bounds, runs + (n_labels + 1)) - safe,
    )
    return take(order, namespace(order).where(n_boundary > 0, boundary, safe)), n_boundary + n_safe


def _join_single_rows(labelling: Labelling, sizes: HostArray, centred: Array) -> HostArray:
    """The label that each label becomes. A cluster of one row could only make copies of it."""
    joined, n_shared = np.arange(labelling.n_labels), labelling.n_shared
    single = np.flatnonzero(sizes[:n_shared] == 1)
    if len(single) == 0 or np.count_nonzero(sizes[:n_shared]) < 2:
        return joined
    centres, half_norms = centres_of(centred, labelling.labels, labelling.n_labels)
    own = move(single, centres)
    others = centres[:n_shared, :], half_norms[:n_shared]
    nearest = to_host(nearest_centre(take(centres, own), *others, own))
    has_grown = set()
    for cluster, other in zip(single.tolist(), nearest.tolist(), strict=True):
        if cluster not in has_grown:
            joined[cluster] = target = int(joined[other])
            has_grown.add(target)
    return joined


def shuffled_by_cluster(labels: Array, stream: Stream) -> Array:
    """Row numbers, cluster by cluster, in random order within each."""
    return namespace(labels).argsort(_shuffle_keys(labels, stream), stable=False)


@fused
def _shuffle_keys(labels: Array, stream: Stream) -> Array:
    return labels * SHUFFLE_KEYS + stream.integers(SHUFFLE_KEYS, labels.shape[0])
