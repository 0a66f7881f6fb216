"""K-means SMOTE's mathematics: clusters of a whole table, and each one's share of the new rows."""

import math
from collections.abc import Sequence

import numpy as np

from fsdr_gpu._algorithm.kmeans import centres_of, kmeans, nearest_centre
from fsdr_gpu._algorithm.moments import Moments
from fsdr_gpu._algorithm.search.points import SearchPoints
from fsdr_gpu._backend.devices import Array, HostArray, arange, namespace
from fsdr_gpu._backend.indexing import spread_sample, take
from fsdr_gpu._backend.random import Stream

# A rare class must get clusters of its own, which takes more rows and steps than `kmeans` spends.
REFINING_ROWS, REFINING_STEPS = (32, 4096), 8
# A mean distance is taken over about this many pairs, and at least this many for each row.
MEASURED_PAIRS, LEAST_PAIRS_PER_ROW = 2**13, 4


def table_clusters(rows: Array, n_clusters: int, stream: Stream) -> tuple[Array, Array]:
    """Each row's cluster, and the centres of the clusters that are not empty."""
    xp, n_rows, moments = namespace(rows), rows.shape[0], Moments.of(rows, has_gaps=False)
    n_clusters, (per_cluster, least) = min(n_clusters, n_rows), REFINING_ROWS
    n_sampled = min(max(per_cluster * n_clusters, least), n_rows)
    sample = take(moments.deviations, spread_sample(arange(0, rows), n_rows, n_sampled))
    centres, half_norms = centres_of(sample, kmeans(sample, n_clusters, stream), n_clusters)
    for _ in range(REFINING_STEPS):
        labels = nearest_centre(sample, centres, half_norms)
        centres, half_norms = centres_of(sample, labels, n_clusters)
    is_used = xp.isfinite(half_norms)
    centres, half_norms = centres[is_used], half_norms[is_used]
    return nearest_centre(moments.deviations, centres, half_norms), centres + moments.mean


def mean_distance(points: SearchPoints) -> float:
    """The mean distance between two of the rows. Many rows are each paired with a few others."""
    xp, n_rows = namespace(points.dense), points.n_rows
    rows = arange(n_rows, points.dense)
    n_others = min(max(MEASURED_PAIRS // n_rows, LEAST_PAIRS_PER_ROW), n_rows - 1)
    others = (rows[:, None] + 1 + spread_sample(rows, n_rows - 1, n_others)) % n_rows
    return float(xp.mean(xp.sqrt(points.distances(rows, others))))


def sparsity_shares(
    sizes: Sequence[int], distances: Sequence[float], exponent: float | None
) -> HostArray:
    """Shares in proportion to distance**exponent / size. None is imbalanced-learn's exponent.

    That grows past 50 for large clusters, so the powers are compared as logarithms.
    """
    exponents = [0.16 * math.log(n, 1.6) ** 1.8 if exponent is None else exponent for n in sizes]
    logs = np.log(np.maximum(distances, np.finfo(float).tiny)) * exponents - np.log(sizes)
    shares = np.exp(logs - logs.max())
    return shares / shares.sum()
