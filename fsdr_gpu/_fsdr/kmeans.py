"""K-means in a fixed number of steps, for one set of rows or for many equal chunks at once.

Chunks lie one after another in one matrix. So do their centres, and a row is only ever compared
with the centres of its own chunk. No Python loop runs over chunks or clusters.
"""

from dataclasses import dataclass

from fsdr_gpu._array.arithmetic import half_squared_norms, inner_products
from fsdr_gpu._array.budgets import budget, row_pieces, slices
from fsdr_gpu._array.devices import Array, arange, move, namespace
from fsdr_gpu._array.fusion import fused, reusable
from fsdr_gpu._array.groups import Groups
from fsdr_gpu._array.indexing import concat, take
from fsdr_gpu._array.random import Stream
from fsdr_gpu._array.threads import map_pieces

# Training and seeding each look at a sample: this many rows per cluster, and at least this many.
TRAINING_ROWS_EACH, LEAST_TRAINING_ROWS = 24, 512
SEEDING_ROWS_EACH, LEAST_SEEDING_ROWS = 4, 128
LLOYD_STEPS = 2


@dataclass
class Training:
    """How each chunk's centres are trained. Rows are numbered within a chunk."""

    n_clusters: int
    seeding_rows: Array  # in random order
    training_rows: Array | None  # None for all
    n_steps: int

    @classmethod
    def draw(
        cls, n_rows: int, n_clusters: int, stream: Stream, X: Array, is_quick: bool
    ) -> "Training":
        """For chunks of `n_rows`. Quick training does half the work, and suits small clusters."""
        effort = 2 if is_quick else 1
        n_training = max(TRAINING_ROWS_EACH * n_clusters, LEAST_TRAINING_ROWS) // effort
        n_seeding = max(SEEDING_ROWS_EACH * n_clusters, LEAST_SEEDING_ROWS) // effort
        if n_rows > 2 * n_training:
            drawn = stream.integers(n_rows, n_training)
            return cls(n_clusters, drawn[:n_seeding], drawn, LLOYD_STEPS // effort)
        # If every row is a candidate seed, the seeds are good enough for one step. If clusters
        # have only a few rows, even that step would hardly move them.
        n_steps = LLOYD_STEPS // effort if n_rows > n_seeding else int(n_rows > 4 * n_clusters)
        shuffled = move(stream.host.permutation(n_rows)[:n_seeding], X)
        return cls(n_clusters, shuffled, None, n_steps)


def kmeans(X: Array, n_clusters: int, stream: Stream, *, is_quick: bool = False) -> Array:
    """Label each row of a centred `X` with its cluster, below `n_clusters`. Some may be empty."""
    return kmeans_in_chunks(X, 1, Training.draw(X.shape[0], n_clusters, stream, X, is_quick))


def kmeans_in_chunks(X: Array, n_chunks: int, training: Training) -> Array:
    """Line 10 for each centred chunk of `X`. Chunk i gets the labels from i * `n_clusters` on."""
    size = X.shape[0] // n_chunks
    candidates, rows = (
        X if some is None else take(X, _in_whole_matrix(some, n_chunks, size))
        for some in (training.seeding_rows, training.training_rows)
    )
    centres, sizes = _spread_seeds(candidates, training.n_clusters, n_chunks), None
    for _ in range(training.n_steps):
        labels = nearest_centre(rows, centres, sizes, n_chunks=n_chunks)
        clusters = Groups(labels, centres.shape[0])
        centres, sizes = clusters.means(rows), clusters.sizes
    return nearest_centre(X, centres, sizes, n_chunks=n_chunks)


def _in_whole_matrix(rows: Array, n_chunks: int, size: int) -> Array:
    """Row numbers within each chunk of `size` rows, as one vector of rows of the whole matrix."""
    xp = namespace(rows)
    if n_chunks > 1:
        rows = rows + xp.arange(0, n_chunks * size, size, device=rows.device)[:, None]
    return xp.reshape(rows, (-1,))


def nearest_centre(
    X: Array, centres: Array, sizes: Array | None, own: Array | None = None, *, n_chunks: int = 1
) -> Array:
    """Each row's nearest centre, other than the one that `own` names for it.

    `sizes` may give each centre's number of rows. The centre of an empty cluster is never chosen.
    """
    xp, shape = namespace(centres), (n_chunks, -1)
    half_norms = xp.reshape(half_squared_norms(centres), shape)
    sizes = None if sizes is None else xp.reshape(sizes, shape)

    def assign(part: slice) -> Array:
        barred = None if own is None else xp.reshape(own[part], shape)
        products = _products(X[part, :], centres, n_chunks)
        return xp.reshape(_best_centres(products, half_norms, sizes, barred), (-1,))

    # Each piece reads all centres, so it is never smaller than they are.
    n_rows = max(budget(X).temporary_cells // centres.shape[0], X.shape[1])
    if n_chunks > 1 or X.shape[0] <= n_rows:
        return assign(slice(0, X.shape[0]))
    return concat(map_pieces(assign, slices(X.shape[0], n_rows), X))


def _products(rows: Array, others: Array, n_chunks: int) -> Array:
    """Dot products within each chunk: (n_chunks, rows of a chunk, others of a chunk)."""
    if n_chunks == 1:
        return inner_products(rows, others)[None, ...]
    xp, shape = namespace(rows), (n_chunks, -1, rows.shape[1])
    return inner_products(xp.reshape(rows, shape), xp.reshape(others, shape))


@fused
def _best_centres(
    products: Array, half_norms: Array, sizes: Array | None, own: Array | None
) -> Array:
    """The nearest centre c to a row x is the one with the largest x . c - |c|^2 / 2."""
    xp, (n_chunks, _, n_centres) = namespace(products), products.shape
    numbers, firsts = arange(n_centres, products), arange(n_chunks, products)[:, None] * n_centres
    # On counts and flags many centres are equally near. Rounding would choose among them, and it
    # differs between sparse and dense rows. So each later centre is made to seem a little farther.
    step = float(xp.finfo(products.dtype).eps) ** 0.5 / n_centres
    half_norms = half_norms * (1 + xp.astype(numbers, products.dtype) * step)
    if sizes is not None:
        half_norms = xp.where(sizes > 0, half_norms, xp.inf)
    scores = reusable(products)
    scores -= half_norms[:, None, :]
    if own is not None:
        scores = xp.where((own - firsts)[:, :, None] == numbers, -xp.inf, scores)
    return firsts + xp.argmax(scores, axis=2)


def _spread_seeds(rows: Array, n_seeds: int, n_chunks: int) -> Array:
    """The rows of each chunk that are farthest from all earlier rows.

    The rows are in random order. This spreads seeds as K-means++ does, but in one step: the first
    row of a separate group is far from every earlier row, and its other rows are not.
    """
    xp, size = namespace(rows), rows.shape[0] // n_chunks
    half_norms, parts = xp.reshape(half_squared_norms(rows), (n_chunks, size)), []
    for part in row_pieces(size, size, rows) if n_chunks == 1 else [slice(0, size)]:
        products = _products(rows, rows[part, :] if n_chunks == 1 else rows, n_chunks)
        parts.append(_novelty(products, half_norms, half_norms[:, part], part.start))
    best = xp.flip(xp.argsort(concat(parts, axis=1), axis=1, stable=False), axis=1)[:, :n_seeds]
    return take(rows, _in_whole_matrix(best, n_chunks, size))


@fused
def _novelty(products: Array, half_norms: Array, own_half_norms: Array, first: int) -> Array:
    """How far the rows from number `first` on are from their nearest earlier row.

    `products` has a row for every row of a chunk, and a column for each of the rows to measure.
    """
    xp, (_, size, width) = namespace(products), products.shape
    numbers = arange(width, products) + first
    is_earlier = arange(size, products)[:, None] < numbers
    to_earlier = xp.where(is_earlier, half_norms[:, :, None] - products, xp.inf)
    half_squares = xp.min(to_earlier, axis=1) + own_half_norms
    # In many dimensions all distances are alike, and the longest belong to outliers, which make
    # poor seeds. A mild preference for early rows turns that case into a random choice. The odd
    # exponent keeps whole-number distances from cancelling two preferences and causing a tie.
    earliness = (xp.astype(numbers, products.dtype) + 1) ** -0.251
    return half_squares * earliness
