"""Tables 3 and 4, beside the published ones. Each function yields (title, table) pairs."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from scipy.stats import rankdata, wilcoxon

from benchmarks.paper.protocols import IN_FOLDS, LEAKING, NONE, OURS, PROTOCOLS, RIVALS, SAMPLERS
from benchmarks.paper.study import Study

Tables = Iterator[tuple[str, pd.DataFrame]]
METRICS = {"f1": "F1", "g_mean": "G-mean", "mcc": "MCC", "roc_auc": "AUC"}
PUBLISHED = "leaking, as published"


def published() -> pd.DataFrame:
    """The paper's Table 3, with the columns of `Study.scores`. It gives no AUC."""
    table = pd.read_csv(Path(__file__).with_name("published_table3.csv"), index_col=[0, 1])
    by_method = table.rename_axis(columns="method").stack().unstack("metric")
    return by_method.reset_index().assign(roc_auc=float("nan"))


def points(scores: pd.DataFrame, by: str | list[str]) -> pd.DataFrame:
    """Mean scores in percentage points."""
    means = scores.groupby(by, sort=False)[list(METRICS)].mean().dropna(axis=1, how="all")
    return 100 * means.rename(columns=METRICS)


def signed_ranks(ours: pd.Series, theirs: pd.Series) -> dict[str, float]:
    """Wilcoxon's two-sided test over tasks. A tie's rank is split between the two sums."""
    gains = (ours - theirs).round(10)
    ranks = rankdata(gains.abs())
    r_plus = ranks[gains > 0].sum() + ranks[gains == 0].sum() / 2
    p_value = wilcoxon(gains, zero_method="zsplit").pvalue
    return {"R+": r_plus, "R-": ranks.sum() - r_plus, "p": p_value}


def against_ours(scores: pd.DataFrame, rivals: list[str]) -> pd.DataFrame:
    """FSDR-SMOTE's signed ranks against each rival, on F1 and MCC."""
    by_task = scores.pivot(index="task", columns="method", values=["f1", "mcc"])
    rows = {
        rival: {
            f"{METRICS[metric]} {name}": value
            for metric in ("f1", "mcc")
            for name, value in signed_ranks(by_task[metric, OURS], by_task[metric, rival]).items()
        }
        for rival in rivals
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("FSDRSMOTE against")


def table3(study: Study) -> Tables:
    """Eight samplers with a random forest."""
    scores = _forest_scores(study)
    for protocol, rows in scores.items():
        yield f"Mean over the tasks, {protocol}", points(rows, "method")
    for protocol in PROTOCOLS:
        for metric, name in METRICS.items():
            yield f"{name} by task, {protocol}", _by_task(scores[protocol], metric, study)
    gaps = _by_task(scores[LEAKING], "f1", study) - _by_task(scores[PUBLISHED], "f1", study)
    yield f"Our F1 minus the published one, {LEAKING}", gaps


def table4(study: Study) -> Tables:
    """Wilcoxon signed-rank tests on Table 3."""
    for protocol, rows in _forest_scores(study).items():
        yield protocol.capitalize(), against_ours(rows, [NONE] * (protocol == IN_FOLDS) + RIVALS)


def _forest_scores(study: Study) -> dict[str, pd.DataFrame]:
    printed = published().set_index(["task", "method"]).loc[study.tasks, SAMPLERS, :]
    return {
        PUBLISHED: printed.reset_index(),
        LEAKING: study.scores([LEAKING], SAMPLERS),
        IN_FOLDS: study.scores([IN_FOLDS], [NONE, *SAMPLERS]),
    }


def _by_task(scores: pd.DataFrame, metric: str, study: Study) -> pd.DataFrame:
    table = scores.pivot(index="task", columns="method", values=metric)
    return 100 * table.loc[study.tasks, scores["method"].unique()]
