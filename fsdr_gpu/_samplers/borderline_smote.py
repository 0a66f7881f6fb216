"""Borderline-SMOTE."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Annotated

from fsdr_gpu._array.devices import Array, move, namespace
from fsdr_gpu._array.indexing import flatnonzero, take
from fsdr_gpu._fitting.dataset import Dataset, RareClass
from fsdr_gpu._fitting.parameters import Neighbors, one_of
from fsdr_gpu._fitting.row_maker import ClassFit
from fsdr_gpu._samplers.base import Sampler, search_attribute
from fsdr_gpu._samplers.neighborhoods import (
    count_foreign,
    segment_fit,
    smote_fit,
    surroundings,
    whole_class,
)


@dataclass(kw_only=True, repr=False, eq=False)
class BorderlineSMOTE(Sampler):
    """SMOTE from the rows in danger: at least half, but not all, of their neighbours are foreign.

    A class with no such row uses all its rows, with a warning.

    The parameters not listed here are as for `FSDRSMOTE`.

    Parameters
    ----------
    k_neighbors : int or estimator, default=5
        As for `SMOTE`.
    m_neighbors : int or estimator, default=10
        How many nearest rows, of any class, decide whether a row is in danger.
    kind : "borderline-1" or "borderline-2", default="borderline-1"
        The first moves toward neighbours of the same class. The second moves toward neighbours of
        any class, but less than halfway to a foreign one, so it can leave the class's range.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from fsdr_gpu import BorderlineSMOTE
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> X_res, y_res = BorderlineSMOTE(random_state=0).fit_resample(X, y)
    >>> X_res.shape
    (714, 30)
    """

    _searches_table = True
    nn_k_ = search_attribute("k_neighbors")
    nn_m_ = search_attribute("m_neighbors")

    k_neighbors: Neighbors = 5
    m_neighbors: Neighbors = 10
    kind: Annotated[str, one_of("borderline-1", "borderline-2")] = "borderline-1"

    @property
    def in_danger_indices(self) -> dict[Hashable, Array]:
        """For each class that gets new rows, its input rows that are in danger."""
        state = self._last_fit()
        return {
            label: model.anchor_indices[: 0 if state.makers[label].fit.is_fallback else None]
            for label, model in state.class_models.items()
        }

    def _learn_together(self, classes: Sequence[RareClass], dataset: Dataset) -> list[ClassFit]:
        around = surroundings(dataset, [rare.indices for rare in classes], self.m_neighbors)
        danger = [_in_danger(rare, near[1]) for rare, near in zip(classes, around, strict=True)]
        anchors = [
            rows if rows.shape[0] else whole_class(rare, "borderline row")
            for rare, rows in zip(classes, danger, strict=True)
        ]
        pairs = list(zip(classes, anchors, strict=True))
        fits: list[ClassFit]
        if self.kind == "borderline-1":
            fits = [smote_fit(rare, at, self.k_neighbors) for rare, at in pairs]
        else:
            rows = [take(rare.indices, move(at, rare.indices)) for rare, at in pairs]
            found = zip(pairs, surroundings(dataset, rows, self.k_neighbors), strict=True)
            fits = [_toward_any_class(dataset, *pair, *near) for pair, near in found]
        for fit, rows in zip(fits, danger, strict=True):
            fit.is_fallback = rows.shape[0] == 0
        return fits


def _in_danger(rare: RareClass, is_foreign: Array) -> Array:
    n_foreign, m = count_foreign(rare, is_foreign), is_foreign.shape[1]
    return flatnonzero((2 * n_foreign >= m) & (n_foreign < m))


def _toward_any_class(
    dataset: Dataset, rare: RareClass, anchors: Array, found: Array, is_foreign: Array
) -> ClassFit:
    """Neighbours of other classes become the fit's `foreign_rows`."""
    xp, whole, n_own = namespace(found), dataset.geometry, rare.table.n_rows
    foreign = xp.sort(xp.unique_values(found[is_foreign]))
    neighbors = xp.where(
        is_foreign,
        n_own + xp.searchsorted(foreign, found),
        xp.searchsorted(rare.indices, take(whole.rows, found)),
    )
    fit = segment_fit(anchors, move(neighbors, anchors), first_foreign=n_own)
    fit.foreign_rows = whole.seen_from(rare.geometry, foreign)
    fit.foreign_indices = take(whole.rows, foreign)
    return fit
