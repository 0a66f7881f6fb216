"""Stage 3: K-means, trained on a subsample in a fixed number of steps."""

import math

from fsdr_gpu._backend.budgets import row_pieces
from fsdr_gpu._backend.devices import Array, arange, namespace
from fsdr_gpu._backend.indexing import concat, take
from fsdr_gpu._backend.random import Stream
from fsdr_gpu._backend.reductions import argsmallest, fold, group_sums, squared_norms
from fsdr_gpu._backend.threads import map_pieces

# Rows per cluster, and the least in all, that training and seeding look at.
TRAINING_ROWS = (24, 512)
SEEDING_ROWS = (4, 128)
LLOYD_STEPS = 2
# A squared distance within this many roundings of the squared norm cannot be told from 0.
ROUNDING_ULPS = 16


def auto_cluster_count(n_rows: int) -> int:
    """The paper gives no count. The second term keeps a small class's separate groups apart."""
    return max(math.ceil(math.sqrt(n_rows) / 2), min(n_rows // 3, 16))


def kmeans(X: Array, n_clusters: int, stream: Stream) -> Array:
    """Label each row of a centred `X` with its cluster, below `n_clusters`. Some may be empty."""
    xp = namespace(X)
    n_rows = X.shape[0]
    n_training, n_seeding = (
        min(max(each * n_clusters, least), n_rows) for each, least in (TRAINING_ROWS, SEEDING_ROWS)
    )
    if n_rows > 2 * n_training:
        training = take(X, stream.integers(n_rows, n_training))
    else:
        training = take(X, xp.argsort(stream.uniform(n_rows, xp.float32), stable=False))
    seeds, is_void = _spread_seeds(training[:n_seeding, :], n_clusters)
    centres = take(training, seeds)
    # A column of ones makes the same product count each cluster's rows.
    ones = xp.ones((training.shape[0], 1), dtype=X.dtype, device=X.device)
    counted = xp.concat([training, ones], axis=1)
    for _ in range(LLOYD_STEPS):
        totals = group_sums(counted, _nearest_centre(training, centres, is_void), n_clusters)
        is_void = totals[:, -1] == 0
        centres = totals[:, :-1] / xp.where(is_void, 1.0, totals[:, -1])[:, None]
    return _nearest_centre(X, centres, is_void)


def _spread_seeds(rows: Array, n_seeds: int) -> tuple[Array, Array]:
    """Of rows in random order, those farthest from all earlier ones, and which of them repeat one.

    This spreads seeds as K-means++ does, but in one step: the first row of a separate group is far
    from every earlier row, and its other rows are not.
    """
    xp = namespace(rows)
    n_rows = rows.shape[0]
    half_norms, rank = squared_norms(rows) / 2, arange(n_rows, rows)

    def gaps(part: slice) -> Array:
        """Half the squared distance to the nearest earlier row."""
        farness = half_norms[: part.stop, None] - rows[: part.stop, :] @ rows[part, :].T
        is_earlier = rank[: part.stop, None] < rank[part]
        return fold(xp.where(is_earlier, farness, xp.inf)[None, ...], "min") + half_norms[part]

    gap = concat([gaps(part) for part in row_pieces(n_rows, n_rows, rows)], axis=1)
    # In many dimensions all gaps are alike, and the widest belong to outliers, which make poor
    # seeds. A mild preference for early rows turns that case into a random choice.
    earliness = xp.astype(rank + 1, rows.dtype) ** -0.25
    seeds = argsmallest(gap * -earliness, n_seeds)[0, :]
    rounding = ROUNDING_ULPS * float(xp.finfo(rows.dtype).eps)
    return seeds, take(gap[0, :] <= rounding * half_norms, seeds)


def _nearest_centre(X: Array, centres: Array, is_void: Array) -> Array:
    xp = namespace(X)
    half_norms = xp.where(is_void, xp.inf, squared_norms(centres) / 2)

    def assign(part: slice) -> Array:
        closeness = X[part, :] @ centres.T
        closeness -= half_norms
        return xp.argmax(closeness, axis=1)

    parts = row_pieces(X.shape[0], centres.shape[0], X)
    return concat(map_pieces(assign, parts, X))
