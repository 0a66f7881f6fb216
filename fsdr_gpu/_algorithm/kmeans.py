"""Stage 3: K-means, trained on a subsample in a fixed number of steps with no host wait."""

import math

from fsdr_gpu._algorithm.distances import as_queries, as_targets
from fsdr_gpu._backend.devices import Array, arange, namespace
from fsdr_gpu._backend.indexing import concat, take
from fsdr_gpu._backend.pieces import map_pieces, piece_cells, slices
from fsdr_gpu._backend.random import Stream
from fsdr_gpu._backend.reductions import fold, group_sums, squared_norms

TRAINING_ROWS_PER_CLUSTER = 24
MIN_TRAINING_ROWS = 512
LLOYD_STEPS = 3
# Up to this many centres are seeded one at a time; more are seeded in BATCHED_ROUNDS batches.
MAX_SINGLE_SEEDS = 16
BATCHED_ROUNDS = 8


def auto_cluster_count(n_rows: int) -> int:
    """The paper gives no count. The second term keeps a small class's separate groups apart."""
    return max(math.ceil(math.sqrt(n_rows) / 2), min(n_rows // 3, 16))


def kmeans(X: Array, n_clusters: int, stream: Stream) -> Array:
    """Label each row of a centred `X` with its cluster, below `n_clusters`. Some may be empty."""
    xp = namespace(X)
    n_rows = X.shape[0]
    n_training = max(TRAINING_ROWS_PER_CLUSTER * n_clusters, MIN_TRAINING_ROWS)
    training = take(X, stream.integers(n_rows, n_training)) if n_rows > n_training else X
    queries = as_queries(training)
    centres = take(training, _spread_seeds(queries, as_targets(training), n_clusters, stream))
    for _ in range(LLOYD_STEPS):
        # The queries' column of ones makes the same product count each cluster's rows.
        totals = group_sums(queries, _nearest_centre(training, centres), n_clusters)
        sums, counts = totals[:, :-2], totals[:, -2:-1]
        is_empty = xp.astype(counts == 0, X.dtype)
        centres = (sums + is_empty * centres) / (counts + is_empty)
    return _nearest_centre(X, centres)


def _spread_seeds(queries: Array, targets: Array, n_seeds: int, stream: Stream) -> Array:
    """K-means++: pick rows with odds in proportion to their squared distance from earlier picks.

    The largest of weight / exponential noise is such a pick. A batch takes one from each of
    several interleaved parts of the rows, so its picks differ.
    """
    xp = namespace(queries)
    n_rows = queries.shape[0]
    batch = 1 if n_seeds <= MAX_SINGLE_SEEDS else math.ceil(n_seeds / BATCHED_ROUNDS)
    n_rounds, depth = math.ceil(n_seeds / batch), n_rows // batch
    noise = -xp.log1p(-stream.uniform((n_rounds, depth, batch), xp.float32))
    luck = xp.astype(1 / (noise + 1e-7), queries.dtype)
    candidates, part = queries[: depth * batch, :].T, arange(batch, queries)

    picks = [xp.argmax(luck[0, ...], axis=0) * batch + part]
    nearest = None
    for turn in range(1, n_rounds):
        to_last = take(targets, picks[-1]) @ candidates
        to_last = to_last if batch == 1 else fold("min", to_last[None, ...])
        nearest = to_last if nearest is None else xp.minimum(nearest, to_last)
        pick = xp.argmax(xp.reshape(nearest, (depth, batch)) * luck[turn, ...], axis=0)
        picks.append(pick if batch == 1 else pick * batch + part)
    return concat(picks)[:n_seeds]


def _nearest_centre(X: Array, centres: Array) -> Array:
    xp = namespace(X)
    half_norms = squared_norms(centres) / 2

    def assign(part: slice) -> Array:
        closeness = X[part, :] @ centres.T
        closeness -= half_norms
        return xp.argmax(closeness, axis=1)

    parts = slices(X.shape[0], piece_cells(X) // centres.shape[0])
    return concat(map_pieces(assign, parts, X))
