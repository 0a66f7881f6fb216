"""From cluster labels, whoever made them, to clusters that can make new rows."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from fsdr_gpu._algorithm.kmeans import centres_of, nearest_centre
from fsdr_gpu._backend.devices import Array, HostArray, arange, move, namespace, to_host
from fsdr_gpu._backend.fusion import fused
from fsdr_gpu._backend.groups import Runs, group_means
from fsdr_gpu._backend.indexing import take
from fsdr_gpu._backend.random import Stream

SHUFFLE_KEYS = 2**32


@dataclass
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


@dataclass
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
        runs = _boundary_first(labels, is_boundary, n_labels)
        sizes = runs.sizes[:n_labels] + runs.sizes[n_labels:]
        if min(listed := sizes.tolist()) < 2:
            joined = _join_single_rows(labelling, listed, centred)
            numbers = {
                label: number for number, label in enumerate(sorted(set(compress(joined, listed))))
            }
            renumbering = np.array([numbers.get(label, 0) for label in joined])
            labels, n_labels = take(move(renumbering, labels), labels), len(numbers)
            runs = _boundary_first(labels, is_boundary, n_labels)
            sizes = runs.sizes[:n_labels] + runs.sizes[n_labels:]
        n_anchors = runs.sizes[:n_labels] if np.count_nonzero(runs.sizes[:n_labels]) else sizes
        anchors, bounds = runs.order[: sum(n_anchors.tolist())], runs.bounds
        boundary = bounds[:n_labels], bounds[1 : n_labels + 1]
        safe = bounds[n_labels:-1], bounds[n_labels + 1 :]
        return cls(
            labels, sizes, n_anchors, anchors, *_members_and_sizes(runs.order, boundary, safe)
        )

    @property
    def n_pairs(self) -> int:
        """How many pairs there are of an anchor and a row of its cluster."""
        return int(self.n_anchors.dot(self.sizes))

    def means(self, X: Array, guess: Array | None) -> Array:
        """Each cluster's mean. If `X` has gaps, `guess` is a typical row, and gaps are skipped."""
        return group_means(X, self.labels, self._sizes, self._members, guess)


def _boundary_first(labels: Array, is_boundary: Array, n_labels: int) -> Runs:
    """A run of boundary rows for each cluster, and then a run of safe rows for each."""
    return Runs(_sort_keys(labels, is_boundary, n_labels), 2 * n_labels)


@fused
def _sort_keys(labels: Array, is_boundary: Array, n_labels: int) -> Array:
    return namespace(labels).where(is_boundary, labels, labels + n_labels)


@fused
def _members_and_sizes(
    order: Array, boundary: tuple[Array, Array], safe: tuple[Array, Array]
) -> tuple[Array, Array]:
    """`boundary` and `safe` say where each cluster's two runs start and stop in `order`."""
    n_boundary, n_safe = boundary[1] - boundary[0], safe[1] - safe[0]
    first = namespace(order).where(n_boundary > 0, boundary[0], safe[0])
    return take(order, first), n_boundary + n_safe


def _join_single_rows(labelling: Labelling, sizes: list[int], centred: Array) -> list[int]:
    """The label that each label becomes. A cluster of one row could only make copies of it."""
    joined, n_shared = list(range(labelling.n_labels)), labelling.n_shared
    single = [label for label in range(n_shared) if sizes[label] == 1]
    if not single or n_shared - sizes[:n_shared].count(0) < 2:
        return joined
    centres, half_norms = centres_of(centred, labelling.labels, labelling.n_labels)
    own = move(np.array(single), centres)
    others = centres[:n_shared, :], half_norms[:n_shared]
    nearest = to_host(nearest_centre(take(centres, own), *others, own))
    has_grown = set()
    for cluster, other in zip(single, nearest.tolist(), strict=True):
        if cluster not in has_grown:
            joined[cluster] = target = joined[other]
            has_grown.add(target)
    return joined


def shuffled_by_cluster(labels: Array, stream: Stream) -> Array:
    """Row numbers, cluster by cluster, in random order within each."""
    return namespace(labels).argsort(_shuffle_keys(labels, stream), stable=False)


@fused
def _shuffle_keys(labels: Array, stream: Stream) -> Array:
    return labels * SHUFFLE_KEYS + stream.integers(SHUFFLE_KEYS, labels.shape[0])
