"""RN-SMOTE."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from fsdr_gpu._array.devices import Array, HostArray, arange, namespace, to_host
from fsdr_gpu._array.estimators import cluster_labels
from fsdr_gpu._array.indexing import flatnonzero, take
from fsdr_gpu._columns.whole_table import TableGeometry
from fsdr_gpu._fitting.dataset import CLEAN, Dataset
from fsdr_gpu._fitting.parameters import NONE, estimator_with, seeded_clone
from fsdr_gpu._fitting.row_maker import RowMaker
from fsdr_gpu._fitting.state import FitState, Lineage
from fsdr_gpu._neighbors.metric import MetricSpace
from fsdr_gpu._neighbors.search import nearest_neighbors
from fsdr_gpu._rows.writer import NewRows
from fsdr_gpu._samplers.smote import BaseSMOTE

# The radius is read off the distances of about this many rows.
RADIUS_SAMPLE = 2000


@dataclass(kw_only=True, repr=False, eq=False)
class RNSMOTE(BaseSMOTE):
    """SMOTE, then DBSCAN removes each grown class's noise, and SMOTE makes up for the loss.

    Input rows of those classes can be removed; `sample_indices_` shows which remain. The second
    SMOTE draws on the remaining input rows alone, so every new row has real parents.

    The parameters not listed here are as for `FSDRSMOTE`.

    Parameters
    ----------
    k_neighbors : int or estimator, default=5
        As for `SMOTE`.
    dbscan_estimator : estimator, default=None
        A clusterer that labels noise -1. None finds, on the device of X, the noise of DBSCAN with
        `min_samples` of ln(rows) and `eps` at the knee of the rows' sorted distances to that many
        neighbours. Only numeric columns count, so no row is noise for having a rare category.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from fsdr_gpu import RNSMOTE
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> X_res, y_res = RNSMOTE(random_state=0).fit_resample(X, y)
    >>> X_res.shape
    (714, 30)
    """

    _cleans_output = True

    dbscan_estimator: Annotated[Any, NONE | estimator_with("fit_predict")] = None

    def _plan(self, dataset: Dataset, state: FitState, lineage: Lineage) -> None:
        for label, maker in state.makers.items():
            rare, first_pass = maker.rare, maker.new_rows(state.counts[label])
            is_noise, n_own = self._noise_mask(maker, first_pass, dataset), rare.table.n_rows
            lineage.removed.append(lineage.n_rows + flatnonzero(is_noise[n_own:]))
            lineage.removed.append(rare.indices[is_noise[:n_own]])
            lineage.additions.append((maker, first_pass))
            if n_noise := flatnonzero(is_noise).shape[0]:
                rows = rare.indices[~is_noise[:n_own]]
                seed = rare.seed.child(CLEAN, int(rows[0]))
                table = dataset.table.take(rows)
                clean = replace(rare, table=table, indices=rows, seed=seed, warnings={})
                (refill,) = self._fit_classes([clean])
                lineage.additions.append((refill, refill.new_rows(n_noise)))
                state.counts[label] += n_own - clean.table.n_rows

    def _noise_mask(self, maker: RowMaker, new: NewRows, dataset: Dataset) -> Array:
        """Flag the noise among a class's rows followed by its new rows."""
        rare = maker.rare
        grown = rare.table.extended([new])
        xp = namespace(grown.work_device)
        nothing = xp.zeros(grown.n_rows, dtype=xp.bool, device=grown.work_device.device)
        if maker.writer.only_copies:
            return nothing
        rows = TableGeometry.of(grown, dataset.is_categorical).values
        if self.dbscan_estimator is None:
            is_noise = dbscan_noise(rows)
        else:
            dbscan = seeded_clone(self.dbscan_estimator, rare.seed.child(CLEAN))
            is_noise = cluster_labels(dbscan, rows) == -1
        if xp.all(is_noise[: rare.table.n_rows]):
            msg = f"DBSCAN calls every input row of class {rare.label!r} noise, so none is removed."
            rare.warnings["all noise"] = msg
            return nothing
        return is_noise


def dbscan_noise(rows: Array) -> Array:
    """Flag DBSCAN's noise among two or more rows, with `min_samples` of ln(rows).

    `eps` is the knee of the rows' sorted distances to that many neighbours.
    """
    space = MetricSpace(rows)
    xp, n_rows = namespace(space.dense), space.n_rows
    min_samples, every_row = max(round(math.log(n_rows)), 2), arange(n_rows, space.dense)
    neighbors = nearest_neighbors(space, every_row, min_samples - 1)  # a row is its own sample too
    distances = space.distances(every_row, neighbors)
    reaches = np.sqrt(to_host(distances[:: max(n_rows // RADIUS_SAMPLE, 1), -1]))
    is_within = distances <= knee_radius(reaches) ** 2
    is_core = is_within[:, -1]
    # Any other row has so few rows within `eps` that its neighbours include them all.
    return ~(is_core | xp.any(is_within & take(is_core, neighbors), axis=1))


def knee_radius(reaches: HostArray) -> float:
    """The knee of the sorted `reaches`, where they sag farthest below the line between their ends.

    Only the upper half is searched. Otherwise a curve with no knee could make most rows noise.
    """
    reaches, middle = np.sort(reaches), len(reaches) // 2
    sag = np.linspace(reaches[0], reaches[-1], len(reaches)) - reaches
    return float(reaches[middle + np.argmax(sag[middle:])]) * (1 + 1e-4)
