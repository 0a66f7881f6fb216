"""FSDR-SMOTE for one class: lines 2-15 of Algorithm 1 of Zhang, Deng and Wei (2024)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from fsdr_gpu._algorithm.boundary import boundary_mask
from fsdr_gpu._algorithm.clusters import Clusters, Labelling
from fsdr_gpu._algorithm.distant_groups import MOST_BOUNDARY_SHARE, distant_rows
from fsdr_gpu._algorithm.moments import Moments, typical_row
from fsdr_gpu._algorithm.noise import distances_to_mean, split_at_fence
from fsdr_gpu._algorithm.subgroups import Cores
from fsdr_gpu._backend.cells import fill_nan
from fsdr_gpu._backend.devices import Array, arange, namespace
from fsdr_gpu._backend.fusion import fused
from fsdr_gpu._backend.groups import Offsets
from fsdr_gpu._backend.indexing import concat, flatnonzero, put, spread_sample, take
from fsdr_gpu._backend.reductions import row_dots
from fsdr_gpu._backend.transfers import flatnonzero_and_fetch

# Takes the kept rows, the same rows centred and scaled, and whether they were scaled.
Clustering = Callable[[Array, Array, bool], Labelling]


@dataclass
class ClassCells:
    """A class's rows in two forms, which are one array if no cell is copied."""

    values: Array  # (n_rows, n_features), NaN where missing
    free: Array  # NaN also in the cells that a new row copies from its anchor
    has_missing: bool

    @property
    def has_gaps(self) -> bool:
        """Whether `free` holds any NaN."""
        return self.has_missing or self.free is not self.values


@dataclass
class Settings:
    """The parameters of `FSDRSMOTE` that the first three stages use."""

    iqr_factor: float
    std_factor: float
    standardize: bool
    literal: bool


@dataclass
class RowRoles:
    """Which rows of a class are kept, and how those are clustered."""

    n_rows: int
    kept: Array  # the rows that are not noise, ascending; the other fields number rows among them
    clusters: Clusters
    centres: Array  # the mean of each cluster
    free_centres: Array  # the mean of its free cells, which new rows move toward; NaN if none
    offsets: Offsets  # of each row from its centre, in the units of distance


@dataclass
class _Boundary:
    """The kept rows, and which of them are on the boundary."""

    kept: Array
    is_boundary: Array
    ordinary: Array  # the free cells of the rows that the boundary test ran on
    moments: Moments  # of those
    stands_out: Array  # the result of that test

    @classmethod
    def of(cls, cells: ClassCells, ordinary: Array, exempt: list[Array], k: float) -> "_Boundary":
        free = take(cells.free, ordinary)
        moments = Moments.of(free, has_gaps=cells.has_gaps)
        stands_out = boundary_mask(moments, std_factor=k)
        if not exempt:
            return cls(ordinary, stands_out, free, moments, stands_out)
        return cls(
            *_admit(exempt, ordinary, stands_out, cells.free.shape[0]), free, moments, stands_out
        )


def assign_roles(cells: ClassCells, cluster: Clustering, settings: Settings) -> RowRoles:
    """Filter the noise, find the boundary, and cluster."""
    ordinary, exempt, scale = _filter_noise(cells, settings)
    boundary = _Boundary.of(cells, ordinary, exempt, settings.std_factor)
    kept, moments, free_scale = boundary.kept, boundary.moments, scale
    free = take(cells.free, kept) if exempt else boundary.ordinary
    typical = moments.mean if cells.has_gaps else None

    # From here on a copied cell keeps its value.
    has_copies = cells.free is not cells.values
    X = take(cells.values, kept) if has_copies else free
    if cells.has_missing and (exempt or has_copies):
        moments = Moments.of(X, has_gaps=True)
    if settings.standardize and has_copies:
        scale = Moments.of(cells.values, has_gaps=cells.has_missing).unit_scale()
    mean = moments.mean if cells.has_missing else None
    filled = X if mean is None else fill_nan(X, mean)
    centred = filled - typical_row(filled) if exempt or has_copies else moments.deviations
    centred = centred if scale is None else centred * scale
    labelling = cluster(filled, centred, scale is not None)
    clusters = Clusters.of(labelling, centred, boundary.is_boundary)

    # This waits for the clusters because they bring the count of boundary rows to the host.
    if not settings.literal and clusters.anchors.shape[0] < MOST_BOUNDARY_SHARE * kept.shape[0]:
        is_distant = distant_rows(boundary.moments, boundary.stands_out, free_scale)
        if is_distant is not None:
            ordinary, exempt = ordinary[~is_distant], [*exempt, ordinary[is_distant]]
            boundary = _Boundary.of(cells, ordinary, exempt, settings.std_factor)
            clusters = Clusters.of(labelling, centred, boundary.is_boundary)

    free_centres = clusters.means(free, typical)
    centres = clusters.means(X, mean) if has_copies else free_centres
    centres = centres if mean is None else fill_nan(centres, mean)
    offsets = Offsets.of(filled, centres, clusters.labels, scale)
    return RowRoles(cells.free.shape[0], kept, clusters, centres, free_centres, offsets)


def _filter_noise(cells: ClassCells, settings: Settings) -> tuple[Array, list[Array], Array | None]:
    """The rows that pass the noise test, the sets of rows that are exempt from it, and the scale.

    Unless `literal`, rows without a free cell are exempt, and so are the rows of separate groups.
    """
    xp, m = namespace(cells.free), cells.free.shape[0]
    moments = Moments.of(cells.free, has_gaps=cells.has_gaps)
    scale = moments.unit_scale() if settings.standardize else None
    distances = distances_to_mean(moments, scale)
    exempt, is_judged = [], None
    if moments.weights is not None and not settings.literal:
        has_free_cell = _has_free_cell(moments.weights, moments.counts)
        if 0 < (blank := flatnonzero(~has_free_cell)).shape[0] < m:
            exempt, is_judged = [blank], has_free_cell
    if math.isinf(settings.iqr_factor):
        return arange(m, distances) if is_judged is None else flatnonzero(is_judged), exempt, scale

    is_near, is_far = split_at_fence(distances, is_judged, iqr_factor=settings.iqr_factor)
    rows = moments.deviations if scale is None else moments.deviations * scale
    far_share = 0.25 if settings.iqr_factor >= 1 else 0.75  # the rows beyond Q3, or beyond Q1
    cores = None if settings.literal else Cores.find(rows, distances, is_far, far_share)
    if cores is None:
        return flatnonzero(is_near), exempt, scale
    near, (has_core,) = flatnonzero_and_fetch(is_near, xp.any(cores.is_core))
    if has_core:
        exempt.append(cores.members(rows, flatnonzero(is_far)))
    return near, exempt, scale


@fused
def _has_free_cell(weights: Array, counts: Array) -> Array:
    return row_dots(weights, counts) > 0


def _admit(exempt: list[Array], ordinary: Array, is_boundary: Array, m: int) -> tuple[Array, Array]:
    """All kept rows and their boundary flags, with each exempt set's share of the anchors.

    The boundary test would mark no row without free cells, and every row of a separate group. So
    such rows are marked at the same rate as the other rows of the class.
    """
    xp = namespace(ordinary)
    anchors = ordinary[is_boundary] if xp.any(is_boundary) else ordinary
    rate = anchors.shape[0] / (m - sum(rows.shape[0] for rows in exempt))
    chosen = [anchors]
    for rows in exempt:
        n_rows = rows.shape[0]
        chosen.append(take(rows, spread_sample(rows, n_rows, max(round(rate * n_rows), 1))))
    kept, anchors = xp.sort(concat([ordinary, *exempt])), concat(chosen)
    is_anchor = xp.zeros(m, dtype=xp.bool, device=kept.device)
    put(is_anchor, anchors, xp.ones_like(anchors, dtype=xp.bool))
    return kept, take(is_anchor, kept)
