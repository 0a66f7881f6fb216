"""A separate group of far rows is part of its class, not noise. The paper has no such rule.

With g = max(8, 4% of the class), a far row is the *core* of a group if g far rows, itself included,
are over three times as near to it as the nearest kept row. The group is the far rows within half of
that last distance.
"""

import math
from dataclasses import dataclass

from fsdr_gpu._backend.budgets import row_pieces
from fsdr_gpu._backend.devices import Array, arange, namespace
from fsdr_gpu._backend.fusion import fused
from fsdr_gpu._backend.indexing import concat, count_up_to, flatnonzero, spread_sample, take
from fsdr_gpu._backend.reductions import column_totals, half_squared_norms, inner_products

LEAST_GROUP, LEAST_ONE_IN = 8, 25
SEPARATION, REACH = 3, 0.5
# A larger class is judged on a sample of this size, in which a group has 20 rows or more. One in
# so many of the far rows is tried as a core.
SAMPLED_ROWS, TRIED_ONE_IN = 512, 3


def least_group(m: int, n_sampled: int) -> int:
    """g, as a count of rows in a sample of the class."""
    return math.ceil(max(LEAST_GROUP * LEAST_ONE_IN, m) * n_sampled / (LEAST_ONE_IN * m))


@dataclass
class Cores:
    """The farthest rows of a sample, and which of them are cores.

    From such a row x, the *score* of a row y is |y|^2 / 2 - x . y, which ranks as distance does.
    """

    rows: Array
    half_norms: Array  # |x|^2 / 2
    nearest_kept: Array  # the least score of a kept row
    is_core: Array

    @classmethod
    def find(cls, rows: Array, distances: Array, is_far: Array, far_share: float) -> "Cores | None":
        """Search centred `rows`, of which at most `far_share` are far. None if too few can be."""
        m = rows.shape[0]
        n_sampled = min(m, SAMPLED_ROWS)
        most = int(far_share * n_sampled) + 1
        if most < LEAST_GROUP or count_up_to(is_far, most) < LEAST_GROUP:
            return None
        sample, keys = _sample(distances, is_far, n_sampled, m > n_sampled)
        order, is_far = _in_order(sample, namespace(keys).argsort(keys, stable=False), is_far)
        sampled, n_far = take(rows, order), max(count_up_to(is_far, most), 1)
        tried = slice(0, n_far, TRIED_ONE_IN if m > n_sampled else 1)
        half_norms = half_squared_norms(sampled)
        candidates, own_halves = sampled[tried, :], half_norms[tried]
        products = inner_products(sampled, candidates)
        (nearest_kept,) = _nearest_kept(products, half_norms, is_far)
        (n_near,) = _count_near(
            products[:n_far, :], half_norms[:n_far], is_far[:n_far], own_halves, nearest_kept
        )
        least = least_group(m, n_sampled)
        return cls(candidates, own_halves, nearest_kept, _is_core(n_near, is_far[tried], least))

    def members(self, rows: Array, far: Array) -> Array:
        """Those of the rows numbered `far` that belong to the group of some core."""
        xp, chosen = namespace(far), flatnonzero(self.is_core)
        cores, limits = take(self.rows, chosen), _limits(self.half_norms, self.nearest_kept, REACH)
        limits = take(limits, chosen)

        def is_near(some: Array) -> Array:
            scores = half_squared_norms(some)[:, None] - inner_products(some, cores)
            return xp.any(scores <= limits, axis=1)

        parts = row_pieces(far.shape[0], chosen.shape[0], far)
        return far[concat([is_near(take(rows, far[part])) for part in parts])]


@fused
def _sample(distances: Array, is_far: Array, size: int, is_partial: bool) -> tuple[Array, Array]:
    """Some rows, and keys that sort the far ones first, the farthest of them first of all."""
    rows = spread_sample(is_far, is_far.shape[0], size) if is_partial else arange(size, is_far)
    if is_partial:
        distances, is_far = take(distances, rows), take(is_far, rows)
    return rows, namespace(rows).where(is_far, -distances, distances)


@fused
def _in_order(sample: Array, order: Array, is_far: Array) -> tuple[Array, Array]:
    rows = take(sample, order)
    return rows, take(is_far, rows)


@column_totals("min")
def _nearest_kept(products: Array, half_norms: Array, is_far: Array) -> tuple[Array]:
    xp = namespace(products)
    return (xp.where(is_far, xp.inf, half_norms)[:, None] - products,)


@column_totals("sum")
def _count_near(
    products: Array, half_norms: Array, is_far: Array, own_halves: Array, nearest_kept: Array
) -> tuple[Array]:
    limits = _limits(own_halves, nearest_kept, 1 / SEPARATION)
    return ((half_norms[:, None] - products < limits) & is_far[:, None],)


def _limits(half_norms: Array, nearest_kept: Array, share: float) -> Array:
    """The score of a row at this share of the distance to the nearest kept row."""
    return nearest_kept * share**2 + half_norms * (share**2 - 1)


@fused
def _is_core(n_near: Array, is_far: Array, least: int) -> Array:
    return is_far & (n_near >= least)
