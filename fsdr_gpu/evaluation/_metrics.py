"""The metrics that every comparison has."""

from typing import Any

import numpy as np
from sklearn import metrics

from fsdr_gpu._backend.devices import HostArray
from fsdr_gpu.evaluation._predictions import Predictions, can_rank

# Column name: title.
METRICS = {
    "f1": "F1",
    "g_mean": "G-mean",
    "mcc": "MCC",
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "precision": "Precision",
    "recall": "Recall",
    "brier": "Brier score",
}
TUNED_METRICS = {"mcc_tuned": "MCC, tuned threshold", "f1_tuned": "F1, tuned threshold"}
TITLES = METRICS | TUNED_METRICS
LOWER_IS_BETTER = ("brier",)


def score(predictions: Predictions, y: HostArray, scored: list[Any]) -> dict[str, float]:
    """Every one of `METRICS`; NaN where the classifier gives too little for it.

    `scored` is the rarer of two classes, or else the classes to average over. Each of them is in
    `y` and known to the classifier.
    """
    predicted = predictions.predict()
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        y, predicted, labels=scored, zero_division=0
    )
    recalls = recall
    if len(scored) == 1:
        recalls = np.append(recall, np.mean((predicted == y)[y != scored[0]]))
    scores = dict.fromkeys(METRICS, np.nan) | {
        "f1": f1.mean(),
        "g_mean": np.prod(recalls ** (1 / len(recalls))),
        "mcc": metrics.matthews_corrcoef(y, predicted),
        "precision": precision.mean(),
        "recall": recall.mean(),
    }
    if can_rank(predictions):
        pairs = [(y == label, predictions.confidence(label)) for label in scored]
        scores["roc_auc"] = np.mean([metrics.roc_auc_score(*pair) for pair in pairs])
        precisions = [metrics.average_precision_score(*pair) for pair in pairs]
        scores["average_precision"] = np.mean(precisions)
    if hasattr(predictions, "predict_proba"):
        scores["brier"] = _brier(predictions, y, is_binary=len(scored) == 1)
    return {name: float(value) for name, value in scores.items()}


def _brier(predictions: Predictions, y: HostArray, *, is_binary: bool) -> float:
    """As scikit-learn scales it. A class that the classifier never met has the probability 0."""
    is_true = y[:, None] == predictions.classes_
    errors = np.square(predictions.predict_proba() - is_true).sum(axis=1) + ~is_true.any(axis=1)
    return errors.mean() / (2 if is_binary else 1)
