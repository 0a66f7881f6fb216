"""FSDR-SMOTE's clusters: how many, how to make thousands quickly, and their lists of anchors."""

import math
from dataclasses import dataclass

import numpy as np

from fsdr_gpu._array.budgets import budget, row_pieces
from fsdr_gpu._array.devices import Array, HostArray, arange, namespace
from fsdr_gpu._array.fusion import fused
from fsdr_gpu._array.groups import Groups, median_of_three
from fsdr_gpu._array.indexing import (
    concat,
    count_up_to,
    fetch,
    move_all,
    put,
    stable_order,
    take,
    take_cells,
)
from fsdr_gpu._array.random import Stream
from fsdr_gpu._array.threads import map_pieces
from fsdr_gpu._fsdr.kmeans import Training, kmeans, kmeans_in_chunks, nearest_centre

ROWS_PER_CLUSTER = 8
# One K-means makes up to this many clusters, or the square root of the rows if that is more.
MOST_AT_ONCE = 64
# Beyond that, the rows are cut into chunks, and each chunk gets this many clusters.
CLUSTERS_PER_CHUNK = 32


def auto_cluster_count(n_rows: int, *, are_few: bool) -> int:
    """The paper gives no count. A small class gets up to 16, to keep its separate groups apart."""
    by_size = math.ceil(math.sqrt(n_rows) / 2) if are_few else n_rows // ROWS_PER_CLUSTER
    return max(by_size, min(n_rows // 3, 16), 1)


@dataclass
class Clustering:
    """Clusters of some rows. A user's clusterer may leave rows out, by labelling them -1."""

    groups: Groups  # here a row that was left out is a cluster of its own
    # Here it joins the nearest cluster. Alone, it would sit on its centre and never be noise.
    for_noise_test: Groups

    @classmethod
    def whole(cls, rows: Array) -> "Clustering":
        """All rows in one cluster."""
        groups = Groups(namespace(rows).zeros_like(arange(rows.shape[0], rows)), 1)
        return cls(groups, groups)

    @classmethod
    def by_kmeans(
        cls, points: Array, n_clusters: int, least: int, stream: Stream, *, in_chunks: bool
    ) -> "Clustering":
        """At most `n_clusters`, each of at least `least` rows. `points` are centred and finite."""
        if in_chunks and n_clusters > max(MOST_AT_ONCE, math.isqrt(points.shape[0])):
            groups, n_chunks = _kmeans_in_rounds(points, n_clusters, stream)
        else:
            is_quick = n_clusters * ROWS_PER_CLUSTER * 2 > points.shape[0]
            labels = kmeans(points, n_clusters, stream, is_quick=is_quick)
            groups, n_chunks = Groups(labels, n_clusters), 1
        groups = join_small(points, groups, least, n_chunks)
        return cls(groups, groups)

    @classmethod
    def from_labels(cls, points: Array, labels: Array, least: int) -> "Clustering":
        """The clusters that another clusterer's integer labels describe."""
        xp, is_left_out = namespace(labels), labels == -1
        own_label = xp.max(labels) + 2 + arange(labels.shape[0], labels)
        distinct, numbers = xp.unique_inverse(xp.where(is_left_out, own_label, labels))
        joined = join_small(points, Groups(numbers, distinct.shape[0]), least, 1)
        if not xp.any(is_left_out):
            return cls(joined, joined)
        apart = xp.where(is_left_out, numbers + joined.n, joined.labels)
        return cls(Groups(apart, 2 * joined.n), joined)


def _kmeans_in_rounds(points: Array, n_clusters: int, stream: Stream) -> tuple[Groups, int]:
    """Many small clusters in nearly linear time, and the number of chunks that they lie in.

    Each round orders the rows by the parts of the last one, cuts that order into more chunks of
    equal size, and runs K-means within each. The parts of the last round are the clusters.
    """
    n_rows, last = points.shape[0], -(-n_clusters // CLUSTERS_PER_CHUNK)
    most_parts = budget(points).parts_per_chunk
    n_splits = math.ceil(math.log(last, 1.5 * most_parts))
    # A chunk gets a few parts for each chunk that the next round cuts it into.
    n_parts = min(max(3 * round(last ** (1 / n_splits)), CLUSTERS_PER_CHUNK), most_parts)
    labels, n_labels = kmeans(points, n_parts, stream, is_quick=True), n_parts
    for split in range(1, n_splits + 1):
        n_chunks = round(last ** (split / n_splits))
        n_each = n_clusters // n_chunks if split == n_splits else n_parts
        order = stable_order(labels, bound=n_labels)
        found = _kmeans_in_each_chunk(points, order, n_chunks, n_each, stream)
        put(labels, order, _without_padding(found, n_rows))
        n_labels = n_chunks * n_each
    return Groups(labels, n_labels), last


def _kmeans_in_each_chunk(
    points: Array, order: Array, n_chunks: int, n_each: int, stream: Stream
) -> Array:
    """Labels of shape (n_chunks, size). A short chunk is padded with the next one's first row."""
    xp, (n_rows, width) = namespace(points), points.shape
    size = -(-n_rows // n_chunks)
    training = Training.draw(size, n_each, stream, points, is_quick=True)

    def cluster(chunks: slice) -> Array:
        n = chunks.stop - chunks.start
        rows = _centred_chunks(points, order, chunks.start, n, n_chunks, size)
        labels = kmeans_in_chunks(xp.reshape(rows, (-1, width)), n, training)
        return labels + chunks.start * n_each if chunks.start else labels

    pieces = row_pieces(n_chunks, size * max(width, n_each), points)
    return xp.reshape(concat(map_pieces(cluster, pieces, points)), (n_chunks, size))


@fused
def _centred_chunks(
    points: Array, order: Array, first: int, n: int, n_chunks: int, size: int
) -> Array:
    """`n` chunks from number `first` on. Each is centred, so that float32 tells its rows apart."""
    starts = (first + arange(n, order)) * order.shape[0] // n_chunks
    rows = take(points, take(order, starts[:, None] + arange(size, order)))
    three = [take(points, take(order, starts + at)) for at in (0, size // 2, size - 1)]
    rows -= median_of_three(*three)[:, None, :]
    return rows


@fused
def _without_padding(labels: Array, n_rows: int) -> Array:
    """The labels of all chunks as one vector, without those of the rows that pad a chunk."""
    n_chunks, places = labels.shape[0], arange(n_rows, labels)
    chunk = ((places + 1) * n_chunks - 1) // n_rows
    return take_cells(labels, chunk, places - chunk * n_rows // n_chunks)


def join_small(points: Array, groups: Groups, least: int, n_chunks: int) -> Groups:
    """Each cluster of fewer than `least` rows joins the nearest other one of its chunk.

    A single row could only be copied, and of two rows neither can be told to be noise.
    """
    own = arange(groups.n, groups.labels)
    # Two single rows that join each other are still too few, so there can be a second turn.
    for _ in range(least - 1):
        is_small = groups.sizes < least
        if not (longest_chain := count_up_to(take(is_small, groups.labels), groups.n // n_chunks)):
            break
        centres = groups.means(points)
        nearest = nearest_centre(centres, centres, groups.sizes, own, n_chunks=n_chunks)
        # The nearest may be small too. Follow each chain, in steps that double, to its end: a large
        # cluster, or a circle of small ones, whose lowest number they all take.
        ahead, lowest = namespace(own).where(is_small, nearest, own), own
        for _ in range(math.ceil((longest_chain - 1).bit_length() / 3)):
            ahead, lowest = _eight_times_as_far(ahead, lowest)
        groups = Groups(take(take(lowest, ahead), groups.labels), groups.n)
    return groups


@fused
def _eight_times_as_far(ahead: Array, lowest: Array) -> tuple[Array, Array]:
    """The cluster eight times as far along each chain, and the lowest number met on the way."""
    for _ in range(3):
        ahead, lowest = take(ahead, ahead), namespace(ahead).minimum(lowest, take(lowest, ahead))
    return ahead, lowest


@dataclass
class Runs:
    """Runs of consecutive numbers to pick from."""

    first: Array
    length: Array  # float32, ready to be multiplied with a draw

    def pick(self, runs: Array, stream: Stream) -> Array:
        """A uniform choice from each of the given runs. An empty run gives its `first`."""
        xp = namespace(runs)
        place = stream.uniform(runs.shape[0], xp.float32) * take(self.length, runs)
        return take(self.first, runs) + xp.astype(place, xp.int64)


@dataclass
class Anchors:
    """The clusters that have kept rows, numbered from 0, and their boundary rows."""

    rows: Array  # the boundary rows, cluster by cluster
    members: Array  # all kept rows, cluster by cluster
    labels: Array  # the cluster of each kept row
    old_labels: Array  # the number that each cluster had before the empty ones were left out
    sizes: HostArray  # how many kept rows each cluster has
    n_anchors: HostArray  # how many boundary rows each cluster has
    # A cluster has one entry here for each row that counts toward its share of the new rows. The
    # entry is the cluster's run in `rows`. This is None if all anchors are equally likely.
    runs: Runs | None

    @classmethod
    def of(cls, clusters: Groups, is_boundary: Array, odds: Array | None) -> "Anchors":
        """`odds` says how many rows count toward each cluster's share."""
        # These labels sort the boundary rows, cluster by cluster, ahead of all other rows.
        n, labels = clusters.n, clusters.labels
        halves = Groups(namespace(labels).where(is_boundary, labels, labels + n), 2 * n)
        counts, *shares = fetch(halves.sizes, *([] if odds is None else [odds]))
        is_used = (sizes := counts[:n] + counts[n:]) > 0
        n_anchors = counts[:n][is_used]
        tables = [is_used.nonzero()[0], is_used.cumsum() - 1]
        if shares:
            first = n_anchors.cumsum() - n_anchors
            tables += [each.repeat(shares[0][is_used]) for each in (first, np.float32(n_anchors))]
        old_labels, new_labels, *runs = move_all(tables, is_boundary)
        rows = halves.order[: int(n_anchors.sum())], clusters.order, take(new_labels, labels)
        return cls(*rows, old_labels, sizes[is_used], n_anchors, Runs(*runs) if runs else None)
