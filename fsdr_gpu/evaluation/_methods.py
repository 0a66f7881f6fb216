"""The classifiers that `compare` tries: without resampling, with class weights, with a sampler."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import has_fit_parameter

from fsdr_gpu._array.budgets import refuse_oversized
from fsdr_gpu._array.devices import HostArray, move
from fsdr_gpu._array.threads import thread_count
from fsdr_gpu._classifier import pipelines
from fsdr_gpu._classifier.classifier import ResampledClassifier
from fsdr_gpu._classifier.leaks import refuse_leaky_estimator
from fsdr_gpu._classifier.rows import host_array
from fsdr_gpu._fitting.parameters import is_instance_with, unfitted_clone
from fsdr_gpu._samplers.fsdr_smote import FSDRSMOTE
from fsdr_gpu._samplers.random_over_sampler import RandomOverSampler
from fsdr_gpu._samplers.smote import SMOTE
from fsdr_gpu._tables.reading import read_table
from fsdr_gpu.evaluation._cells import as_numbers

BASELINE, WEIGHTS, AS_GIVEN = "No resampling", "Class weights", "Your own sampler"
# They are cloned before every fit.
DEFAULT_SAMPLERS = {
    "FSDRSMOTE": FSDRSMOTE(),
    'FSDRSMOTE("sqrt")': FSDRSMOTE("sqrt"),
    "SMOTE": SMOTE(),
    "RandomOverSampler": RandomOverSampler(),
}
# To bound its time, the default forest has fewer trees on a larger table. Giving each tree fewer
# rows instead would leave it too few rare ones, which would favour the samplers.
TREES_TIMES_ROWS = 500_000
FEWEST_TREES, MOST_TREES = 16, 100


def methods_to_compare(samplers: Any, estimator: Any, *, resample_first: bool) -> dict[str, Any]:
    """The classifiers to compare, by name, with the baseline first."""
    if not is_instance_with(estimator, "get_params"):
        msg = f"estimator must be a scikit-learn classifier instance, not {estimator!r}."
        raise TypeError(msg)
    # An SVC predicts the same either way, but only "ovr" gives it a margin for each class.
    shapes = parameter_paths(estimator, "decision_function_shape")
    estimator = _changed(estimator, dict.fromkeys(shapes, "ovr"))
    held = _held_samplers(estimator)
    baseline = _without(estimator, held)
    methods, last = {BASELINE: baseline}, pipelines.last_step(baseline)
    if (weighted := _with_class_weights(baseline)) is not None:
        methods[WEIGHTS] = weighted
    if any(sampler != "passthrough" for sampler in held.values()):
        methods[AS_GIVEN] = estimator
    # In a pipeline with several samplers, ours replaces the first and the others are left out.
    slots = {path.rpartition("__")[0]: path for path in reversed(held)}.values()

    for name, sampler in _named(DEFAULT_SAMPLERS if samplers is None else samplers):
        if not is_instance_with(sampler, "fit_resample"):
            msg = f"samplers must hold instances with fit_resample, not {sampler!r}."
            raise TypeError(msg)
        if name in methods:
            msg = f"Two methods are called {name!r}. Pass samplers as a dict with distinct names."
            raise ValueError(msg)
        if resample_first:
            methods[name] = _resampled(baseline, sampler)
        elif slots:
            methods[name] = _changed(baseline, dict.fromkeys(slots, sampler))
        else:
            methods[name] = _with_last_step(baseline, _resampled(last, sampler))
    return methods


def _named(samplers: Any) -> list[tuple[str, Any]]:
    """Each sampler with its name: its type, and also its parameters if two have one type."""
    if isinstance(samplers, Mapping):
        return [(str(name), sampler) for name, sampler in samplers.items()]
    # A pipeline of samplers can be iterated, but is one method.
    is_one = hasattr(samplers, "fit_resample") or not np.iterable(samplers)
    listed = [samplers] if is_one else list(samplers)
    types = [type(sampler).__name__ for sampler in listed]
    return [
        (name if types.count(name) == 1 else " ".join(repr(sampler).split()), sampler)
        for name, sampler in zip(types, listed, strict=True)
    ]


def _held_samplers(estimator: Any) -> dict[str, Any]:
    """The samplers among the steps of pipelines and in `ResampledClassifier`, by their paths."""
    parts = {"": estimator} | estimator.get_params()
    held: dict[str, Any] = {}
    for path, part in parts.items():
        owner, _, name = path.rpartition("__")
        if any(path.startswith(f"{outer}__") for outer in held):
            continue
        is_step = isinstance(parts.get(owner), Pipeline) and hasattr(part, "fit_resample")
        if is_step or (isinstance(parts.get(owner), ResampledClassifier) and name == "sampler"):
            held[path] = part
    return held


def _without(estimator: Any, held: dict[str, Any]) -> Any:
    """`estimator` without its samplers, and with no search that tunes them or puts them back."""
    changes: dict[str, Any] = dict.fromkeys(held, "passthrough")
    slots = tuple(f"{path}__" for path in held)
    for path in parameter_paths(estimator, "param_grid", "param_distributions"):
        grids, inner = estimator.get_params()[path], path.rpartition("param_")[0] + "estimator"
        changes[path] = [
            {name: grid[name] for name in grid if not f"{inner}__{name}__".startswith(slots)}
            for grid in ([grids] if isinstance(grids, Mapping) else grids)
        ]
    return _changed(estimator, changes)


def _resampled(estimator: Any, sampler: Any) -> ResampledClassifier:
    refuse_leaky_estimator(estimator, sampler)
    wrapper = ResampledClassifier(estimator, sampler)
    if pipelines.is_routing_enabled() and not pipelines.requests_weights(estimator):
        # The weights are then meant for a scorer or for another step.
        wrapper.set_fit_request(sample_weight=False)
    return wrapper


def _with_class_weights(estimator: Any) -> Any:
    """A copy of `estimator` that weighs the classes equally; None if it takes no weights."""
    last = pipelines.last_step(estimator)
    # An ensemble hands the weights on, so the classifiers inside it must take them too.
    parts = [last, *(part for part in last.get_params().values() if hasattr(part, "predict"))]
    takes_weights = all(has_fit_parameter(part, "sample_weight") for part in parts)
    paths = parameter_paths(last, "class_weight")
    # Sample weights come first: scikit-learn 1.9's forests cannot balance the labels "0" and "1".
    if takes_weights and paths in ([], ["class_weight"]):
        return _with_last_step(estimator, Balanced(_changed(last, dict.fromkeys(paths))))
    if paths:
        return _with_last_step(estimator, _changed(last, dict.fromkeys(paths, "balanced")))
    return None


def _with_last_step(estimator: Any, last: Any) -> Any:
    names = [pipeline.steps[-1][0] for pipeline in pipelines.pipelines_around(estimator)]
    return _changed(estimator, {"__".join(names): last}) if names else last


def parameter_paths(estimator: Any, *names: str) -> list[str]:
    """The paths under which `estimator` and its parts have a parameter of these names."""
    return [path for path in estimator.get_params() if path.rpartition("__")[2] in names]


def _changed(estimator: Any, parameters: dict[str, Any]) -> Any:
    return unfitted_clone(estimator).set_params(**parameters) if parameters else estimator


class Balanced(ClassifierMixin, BaseEstimator):
    """`class_weight="balanced"` by way of `sample_weight`. Once fitted, it acts as `estimator`."""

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
        self.estimator_ = unfitted_clone(self.estimator).fit(X, y, sample_weight=weights, **params)
        return self

    def get_metadata_routing(self) -> Any:
        """A pipeline sends this step whatever the estimator asks for."""
        return pipelines.routing_of(self.estimator)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "estimator_" not in vars(self):
            raise AttributeError(name)
        return getattr(self.estimator_, name)


def default_forest(n_rows: int, n_classes: int) -> "Forest":
    """The default classifier for a table of this size, if its trees fit in memory."""
    n_trees = min(max(TREES_TIMES_ROWS // n_rows, FEWEST_TREES), MOST_TREES)
    # A tree can have two nodes for each row, and each node holds 8 bytes for every class.
    job, size = f"The default forest for {n_classes:,} classes", 16 * n_trees * n_rows * n_classes
    refuse_oversized(job, size, np.empty(0), "Pass a smaller estimator, such as GaussianNB().")
    return Forest(n_trees)


class Forest(RandomForestClassifier):
    """A random forest that takes any table that a sampler does, and grows on all cores."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        numbers = as_numbers(X)
        weights = None if sample_weight is None else host_array(sample_weight)
        # Centring keeps the digits of a column such as a timestamp, which float32 would lose.
        centre = StandardScaler(with_mean=not scipy.sparse.issparse(numbers), with_std=False)
        self.centre_ = centre.set_output(transform="default").fit(numbers)
        self.n_jobs = thread_count()
        super().fit(self.centre_.transform(numbers), y, weights)
        # Threads would add up the trees' votes in any order, and so round them differently.
        self.n_jobs = 1
        return self

    def predict_proba(self, X: Any) -> HostArray:
        return super().predict_proba(self.centre_.transform(as_numbers(X)))
