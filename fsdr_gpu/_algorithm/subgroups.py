"""A separate group of far rows is part of its class, not noise. The paper has no such rule.

With g = max(8, 4% of the class), a far row is the *core* of a group if g far rows, itself included,
are over three times as near to it as the nearest kept row. The group is the far rows within half of
that last distance.
"""

from dataclasses import dataclass

from fsdr_gpu._backend.budgets import row_pieces
from fsdr_gpu._backend.devices import Array, arange, namespace
from fsdr_gpu._backend.fusion import fused
from fsdr_gpu._backend.indexing import concat, flatnonzero, spread_sample, take
from fsdr_gpu._backend.reductions import column_totals, inner_products, squared_norms

LEAST_GROUP, LEAST_SHARE = 8, 0.04
SEPARATION, REACH = 3, 0.5
# A larger class is judged on a sample of this size, in which a group has 20 rows or more. One in
# so many of the far rows is tried as a core.
SAMPLED_ROWS, TRIED_ONE_IN = 512, 3


@dataclass(frozen=True)
class Cores:
    """The farthest rows of a sample, and which of them are cores."""

    rows: Array
    to_kept: Array  # the squared distance to the nearest kept row
    is_core: Array

    @classmethod
    def find(cls, rows: Array, distances: Array, is_far: Array, far_share: float) -> "Cores | None":
        """Search centred `rows`, of which at most `far_share` are far. None if too few can be."""
        xp, m = namespace(distances), rows.shape[0]
        n_sampled = min(m, SAMPLED_ROWS)
        n_candidates = int(far_share * n_sampled) + 1
        if n_candidates < LEAST_GROUP:
            return None
        sample, keys = _sample(distances, is_far, n_sampled, m > n_sampled)
        order, is_far = _in_order(sample, xp.argsort(keys, stable=False), is_far)
        sampled = take(rows, order)
        tried, norms = (
            slice(0, n_candidates, TRIED_ONE_IN if m > n_sampled else 1),
            squared_norms(sampled),
        )
        candidates = sampled[tried, :]
        pairs = _squared_distances(inner_products(sampled, candidates), norms, norms[tried])
        (to_kept,) = _to_kept(pairs, is_far)
        (n_near,) = _count_near(pairs[:n_candidates, :], is_far[:n_candidates], to_kept)
        least = max(LEAST_GROUP, LEAST_SHARE * m) * n_sampled / m
        return cls(candidates, to_kept, _is_core(n_near, is_far[tried], least))

    def members(self, rows: Array, far: Array) -> Array:
        """Those of the rows numbered `far` that belong to the group of some core."""
        xp, chosen = namespace(far), flatnonzero(self.is_core)
        cores, limits = take(self.rows, chosen), REACH**2 * take(self.to_kept, chosen)

        def is_near(some: Array) -> Array:
            products = inner_products(some, cores)
            pairs = _squared_distances(products, squared_norms(some), squared_norms(cores))
            return xp.any(pairs <= limits, axis=1)

        parts = row_pieces(far.shape[0], chosen.shape[0], far)
        return far[concat([is_near(take(rows, far[part])) for part in parts])]


@fused
def _sample(distances: Array, is_far: Array, size: int, is_partial: bool) -> tuple[Array, Array]:
    """Some rows, and keys that sort the far ones first, the farthest of them first of all."""
    rows = spread_sample(is_far, is_far.shape[0], size) if is_partial else arange(size, is_far)
    return rows, namespace(rows).where(take(is_far, rows), -take(distances, rows), 0.0)


@fused
def _in_order(sample: Array, order: Array, is_far: Array) -> tuple[Array, Array]:
    rows = take(sample, order)
    return rows, take(is_far, rows)


@fused
def _squared_distances(products: Array, row_norms: Array, column_norms: Array) -> Array:
    products *= -2
    products += row_norms[:, None]
    products += column_norms
    return products


@column_totals("min")
def _to_kept(pairs: Array, is_far: Array) -> tuple[Array]:
    xp = namespace(pairs)
    return (pairs + xp.where(is_far, xp.inf, 0 * pairs[:, 0])[:, None],)


@column_totals("sum")
def _count_near(pairs: Array, is_far: Array, to_kept: Array) -> tuple[Array]:
    return ((pairs < to_kept / SEPARATION**2) & is_far[:, None],)


@fused
def _is_core(n_near: Array, is_far: Array, least: float) -> Array:
    xp = namespace(n_near)
    return is_far & (xp.astype(n_near, xp.float32) >= least)
