"""What a fitted classifier says about some rows, on the host."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if

from fsdr_gpu._backend.devices import HostArray
from fsdr_gpu._classifier.containers import host_array


def _model_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(self.model, method)


class Predictions(ClassifierMixin, BaseEstimator):
    """The answers of `model` for `X`, each computed once.

    It poses as a classifier, so that scikit-learn's scorers work whatever device the model uses.
    """

    def __init__(self, model: Any, X: Any) -> None:
        self.model, self.X = model, X
        self._answers: dict[str, HostArray] = {}

    @property
    def classes_(self) -> HostArray:
        return host_array(self.model.classes_)

    def predict(self, X: Any = None) -> HostArray:
        # Some classifiers answer with a matrix of one column.
        return self._answer("predict").ravel()

    @available_if(_model_has("predict_proba"))
    def predict_proba(self, X: Any = None) -> HostArray:
        return self._answer("predict_proba")

    @available_if(_model_has("predict_log_proba"))
    def predict_log_proba(self, X: Any = None) -> HostArray:
        return self._answer("predict_log_proba")

    @available_if(_model_has("decision_function"))
    def decision_function(self, X: Any = None) -> HostArray:
        return self._answer("decision_function")

    def confidence(self, label: Any) -> HostArray:
        """Each row's probability of being `label`, or else its margin. See `can_rank`."""
        if hasattr(self, "predict_proba"):
            values = self.predict_proba()
        elif (values := self.decision_function()).ndim == 1:
            values = np.column_stack([-values, values])
        return values[:, self.classes_.tolist().index(label)].astype(np.float64)

    def _answer(self, method: str) -> HostArray:
        if method not in self._answers:
            self._answers[method] = host_array(getattr(self.model, method)(self.X))
        return self._answers[method]


def can_rank(model: Any) -> bool:
    """Whether `model` says how sure it is, and not only which class it picks."""
    return hasattr(model, "predict_proba") or hasattr(model, "decision_function")
