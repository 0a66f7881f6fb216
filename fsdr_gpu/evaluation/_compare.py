"""Cross-validating each method, without leaking new rows into the test folds."""

import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import get_scorer
from sklearn.model_selection import GroupKFold, check_cv
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

from fsdr_gpu._array.devices import HOST_DEVICE, Array, HostArray, active_device, move, to_host
from fsdr_gpu._array.random import Seed
from fsdr_gpu._classifier.pipelines import is_routing_enabled, last_step
from fsdr_gpu._classifier.rows import count_rows, host_array, take_rows
from fsdr_gpu._fitting.dataset import Dataset
from fsdr_gpu._fitting.parameters import is_count, root_seed, seeded_clone
from fsdr_gpu._notices import SECONDS_BEFORE_PROGRESS
from fsdr_gpu._tables.labels import refuse_reordered_index
from fsdr_gpu._tables.reading import refuse_dask
from fsdr_gpu.evaluation import _methods, _scoring
from fsdr_gpu.evaluation._methods import BASELINE
from fsdr_gpu.evaluation._reports import Comparison
from fsdr_gpu.evaluation._scoring import CONFIDENCES, ON_LABELS, TUNED, Fold, Predictions

SCIKIT_LEARN_SCORER = type(get_scorer("accuracy"))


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
    resample_first: bool = False,
    tune_threshold: bool = True,
) -> Comparison:
    """Cross-validate a classifier with each sampler, with class weights, and with neither.

    Only training folds are resampled. Every method gets the same folds and classifier seed. With
    two classes, every method is judged at a threshold that is tuned on real training rows.

    Parameters
    ----------
    X, y
        Anything held in memory that a sampler takes, or texts for a Pipeline. Two or more classes.
    samplers : sampler, list or dict of samplers, default=None
        Any objects with `fit_resample`; a dict names them. None is `FSDRSMOTE()`,
        `FSDRSMOTE("sqrt")`, `SMOTE()` and `RandomOverSampler()`.
    estimator : classifier, default=None
        It gets rows in the type and on the device of `X`. Each sampler takes the place of one
        that it holds, or else goes just before a Pipeline's last step. If it takes `class_weight`
        or `sample_weight`, balanced weights are tried too. None is a random forest on the host,
        which also takes text, categories, dates and missing values.
    cv : int, splitter or iterable of (train, test) rows, default=5
        An int gives that many shuffled, stratified folds. A class is scored in the folds that
        have it on both sides. Thresholds are tuned on splits of the same kind.
    groups : array of shape (n_rows,), default=None
        Rows of one group, such as a patient, stay on the same side of each split.
    n_jobs : int, default=None
        How many fits run at once; -1 uses all cores. The default forest uses them in any case.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the folds, and the samplers and estimator if they have no seed of their own.
    scoring : str, callable, list or dict, default=None
        More metrics, as for scikit-learn's `cross_validate`. The first decides the verdict, at
        its tuned threshold if it reads predicted labels. The name of a built-in column, such as
        "f1", means that column. None is "mcc".
    params : dict, default=None
        As for `cross_validate`: they go to the estimator's `fit`, or with metadata routing to
        whichever estimator, scorer or splitter requests them.
    resample_first : bool, default=False
        Resample the rows of `X` as they are, before all steps of a Pipeline.
    tune_threshold : bool, default=True
        False judges every method at its default threshold, in about half of the time.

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
    >>> result = compare(X, y, SMOTE(), GaussianNB(), scoring="f1", random_state=0)
    >>> result.summary.index.tolist()
    ['No resampling', 'Class weights', 'SMOTE']
    >>> result.metric
    'f1_tuned'
    """
    params = {} if params is None else params
    if not isinstance(params, Mapping):
        msg = f"params must be a dict of the estimator's fit parameters, not {params!r}."
        raise TypeError(msg)
    dataset, seed = _read_dataset(X, y, estimator), root_seed(random_state)
    for name, value in [("groups", groups), *params.items()]:
        refuse_reordered_index(X, value, name)
    counts = dataset.classes.counts
    tune_threshold = tune_threshold and len(counts) == 2
    scorers = _scoring.read_scoring("mcc" if scoring is None else scoring, tune_threshold)
    if estimator is None:
        estimator = _methods.default_forest(dataset.table.n_rows, len(counts))
    methods = _methods.methods_to_compare(samplers, estimator, resample_first=resample_first)
    # With metadata routing, GroupKFold asks for the groups on behalf of our own folds.
    splitter = GroupKFold() if is_count(cv) else check_cv(cv)
    routed = {name: _route(params, splitter, methods[name], scorers) for name in methods}
    trial = Trial(X, y, dataset, methods, scorers, routed)

    split_params = {"groups": groups} | routed[BASELINE]["split"]
    if split_params["groups"] is not None:
        groups = split_params["groups"] = host_array(split_params["groups"])
    if is_count(cv):
        splits = _scoring.stratified_splits(trial.classes, cv, groups, seed.child(0))
    else:
        splits = splitter.split(X, trial.y, **split_params)
    folds, notes = _scoring.scorable_folds(splits, trial.classes, counts)
    tuning: list[Fold] = []
    if tune_threshold and any(hasattr(estimator, method) for method in CONFIDENCES):
        for fold in folds:
            fold_seed = seed.child(2, fold.number)
            tuning += _scoring.tuning_splits(fold, folds, trial.classes, groups, fold_seed)

    runs = _fit_all(trial, folds, tuning, n_jobs, seed)
    if isinstance(metric := next(iter(scorers.values())), str):
        metric = metric.removesuffix(TUNED)
    else:
        # A scorer that returns a dict names its own columns, but only in folds where it worked.
        metric = max((run.own_columns for run in runs), key=len)[0]
    if tune_threshold:
        metric = _tune_all(trial, runs, metric, notes)
    if _methods.parameter_paths(methods[BASELINE], "sampling_strategy"):
        notes.append(f'The estimator resamples by itself, and does so in "{BASELINE}" too.')

    scores = pd.DataFrame({"method": r.method, "fold": r.fold.number} | r.scores for r in runs)
    for name, scorer in scorers.items():
        if isinstance(scorer, str) and name != scorer:
            scores[_scoring.column_name(name)] = scores[scorer]
    scored = np.unique(np.concatenate([trial.scored_classes(fold) for fold in folds]))
    test_to_train = float(np.mean([len(fold.test) / len(fold.train) for fold in folds]))
    return Comparison(scores, take_rows(list(counts), scored), metric, notes, test_to_train)


@dataclass
class FoldResult:
    """What one method did on one fold."""

    method: str
    fold: Fold
    scores: dict[str, float]
    own_columns: list[str]  # those of the user's scorers, in order
    predictions: Predictions | None  # for the test rows, if a threshold can be set on them
    # For each tuning split: its test rows, and their predictions or else the error of its fit.
    held_out: list[tuple[HostArray, Any]] = field(default_factory=list)


class Trial:
    """What all fits of a comparison share. `routed` has the result of `_route` for each method."""

    def __init__(
        self, X: Any, y: Any, dataset: Dataset, methods: Any, scorers: Any, routed: Any
    ) -> None:
        self.methods, self.scorers, self.routed = methods, scorers, routed
        self.X, self.device = X, dataset.table.work_device
        self.classes = to_host(dataset.classes.numbered())
        labels = np.array(list(dataset.classes.counts))
        # scikit-learn takes only numbers and text as labels.
        self.labels = labels if labels.dtype.kind in "biufU" else np.arange(len(labels))
        self.y = self.labels[self.classes]
        self.y_device = _device_for_labels(dataset, self.labels, last_step(methods[BASELINE]))
        # A scorer may look up its costs by the index of y.
        self.index = y.index if isinstance(y, pd.Series) else None
        # If two classes are equally large, the second is the positive class, as in scikit-learn.
        n_first, n_second, *others = dataset.classes.counts.values()
        self.rare = None if others else self.labels.tolist()[int(n_second <= n_first)]

    def scored_classes(self, fold: Fold) -> HostArray:
        """By number: the rarer of two classes, or else all that are on both sides of the fold."""
        return fold.classes if self.rare is None else np.flatnonzero(self.labels == self.rare)

    def run(self, method: str, fold: Fold, seed: Seed) -> FoldResult:
        """Fit on the fold's training rows, and score on its test rows."""
        try:
            with active_device(self.device):
                model, seconds = self._fit(method, fold.train, seed)
                predictions = Predictions(model, _take(self.X, fold.test))
                own = self._own_scores(model, predictions, fold)
        except Exception as error:
            error.add_note(f"This happened for the method {method!r}, in fold {fold.number}.")
            raise
        scored = self.labels[self.scored_classes(fold)].tolist()
        scores = _scoring.score(predictions, self.y[fold.test], scored) | own | {"seconds": seconds}
        is_tunable = self.rare is not None and predictions.can_rank
        return FoldResult(method, fold, scores, list(own), predictions if is_tunable else None)

    def rank(self, method: str, splits: list[Fold], seed: Seed) -> list[tuple[str, Fold, Any]]:
        """Fit once on the training rows that these splits share, and rank the test rows of each."""
        try:
            with active_device(self.device):
                model, _ = self._fit(method, splits[0].train, seed)
                return [
                    (method, split, Predictions(model, _take(self.X, split.test), CONFIDENCES))
                    for split in splits
                ]
        except (ValueError, RuntimeError) as error:
            # A sampler that copes with a fold's training rows may refuse a part of them.
            return [(method, split, error) for split in splits]

    def objective(self, metric: str, rows: HostArray) -> Callable[[Predictions], float]:
        """A function that scores predictions for `rows`: a built-in metric or the first scorer."""
        if metric in ON_LABELS:
            is_rare = self.y[rows] == (rare := self.rare)
            return lambda given: _scoring.binary_scores(is_rare, given.predict() == rare)[metric]
        scorer = self._scorer(next(iter(self.scorers)), rows, HOST_DEVICE)

        def own_score(given: Predictions) -> float:
            # A ratio is undefined where a threshold leaves one class with no rows.
            with suppress(ZeroDivisionError), warnings.catch_warnings(action="ignore"):
                return scorer(given)[metric]
            return np.nan

        return own_score

    def _own_scores(self, model: Any, predictions: Predictions, fold: Fold) -> dict[str, float]:
        scores: dict[str, float] = {}
        for name in self.routed[BASELINE]["score"]:
            # A plain function may need the model itself, and so y on the model's device.
            is_plain = not isinstance(self.scorers[name], SCIKIT_LEARN_SCORER)
            scorer = self._scorer(name, fold.test, self.y_device if is_plain else HOST_DEVICE)
            try:
                scores |= scorer(model if is_plain else predictions)
            except ValueError:
                # Scorers such as the log loss refuse a fold that lacks a class.
                if len(fold.classes) == len(self.labels):
                    raise
                scores |= _scoring.as_columns(name, np.nan)
        return scores

    def _scorer(self, name: str, rows: HostArray, device: Array) -> Callable[[Any], Any]:
        """One of the user's scorers, as a function from a model to its columns for `rows`."""
        X, params = _take(self.X, rows), self._params(self.routed[BASELINE]["score"][name], rows)
        y = self.y[rows]
        y = move(y, device) if self.index is None else pd.Series(y, self.index[rows])
        return lambda model: _scoring.as_columns(name, self.scorers[name](model, X, y, **params))

    def _fit(self, method: str, rows: HostArray, seed: Seed) -> tuple[Any, float]:
        """The fitted model, and the seconds that fitting took."""
        model, X = seeded_clone(self.methods[method], seed), _take(self.X, rows)
        y = move(self.y[rows], self.y_device)
        params = self._params(self.routed[method]["fit"], rows)
        start = time.perf_counter()
        model.fit(X, y, **params)
        return model, time.perf_counter() - start

    def _params(self, params: Mapping[str, Any], rows: HostArray) -> dict[str, Any]:
        """The parameters, with those that have one value per row cut down to `rows`."""
        return {
            name: _take(value, rows) if count_rows(value) == len(self.y) else value
            for name, value in params.items()
        }


def _take(values: Any, rows: HostArray) -> Any:
    """The given rows. They keep a pandas index, as a scorer or a step may look things up by it."""
    return values.iloc[rows] if hasattr(values, "iloc") else take_rows(values, rows)


def _read_dataset(X: Any, y: Any, estimator: Any) -> Dataset:
    """Check X and y. Zeros stand in for texts, dicts or one column, which a Pipeline may read."""
    refuse_dask(X, "compare")
    is_listed = isinstance(X, list | tuple) and all(isinstance(row, str | Mapping) for row in X)
    if estimator is not None and (is_listed or len(getattr(X, "shape", ())) == 1):
        X = np.zeros((len(X), 1))
    dataset = Dataset.read(X, y, None)
    if len(counts := dataset.classes.counts) < 2:
        msg = f"y has only the class {next(iter(counts))!r}. A comparison needs two or more."
        raise ValueError(msg)
    return dataset


def _device_for_labels(dataset: Dataset, labels: HostArray, classifier: Any) -> Array:
    """y goes with X if the user gave it so, or if the classifier follows the array API."""
    if isinstance(classifier, _methods.Forest) or labels.dtype.kind == "U":
        return HOST_DEVICE
    came_together = type(dataset.targets.table.user_device) is type(dataset.table.user_device)
    follows_x = hasattr(classifier, "__sklearn_tags__") and get_tags(classifier).array_api_support
    return dataset.table.user_device if came_together or follows_x else HOST_DEVICE


def _route(params: Any, splitter: Any, model: Any, scorers: dict[str, Any]) -> dict[str, Any]:
    """The parameters for "split", for "fit", and by name for each scorer's "score"."""
    own = {name: scorer for name, scorer in scorers.items() if callable(scorer)}
    if not (params and is_routing_enabled()):
        return {"split": {}, "fit": params, "score": {name: {} for name in own}}
    router = MetadataRouter(owner="compare")
    parts = [("splitter", splitter, "split"), ("estimator", model, "fit")]
    for name, part, method in parts + [(f"scorer {name}", own[name], "score") for name in own]:
        router.add(**{name: part}, method_mapping=MethodMapping().add(caller="fit", callee=method))
    routed = process_routing(router, "fit", **params)
    score = {name: routed[f"scorer {name}"].score for name in own}
    return {"split": routed.splitter.split, "fit": routed.estimator.fit, "score": score}


def _fit_all(
    trial: Trial, folds: list[Fold], tuning: list[Fold], n_jobs: int | None, seed: Seed
) -> list[FoldResult]:
    """Fit each method on each fold, and once on each distinct training set for tuning."""
    by_training_rows = defaultdict(list)
    for split in tuning:
        by_training_rows[split.train.tobytes()].append(split)
    outer = [
        delayed(trial.run)(method, fold, seed.child(1, fold.number))
        for method, fold in product(trial.methods, folds)
    ]
    inner = [
        delayed(trial.rank)(method, splits, seed.child(3, number))
        for method, (number, splits) in product(trial.methods, enumerate(by_training_rows.values()))
    ]
    results = Parallel(n_jobs, return_as="generator")(jobs := outer + inner)
    done = list(tqdm(results, total=len(jobs), leave=False, delay=SECONDS_BEFORE_PROGRESS))
    runs = {(run.method, run.fold.number): run for run in done[: len(outer)]}
    for method, split, predictions in chain(*done[len(outer) :]):
        runs[method, split.number].held_out.append((split.test, predictions))
    return list(runs.values())


def _tune_all(trial: Trial, runs: list[FoldResult], metric: str, notes: list[str]) -> str:
    """Add the tuned columns to each run, and failures to `notes`. Returns the deciding column."""
    is_tunable = _reads_labels(trial, runs[-1], metric, notes)
    leading, failures = metric if is_tunable else "mcc", defaultdict(list)
    metrics = list(dict.fromkeys(["mcc", "f1", leading]))
    for run in runs:
        run.scores |= dict.fromkeys([*(name + TUNED for name in metrics), "threshold"], np.nan)
        if run.predictions is None:
            continue
        errors = [part for _, part in run.held_out if isinstance(part, Exception)]
        if errors or not run.held_out:
            failures[run.method].append(errors[0] if errors else "Too few rows hold each class.")
            run.scores |= {name + TUNED: run.scores[name] for name in metrics}
            continue
        rows = np.concatenate([rows for rows, _ in run.held_out])
        held_out = _scoring.pooled([part for _, part in run.held_out])
        for name in metrics:
            objective = trial.objective(name, rows)
            threshold = _scoring.best_threshold(objective, held_out, trial.y[rows], trial.rare)
            tested = run.predictions.at_threshold(trial.rare, threshold)
            run.scores[name + TUNED] = trial.objective(name, run.fold.test)(tested)
            if name == leading:
                run.scores["threshold"] = threshold
    notes += [
        f"{method} kept the default threshold in {len(why)} fold(s), where tuning failed: {why[0]}"
        for method, why in failures.items()
    ]
    return metric + TUNED if is_tunable else metric


def _reads_labels(trial: Trial, run: FoldResult, metric: str, notes: list[str]) -> bool:
    """Whether a threshold can change `metric`. A scorer shows that only by being tried."""
    if run.predictions is None or metric in _scoring.METRICS:
        return run.predictions is not None and metric in ON_LABELS
    objective = trial.objective(metric, run.fold.test)
    with suppress(Exception):  # The scorer worked on the model, so it fails only on `Predictions`.
        if np.isclose(found := objective(run.predictions), run.scores[metric], equal_nan=True):
            extremes = (run.predictions.at_threshold(trial.rare, end) for end in (-np.inf, np.inf))
            return any(objective(predictions) != found for predictions in extremes)
    notes.append(
        f"No threshold was tuned for {metric}, because its scorer needs more of the model than "
        "its predictions for the rows that the scorer is given."
    )
    return False
