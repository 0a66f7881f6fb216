"""Checks for the samplers' parameters, by name: a name means the same in every sampler."""

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fsdr_gpu._backend.devices import as_scalar
from fsdr_gpu._backend.random import Seed


def is_number(value: Any) -> bool:
    """Whether `value` is a real number and not a bool."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def is_count(value: Any, least: int = 1) -> bool:
    """Whether `value` is an integer of at least `least`."""
    return is_number(value) and isinstance(value, numbers.Integral) and int(value) >= least


def is_instance_with(value: Any, method: str) -> bool:
    """Whether `value` has `method` and is not a class."""
    return hasattr(value, method) and not isinstance(value, type)


def _is_text(value: Any, *options: str) -> bool:
    return isinstance(value, str) and value in options


def _is_estimator(value: Any, method: str) -> bool:
    return value is None or is_instance_with(value, method)


Rule = tuple[Callable[[Any], bool], str]
_FLAG: Rule = (lambda value: isinstance(value, bool | np.bool), "True or False")
_COUNT: Rule = (is_count, "an integer of at least 1")
_FACTOR: Rule = (lambda value: is_number(value) and 0 <= value < math.inf, "a finite number >= 0")
RULES: dict[str, Rule] = {
    "n_clusters": (
        lambda value: is_count(value) or _is_text(value, "auto"),
        '"auto" or an integer of at least 1',
    ),
    "iqr_factor": (lambda value: is_number(value) and value >= 0, "a number >= 0, or inf"),
    "std_factor": _FACTOR,
    "out_step": _FACTOR,
    "drop_noise": _FLAG,
    "extrapolate": _FLAG,
    "copy_binary": _FLAG,
    "standardize": _FLAG,
    "k_neighbors": _COUNT,
    "m_neighbors": _COUNT,
    "n_neighbors": _COUNT,
    "kind": (
        lambda value: _is_text(value, "borderline-1", "borderline-2"),
        '"borderline-1" or "borderline-2"',
    ),
    "clusterer": (
        lambda value: _is_estimator(value, "fit_predict") or _is_text(value, "cuml"),
        'None, "cuml" or an estimator instance with fit_predict',
    ),
    "dbscan_estimator": (
        lambda value: _is_estimator(value, "fit_predict"),
        "None or an estimator instance with fit_predict",
    ),
    "svm_estimator": (lambda value: _is_estimator(value, "fit"), "None or an SVM instance"),
}


def check_parameters(parameters: Mapping[str, Any]) -> None:
    """Raise for the first parameter that breaks its rule."""
    for name, value in parameters.items():
        if name in RULES and not RULES[name][0](as_scalar(value)):
            msg = f"{name} must be {RULES[name][1]}, not {value!r}."
            raise ValueError(msg)


def root_seed(random_state: Any) -> Seed:
    """The seed of one fit. A generator advances; None draws on NumPy's global state."""
    if is_count(as_scalar(random_state), 0):
        return Seed(int(random_state))
    if isinstance(random_state, np.random.Generator):
        return Seed(int(random_state.integers(2**63)))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return Seed(int(check_random_state(random_state).randint(2**63, dtype=np.int64)))
    msg = (
        "random_state must be None, an integer >= 0, or a NumPy Generator or RandomState, "
        f"not {random_state!r}."
    )
    raise ValueError(msg)
