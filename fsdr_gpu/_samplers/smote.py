"""SMOTE."""

from dataclasses import dataclass

from fsdr_gpu._fitting.dataset import RareClass
from fsdr_gpu._fitting.parameters import Neighbors
from fsdr_gpu._fitting.row_maker import ClassFit
from fsdr_gpu._samplers.base import Sampler, search_attribute
from fsdr_gpu._samplers.neighborhoods import smote_fit


@dataclass(kw_only=True, repr=False, eq=False)
class BaseSMOTE(Sampler):
    """Plain SMOTE, which is also the basis of SMOTENC and RNSMOTE."""

    nn_k_ = search_attribute("k_neighbors")

    k_neighbors: Neighbors = 5

    def _learn(self, rare: RareClass) -> ClassFit:
        return smote_fit(rare, rare.every_row(), self.k_neighbors)


@dataclass(kw_only=True, repr=False, eq=False)
class SMOTE(BaseSMOTE):
    """Put new rows between a random row of the class and one of its nearest neighbours.

    The parameters not listed here are as for `FSDRSMOTE`.

    Parameters
    ----------
    k_neighbors : int or estimator, default=5
        How many of its nearest rows an anchor may move toward. A smaller class uses all it has.
        An estimator with `kneighbors` brings its own metric. It is cloned, and its `n_neighbors`
        counts the row itself. One from cuML is given CuPy arrays.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from fsdr_gpu import SMOTE
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> X_res, y_res = SMOTE(random_state=0).fit_resample(X, y)
    >>> X_res.shape
    (714, 30)
    """
