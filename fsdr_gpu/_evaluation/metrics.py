"""Scores of a fitted classifier on held-out rows."""

from typing import Any

import numpy as np
from array_api_compat import is_array_api_obj
from sklearn import metrics

from fsdr_gpu._backend.devices import HostArray, to_host

# Column name: title.
METRICS = {
    "f1": "F1",
    "g_mean": "G-mean",
    "mcc": "MCC",
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
}


def score(model: Any, X: Any, y: HostArray, scored: list[Any]) -> dict[str, float]:
    """Every metric. F1 and the two ranking metrics are means over the `scored` classes.

    `y` holds every class that the model knows.
    """
    predicted = host_array(model.predict(X))
    recalls = metrics.recall_score(y, predicted, average=None)
    scores = dict.fromkeys(METRICS, np.nan) | {
        "f1": metrics.f1_score(y, predicted, labels=scored, average="macro"),
        "g_mean": np.prod(recalls ** (1 / len(recalls))),
        "mcc": metrics.matthews_corrcoef(y, predicted),
    }
    if (confidence := _confidence(model, X)) is not None:
        classes = host_array(model.classes_).tolist()
        pairs = [(y == label, confidence[:, classes.index(label)]) for label in scored]
        scores["roc_auc"] = np.mean([metrics.roc_auc_score(*pair) for pair in pairs])
        precisions = [metrics.average_precision_score(*pair) for pair in pairs]
        scores["average_precision"] = np.mean(precisions)
    return {name: float(value) for name, value in scores.items()}


def host_array(values: Any) -> HostArray:
    """An array of any library, a series or a list, as a NumPy array."""
    return to_host(values) if is_array_api_obj(values) else np.asarray(values)


def _confidence(model: Any, X: Any) -> HostArray | None:
    """One column per class; None if the model only predicts labels."""
    if hasattr(model, "predict_proba"):
        return host_array(model.predict_proba(X))
    if not hasattr(model, "decision_function"):
        return None
    margins = host_array(model.decision_function(X))
    return np.column_stack([-margins, margins]) if margins.ndim == 1 else margins
