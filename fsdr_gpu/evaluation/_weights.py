"""The baseline that weighs each class equally and adds no rows."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import has_fit_parameter

from fsdr_gpu._backend.devices import move
from fsdr_gpu._classifier.containers import host_array
from fsdr_gpu._containers.reading import read_table


def with_class_weights(estimator: Any) -> Any:
    """A copy of `estimator` that weighs the classes equally; None if it takes no weights."""
    parameters = estimator.get_params()
    if names := [name for name in parameters if name.rpartition("__")[2] == "class_weight"]:
        return clone(estimator).set_params(**dict.fromkeys(names, "balanced"))
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        weighted = with_class_weights(last)
        return None if weighted is None else clone(estimator).set_params(**{name: weighted})
    # An ensemble hands the weights on, so the classifiers inside it must take them too.
    parts = [estimator, *(part for part in parameters.values() if hasattr(part, "predict"))]
    takes_weights = all(has_fit_parameter(part, "sample_weight") for part in parts)
    return BalancedBySampleWeight(estimator) if takes_weights else None


def _estimator_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


class BalancedBySampleWeight(ClassifierMixin, BaseEstimator):
    """`class_weight="balanced"` for a classifier that has only `sample_weight`."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Scale the rows' weights so that each class has the same total."""
        _, classes = np.unique(host_array(y), return_inverse=True)
        weights = np.ones(len(classes))
        if sample_weight is not None:
            weights *= host_array(sample_weight)
        totals = np.bincount(classes, weights)
        weights *= totals.mean() / np.where(totals > 0, totals, 1)[classes]
        weights = move(weights, read_table(X).user_device)
        self.estimator_ = clone(self.estimator).fit(X, y, sample_weight=weights, **params)
        return self

    def get_metadata_routing(self) -> Any:
        """A pipeline sends this step whatever the estimator asks for."""
        return self.estimator.get_metadata_routing()

    @property
    def classes_(self) -> Any:
        return self.estimator_.classes_

    def predict(self, X: Any) -> Any:
        return self.estimator_.predict(X)

    @available_if(_estimator_has("predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        return self.estimator_.predict_proba(X)

    @available_if(_estimator_has("predict_log_proba"))
    def predict_log_proba(self, X: Any) -> Any:
        return self.estimator_.predict_log_proba(X)

    @available_if(_estimator_has("decision_function"))
    def decision_function(self, X: Any) -> Any:
        return self.estimator_.decision_function(X)
