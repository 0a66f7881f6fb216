"""SVM-SMOTE."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from fsdr_gpu._array.devices import Array, as_scalar, move, namespace
from fsdr_gpu._array.estimators import call_freely, hand_over, take_back, without_rows
from fsdr_gpu._array.indexing import take
from fsdr_gpu._array.random import Seed
from fsdr_gpu._fitting.dataset import FIT, Dataset, RareClass
from fsdr_gpu._fitting.parameters import NONE, Factor, Neighbors, estimator_with, seeded_clone
from fsdr_gpu._fitting.row_maker import ClassFit
from fsdr_gpu._samplers.base import Sampler, search_attribute
from fsdr_gpu._samplers.neighborhoods import count_foreign, smote_fit, surroundings, whole_class

# The share of new rows that start from support vectors in danger is a whole number of thousandths.
SHARE_STEPS = 1000


@dataclass(kw_only=True, repr=False, eq=False)
class SVMSMOTE(Sampler):
    """SMOTE from a class's support vectors: inward from those in danger, outward from the safe.

    A support vector is in danger if at least half of its neighbours are foreign, and is ignored if
    all are. Outward steps can leave the class's range. A class with no usable support vector uses
    all its rows, with a warning.

    The parameters not listed here are as for `FSDRSMOTE`.

    Parameters
    ----------
    k_neighbors : int or estimator, default=5
        As for `SMOTE`.
    m_neighbors : int or estimator, default=10
        How many nearest rows, of any class, decide whether a row is in danger.
    svm_estimator : estimator, default=None
        An SVM with a `support_` attribute. None is scikit-learn's `SVC`, which runs on the host.
        Its `class_weight` is keyed by the labels of y.
    out_step : float, default=0.5
        The longest outward step, as a share of the distance to the neighbour.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from fsdr_gpu import SVMSMOTE
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> X_res, y_res = SVMSMOTE(random_state=0).fit_resample(X, y)
    >>> X_res.shape
    (714, 30)
    """

    _searches_table = True
    nn_k_ = search_attribute("k_neighbors")
    nn_m_ = search_attribute("m_neighbors")

    k_neighbors: Neighbors = 5
    m_neighbors: Neighbors = 10
    svm_estimator: Annotated[Any, NONE | estimator_with("fit")] = None
    out_step: Factor = 0.5

    @property
    def svm_estimator_(self) -> Any:
        """The SVM, fitted on the numeric columns, with the classes numbered from 0."""
        return self._last_fit().estimator("svm_estimator_")

    def _learn_together(self, classes: Sequence[RareClass], dataset: Dataset) -> list[ClassFit]:
        support, svm = self._support_vectors(dataset, classes[0].seed.child(FIT))
        own = [_places_among(rare.indices, support) for rare in classes]
        rows = [take(rare.indices, places) for rare, places in zip(classes, own, strict=True)]
        masks = [is_foreign for _, is_foreign in surroundings(dataset, rows, self.m_neighbors)]
        fits = list(map(self._around_support_vectors, classes, own, masks))
        for fit in fits:
            fit.learned = svm
        return fits

    def _around_support_vectors(
        self, rare: RareClass, support: Array, is_foreign: Array
    ) -> ClassFit:
        n_foreign, m = count_foreign(rare, is_foreign), is_foreign.shape[1]
        xp, is_usable = namespace(n_foreign), n_foreign < m
        anchors, in_danger = move(support, n_foreign)[is_usable], 2 * n_foreign[is_usable] >= m
        if anchors.shape[0] == 0:
            anchors = whole_class(rare, "support vector with a neighbour of its own class")
            return smote_fit(rare, anchors, self.k_neighbors)

        # The two groups split the new rows by a Beta(10, 10) draw, as in imbalanced-learn.
        share = 1 + int(rare.seed.child(FIT).stream(anchors).host.beta(10, 10) * (SHARE_STEPS - 1))
        n_danger = int(xp.count_nonzero(in_danger))
        danger_odds = xp.full_like(anchors, share * max(anchors.shape[0] - n_danger, 1))
        odds = xp.where(in_danger, danger_odds, (SHARE_STEPS - share) * max(n_danger, 1))
        inward = xp.ones_like(anchors, dtype=xp.float32)
        reach = xp.where(in_danger, inward, -float(self.out_step))
        return smote_fit(rare, anchors, self.k_neighbors, odds=odds, reach=reach)

    def _support_vectors(self, dataset: Dataset, seed: Seed) -> tuple[Array, Any]:
        """The input rows that are support vectors, of any class, and the SVM."""
        from sklearn.svm import SVC

        whole = dataset.geometry
        if whole.values.shape[1] == 0:
            return whole.rows[:0], None
        svm = seeded_clone(SVC() if self.svm_estimator is None else self.svm_estimator, seed)
        _number_class_weights(svm, list(dataset.classes.counts))
        data = hand_over(whole.in_input_units(), svm), hand_over(dataset.class_numbers, svm)
        if self.svm_estimator is None:  # our own choice of SVM must not vary with the thread count
            svm.fit(*data)
        else:
            call_freely(svm.fit, *data)
        if not hasattr(svm, "support_"):
            msg = f"svm_estimator must have support_ once fitted, as SVC does. {svm!r} has none."
            raise TypeError(msg)
        # With several classes, cuML lists a row once for each pair of classes that it supports.
        support = namespace(whole.rows).unique_values(take_back(svm.support_, whole.rows))
        return take(whole.rows, support), without_rows(svm, data[0])


def _number_class_weights(svm: Any, labels: list[Hashable]) -> None:
    """Key the SVM's `class_weight` by each label's place in `labels`, which is the y it gets."""
    params = svm.get_params() if hasattr(svm, "get_params") else {}
    for name, weights in params.items():
        if name.rpartition("__")[2] != "class_weight" or not isinstance(weights, Mapping):
            continue
        weights = {as_scalar(label): weight for label, weight in weights.items()}
        # As in scikit-learn, spare labels are harmless if every class has a weight.
        if (unknown := weights.keys() - set(labels)) and not weights.keys() >= set(labels):
            msg = (
                f"The class_weight of svm_estimator names {sorted(unknown, key=repr)}, but y has "
                f"only {labels}. Key it by the labels of y."
            )
            raise ValueError(msg)
        numbered = {place: weights.get(label, 1.0) for place, label in enumerate(labels)}
        svm.set_params(**{name: numbered})


def _places_among(indices: Array, wanted: Array) -> Array:
    """The places in the ascending `indices` that hold one of `wanted`."""
    xp = namespace(indices)
    places = xp.searchsorted(indices, wanted) % indices.shape[0]
    return xp.sort(places[take(indices, places) == wanted])
