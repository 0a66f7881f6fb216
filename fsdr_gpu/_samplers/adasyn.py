"""ADASYN."""

from typing import Any

from fsdr_gpu._backend.indexing import flatnonzero, take
from fsdr_gpu._samplers.base import Sampler
from fsdr_gpu._samplers.model import ClassInput, Model
from fsdr_gpu._samplers.neighborhoods import (
    SegmentModel,
    count_foreign,
    every_row,
    own_neighbors,
    whole_class,
)


class ADASYN(Sampler):
    """SMOTE that favours hard rows, in proportion to how many of their neighbours are foreign.

    A class with no hard row uses all its rows, with a warning.

    The parameters not listed here are as for `FSDRSMOTE`.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many nearest rows of any class measure a row's hardness, and how many of its own class
        it may move toward.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from fsdr_gpu import ADASYN
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> X_res, y_res = ADASYN(random_state=0).fit_resample(X, y)
    >>> X_res.shape
    (714, 30)
    """

    _needs_other_classes = True

    def __init__(
        self,
        sampling_strategy: Any = "auto",
        *,
        n_neighbors: int = 5,
        categorical_features: Any = None,
        copy_binary: bool = True,
        random_state: Any = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.n_neighbors = n_neighbors
        self.categorical_features = categorical_features
        self.copy_binary = copy_binary
        self.random_state = random_state

    def _learn(self, rare: ClassInput) -> Model:
        n_foreign, _ = count_foreign(rare, every_row(rare), self.n_neighbors)
        anchors = flatnonzero(n_foreign > 0)
        odds = take(n_foreign, anchors)
        if anchors.shape[0] == 0:
            anchors, odds = whole_class(rare, "row with a neighbour of another class"), None
        return SegmentModel(anchors, own_neighbors(rare, anchors, self.n_neighbors), odds=odds)
