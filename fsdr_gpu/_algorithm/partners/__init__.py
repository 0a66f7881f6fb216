"""Stage 4, first half: each anchor's valid partners (Algorithm 1, lines 18-23)."""

from fsdr_gpu._algorithm.fsdr import RowRoles
from fsdr_gpu._algorithm.partners.blocks import search_blocks
from fsdr_gpu._algorithm.partners.windows import search_windows
from fsdr_gpu._algorithm.triangles import TrianglePlanner
from fsdr_gpu._backend.budgets import listed_pairs
from fsdr_gpu._backend.devices import Array, namespace
from fsdr_gpu._backend.fusion import fused
from fsdr_gpu._backend.indexing import take
from fsdr_gpu._backend.random import Seed


def find_partners(
    roles: RowRoles, n_draws: int, seed: Seed, *, extrapolate: bool
) -> TrianglePlanner:
    """Find enough valid partners for each boundary row to serve `n_draws` new rows."""
    clusters, anchors = roles.clusters, roles.clusters.anchors
    # The two searches draw differently, so the choice must be the same for dense and sparse rows.
    if clusters.n_pairs <= listed_pairs(anchors, roles.centres.shape[1]):
        found = search_blocks(roles)
    else:
        found = search_windows(roles, n_draws, seed.stream(anchors))
    fields = _anchor_fields(
        anchors, roles.kept, clusters.labels, roles.n_rows, found.start, found.count
    )
    return TrianglePlanner(*fields, found.pool, found.capacity, extrapolate)


@fused
def _anchor_fields(
    anchors: Array, kept: Array, labels: Array, n_rows: int, start: Array, count: Array
) -> tuple[Array, Array, Array, Array]:
    xp = namespace(anchors)
    start = xp.where(count > 0, start, anchors)
    return take(kept, anchors), take(labels, anchors) + n_rows, start, xp.astype(count, xp.float32)
