"""Stage 4, second half: each new row is a point of a triangle (Algorithm 1, lines 16-26)."""

from dataclasses import dataclass

from fsdr_gpu._algorithm.plan import Plan
from fsdr_gpu._backend.devices import Array, DType, namespace
from fsdr_gpu._backend.fusion import fused
from fsdr_gpu._backend.indexing import take
from fsdr_gpu._backend.random import Stream


@dataclass
class TrianglePlanner:
    """Picks an anchor, one of its valid partners, and a point between those and their centre."""

    anchors: Array
    centres: Array  # each anchor's centre, as a point
    start: Array  # anchor i draws its partner from pool[start[i] : start[i] + count[i]]
    count: Array  # 0 if it has no valid partner; pool[start[i]] is then the anchor itself
    pool: Array
    capacity: float  # inf if the pool lists every valid partner
    extrapolate: bool

    @fused
    def plan(self, n_rows: int, stream: Stream, dtype: DType) -> Plan:
        """Draw anchors, partners, and the u and v of Eqs. 13-14, each uniformly."""
        xp = namespace(self.anchors)
        drawn = stream.integers(self.anchors.shape[0], n_rows)
        choice = xp.astype(stream.uniform(n_rows, xp.float32) * take(self.count, drawn), xp.int64)
        partner = take(self.pool, take(self.start, drawn) + choice)
        u, v = stream.uniform(n_rows, dtype), stream.uniform(n_rows, dtype)
        # Eq. 13 as printed walks away from the partner; the paper's text says interpolation.
        to_partner = (partner, -u if self.extrapolate else u)
        return Plan(take(self.anchors, drawn), (to_partner, (take(self.centres, drawn), v)))
