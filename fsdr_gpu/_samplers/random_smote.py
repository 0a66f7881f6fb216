"""Random-SMOTE."""

from dataclasses import dataclass

from fsdr_gpu._fitting.dataset import RareClass
from fsdr_gpu._fitting.row_maker import ClassFit
from fsdr_gpu._rows.plans import RandomTrianglePlanner
from fsdr_gpu._samplers.base import Sampler
from fsdr_gpu._samplers.neighborhoods import NeighborFit


@dataclass(kw_only=True, repr=False, eq=False)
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

    def _learn(self, rare: RareClass) -> ClassFit:
        rows = rare.every_row()
        return NeighborFit(RandomTrianglePlanner.of(rows), rows)
