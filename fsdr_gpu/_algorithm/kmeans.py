"""Stage 3: K-means, trained on a subsample in a fixed number of steps."""

import math

from fsdr_gpu._backend.budgets import budget, row_pieces, slices
from fsdr_gpu._backend.cells import above_diagonal
from fsdr_gpu._backend.devices import Array, arange, namespace
from fsdr_gpu._backend.fusion import fused
from fsdr_gpu._backend.groups import group_totals
from fsdr_gpu._backend.indexing import concat, take
from fsdr_gpu._backend.random import Stream
from fsdr_gpu._backend.reductions import (
    NEVER_ZERO,
    column_totals,
    half_squared_norms,
    inner_products,
)
from fsdr_gpu._backend.threads import map_pieces

# Rows per cluster, and the least in all, that training and seeding look at.
TRAINING_ROWS_EACH, LEAST_TRAINING_ROWS = 24, 512
SEEDING_ROWS_EACH, LEAST_SEEDING_ROWS = 4, 128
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
    n_training = max(TRAINING_ROWS_EACH * n_clusters, LEAST_TRAINING_ROWS)
    n_seeding = min(max(SEEDING_ROWS_EACH * n_clusters, LEAST_SEEDING_ROWS), n_rows)
    if n_rows > 2 * n_training:
        training = _random_rows(X, stream, n_training)
    else:
        training = take(X, xp.argsort(stream.uniform(n_rows, xp.float32), stable=False))
    centres, half_norms = _spread_seeds(training[:n_seeding, :], n_clusters)
    # With so few rows that each was a candidate seed, a further step moves next to nothing.
    for _ in range(LLOYD_STEPS if n_rows > n_seeding else 1):
        labels = nearest_centre(training, centres, half_norms)
        centres, half_norms = centres_of(training, labels, n_clusters)
    return nearest_centre(X, centres, half_norms)


@fused
def _random_rows(X: Array, stream: Stream, n: int) -> Array:
    return take(X, stream.integers(X.shape[0], n))


def centres_of(X: Array, labels: Array, n_clusters: int) -> tuple[Array, Array]:
    """Each cluster's mean, and half its squared norm. That is infinite for an empty cluster."""
    sums, sizes = group_totals(X, labels, n_clusters)
    centres = _means(sums, sizes)
    return centres, _half_norms(centres, sizes)


@fused
def _means(sums: Array, sizes: Array) -> Array:
    return sums / (sizes + NEVER_ZERO)[:, None]


@fused
def _half_norms(centres: Array, sizes: Array) -> Array:
    xp = namespace(centres)
    return xp.where(sizes > 0, half_squared_norms(centres), xp.inf)


def nearest_centre(X: Array, centres: Array, half_norms: Array, own: Array | None = None) -> Array:
    """Each row's nearest centre, other than the one that `own` names for it."""
    # Each piece reads all centres, so it is never smaller than they are.
    n_rows = max(budget(X).temporary_cells // centres.shape[0], X.shape[1])
    if X.shape[0] <= n_rows:
        return _nearest(inner_products(X, centres), half_norms, own)

    def assign(part: slice) -> Array:
        return nearest_centre(X[part, :], centres, half_norms, None if own is None else own[part])

    return concat(map_pieces(assign, slices(X.shape[0], n_rows), X))


@fused
def _nearest(products: Array, half_norms: Array, own: Array | None) -> Array:
    """The nearest centre c to x has the largest x . c - |c|^2 / 2."""
    xp = namespace(products)
    products -= half_norms
    if own is not None:
        products = xp.where(own[:, None] == arange(products.shape[1], own), -xp.inf, products)
    return xp.argmax(products, axis=1)


def _spread_seeds(rows: Array, n_seeds: int) -> tuple[Array, Array]:
    """Of rows in random order, those farthest from all earlier ones, and half their squared norms.

    This spreads seeds as K-means++ does, but in one step: the first row of a separate group is far
    from every earlier row, and its other rows are not.
    """
    xp, n_rows, half_norms = namespace(rows), rows.shape[0], half_squared_norms(rows)
    parts = []
    for part in row_pieces(n_rows, n_rows, rows):
        products = inner_products(rows[: part.stop, :], rows[part, :])
        parts += _to_earlier(products, half_norms[: part.stop], part.start)
    keys, half_norms = _seed_keys(concat(parts), half_norms)
    seeds = xp.argsort(keys, stable=False)[:n_seeds]
    return take(rows, seeds), take(half_norms, seeds)


@column_totals("min")
def _to_earlier(products: Array, half_norms: Array, first: int) -> tuple[Array]:
    """For each column's row x, the least |y|^2 / 2 - x . y over the rows y before it."""
    return (above_diagonal(half_norms[:, None] - products, first),)


@fused
def _seed_keys(nearest: Array, half_norms: Array) -> tuple[Array, Array]:
    """A key that sorts the best seeds first, and half norms that bar a repeat of an earlier row."""
    xp, gaps = namespace(nearest), nearest + half_norms
    # In many dimensions all gaps are alike, and the widest belong to outliers, which make poor
    # seeds. A mild preference for early rows turns that case into a random choice.
    earliness = (xp.astype(arange(gaps.shape[0], gaps), gaps.dtype) + 1) ** -0.25
    is_repeat = gaps <= ROUNDING_ULPS * float(xp.finfo(gaps.dtype).eps) * half_norms
    return gaps * -earliness, xp.where(is_repeat, xp.inf, half_norms)
