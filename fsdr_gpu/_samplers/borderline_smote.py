"""Borderline-SMOTE."""

from typing import Any, Literal

from fsdr_gpu._backend.devices import Array, move, namespace
from fsdr_gpu._backend.indexing import flatnonzero, take
from fsdr_gpu._samplers.base import Sampler
from fsdr_gpu._samplers.model import ClassInput, Model
from fsdr_gpu._samplers.neighborhoods import (
    SegmentModel,
    count_foreign,
    every_row,
    own_neighbors,
    surroundings,
    whole_class,
)


class BorderlineSMOTE(Sampler):
    """SMOTE from the rows in danger: at least half, but not all, of their neighbours are foreign.

    A class with no such row uses all its rows, with a warning.

    The parameters not listed here are as for `FSDRSMOTE`.

    Parameters
    ----------
    k_neighbors : int, default=5
        How many of its nearest rows an anchor may move toward. A smaller class uses all it has.
    m_neighbors : int, default=10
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

    _needs_other_classes = True

    def __init__(
        self,
        sampling_strategy: Any = "auto",
        *,
        k_neighbors: int = 5,
        m_neighbors: int = 10,
        kind: Literal["borderline-1", "borderline-2"] = "borderline-1",
        categorical_features: Any = None,
        copy_binary: bool = True,
        random_state: Any = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.k_neighbors = k_neighbors
        self.m_neighbors = m_neighbors
        self.kind = kind
        self.categorical_features = categorical_features
        self.copy_binary = copy_binary
        self.random_state = random_state

    def _learn(self, rare: ClassInput) -> Model:
        n_foreign, m = count_foreign(rare, every_row(rare), self.m_neighbors)
        anchors = flatnonzero((2 * n_foreign >= m) & (n_foreign < m))
        if anchors.shape[0] == 0:
            anchors = whole_class(rare, "borderline row")
        if self.kind == "borderline-1":
            return SegmentModel(anchors, own_neighbors(rare, anchors, self.k_neighbors))
        return self._toward_any_class(rare, anchors)

    def _toward_any_class(self, rare: ClassInput, anchors: Array) -> Model:
        """Foreign neighbours become the model's extra points."""
        assert rare.dataset is not None
        whole, n_own = rare.dataset.geometry, rare.indices.shape[0]
        found, is_foreign = surroundings(rare, anchors, self.k_neighbors)
        xp, is_foreign = namespace(found), move(is_foreign, found)
        foreign = xp.sort(xp.unique_values(found[is_foreign]))
        neighbors = xp.where(
            is_foreign,
            n_own + xp.searchsorted(foreign, found),
            xp.searchsorted(rare.indices, take(whole.rows, found)),
        )
        model = SegmentModel(anchors, move(neighbors, anchors), first_foreign=n_own)
        model.extra_points = whole.seen_from(rare.geometry, foreign)
        model.extra_rows = take(whole.rows, foreign)
        return model
