"""SMOTE."""

from typing import Any

from fsdr_gpu._samplers.base import Sampler
from fsdr_gpu._samplers.model import ClassInput, Model
from fsdr_gpu._samplers.neighborhoods import SegmentModel, every_row, own_neighbors


class BaseSMOTE(Sampler):
    """Plain SMOTE, which is also the first step of the samplers that clean their output."""

    def __init__(
        self,
        sampling_strategy: Any = "auto",
        *,
        k_neighbors: int = 5,
        categorical_features: Any = None,
        copy_binary: bool = True,
        random_state: Any = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.k_neighbors = k_neighbors
        self.categorical_features = categorical_features
        self.copy_binary = copy_binary
        self.random_state = random_state

    def _learn(self, rare: ClassInput) -> Model:
        anchors = every_row(rare)
        return SegmentModel(anchors, own_neighbors(rare, anchors, self.k_neighbors))


class SMOTE(BaseSMOTE):
    """Put new rows between a random row of the class and one of its nearest neighbours.

    The parameters not listed here are as for `FSDRSMOTE`.

    Parameters
    ----------
    k_neighbors : int, default=5
        How many of its nearest rows an anchor may move toward. A smaller class uses all it has.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from fsdr_gpu import SMOTE
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> X_res, y_res = SMOTE(random_state=0).fit_resample(X, y)
    >>> X_res.shape
    (714, 30)
    """
