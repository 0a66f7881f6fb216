"""Stages 1 and 2 together, with the rows that the rules for real tables exempt from them."""

import math
from dataclasses import dataclass

from fsdr_gpu._algorithm.boundary import boundary_mask
from fsdr_gpu._algorithm.distant_groups import distant_rows
from fsdr_gpu._algorithm.moments import Moments
from fsdr_gpu._algorithm.noise import distances_to_mean, split_at_fence
from fsdr_gpu._algorithm.subgroups import Cores
from fsdr_gpu._backend.devices import Array, arange, namespace
from fsdr_gpu._backend.fusion import fused
from fsdr_gpu._backend.indexing import concat, flatnonzero, put, spread_sample, take
from fsdr_gpu._backend.reductions import row_dots
from fsdr_gpu._backend.transfers import flatnonzero_and_fetch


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


class KeptRows:
    """The rows of a class that are not noise, and which of them are on the boundary.

    The boundary test runs on the *ordinary* rows. Each *exempt* set is marked at their rate.
    """

    def __init__(self, cells: ClassCells, settings: Settings) -> None:
        self._cells, self._std_factor = cells, settings.std_factor
        self._ordinary, self._exempt, self.scale = _filter_noise(cells, settings)
        self._mark_boundary()

    @property
    def all_ordinary(self) -> bool:
        """Whether `moments` are those of `free`."""
        return not self._exempt

    def exempt_distant_groups(self) -> bool:
        """Mark the boundary again if a distant group has distorted it, and say whether one has."""
        if (is_distant := distant_rows(self.moments, self._stands_out, self.scale)) is None:
            return False
        self._exempt.append(self._ordinary[is_distant])
        self._ordinary = self._ordinary[~is_distant]
        self._mark_boundary()
        return True

    def _mark_boundary(self) -> None:
        cells = self._cells
        self.rows, self.free = self._ordinary, take(cells.free, self._ordinary)
        self.moments = Moments.of(self.free, has_gaps=cells.has_gaps)
        self.is_boundary = self._stands_out = boundary_mask(
            self.moments, std_factor=self._std_factor
        )
        if self._exempt:
            m = cells.free.shape[0]
            self.rows, self.is_boundary = _admit(self._exempt, self._ordinary, self._stands_out, m)
            self.free = take(cells.free, self.rows)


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
