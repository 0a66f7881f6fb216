"""Choosing the confidence above which a row counts as the rare class."""

import numpy as np

from fsdr_gpu._backend.devices import HostArray


def best_thresholds(is_rare: HostArray, confidence: HostArray) -> dict[str, float]:
    """For each tuned metric, the threshold that gives these rows the highest score.

    A threshold lies midway between two rows' confidences, or is -inf to call every row rare.
    """
    values, places = np.unique(confidence, return_inverse=True)
    thresholds = np.append(-np.inf, values[:-1] / 2 + values[1:] / 2)
    # Neighbouring floats have no midpoint, and rounding up would put both on one side.
    thresholds[1:] = np.where(thresholds[1:] < values[1:], thresholds[1:], values[:-1])
    n_called = np.bincount(places)[::-1].cumsum()[::-1]
    n_found = np.bincount(places, is_rare)[::-1].cumsum()[::-1]
    best = {}
    for name, scores in _scores(n_found, n_called, is_rare).items():
        ties = np.flatnonzero(scores == scores.max())
        best[name] = float(thresholds[ties[len(ties) // 2]])
    return best


def scores_at(
    thresholds: dict[str, float], is_rare: HostArray, confidence: HostArray
) -> dict[str, float]:
    """Each tuned metric at its own threshold."""
    scores = {}
    for name, threshold in thresholds.items():
        is_called = confidence > threshold
        scores[name] = float(_scores(is_rare[is_called].sum(), is_called.sum(), is_rare)[name])
    return scores


def _scores(n_found: HostArray, n_called: HostArray, is_rare: HostArray) -> dict[str, HostArray]:
    """The tuned metrics where `n_called` rows are called rare, `n_found` of them rightly."""
    n_rows, n_rare = float(len(is_rare)), float(is_rare.sum())
    spread = np.sqrt(n_rare * (n_rows - n_rare) * n_called * (n_rows - n_called))
    return {
        # The spread is 0 only where the covariance is too, and is otherwise at least 1.
        "mcc_tuned": (n_rows * n_found - n_rare * n_called) / np.maximum(spread, 1),
        "f1_tuned": 2 * n_found / (n_rare + n_called),
    }
