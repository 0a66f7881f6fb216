"""FSDR-SMOTE for one class: lines 2-15 of Algorithm 1 of Zhang, Deng and Wei (2024)."""

from collections.abc import Callable
from dataclasses import dataclass

from fsdr_gpu._algorithm.clusters import Clusters, Labelling
from fsdr_gpu._algorithm.distant_groups import MOST_BOUNDARY_SHARE
from fsdr_gpu._algorithm.kept_rows import ClassCells, KeptRows, Settings
from fsdr_gpu._algorithm.moments import Moments, typical_row
from fsdr_gpu._backend.cells import fill_nan
from fsdr_gpu._backend.devices import Array
from fsdr_gpu._backend.groups import Offsets
from fsdr_gpu._backend.indexing import take

# Takes the kept rows, the same rows centred and scaled, and whether they were scaled.
Clustering = Callable[[Array, Array, bool], Labelling]


@dataclass
class RowRoles:
    """Which rows of a class are kept, and how those are clustered."""

    n_rows: int
    kept: Array  # the rows that are not noise, ascending; the other fields number rows among them
    clusters: Clusters
    centres: Array  # the mean of each cluster
    free_centres: Array  # the mean of its free cells, which new rows move toward; NaN if none
    offsets: Offsets  # of each row from its centre, in the units of distance


def assign_roles(cells: ClassCells, cluster: Clustering, settings: Settings) -> RowRoles:
    """Filter the noise, find the boundary, and cluster."""
    kept = KeptRows(cells, settings)
    typical, scale = kept.moments.mean if cells.has_gaps else None, kept.scale

    # From here on a copied cell keeps its value, and a missing one stands at the mean.
    has_copies = cells.free is not cells.values
    X = take(cells.values, kept.rows) if has_copies else kept.free
    if settings.standardize and has_copies:
        scale = Moments.of(cells.values, has_gaps=cells.has_missing).unit_scale()
    is_measured = kept.all_ordinary and not has_copies
    mean = None
    if cells.has_missing:
        mean = typical if is_measured else Moments.of(X, has_gaps=True).mean
    filled = X if mean is None else fill_nan(X, mean)
    centred = kept.moments.deviations if is_measured else filled - typical_row(filled)
    centred = centred if scale is None else centred * scale

    labelling = cluster(filled, centred, scale is not None)
    clusters = Clusters.of(labelling, centred, kept.is_boundary)
    # Only with the clusters does the count of boundary rows reach the host.
    may_be_distorted = clusters.anchors.shape[0] < MOST_BOUNDARY_SHARE * kept.rows.shape[0]
    if may_be_distorted and not settings.literal and kept.exempt_distant_groups():
        clusters = Clusters.of(labelling, centred, kept.is_boundary)

    free_centres = clusters.means(kept.free, typical)
    centres = clusters.means(X, mean) if has_copies else free_centres
    centres = centres if mean is None else fill_nan(centres, mean)
    offsets = Offsets.of(filled, centres, clusters.labels, scale)
    return RowRoles(cells.free.shape[0], kept.rows, clusters, centres, free_centres, offsets)
