"""From candidates with estimated distances to neighbours that are certain."""

from dataclasses import dataclass

from fsdr_gpu._algorithm.search.points import TIE, SearchPoints
from fsdr_gpu._backend.devices import Array, has_exact_products, namespace
from fsdr_gpu._backend.fusion import fused
from fsdr_gpu._backend.indexing import flatnonzero, take
from fsdr_gpu._backend.selection import smallest


@dataclass(frozen=True)
class Shortlist:
    """The rows that seem nearest to each query. No other row has a smaller estimate."""

    candidates: Array  # (n_queries, length)
    estimates: Array  # their squared distances, ascending
    error: Array | None  # the most that a query's estimates are off; None if the order is final

    def settle(self, points: SearchPoints, queries: Array, k: int) -> tuple[Array, Array]:
        """The `k` nearest candidates, and for each query whether no other row can belong there."""
        xp = namespace(queries)
        found, length = self.candidates[:, :k], self.candidates.shape[1]
        if self.error is None:
            return found, xp.ones_like(queries, dtype=xp.bool)
        if length == points.n_rows:
            found = smallest(points.distances(queries, self.candidates), k, self.candidates)[1]
            return found, xp.ones_like(queries, dtype=xp.bool)
        if not has_exact_products(queries):
            return self._measured(points, queries, k)
        # Estimates that lie far enough apart are in the right order, and need no measuring.
        margin = 2 * self.error + TIE * self.estimates[:, k]
        is_sure = xp.all(xp.diff(self.estimates[:, : k + 1]) > margin[:, None], axis=1)
        if (close := flatnonzero(~is_sure)).shape[0]:
            unclear = Shortlist(*(take(field, close) for field in vars(self).values()))
            found[close], is_sure[close] = unclear._measured(points, take(queries, close), k)
        return found, is_sure

    def _measured(self, points: SearchPoints, queries: Array, k: int) -> tuple[Array, Array]:
        distances = points.distances(queries, self.candidates)
        nearest, found = smallest(distances, k, self.candidates)
        return found, _excludes_others(self.estimates, self.error, distances, nearest)


@fused
def _excludes_others(estimates: Array, error: Array, distances: Array, nearest: Array) -> Array:
    """Whether the last of the `nearest` is nearer than a row outside the shortlist can be."""
    xp = namespace(estimates)
    # A GPU's products may keep fewer digits than their dtype has, which the candidates reveal.
    error = error + 2 * xp.max(xp.abs(estimates - distances), axis=1)
    return xp.max(nearest, axis=1) * (1 + TIE) + error < xp.max(estimates, axis=1)
