"""RN-SMOTE."""

import math
import warnings
from typing import Any

import numpy as np

from fsdr_gpu._algorithm.neighbors import nearest_neighbors
from fsdr_gpu._backend.devices import Array, arange, namespace, to_host
from fsdr_gpu._backend.indexing import flatnonzero, take
from fsdr_gpu._backend.reductions import squared_norms
from fsdr_gpu._samplers.estimators import cluster_labels, seeded_clone
from fsdr_gpu._samplers.lineage import Recipe
from fsdr_gpu._samplers.rare_class import CLEAN, RareClass
from fsdr_gpu._samplers.smote import BaseSMOTE
from fsdr_gpu._tables.dataset import Dataset
from fsdr_gpu._tables.render import NewRows
from fsdr_gpu._tables.table_geometry import TableGeometry

# The radius is read off the distances of about this many rows.
RADIUS_SAMPLE = 2000


class RNSMOTE(BaseSMOTE):
    """SMOTE, then DBSCAN removes each grown class's noise, and SMOTE makes up for the loss.

    Input rows of those classes can be removed; `sample_indices_` shows which remain. The second
    SMOTE draws on the remaining input rows alone, so every new row has real parents.

    The parameters not listed here are as for `FSDRSMOTE`.

    Parameters
    ----------
    k_neighbors : int, default=5
        How many of its nearest rows an anchor may move toward. A smaller class uses all it has.
    dbscan_estimator : estimator, default=None
        A clusterer that labels noise -1. None is scikit-learn's `DBSCAN`, which runs on the host,
        with `min_samples` of ln(rows) and `eps` at the knee of the rows' sorted distances to that
        many neighbours.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from fsdr_gpu import RNSMOTE
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> X_res, y_res = RNSMOTE(random_state=0).fit_resample(X, y)
    >>> X_res.shape
    (714, 30)
    """

    _needs_other_classes = True
    _removes_new_rows = True

    def __init__(
        self,
        sampling_strategy: Any = "auto",
        *,
        k_neighbors: int = 5,
        dbscan_estimator: Any = None,
        categorical_features: Any = None,
        copy_binary: bool = True,
        random_state: Any = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.k_neighbors = k_neighbors
        self.dbscan_estimator = dbscan_estimator
        self.categorical_features = categorical_features
        self.copy_binary = copy_binary
        self.random_state = random_state

    def _write_recipe(self, dataset: Dataset) -> Recipe:
        recipe = Recipe(dataset.table.n_rows, dataset.table.like, dataset.table.home)
        for label, rare in self._classes.items():
            first_pass = rare.new_rows(self.sampling_strategy_[label])
            is_noise, n_own = self._noise_mask(rare, first_pass, dataset), rare.parents.n_rows
            recipe.removed.append(recipe.n_rows + flatnonzero(is_noise[n_own:]))
            recipe.removed.append(rare.indices[is_noise[:n_own]])
            recipe.additions.append((rare, first_pass))
            if n_noise := flatnonzero(is_noise).shape[0]:
                clean = rare.indices[~is_noise[:n_own]]
                parents, seed = dataset.table.take(clean), rare.seed.child(CLEAN)
                again = self._fit_class(label, parents, clean, dataset.is_categorical, seed)
                recipe.additions.append((again, again.new_rows(n_noise)))
                self.sampling_strategy_[label] += n_own - clean.shape[0]
        return recipe

    def _noise_mask(self, rare: RareClass, new: NewRows, dataset: Dataset) -> Array:
        """Flag the noise among a class's rows followed by its new rows."""
        grown = rare.parents.extended([new])
        xp = namespace(grown.like)
        nothing = xp.zeros(grown.n_rows, dtype=xp.bool, device=grown.like.device)
        if rare.renderer.only_copies:
            return nothing
        rows = TableGeometry.of_blocks(grown, dataset.is_categorical).values
        dbscan = _default_dbscan(rows) if self.dbscan_estimator is None else self.dbscan_estimator
        is_noise = cluster_labels(seeded_clone(dbscan, rare.seed.child(CLEAN)), rows) == -1
        if xp.all(is_noise[: rare.parents.n_rows]):
            msg = f"DBSCAN calls every input row of class {rare.label!r} noise, so none is removed."
            warnings.warn(msg, UserWarning, stacklevel=4)
            return nothing
        return is_noise


def _default_dbscan(rows: Array) -> Any:
    from sklearn.cluster import DBSCAN

    n_rows = rows.shape[0]
    min_samples = max(round(math.log(n_rows)), 2)
    sample = arange(n_rows, rows)[:: max(n_rows // RADIUS_SAMPLE, 1)]
    farthest = nearest_neighbors(rows, sample, min_samples - 1)[:, -1]
    reaches = np.sort(np.sqrt(to_host(squared_norms(take(rows, farthest) - take(rows, sample)))))
    # The knee is where the sorted curve lies farthest below the line between its ends. Searching
    # its upper half keeps a curve that has no knee from making most rows noise.
    sag = np.linspace(reaches[0], reaches[-1], len(reaches)) - reaches
    middle = len(reaches) // 2
    eps = float(reaches[middle + np.argmax(sag[middle:])]) * (1 + 1e-4)
    return DBSCAN(eps=max(eps, 1e-30), min_samples=min_samples)
