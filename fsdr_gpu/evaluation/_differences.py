"""How far each method is from the baseline, and how sure that is."""

import numpy as np
import pandas as pd
import scipy.stats

from fsdr_gpu.evaluation._methods import BASELINE

# For all methods together. Half of the rest lies on each side, so at most 1 run in 10 claims a gain
# where there is none.
CONFIDENCE = 0.8


def by_fold(scores: pd.DataFrame, metric: str) -> pd.DataFrame:
    """One row per fold and one column per method, in the order of `scores`."""
    return scores.pivot(index="fold", columns="method", values=metric)[scores["method"].unique()]


def differences(scores: pd.DataFrame, metric: str, test_to_train: float) -> pd.DataFrame:
    """Each method's score minus the baseline's on the same fold: `mean`, `low` and `high`."""
    table = by_fold(scores, metric)
    return intervals(table.drop(columns=BASELINE).sub(table[BASELINE], axis=0), test_to_train)


def intervals(values: pd.DataFrame, test_to_train: float) -> pd.DataFrame:
    """Each column's mean over the folds, in intervals that hold for all columns at once.

    Folds share training rows, so their scores vary less than independent ones would. Nadeau and
    Bengio (2003) correct the variance of the mean by the ratio of test to training rows.
    Bonferroni's rule shares the chance of error among the columns.
    """
    n_folds, mean = values.count(), values.mean()
    tail = (1 - CONFIDENCE) / 2 / max(values.shape[1], 1)
    error = np.sqrt(values.var() * (1 / n_folds + test_to_train))
    margin = error * scipy.stats.t.isf(tail, n_folds - 1)
    return pd.DataFrame({"mean": mean, "low": mean - margin, "high": mean + margin})
