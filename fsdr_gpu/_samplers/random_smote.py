"""Random-SMOTE."""

from collections.abc import Callable
from typing import Any

from fsdr_gpu._algorithm.segments import RandomTrianglePlanner
from fsdr_gpu._backend.devices import Array, namespace
from fsdr_gpu._backend.random import Stream
from fsdr_gpu._samplers.base import Sampler
from fsdr_gpu._samplers.model import ClassInput, Model
from fsdr_gpu._samplers.neighborhoods import NeighborModel, every_row, shares


class RandomSMOTE(Sampler):
    """Put new rows in the triangle of three random rows of the class.

    It searches for no neighbours, so it is fast, and it fills the gaps between separate groups.

    Its parameters are as for `FSDRSMOTE`.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from fsdr_gpu import RandomSMOTE
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> X_res, y_res = RandomSMOTE(random_state=0).fit_resample(X, y)
    >>> X_res.shape
    (714, 30)
    """

    def __init__(
        self,
        sampling_strategy: Any = "auto",
        *,
        categorical_features: Any = None,
        copy_binary: bool = True,
        random_state: Any = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.categorical_features = categorical_features
        self.copy_binary = copy_binary
        self.random_state = random_state

    def _learn(self, rare: ClassInput) -> Model:
        return _AnyThreeRows(every_row(rare))


class _AnyThreeRows(Model):
    def __init__(self, rows: Array) -> None:
        self.rows = rows

    def planner(self, n_rows: int, stream: Stream) -> RandomTrianglePlanner:
        return RandomTrianglePlanner(self.rows)

    def report(
        self, input_rows: Callable[[Array], Array], export: Callable[[Array], Array], n_columns: int
    ) -> NeighborModel:
        weights = shares(namespace(self.rows).ones_like(self.rows))
        return NeighborModel(input_rows(self.rows), export(weights), None)
