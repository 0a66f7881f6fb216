"""FSDR-SMOTE for one class: Algorithm 1 of Zhang, Deng and Wei (2024), from top to bottom.

The paper's noise and boundary tests compare a row with its whole class, and so does `literal`. On a
real table that discards the top of a long tail, and can leave a central group with no anchor. So by
default the class is first cut into small clusters, and each test compares a row with its cluster.
Both ways run the same functions, on `groups` that are either the whole class or its clusters.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from fsdr_gpu._array.arithmetic import observed, squared_norms
from fsdr_gpu._array.devices import Array, DType, namespace
from fsdr_gpu._array.fusion import fused
from fsdr_gpu._array.groups import GroupMoments, Groups, mean_of, spread
from fsdr_gpu._array.indexing import flatnonzero, put, take
from fsdr_gpu._array.random import Stream
from fsdr_gpu._fsdr.clusters import Anchors, Clustering, Runs
from fsdr_gpu._fsdr.distances import ClassCells
from fsdr_gpu._fsdr.partners import Offsets, find_partners, tie_tolerance
from fsdr_gpu._rows.plans import Plan, Planner

# A row is wild if it is this many times as far from its centre as most rows are from theirs.
WILD_FACTOR = 3
# If the boundary test marks at most this share of a cluster, all the cluster's rows are anchors.
LEAST_BOUNDARY_SHARE = 0.25
# Every row of a balanced two-valued column is exactly one deviation out; rounding must not decide.
BOUNDARY_TOLERANCE = 1e-5


@dataclass
class Settings:
    """The paper's constants r and k, and whether to apply them as it does."""

    iqr_factor: float
    std_factor: float
    literal: bool


@dataclass
class ClusteredClass:
    """What lines 2-15 find out about a class."""

    n_rows: int
    kept: Array  # the rows that are not noise, ascending; the other fields number rows among them
    anchors: Anchors  # the clusters, and their boundary rows
    centres: Array  # the mean of each cluster's free cells, or NaN where it has none
    offsets: Offsets  # of each row from the mean of its cluster, in the units of distance


def fit_class(
    cells: ClassCells, find_clusters: Callable[[ClassCells], Clustering], settings: Settings
) -> ClusteredClass:
    """Lines 2-15 of Algorithm 1."""
    literal, n_rows = settings.literal, cells.values.shape[0]

    # By default line 10 comes first, so that the two tests can work within its clusters.
    parts = Clustering.whole(cells.values) if literal else find_clusters(cells)

    # Lines 2-9: set the noise aside.
    kept = flatnonzero(~noise_mask(cells, parts.for_noise_test, settings))
    cells, groups = cells.take(kept), parts.groups.among(kept)

    # Line 10: the clusters. New rows will move toward the mean of their free cells.
    clusters = find_clusters(cells).groups if literal else groups
    in_clusters = cells.within(clusters)
    free = GroupMoments(cells.free, clusters, has_nan=True) if cells.has_copies else in_clusters

    # Lines 11-15: the boundary rows, from which new rows start.
    is_boundary = boundary_mask(cells.within(groups) if literal else in_clusters, free, settings)

    # By default each cluster gets new rows in proportion to all its rows, noise included.
    anchors = Anchors.of(clusters, is_boundary, None if literal else parts.groups.sizes)
    centres = free.means(anchors.old_labels)
    offsets = Offsets.of(cells.scaled(in_clusters.deviations))
    return ClusteredClass(n_rows, kept, anchors, centres, offsets)


@dataclass
class TrianglePlanner(Planner):
    """Lines 16-26: each new row is a point between an anchor, a partner and their centre."""

    anchors: Array  # as rows of the class, cluster by cluster
    centres: Array  # each anchor's centre, as a point
    anchor_runs: Runs | None  # for each row of the class, its cluster's run in `anchors`
    partner_runs: Runs  # for each anchor, its partners in `pool`
    pool: Array  # rows of the class
    extrapolate: bool
    capacity: float = math.inf  # finite unless the pool lists every valid partner

    @classmethod
    def of(
        cls, fitted: ClusteredClass, n_draws: int, stream: Stream, extrapolate: bool
    ) -> "TrianglePlanner":
        """Lines 18-23 for all anchors at once: find enough partners for `n_draws` new rows."""
        anchors = fitted.anchors
        runs, pool, capacity = find_partners(anchors, fitted.offsets, fitted.kept, n_draws, stream)
        # A plan numbers the centres after the rows of the class.
        centres = fitted.n_rows + take(anchors.labels, anchors.rows)
        rows = take(fitted.kept, anchors.rows)
        return cls(rows, centres, anchors.runs, runs, pool, extrapolate, capacity)

    @fused
    def plan(self, n_rows: int, stream: Stream, dtype: DType) -> Plan:
        """Draw the parents of `n_rows` new rows, and the u and v of Eqs. 13-14."""
        # Line 17. By default a cluster is drawn first, by drawing any row of the class.
        if self.anchor_runs is None:
            drawn = stream.integers(self.anchors.shape[0], n_rows)
        else:
            row = stream.integers(self.anchor_runs.first.shape[0], n_rows)
            drawn = self.anchor_runs.pick(row, stream)

        # Lines 18-23.
        partner = take(self.pool, self.partner_runs.pick(drawn, stream))

        # Line 24. Eq. 13 as printed walks away from the partner; the text says interpolation.
        u, v = stream.uniform(n_rows, dtype), stream.uniform(n_rows, dtype)
        to_partner = (partner, -u if self.extrapolate else u)
        return Plan(take(self.anchors, drawn), (to_partner, (take(self.centres, drawn), v)))


def noise_mask(cells: ClassCells, groups: Groups, settings: Settings) -> Array:
    """Lines 2-8: flag the rows that are too far from the mean of their group."""
    xp = namespace(groups.labels)
    if math.isinf(settings.iqr_factor):
        return xp.zeros_like(groups.labels, dtype=xp.bool)
    squares = _squared_distances(cells, groups)
    if settings.literal:
        distances = xp.sqrt(squares)
        q1, q3 = _percentiles(distances, 0, 25, 75)
        return _beyond_fence(distances, q1, q3, settings.iqr_factor)

    # Clusters differ in width, so a row's distance is taken relative to its cluster's. A row that
    # sits on its centre, as repeated rows do, says nothing about how far is too far.
    relative, is_typical = _relative(squares, groups.sums(squares), groups.sizes, groups.labels)
    n_zeros = squares.shape[0] - int(xp.count_nonzero(squares))
    q1, q3 = _percentiles(relative, n_zeros, 25, 75)
    is_far = _beyond_fence(relative, q1, q3, settings.iqr_factor)

    # A cluster of a few wild rows looks like any other in relative terms. So distances also have a
    # limit that is the same in all clusters. It follows from the distance that nine rows in ten
    # stay within, or fewer in a small class, where one outlier's cluster is more than a tenth.
    m = squares.shape[0]
    (usual,) = _percentiles(squares, n_zeros, min(max(100 - 600 // m, 50), 90))
    # A long tail is thin but not wild, so a wild row is also some standard deviations away. That
    # is 3, but less in a small class, where an outlier inflates the deviation itself.
    least = min(max(m**0.5 / 10, 1.0), 3.0)
    is_wild = _is_wild(squares, usual, least)
    is_noise = xp.where(is_typical, False, is_far | is_wild)

    # A row that is wild and yet typical of its cluster shows that an outlier has dragged the centre
    # away from the other rows. So the rest of such a cluster is measured again, without its noise.
    if xp.any(is_doubtful := is_wild & is_typical):
        n_doubtful = groups.sums(xp.astype(is_doubtful, squares.dtype))
        rows = flatnonzero(take(n_doubtful > 0, groups.labels) & ~is_noise)
        rest = groups.among(rows)
        is_wild = _is_wild(_squared_distances(cells.take(rows), rest), usual, least)
        is_alone = take(rest.sums(xp.astype(~is_wild, squares.dtype)), rest.labels) < 2
        put(is_noise, rows, is_wild | is_alone)
    return is_noise


def _squared_distances(cells: ClassCells, groups: Groups) -> Array:
    """Line 3: from each row to the mean of its group."""
    moments = cells.within(groups)
    offsets = cells.scaled(moments.deviations)
    if not cells.has_missing:
        return squared_norms(offsets)
    # A missing cell counts as a typical deviation, or the complete rows would look like noise.
    squares = offsets * offsets
    typical = spread(mean_of(groups.sums(squares), moments.counts), groups.labels, squares)
    return namespace(squares).sum(typical * (1 - observed(cells.values)) + squares, axis=1)


@fused
def _beyond_fence(distances: Array, q1: Array, q3: Array, iqr_factor: float) -> Array:
    """Eqs. 6-8.

    The fence starts at Q1 as Eq. 8 prints it, not at Q3 as Tukey's does: that is what reproduces
    the shares of kept rows in the paper's section 4.6.
    """
    return distances > q1 + iqr_factor * (q3 - q1) + tie_tolerance(distances) * q3


def _percentiles(values: Array, n_skipped: int, *percents: int) -> list[Array]:
    """Eqs. 4-5, for the n values that remain after the `n_skipped` smallest are left out.

    A percentile is the value of rank percent * (n + 1) / 100, with halves rounded up.
    """
    ordered, n = namespace(values).sort(values, stable=False), values.shape[0] - n_skipped
    ranks = [min((percent * (n + 1) + 50) // 100, n) for percent in percents]
    return [ordered[n_skipped + rank - 1] for rank in ranks]


@fused
def _relative(squares: Array, totals: Array, sizes: Array, labels: Array) -> tuple[Array, Array]:
    """Each distance over its cluster's root mean square, and whether it is *typical* there.

    A typical row lies within the cluster's sample standard deviation, and is never noise. Every
    cluster has at least two, so none is left with a single row, which could only be copied.
    """
    xp, total = namespace(squares), take(totals, labels)
    size = xp.astype(take(sizes, labels), squares.dtype)
    relative = xp.sqrt(squares * size / xp.where(total > 0, total, 1.0))
    return relative, squares * (size - 1) <= total * (1 + tie_tolerance(squares))


@fused
def _is_wild(squares: Array, usual_square: Array, least_distance: float) -> Array:
    """Which rows are several times as far from their centre as is usual."""
    limit = WILD_FACTOR**2 * (1 + tie_tolerance(squares)) * usual_square
    return (squares > limit) & (squares > least_distance**2)


def boundary_mask(moments: GroupMoments, free: GroupMoments, settings: Settings) -> Array:
    """Eqs. 9-12: flag rows over `std_factor` deviations from their group's mean in any feature.

    A feature that is constant in the group marks nothing. `free` describes the same rows' free
    cells, by cluster.
    """
    groups, squares = moments.groups, moments.deviations * moments.deviations
    totals = groups.sums(squares)
    is_marked = _beyond_deviations(squares, totals, moments.counts, groups.labels, settings)

    # Too few marked rows would misrepresent their group, so there every row is an anchor.
    least_share = 0.0 if settings.literal else LEAST_BOUNDARY_SHARE
    n_marked = groups.sums(is_marked)
    is_boundary = _marked_or_all(is_marked, n_marked, groups.sizes, groups.labels, least_share)
    if free.has_nan and not settings.literal:
        is_boundary |= take(_differ_in_copied_cells(totals > 0, free), groups.labels)
    return is_boundary


@fused
def _beyond_deviations(
    squares: Array, totals: Array, counts: Array, labels: Array, settings: Settings
) -> Array:
    """Eqs. 10-12, on squared deviations: 1 for each row that is marked, and 0 for the others."""
    xp, variances = namespace(squares), mean_of(totals, counts)
    limits = (settings.std_factor * (1 + BOUNDARY_TOLERANCE)) ** 2 * variances
    return xp.astype(xp.any(squares > spread(limits, labels, squares), axis=1), xp.float32)


@fused
def _marked_or_all(
    is_marked: Array, n_marked: Array, sizes: Array, labels: Array, least_share: float
) -> Array:
    """The marked rows, and all rows of each group in which at most `least_share` are marked."""
    are_too_few = n_marked <= least_share * namespace(sizes).astype(sizes, n_marked.dtype)
    return (is_marked > 0) | take(are_too_few, labels)


def _differ_in_copied_cells(varies: Array, free: GroupMoments) -> Array:
    """Flag the clusters whose rows differ in a category, a flag, a common value or a missing cell.

    A new row copies such cells from its anchor. If only some rows of the cluster were anchors, the
    shares of those cells would change.
    """
    xp, (counts, sizes) = namespace(varies), (free.counts, free.groups.sizes[:, None])
    numbers, categories = varies[:, : counts.shape[1]], varies[:, counts.shape[1] :]
    differs = (counts < xp.astype(sizes, counts.dtype)) & (numbers | (counts > 0))
    return xp.any(differs, axis=1) | xp.any(categories, axis=1)
