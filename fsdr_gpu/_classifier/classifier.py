"""The estimator `ResampledClassifier`."""

import copy
from collections.abc import Callable
from typing import Any, Self

from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from fsdr_gpu._classifier import pipelines
from fsdr_gpu._classifier.pipelines import PASSTHROUGH, chosen_sampler, is_routing_enabled
from fsdr_gpu._classifier.rows import host_array
from fsdr_gpu._classifier.training import train
from fsdr_gpu._fitting.parameters import root_seed, unfitted_clone

ROUTED_METHODS = ("fit", "predict", "predict_proba", "predict_log_proba", "decision_function")
# What is saved of another library's fitted sampler, besides its parameters.
PLAIN_ATTRIBUTES = ("sampling_strategy_", "n_features_in_", "feature_names_in_")


def _estimator_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


def _unfitted(estimator: Any) -> Any:
    """A copy of `estimator` with its parameters and nothing that it has learned."""
    blank = unfitted_clone(estimator)
    if not hasattr(blank, "get_params") and not isinstance(blank, type):
        # Without get_params, only a trailing underscore marks an attribute as learned.
        for name in [name for name in getattr(blank, "__dict__", ()) if name.endswith("_")]:
            delattr(blank, name)
    return blank


class ResampledClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Fit a classifier on oversampled rows, and predict on rows as they are.

    Resampling happens inside `fit` alone, so cross-validation never scores a synthetic row, and
    scikit-learn's own `Pipeline` can hold it. GPU arrays reach the estimator as they are.

    Parameters
    ----------
    estimator : classifier
        It is cloned. `HistGradientBoostingClassifier` stops early on real rows, which are held out
        before resampling. Any other estimator that splits its own input, such as a search or a
        calibrator, is refused: put it around this classifier.
    sampler : sampler or "passthrough", default=None
        Any object with `fit_resample`; it is cloned. None is `FSDRSMOTE()`, whose parameters
        `set_params` and searches can set too. "passthrough" resamples nothing.
    random_state : int, Generator, RandomState or None, default=None
        The seed for a sampler that has none of its own, and for the held-out rows of an estimator
        that has none.

    Attributes
    ----------
    estimator_ : classifier
        The fitted classifier.
    sampler_ : sampler or "passthrough"
        The fitted sampler. In a saved or copied model it holds no rows, and keeps only its
        parameters and plain fitted attributes, such as `sampling_strategy_`.
    sampler_rows_ : ndarray of int, or None
        The positions in `X` of the rows that the sampler saw; None if it saw all. It does not see
        rows that have weight 0 or are held out, and its own row numbers, such as
        `sample_indices_`, point into this array. It is not saved.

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
            Rows of weight 0 are left out before resampling, and a new row gets its anchor's
            weight. In a Pipeline, the last step is weighted. If the estimator takes no weights,
            or the sampler has no `sample_indices_`, they must be whole numbers, and repeat rows.
        **fit_params
            Passed on to the estimator. Where one has an entry per row, a new row gets its
            anchor's. Validation data, such as `eval_set` or `X_val`, is passed on unchanged.
        """
        estimator, sampler = unfitted_clone(self.estimator), chosen_sampler(self.sampler)
        if is_routing_enabled() and pipelines.requests_weights(estimator):
            fit_params, sample_weight = fit_params | {"sample_weight": sample_weight}, None
        elif is_routing_enabled() and self._declines_weights():
            # Routing delivers declined weights if the estimator has made no request of its own.
            sample_weight = None
        params, seed = self._routed("fit", fit_params), root_seed(self.random_state)
        _, fitted, rows = train(estimator, sampler, seed, X, y, sample_weight, params)
        self.estimator_, self.sampler_, self.sampler_rows_ = estimator, fitted, rows
        return self

    @property
    def classes_(self) -> Any:
        """The estimator's class labels."""
        return self._fitted().classes_

    @property
    def coef_(self) -> Any:
        """The estimator's coefficients, if it has any."""
        return self._fitted().coef_

    @property
    def intercept_(self) -> Any:
        """The estimator's intercept, if it has one."""
        return self._fitted().intercept_

    @property
    def feature_importances_(self) -> Any:
        """The estimator's feature importances, if it has any."""
        return self._fitted().feature_importances_

    @property
    def n_features_in_(self) -> int:
        """The number of columns seen in `fit`."""
        return self._seen_in_fit("n_features_in_")

    @property
    def feature_names_in_(self) -> Any:
        """The column names seen in `fit`, if there were any."""
        return self._seen_in_fit("feature_names_in_")

    def predict(self, X: Any, **params: Any) -> Any:
        """The estimator's predicted classes. Here and below, keywords go to the estimator."""
        return self._fitted().predict(X, **self._routed("predict", params))

    @available_if(_estimator_has("predict_proba"))
    def predict_proba(self, X: Any, **params: Any) -> Any:
        """The estimator's probabilities. Oversampling inflates those of the rare classes."""
        return self._fitted().predict_proba(X, **self._routed("predict_proba", params))

    @available_if(_estimator_has("predict_log_proba"))
    def predict_log_proba(self, X: Any, **params: Any) -> Any:
        """The estimator's log-probabilities."""
        return self._fitted().predict_log_proba(X, **self._routed("predict_log_proba", params))

    @available_if(_estimator_has("decision_function"))
    def decision_function(self, X: Any, **params: Any) -> Any:
        """The estimator's scores."""
        return self._fitted().decision_function(X, **self._routed("decision_function", params))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict(X)`. The arguments may be on any device."""
        weights = None if sample_weight is None else host_array(sample_weight)
        return accuracy_score(host_array(y), host_array(self.predict(X)), sample_weight=weights)

    def set_params(self, **params: Any) -> Self:
        """Set parameters. One such as `sampler__sampling_strategy` reaches the default sampler."""
        if nested := [name for name in params if name.startswith("sampler__")]:
            params["sampler"] = chosen_sampler(params.get("sampler", self.sampler))
            if params["sampler"] is PASSTHROUGH:
                msg = (
                    f'{nested[0]} cannot be set, because sampler is "passthrough". In a search, '
                    'give "passthrough" a grid of its own: [{"sampler": ["passthrough"]}, {...}].'
                )
                raise ValueError(msg)
        return super().set_params(**params)

    def get_metadata_routing(self) -> MetadataRouter:
        """Route to the estimator whatever it requests. Only the weights of `score` stay here."""
        own = super().get_metadata_routing()
        is_unset = own.fit.requests.get("sample_weight") is None
        if is_unset and pipelines.requests_weights(self.estimator):
            # The estimator's request is enough, so users need not repeat it on this classifier.
            own.fit.add_request(param="sample_weight", alias=True)
        mapping = MethodMapping()
        for method in ROUTED_METHODS:
            mapping.add(caller=method, callee=method)
        router = MetadataRouter(owner=type(self).__name__).add_self_request(own)
        return router.add(estimator=pipelines.routing_of(self.estimator), method_mapping=mapping)

    def __sklearn_clone__(self) -> Self:
        """A clone that also works for an estimator that `clone` refuses, such as CatBoost's."""
        shell = object.__new__(type(self))
        shell.__dict__ = vars(self) | {"estimator": None}
        cloned = super(ResampledClassifier, shell).__sklearn_clone__()
        cloned.estimator = unfitted_clone(self.estimator)
        return cloned

    def __getstate__(self) -> dict[str, Any]:
        """What pickle, joblib and skops save. Every later release must read it."""
        state = dict(super().__getstate__())
        state.pop("sampler_rows_", None)
        # An estimator or a sampler that the user had already fitted can hold rows.
        state.update(estimator=_unfitted(self.estimator), sampler=_unfitted(self.sampler))
        fitted = state.get("sampler_", PASSTHROUGH)
        # Our samplers leave their rows out themselves. Others, and subclasses of ours, may not.
        if not isinstance(fitted, str) and not type(fitted).__module__.startswith("fsdr_gpu."):
            # A sampler without get_params may keep rows under any name. So the user's unfitted
            # original is saved in its place.
            state["sampler_"] = _unfitted(fitted if hasattr(fitted, "get_params") else self.sampler)
            for name in getattr(fitted, "__dict__", {}).keys() & PLAIN_ATTRIBUTES:
                setattr(state["sampler_"], name, getattr(fitted, name))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_unfitted_sampler" in state:  # 0.2.0 saved a sampler apart from its attributes
            self.sampler_ = copy.copy(self.__dict__.pop("_unfitted_sampler"))
            for name, value in state["sampler_"].items():
                is_pairs = name == "sampling_strategy_" and isinstance(value, list)
                setattr(self.sampler_, name, dict(value) if is_pairs else value)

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

    def _seen_in_fit(self, attribute: str) -> Any:
        estimator = self._fitted()
        return getattr(self.sampler_ if hasattr(self.sampler_, attribute) else estimator, attribute)

    def _routed(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        if not is_routing_enabled():
            return params
        return dict(process_routing(self, method, **params)["estimator"][method])

    def _declines_weights(self) -> bool:
        return super().get_metadata_routing().fit.requests.get("sample_weight") is False
