"""How a method is scored: on which rows, by which metrics, and at which threshold."""

import copy
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, TimeSeriesSplit
from sklearn.utils.metaestimators import available_if

from fsdr_gpu._array.devices import HostArray
from fsdr_gpu._array.random import Seed
from fsdr_gpu._classifier.rows import host_array

# Every comparison has these metrics. A threshold can change only those on labels.
ON_LABELS = ("f1", "g_mean", "mcc", "precision", "recall")
METRICS = (*ON_LABELS, "roc_auc", "average_precision", "brier")
LOWER_IS_BETTER = ("brier",)
# The ending of a metric's name where it is taken at a tuned threshold.
TUNED = "_tuned"
ALWAYS_TUNED = ("mcc_tuned", "f1_tuned")
# The columns of `Comparison.scores` that hold no metric.
OTHER_COLUMNS = ("method", "fold", "threshold", "seconds")
CONFIDENCES = ("predict_proba", "decision_function")
THRESHOLDS_PER_ROUND = 32
# A fold tunes on the test rows of up to four other folds. Two suffice if they hold enough rows of
# each class.
MOST_BORROWED, ENOUGH_ROWS = 4, 200


class Fold(NamedTuple):
    """One split of the rows, with the classes (by number) that are on both of its sides."""

    number: int
    train: HostArray
    test: HostArray
    classes: HostArray


def stratified_splits(
    classes: HostArray, n_splits: int, groups: HostArray | None, seed: Seed
) -> list[Any]:
    """Shuffled, stratified (train, test) rows. `classes` has each row's class, numbered from 0."""
    with warnings.catch_warnings():
        # `scorable_folds` reports small classes, and by name.
        warnings.filterwarnings("ignore", "The least populated class")
        if groups is not None:
            # With shuffle=True, scikit-learn 1.7.0 does not stratify, so we shuffle the groups.
            names, numbers = np.unique(groups, return_inverse=True)
            shuffled = np.random.default_rng(seed.as_integer()).permutation(len(names))[numbers]
            return list(StratifiedGroupKFold(n_splits).split(classes, classes, shuffled))
        cv = StratifiedKFold(n_splits, shuffle=True, random_state=seed.as_integer())
        splits = list(cv.split(classes, classes))
    # A class of one row can never be scored. It always trains, as some models need every class.
    alone = np.flatnonzero(np.bincount(classes)[classes] == 1)
    return [(np.union1d(train, alone), np.setdiff1d(test, alone)) for train, test in splits]


def scorable_folds(
    splits: Any, classes: HostArray, counts: dict[Any, int]
) -> tuple[list[Fold], list[str]]:
    """The folds with two classes or more on both sides, and a note on classes that some lack."""
    rows = np.arange(len(classes))
    folds = [
        Fold(number, rows[train], rows[test], np.intersect1d(classes[train], classes[test]))
        for number, (train, test) in enumerate(splits)
    ]
    if not folds:
        msg = "cv gave no folds. If it is a generator, it has been used up: pass a list."
        raise ValueError(msg)
    if not (scorable := [fold for fold in folds if len(fold.classes) >= 2]):
        smallest = min(counts, key=counts.__getitem__)
        msg = (
            f"No fold has two classes on both sides. Class {smallest!r} has {counts[smallest]} "
            "row(s); it needs at least two, which cv and groups must be able to separate."
        )
        raise ValueError(msg)
    n_folds = np.bincount(np.concatenate([fold.classes for fold in folds]), minlength=len(counts))
    small = [
        f"{label!r} ({count} row{'s' * (count > 1)}, {n_scored} of {len(folds)} folds)"
        for (label, count), n_scored in zip(counts.items(), n_folds, strict=True)
        if n_scored < len(folds)
    ]
    if len(small) > 10:
        small[10:] = [f"and {len(small) - 10} more"]
    note = f"Classes scored only in the folds that have them on both sides: {', '.join(small)}."
    if n_skipped := len(folds) - len(scorable):
        note += f" {n_skipped} fold(s) without two such classes were left out."
    return scorable, [note] if small else []


def tuning_splits(
    fold: Fold, folds: list[Fold], classes: HostArray, groups: HostArray | None, seed: Seed
) -> list[Fold]:
    """Splits of a fold's training rows, each with the fold's number. Empty if rows are too few."""
    pairs = _borrowed_splits(fold, folds, classes)
    if sum(len(test) for _, test in pairs) < len(fold.train) / 5:
        pairs = _own_splits(fold, folds, classes, groups, seed)
    splits = [fold._replace(train=train, test=test) for train, test in pairs if len(test)]
    splits = [split for split in splits if len(np.unique(classes[split.train])) == 2]
    tested_classes = {number for split in splits for number in np.unique(classes[split.test])}
    return splits if len(tested_classes) == 2 else []


def _borrowed_splits(fold: Fold, folds: list[Fold], classes: HostArray) -> list[Any]:
    """Other folds, cut down to this fold's training rows.

    They keep whatever the user's splits keep, such as time order or groups. Two folds that borrow
    from each other fit on the same rows, so one fit serves both.
    """
    is_training = np.zeros(len(classes), dtype=bool)
    is_training[fold.train] = True

    # Folds whose test rows can all be used come first, and of those the nearest in number.
    def distance(other: Fold) -> tuple[bool, int]:
        steps = abs(other.number - fold.number)
        return not is_training[other.test].all(), min(steps, len(folds) - steps)

    splits, n_held_out = [], np.zeros(2, np.int64)
    for other in sorted(folds, key=distance):
        fitted, held_out = (np.sort(rows[is_training[rows]]) for rows in (other.train, other.test))
        # A model that is fitted on far fewer rows would have another best threshold.
        if len(held_out) and len(fitted) >= len(fold.train) / 3:
            splits.append((fitted, held_out))
            n_held_out += np.bincount(classes[held_out], minlength=2)
        if len(splits) == MOST_BORROWED or (len(splits) == 2 and n_held_out.min() >= ENOUGH_ROWS):
            break
    return splits


def _own_splits(
    fold: Fold, folds: list[Fold], classes: HostArray, groups: HostArray | None, seed: Seed
) -> list[Any]:
    """Three splits for a fold that can borrow too few rows, such as the first in time."""
    train, gap = np.sort(fold.train), int(fold.test.min() - fold.train.max() - 1)
    try:
        if all(other.train.max() < other.test.min() for other in folds):
            splits = list(TimeSeriesSplit(3, gap=gap).split(train))
        else:
            groups = None if groups is None else groups[train]
            splits = stratified_splits(classes[train], 3, groups, seed)
    except ValueError:  # too few rows or groups
        return []
    return [(train[fitted], train[held_out]) for fitted, held_out in splits]


class Predictions(ClassifierMixin, BaseEstimator):
    """What a fitted classifier says about some rows, on the host.

    Scorers get it in place of the classifier. They then work whatever device the model uses, and
    we can try any threshold without asking the model again.
    """

    def __init__(self, model: Any, X: Any, methods: Any = ("predict", *CONFIDENCES)) -> None:
        self.classes_ = host_array(model.classes_)
        self.answers = {
            method: host_array(getattr(model, method)(X))
            for method in methods
            if hasattr(model, method)
        }
        self.can_rank = any(method in self.answers for method in CONFIDENCES)

    def predict(self, X: Any = None) -> HostArray:
        # Some classifiers answer with a matrix of one column.
        return self.answers["predict"].ravel()

    @available_if(lambda self: "predict_proba" in self.answers)
    def predict_proba(self, X: Any = None) -> HostArray:
        return self.answers["predict_proba"]

    @available_if(lambda self: "predict_proba" in self.answers)
    def predict_log_proba(self, X: Any = None) -> HostArray:
        return np.log(self.predict_proba())

    @available_if(lambda self: "decision_function" in self.answers)
    def decision_function(self, X: Any = None) -> HostArray:
        return self.answers["decision_function"]

    def confidence(self, label: Any) -> HostArray:
        """Each row's probability of being `label`, or else its margin."""
        if "predict_proba" in self.answers:
            values = self.predict_proba()
        elif (values := self.decision_function()).ndim == 1:
            values = np.column_stack([-values, values])
        return values[:, self.classes_.tolist().index(label)].astype(np.float64)

    def at_threshold(self, rare: Any, threshold: float) -> Self:
        """A copy that predicts `rare` above `threshold`, and the other class elsewhere."""
        place = self.classes_.tolist().index(rare)
        labels = self.classes_[np.where(self.confidence(rare) > threshold, place, 1 - place)]
        changed = copy.copy(self)
        changed.answers = self.answers | {"predict": labels}
        return changed


def pooled(parts: list[Predictions]) -> Predictions:
    """The predictions for the rows of all parts, in order."""
    whole = copy.copy(parts[0])
    whole.answers = {
        method: np.concatenate([part.answers[method] for part in parts]) for method in whole.answers
    }
    return whole


def score(predictions: Predictions, y: HostArray, scored: list[Any]) -> dict[str, float]:
    """Every one of `METRICS`; NaN where the classifier gives too little for it.

    `scored` is the rarer of two classes, or else the classes to average over. Each of them is in
    `y` and known to the classifier.
    """
    predicted, by_class = predictions.predict(), []
    for label in scored:
        found = binary_scores(y == label, predicted == label)
        if predictions.can_rank:
            confidence = predictions.confidence(label)
            found["roc_auc"] = metrics.roc_auc_score(y == label, confidence)
            found["average_precision"] = metrics.average_precision_score(y == label, confidence)
        by_class.append(found)
    table = pd.DataFrame(by_class, columns=METRICS, dtype=float)
    scores = table.mean().to_dict()
    if len(scored) > 1:
        scores["g_mean"] = np.prod(table["recall"] ** (1 / len(scored)))
        scores["mcc"] = metrics.matthews_corrcoef(y, predicted)
    if hasattr(predictions, "predict_proba"):
        # As scikit-learn scales it. A class that the classifier never met has the probability 0.
        is_true = y[:, None] == predictions.classes_
        errors = np.square(predictions.predict_proba() - is_true).sum(axis=1) + ~is_true.any(axis=1)
        scores["brier"] = errors.mean() / (2 if len(scored) == 1 else 1)
    return {name: float(value) for name, value in scores.items()}


def binary_scores(is_rare: HostArray, is_called: HostArray) -> dict[str, float]:
    """The metrics `ON_LABELS`. scikit-learn's are too slow for the thousands of calls in tuning."""
    n_rare, n_called, n_found = (
        float(np.count_nonzero(mask)) for mask in (is_rare, is_called, is_rare & is_called)
    )
    n_rows, n_common = len(is_rare), len(is_rare) - n_rare
    spread = (n_rare * n_common * n_called * (n_rows - n_called)) ** 0.5
    return {
        "f1": 2 * n_found / (n_rare + n_called),
        "g_mean": (n_found / n_rare * (1 - (n_called - n_found) / n_common)) ** 0.5,
        # A denominator is 0 only where its numerator is too, and is otherwise at least 1.
        "mcc": (n_rows * n_found - n_rare * n_called) / max(spread, 1),
        "precision": n_found / max(n_called, 1),
        "recall": n_found / n_rare,
    }


def best_threshold(
    objective: Callable[[Predictions], float], predictions: Predictions, y: HostArray, rare: Any
) -> float:
    """The confidence above which calling a row `rare` gives these rows the highest score.

    `TunedThresholdClassifierCV` does not serve: it refits for each metric, takes no plain function
    as a scorer, and its steps of a hundredth are too coarse for a very costly rare class.
    """
    confidence = predictions.confidence(rare)
    # Lowering the threshold pays only if it catches a rare row, so we try just below each such row.
    values = np.append(-np.inf, np.unique(confidence))
    places = np.searchsorted(values, np.unique(confidence[y == rare])).clip(1)
    below, above = values[places - 1], values[places]
    middles = below / 2 + above / 2
    # The middle of two neighbouring floats can round up, and would then fail to separate them.
    candidates = np.unique([-np.inf, *np.where(middles < above, middles, below), np.inf])
    while True:
        # Each round tries evenly spaced candidates, and keeps those around the best.
        tried = np.unique(np.linspace(0, len(candidates) - 1, THRESHOLDS_PER_ROUND, dtype=np.intp))
        scores = [objective(predictions.at_threshold(rare, value)) for value in candidates[tried]]
        defined = np.fmax(scores, -np.inf)  # NaN counts as the worst score
        ties = np.flatnonzero(defined == defined.max())
        best = ties[len(ties) // 2]
        if len(tried) == len(candidates):
            return float(candidates[best])
        candidates = candidates[tried[max(best - 1, 0)] : tried[min(best + 1, len(tried) - 1)] + 1]


def read_scoring(scoring: Any, is_tuned: bool) -> dict[str, Any]:
    """What the user asked for, by name and in order: scorers, and names of our own columns."""
    named = [scoring] if isinstance(scoring, str) else scoring
    named = {"score": named} if callable(named) else named
    if isinstance(named, list | tuple | set) and all(isinstance(name, str) for name in named):
        named = {name: name for name in (sorted(named) if isinstance(named, set) else named)}
    if not (isinstance(named, Mapping) and named and all(named.values())):
        msg = f"scoring must be a name, a scorer, a list of names or a dict, not {scoring!r}."
        raise TypeError(msg)
    if not is_tuned and (asked := [name for name in ALWAYS_TUNED if name in named.values()]):
        msg = f"scoring has {asked[0]!r}, which takes two classes only, and tune_threshold=True."
        raise ValueError(msg)
    return {
        name: scorer if scorer in (*METRICS, *ALWAYS_TUNED) else metrics.check_scoring(None, scorer)
        for name, scorer in named.items()
    }


def as_columns(name: str, found: Any) -> dict[str, float]:
    """A scorer's result, which is a number or a dict of numbers, by column of the scores."""
    named = found if isinstance(found, Mapping) else {name: found}
    return {column_name(key): float(host_array(value)) for key, value in named.items()}


def column_name(name: str) -> str:
    """The column for a user's scorer. A name that we use ourselves gets the prefix "test_"."""
    is_taken = name in METRICS or name in OTHER_COLUMNS or name.endswith(TUNED)
    return f"test_{name}" if is_taken else name
