"""ADASYN."""

from collections.abc import Sequence
from dataclasses import dataclass

from fsdr_gpu._array.devices import Array
from fsdr_gpu._array.indexing import flatnonzero, take
from fsdr_gpu._fitting.dataset import Dataset, RareClass
from fsdr_gpu._fitting.parameters import Neighbors
from fsdr_gpu._fitting.row_maker import ClassFit
from fsdr_gpu._samplers.base import Sampler, search_attribute
from fsdr_gpu._samplers.neighborhoods import count_foreign, smote_fit, surroundings, whole_class


@dataclass(kw_only=True, repr=False, eq=False)
class ADASYN(Sampler):
    """SMOTE that favours hard rows, in proportion to how many of their neighbours are foreign.

    A class with no hard row uses all its rows, with a warning.

    The parameters not listed here are as for `FSDRSMOTE`.

    Parameters
    ----------
    n_neighbors : int or estimator, default=5
        How many nearest rows of any class measure a row's hardness, and how many of its own class
        it may move toward. An estimator is as for `SMOTE`.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from fsdr_gpu import ADASYN
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> X_res, y_res = ADASYN(random_state=0).fit_resample(X, y)
    >>> X_res.shape
    (714, 30)
    """

    _searches_table = True
    nn_ = search_attribute("n_neighbors")

    n_neighbors: Neighbors = 5

    def _learn_together(self, classes: Sequence[RareClass], dataset: Dataset) -> list[ClassFit]:
        around = surroundings(dataset, [rare.indices for rare in classes], self.n_neighbors)
        pairs = zip(classes, around, strict=True)
        return [self._favour_hard_rows(rare, is_foreign) for rare, (_, is_foreign) in pairs]

    def _favour_hard_rows(self, rare: RareClass, is_foreign: Array) -> ClassFit:
        n_foreign = count_foreign(rare, is_foreign)
        anchors = flatnonzero(n_foreign > 0)
        odds = take(n_foreign, anchors)
        if anchors.shape[0] == 0:
            anchors, odds = whole_class(rare, "row with a neighbour of another class"), None
        return smote_fit(rare, anchors, self.n_neighbors, odds=odds)
