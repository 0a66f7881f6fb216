"""Measure whether oversampling helps, without leaking new rows into the test folds."""

import time
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, check_cv
from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

from fsdr_gpu._backend.devices import HostArray, active_device, to_host
from fsdr_gpu._backend.random import Seed
from fsdr_gpu._classifier import ResampledClassifier
from fsdr_gpu._containers.reading import read_table, refuse_dask
from fsdr_gpu._containers.targets import refuse_reordered_index
from fsdr_gpu._core.dataset import Dataset
from fsdr_gpu._core.parameters import is_count, is_instance_with, root_seed, seeded_clone
from fsdr_gpu._evaluation.metrics import host_array, score
from fsdr_gpu._extras import needs_extra
from fsdr_gpu._samplers.fsdr_smote import FSDRSMOTE
from fsdr_gpu._samplers.smote import SMOTE

with needs_extra("evaluation", "fsdr_gpu.evaluation"):
    import pandas as pd

    from fsdr_gpu._evaluation.comparison import Comparison
    from fsdr_gpu._evaluation.forest import default_forest

__all__ = ["Comparison", "compare"]

Fold = tuple[HostArray, HostArray]
SECONDS_BEFORE_PROGRESS = 2


def compare(
    X: Any,
    y: Any,
    samplers: Any = None,
    estimator: Any = None,
    cv: Any = 5,
    groups: Any = None,
    n_jobs: int | None = None,
    random_state: Any = None,
) -> Comparison:
    """Cross-validate a classifier with each sampler, with class weights, and with neither.

    Only training folds are resampled. Every method gets the same folds and classifier seed.

    Parameters
    ----------
    X, y
        Anything held in memory that a sampler takes. Two or more classes.
    samplers : sampler, list or dict of samplers, default=None
        Any objects with `fit_resample`; a dict names them. None is `FSDRSMOTE()` and `SMOTE()`.
    estimator : classifier, default=None
        It gets rows in the type and on the device of `X`. If it or a step of it has a
        `class_weight` parameter, "balanced" is tried too. None is a random forest on the host,
        which also takes text, categories, dates and missing values.
    cv : int, splitter or iterable of (train, test) rows, default=5
        An int gives that many shuffled, stratified folds. Each fold needs every class on both
        sides.
    groups : array of shape (n_rows,), default=None
        Rows of one group, such as a patient, stay on the same side of each split.
    n_jobs : int, default=None
        How many fits run at once; -1 uses all cores.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the folds, and the samplers and estimator if they have no seed of their own.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from fsdr_gpu.evaluation import compare
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> result = compare(X, y, estimator=DecisionTreeClassifier(), random_state=0)
    >>> result.summary.index.tolist()
    ['No resampling', 'Class weights', 'FSDRSMOTE', 'SMOTE']
    """
    refuse_dask(X, "compare")
    refuse_reordered_index(X, groups, "groups")
    dataset = Dataset.read(X, y, None)
    counts = dataset.labels.counts
    if len(counts) < 2:
        msg = f"y has only the class {next(iter(counts))!r}. A comparison needs two or more."
        raise ValueError(msg)
    with active_device(dataset.targets.table.work_device):
        classes = to_host(dataset.labels.numbered())
    seed = root_seed(random_state)
    folds = _split(classes, list(counts), cv, groups, seed.child(0))
    methods = _methods(samplers, default_forest(X) if estimator is None else estimator)

    names = np.array(list(counts))
    # scikit-learn takes only numbers and text as labels.
    names = names if names.dtype.kind in "biufU" else np.arange(len(counts))
    # Of two classes of one size the later is the positive one, as in scikit-learn.
    n_first, n_second, *others = counts.values()
    scored = list(range(len(counts))) if others else [int(n_second <= n_first)]
    y, positives = names[classes], names[scored].tolist()
    runs = list(product(methods, range(len(folds))))
    results = Parallel(n_jobs, return_as="generator")(
        delayed(_run)(
            seeded_clone(methods[name], seed.child(1, fold)), X, y, folds[fold], positives
        )
        for name, fold in runs
    )
    progress = tqdm(
        results, total=len(runs), unit="fit", leave=False, delay=SECONDS_BEFORE_PROGRESS
    )
    scores = pd.DataFrame(runs, columns=["method", "fold"]).join(pd.DataFrame(list(progress)))
    return Comparison(scores, [list(counts)[place] for place in scored])


def _methods(samplers: Any, estimator: Any) -> dict[str, Any]:
    """The classifiers to compare, by name."""
    if not is_instance_with(estimator, "get_params"):
        msg = f"estimator must be a scikit-learn classifier instance, not {estimator!r}."
        raise TypeError(msg)
    methods = {"No resampling": estimator}
    parameters = estimator.get_params()
    if weights := [name for name in parameters if name.rpartition("__")[2] == "class_weight"]:
        methods["Class weights"] = clone(estimator).set_params(**dict.fromkeys(weights, "balanced"))
    for name, sampler in _named([FSDRSMOTE(), SMOTE()] if samplers is None else samplers):
        if not is_instance_with(sampler, "fit_resample"):
            msg = f"samplers must hold instances with fit_resample, not {sampler!r}."
            raise TypeError(msg)
        if name in methods:
            msg = f"Two methods are called {name!r}. Pass samplers as a dict with distinct names."
            raise ValueError(msg)
        methods[name] = ResampledClassifier(estimator, sampler)
    return methods


def _named(samplers: Any) -> list[tuple[str, Any]]:
    """A sampler goes by its type, and by its parameters too if it shares that."""
    if isinstance(samplers, Mapping):
        return [(str(name), sampler) for name, sampler in samplers.items()]
    listed = list(samplers) if np.iterable(samplers) else [samplers]
    types = [type(sampler).__name__ for sampler in listed]
    return [
        (name if types.count(name) == 1 else " ".join(repr(sampler).split()), sampler)
        for name, sampler in zip(types, listed, strict=True)
    ]


def _split(classes: HostArray, labels: list[Any], cv: Any, groups: Any, seed: Seed) -> list[Fold]:
    """The folds, checked to allow every metric. `classes` are places in `labels`."""
    if is_count(cv):
        splitter = StratifiedKFold if groups is None else StratifiedGroupKFold
        cv = splitter(cv, shuffle=True, random_state=seed.as_integer())
    groups = None if groups is None else host_array(groups)
    rows = np.arange(len(classes))
    folds = [(rows[train], rows[test]) for train, test in check_cv(cv).split(rows, classes, groups)]
    if not folds:
        msg = "cv gave no folds. If it is a generator, it has been used up: pass a list."
        raise ValueError(msg)
    for number, fold in enumerate(folds):
        for side, part in zip(("training", "test"), fold, strict=True):
            if len(absent := np.setdiff1d(range(len(labels)), classes[part])):
                msg = (
                    f"Fold {number} has no {side} row of class {labels[absent[0]]!r}, which has "
                    f"{np.count_nonzero(classes == absent[0])} in all, so it cannot be scored. "
                    "Use fewer folds, or leave that class out."
                )
                raise ValueError(msg)
    return folds


def _run(model: Any, X: Any, y: HostArray, fold: Fold, scored: list[Any]) -> dict[str, float]:
    table, (train, test) = read_table(X), fold
    with active_device(table.work_device):
        X_train, X_test = table.take(train).native(), table.take(test).native()
    start = time.perf_counter()
    model.fit(X_train, y[train])
    seconds = time.perf_counter() - start
    return score(model, X_test, y[test], scored) | {"seconds": seconds}
