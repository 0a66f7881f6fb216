"""Cross-validating each method, without leaking new rows into the test folds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

from fsdr_gpu._backend.devices import Array, HostArray, active_device, to_host
from fsdr_gpu._classifier.containers import host_array
from fsdr_gpu._containers.reading import refuse_dask
from fsdr_gpu._containers.targets import refuse_reordered_index
from fsdr_gpu._core.dataset import Dataset
from fsdr_gpu._core.parameters import root_seed, seeded_clone
from fsdr_gpu.evaluation._comparison import Comparison
from fsdr_gpu.evaluation._folds import Fold, make_folds, tuning_splits
from fsdr_gpu.evaluation._forest import default_forest
from fsdr_gpu.evaluation._methods import methods_to_compare
from fsdr_gpu.evaluation._notes import small_class_notes, untuned_notes
from fsdr_gpu.evaluation._scoring import Scoring
from fsdr_gpu.evaluation._trial import Outcome, Trial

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
    *,
    scoring: Any = None,
    params: Mapping[str, Any] | None = None,
) -> Comparison:
    """Cross-validate a classifier with each sampler, with class weights, and with neither.

    Only training folds are resampled. Every method gets the same folds and classifier seed. With
    two classes, every method is also scored at a threshold that is tuned on real training rows,
    which takes three more fits per fold.

    Parameters
    ----------
    X, y
        Anything held in memory that a sampler takes. Two or more classes.
    samplers : sampler, list or dict of samplers, default=None
        Any objects with `fit_resample`; a dict names them. None is `FSDRSMOTE()`,
        `FSDRSMOTE("sqrt")`, `SMOTE()` and `RandomOverSampler()`.
    estimator : classifier, default=None
        It gets rows in the type and on the device of `X`. If it takes `class_weight` or
        `sample_weight`, balanced weights are tried too. None is a random forest on the host,
        which also takes text, categories, dates and missing values.
    cv : int, splitter or iterable of (train, test) rows, default=5
        An int gives that many shuffled, stratified folds. A class is scored in the folds that
        have it on both sides.
    groups : array of shape (n_rows,), default=None
        Rows of one group, such as a patient, stay on the same side of each split.
    n_jobs : int, default=None
        How many fits run at once; -1 uses all cores.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the folds, and the samplers and estimator if they have no seed of their own.
    scoring : str, callable, list or dict, default=None
        More metrics, as for scikit-learn's `cross_validate`. The first decides the verdict. The
        name of a built-in column, such as "f1", means that column. None lets `mcc_tuned` decide,
        or `mcc` where no threshold can be tuned.
    params : dict, default=None
        Passed to the estimator's `fit`. Those with one value per row are split with the rows.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from fsdr_gpu import SMOTE
    >>> from fsdr_gpu.evaluation import compare
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> result = compare(X, y, SMOTE(), GaussianNB(), random_state=1)
    >>> result.summary.index.tolist()
    ['No resampling', 'Class weights', 'SMOTE']
    >>> result.verdict.partition(" (")[0]
    'Nothing clearly beats a tuned threshold without resampling'
    """
    refuse_dask(X, "compare")
    if not isinstance(params := {} if params is None else params, Mapping):
        msg = f"params must be a dict of the estimator's fit parameters, not {params!r}."
        raise TypeError(msg)
    for name, value in [("groups", groups), *params.items()]:
        refuse_reordered_index(X, value, name)
    dataset = Dataset.read(X, y, None)
    counts = dataset.labels.counts
    if len(counts) < 2:
        msg = f"y has only the class {next(iter(counts))!r}. A comparison needs two or more."
        raise ValueError(msg)
    with active_device(dataset.targets.table.work_device):
        classes = to_host(dataset.labels.numbered())
    groups = None if groups is None else host_array(groups)
    seed = root_seed(random_state)
    methods = methods_to_compare(samplers, default_forest(X) if estimator is None else estimator)
    all_folds = make_folds(classes, cv, groups, seed.child(0))
    folds = _scorable(all_folds, counts)

    labels = np.array(list(counts))
    # scikit-learn takes only numbers and text as labels.
    labels = labels if labels.dtype.kind in "biufU" else np.arange(len(counts))
    # Of two classes of one size the later is the positive one, as in scikit-learn.
    n_first, n_second, *others = counts.values()
    is_binary, rare = not others, int(n_second <= n_first)
    trial = Trial(
        X,
        labels[classes],
        labels,
        labels.tolist()[rare] if is_binary else None,
        _place_for_labels(dataset, labels, estimator),
        params,
        Scoring.read(scoring, is_binary=is_binary),
    )
    tuning = [
        tuning_splits(fold.train, classes, groups, seed.child(2, fold.number)) if is_binary else []
        for fold in folds
    ]
    runs = [(name, *pair) for name in methods for pair in zip(folds, tuning, strict=True)]
    results = Parallel(n_jobs, return_as="generator")(
        delayed(trial.run)(
            name, seeded_clone(methods[name], seed.child(1, fold.number)), fold, splits
        )
        for name, fold, splits in runs
    )
    outcomes = list(
        tqdm(results, total=len(runs), unit="fold", leave=False, delay=SECONDS_BEFORE_PROGRESS)
    )

    scores = pd.DataFrame(
        {"method": name, "fold": fold.number} | outcome.scores
        for (name, fold, _), outcome in zip(runs, outcomes, strict=True)
    )
    scored = [rare] if is_binary else np.unique(np.concatenate([fold.classes for fold in folds]))
    reasons = [outcome.why_untuned for outcome in outcomes]
    return Comparison(
        scores,
        [list(counts)[number] for number in scored],
        _deciding_metric(scores, outcomes),
        small_class_notes(counts, all_folds) + untuned_notes(scores["method"], reasons),
        float(np.mean([len(fold.test) / len(fold.train) for fold in folds])),
    )


def _scorable(folds: list[Fold], counts: dict[Any, int]) -> list[Fold]:
    """The folds that have at least two classes on both sides."""
    if scorable := [fold for fold in folds if len(fold.classes) >= 2]:
        return scorable
    smallest = min(counts, key=counts.__getitem__)
    msg = (
        "No fold has two classes among both its training and its test rows, so none can be scored. "
        f"Class {smallest!r} has {counts[smallest]} row(s); it needs at least two, which cv and "
        "groups must be able to separate."
    )
    raise ValueError(msg)


def _place_for_labels(dataset: Dataset, labels: HostArray, estimator: Any) -> Array:
    """An empty array where the estimator gets y: with X, unless it needs them on the host."""
    if estimator is None or labels.dtype.kind == "U":
        return np.empty(0)
    while isinstance(estimator, Pipeline):
        estimator = estimator[-1]
    came_together = type(dataset.targets.table.user_device) is type(dataset.table.user_device)
    follows_x = hasattr(estimator, "__sklearn_tags__") and get_tags(estimator).array_api_support
    return dataset.table.user_device if came_together or follows_x else np.empty(0)


def _deciding_metric(scores: pd.DataFrame, outcomes: list[Outcome]) -> str:
    # A scorer that returns a dict has named its columns only in the folds where it worked.
    if requested := max((outcome.requested for outcome in outcomes), key=len):
        return requested[0]
    return "mcc_tuned" if "mcc_tuned" in scores and scores["mcc_tuned"].notna().any() else "mcc"
