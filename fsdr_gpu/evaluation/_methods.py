"""The methods that `compare` tries, and their names."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fsdr_gpu._classifier import ResampledClassifier, refuse_leaky_estimator
from fsdr_gpu._core.parameters import is_instance_with
from fsdr_gpu._samplers.fsdr_smote import FSDRSMOTE
from fsdr_gpu._samplers.random_over_sampler import RandomOverSampler
from fsdr_gpu._samplers.smote import SMOTE
from fsdr_gpu.evaluation._weights import with_class_weights

BASELINE, WEIGHTS = "No resampling", "Class weights"
# They are cloned before every fit.
DEFAULT_SAMPLERS = {
    "FSDRSMOTE": FSDRSMOTE(),
    'FSDRSMOTE("sqrt")': FSDRSMOTE("sqrt"),
    "SMOTE": SMOTE(),
    "RandomOverSampler": RandomOverSampler(),
}


def methods_to_compare(samplers: Any, estimator: Any) -> dict[str, Any]:
    """The classifiers to compare, by name, with the baseline first."""
    if not is_instance_with(estimator, "get_params"):
        msg = f"estimator must be a scikit-learn classifier instance, not {estimator!r}."
        raise TypeError(msg)
    methods = {BASELINE: estimator}
    if (weighted := with_class_weights(estimator)) is not None:
        methods[WEIGHTS] = weighted
    for name, sampler in _named(DEFAULT_SAMPLERS if samplers is None else samplers):
        if not is_instance_with(sampler, "fit_resample"):
            msg = f"samplers must hold instances with fit_resample, not {sampler!r}."
            raise TypeError(msg)
        if name in methods:
            msg = f"Two methods are called {name!r}. Pass samplers as a dict with distinct names."
            raise ValueError(msg)
        refuse_leaky_estimator(estimator, sampler)
        methods[name] = ResampledClassifier(estimator, sampler)
    return methods


def _named(samplers: Any) -> list[tuple[str, Any]]:
    """A sampler goes by its type, and by its parameters too if it shares that."""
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
