"""FSDR-SMOTE for one class: Algorithm 1 of Zhang, Deng and Wei (2024)."""

from collections.abc import Callable
from dataclasses import dataclass

from fsdr_gpu._algorithm.boundary import boundary_mask
from fsdr_gpu._algorithm.clusters import Clusters, describe_clusters
from fsdr_gpu._algorithm.moments import Moments
from fsdr_gpu._algorithm.noise import distances_to_mean, noise_mask
from fsdr_gpu._algorithm.plan import Plan
from fsdr_gpu._backend.devices import Array, DType, namespace
from fsdr_gpu._backend.indexing import flatnonzero, take
from fsdr_gpu._backend.random import Stream

# Takes the kept rows, the same rows centred and scaled, and the scale. Returns each row's label
# and a bound on the labels.
Clustering = Callable[[Array, Array, Array | None], tuple[Array, int]]


@dataclass(frozen=True)
class RowRoles:
    """Which rows of a class are noise or boundary, and the cluster of each kept row."""

    is_noise: Array  # per row of the class
    kept: Array  # the other rows
    is_boundary: Array  # per kept row
    clusters: Clusters  # of the kept rows


def assign_roles(
    X: Array,
    cluster: Clustering,
    *,
    has_missing: bool,
    iqr_factor: float,
    std_factor: float,
    standardize: bool,
) -> RowRoles:
    """Lines 2-15: filter the noise, find the boundary, and cluster."""
    whole = Moments(X, has_missing=has_missing)
    scale = whole.variance**-0.5 if standardize else None
    is_noise = noise_mask(distances_to_mean(whole, scale), iqr_factor=iqr_factor)
    del whole

    kept = flatnonzero(~is_noise)
    X = take(X, kept)
    clean = Moments(X, has_missing=has_missing)
    is_boundary = boundary_mask(clean, std_factor=std_factor)

    X = clean.filled(X)
    centred = clean.deviations if scale is None else clean.deviations * scale
    labels, n_labels = cluster(X, centred, scale)
    clusters = describe_clusters(X, clean.missing, labels, n_labels, scale)
    return RowRoles(is_noise, kept, is_boundary, clusters)


@dataclass(frozen=True)
class TrianglePlanner:
    """Lines 16-26: each new row is a point of the triangle anchor, partner, centre."""

    anchors: Array
    centres: Array  # each anchor's centre, as a point
    start: Array  # anchor i draws its partner from pool[start[i] : start[i] + count[i]]
    count: Array  # 0 if it has no valid partner; pool[start[i]] is then the anchor itself
    pool: Array
    capacity: float  # inf if the pool lists every valid partner
    extrapolate: bool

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
