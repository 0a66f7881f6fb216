"""A classifier that resamples its training rows, and only those."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from array_api_compat import is_array_api_obj
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from fsdr_gpu._backend.devices import move
from fsdr_gpu._backend.indexing import take
from fsdr_gpu._containers.reading import read_table
from fsdr_gpu._containers.targets import refuse_reordered_index
from fsdr_gpu._core.parameters import root_seed, seeded_clone
from fsdr_gpu._samplers.fsdr_smote import FSDRSMOTE


def _estimator_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


class ResampledClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Fit a classifier on oversampled rows, and predict on rows as they are.

    Resampling happens inside `fit` alone, so cross-validation never scores a synthetic row, and
    scikit-learn's own `Pipeline` can hold it. GPU arrays reach the estimator as they are.

    Parameters
    ----------
    estimator : classifier
        It is cloned.
    sampler : sampler, default=None
        Any object with `fit_resample`; it is cloned. None is `FSDRSMOTE()`.
    random_state : int, Generator, RandomState or None, default=None
        The seed for a sampler that has none of its own.

    Attributes
    ----------
    estimator_ : classifier
        The fitted classifier.
    sampler_ : sampler
        The fitted sampler.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.model_selection import cross_val_score
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from fsdr_gpu import ResampledClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = ResampledClassifier(GaussianNB(), random_state=0)
    >>> bool(cross_val_score(model, X, y, scoring="f1").mean() > 0.9)
    True
    """

    def __init__(self, estimator: Any, sampler: Any = None, *, random_state: Any = None) -> None:
        self.estimator = estimator
        self.sampler = sampler
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **fit_params: Any) -> Self:
        """Resample, then fit the estimator.

        Parameters
        ----------
        X, y
            Anything that both the sampler and the estimator take.
        sample_weight : array of shape (n_rows,), default=None
            A new row gets its anchor's weight.
        **fit_params
            Passed on to the estimator unchanged, so they cannot be per-row.
        """
        sampler = FSDRSMOTE() if self.sampler is None else self.sampler
        sampler = seeded_clone(sampler, root_seed(self.random_state))
        refuse_reordered_index(X, sample_weight, "sample_weight")
        X_resampled, y_resampled = sampler.fit_resample(X, y)
        if sample_weight is not None:
            fit_params["sample_weight"] = _weights_of_anchors(sample_weight, sampler, X)
        estimator = clone(self.estimator)
        estimator.fit(X_resampled, y_resampled, **fit_params)
        self.estimator_, self.sampler_ = estimator, sampler
        return self

    @property
    def classes_(self) -> Any:
        """The estimator's class labels."""
        return self._fitted().classes_

    @property
    def n_features_in_(self) -> int:
        """The number of columns seen in `fit`."""
        self._fitted()
        return self.sampler_.n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        """The column names seen in `fit`, if there were any."""
        self._fitted()
        return self.sampler_.feature_names_in_

    def predict(self, X: Any) -> Any:
        """The estimator's predicted classes."""
        return self._fitted().predict(X)

    @available_if(_estimator_has("predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        """The estimator's probabilities. Oversampling inflates those of the rare classes."""
        return self._fitted().predict_proba(X)

    @available_if(_estimator_has("predict_log_proba"))
    def predict_log_proba(self, X: Any) -> Any:
        """The estimator's log-probabilities."""
        return self._fitted().predict_log_proba(X)

    @available_if(_estimator_has("decision_function"))
    def decision_function(self, X: Any) -> Any:
        """The estimator's scores."""
        return self._fitted().decision_function(X)

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags = copy.copy(inner.input_tags)
        if inner.classifier_tags is not None:
            tags.classifier_tags.multi_class = inner.classifier_tags.multi_class
            tags.classifier_tags.poor_score = inner.classifier_tags.poor_score
        return tags

    def _fitted(self) -> Any:
        check_is_fitted(self, "estimator_")
        return self.estimator_


def _weights_of_anchors(sample_weight: Any, sampler: Any, X: Any) -> Any:
    if not hasattr(sampler, "sample_indices_"):
        msg = (
            f"sample_weight needs the sampler's sample_indices_, which {type(sampler).__name__} "
            "lacks here. Use a sampler of fsdr_gpu on data that is held in memory."
        )
        raise ValueError(msg)
    weights = sample_weight if is_array_api_obj(sample_weight) else np.asarray(sample_weight)
    n_rows = read_table(X).n_rows
    if tuple(weights.shape) != (n_rows,):
        msg = f"sample_weight has the shape {tuple(weights.shape)}, but X has {n_rows} rows."
        raise ValueError(msg)
    return take(weights, move(sampler.sample_indices_, weights))
