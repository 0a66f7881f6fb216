"""SVM-SMOTE."""

from typing import Any

from fsdr_gpu._backend.devices import Array, move, namespace
from fsdr_gpu._backend.indexing import take
from fsdr_gpu._samplers.base import Sampler
from fsdr_gpu._samplers.estimators import hand_over, seeded_clone, take_back
from fsdr_gpu._samplers.model import ClassInput, Model
from fsdr_gpu._samplers.neighborhoods import SegmentModel, count_foreign, own_neighbors, whole_class
from fsdr_gpu._tables.dataset import Dataset

# The resolution of the share of new rows that start from support vectors in danger.
SHARE_STEPS = 1000


class SVMSMOTE(Sampler):
    """SMOTE from a class's support vectors: inward from those in danger, outward from the safe.

    A support vector is in danger if at least half of its neighbours are foreign, and is ignored if
    all are. Outward steps can leave the class's range. A class with no usable support vector uses
    all its rows, with a warning.

    The parameters not listed here are as for `FSDRSMOTE`.

    Parameters
    ----------
    k_neighbors : int, default=5
        How many of its nearest rows an anchor may move toward. A smaller class uses all it has.
    m_neighbors : int, default=10
        How many nearest rows, of any class, decide whether a row is in danger.
    svm_estimator : estimator, default=None
        An SVM with a `support_` attribute. None is scikit-learn's `SVC`, which runs on the host.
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

    _needs_other_classes = True

    def __init__(
        self,
        sampling_strategy: Any = "auto",
        *,
        k_neighbors: int = 5,
        m_neighbors: int = 10,
        svm_estimator: Any = None,
        out_step: float = 0.5,
        categorical_features: Any = None,
        copy_binary: bool = True,
        random_state: Any = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.k_neighbors = k_neighbors
        self.m_neighbors = m_neighbors
        self.svm_estimator = svm_estimator
        self.out_step = out_step
        self.categorical_features = categorical_features
        self.copy_binary = copy_binary
        self.random_state = random_state

    def _learn(self, rare: ClassInput) -> Model:
        anchors = self._own_support_vectors(rare)
        xp = namespace(anchors)
        if anchors.shape[0]:
            n_foreign, m = count_foreign(rare, anchors, self.m_neighbors)
            anchors, in_danger = anchors[n_foreign < m], 2 * n_foreign[n_foreign < m] >= m
        if anchors.shape[0] == 0:
            anchors = whole_class(rare, "support vector with a neighbour of its own class")
            return SegmentModel(anchors, own_neighbors(rare, anchors, self.k_neighbors))

        # The two groups split the new rows by a Beta(10, 10) draw, as in imbalanced-learn.
        share = 1 + int(rare.seed.stream(anchors).host.beta(10, 10) * (SHARE_STEPS - 1))
        n_danger = int(xp.count_nonzero(in_danger))
        danger_odds = xp.full_like(anchors, share * max(anchors.shape[0] - n_danger, 1))
        odds = xp.where(in_danger, danger_odds, (SHARE_STEPS - share) * max(n_danger, 1))
        inward = xp.ones_like(anchors, dtype=xp.float32)
        reach = xp.where(in_danger, inward, -float(self.out_step))
        neighbors = own_neighbors(rare, anchors, self.k_neighbors)
        return SegmentModel(anchors, neighbors, odds=odds, reach=reach)

    def _own_support_vectors(self, rare: ClassInput) -> Array:
        """The rows of the class that are support vectors. One SVM serves all classes."""
        assert rare.dataset is not None
        if "support" not in rare.dataset.shared:
            rare.dataset.shared["support"] = self._fit_svm(rare.dataset, rare)
        support, xp = rare.dataset.shared["support"], namespace(rare.indices)
        places = xp.searchsorted(rare.indices, support) % rare.indices.shape[0]
        return move(xp.sort(places[take(rare.indices, places) == support]), rare.geometry.values)

    def _fit_svm(self, dataset: Dataset, rare: ClassInput) -> Array:
        """The input rows that are support vectors, of any class."""
        from sklearn.svm import SVC

        whole = dataset.geometry
        if whole.values.shape[1] == 0:
            return whole.rows[:0]
        svm = seeded_clone(SVC() if self.svm_estimator is None else self.svm_estimator, rare.seed)
        svm.fit(hand_over(whole.in_input_units(), svm), hand_over(dataset.classes, svm))
        if not hasattr(svm, "support_"):
            msg = f"svm_estimator must have support_ once fitted, as SVC does. {svm!r} has none."
            raise TypeError(msg)
        # With several classes, cuML lists a row once for each pair of classes that it supports.
        support = namespace(whole.rows).unique_values(take_back(svm.support_, whole.rows))
        return take(whole.rows, support)
