"""Squared distances as one matrix product: `as_queries(A) @ as_targets(B).T`.

The product cancels large terms, so callers centre their rows first.
"""

from fsdr_gpu._backend.devices import Array, namespace
from fsdr_gpu._backend.reductions import squared_norms


def as_queries(rows: Array) -> Array:
    """Each row x as [x, 1, |x|^2]."""
    xp = namespace(rows)
    norms = squared_norms(rows)[:, None]
    return xp.concat([rows, xp.ones_like(norms), norms], axis=1)


def as_targets(rows: Array) -> Array:
    """Each row y as [-2y, |y|^2, 1]."""
    xp = namespace(rows)
    norms = squared_norms(rows)[:, None]
    return xp.concat([-2 * rows, norms, xp.ones_like(norms)], axis=1)
