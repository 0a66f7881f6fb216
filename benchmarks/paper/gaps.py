"""A closer look at the cells of Table 3 where our F1 is far from the published one."""

from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score
from tqdm import tqdm

from benchmarks.datasets import TASKS
from benchmarks.paper.protocols import LEAKING, OURS, SAMPLERS, Effort, make_sampler
from benchmarks.paper.study import Study
from benchmarks.paper.tables import Tables, published

FAR = 0.03
# What the paper leaves open, or prints otherwise.
READINGS = [{"extrapolate": True}, {"standardize": True}, {"n_clusters": 3}, {"std_factor": 2}]


def gaps(study: Study) -> Tables:
    """Cells over 3 points of F1 off: their spread over seeds, and other readings of the paper."""
    theirs = published().set_index(["task", "method"])["f1"]
    ours = study.scores([LEAKING], SAMPLERS).set_index(["task", "method"])["f1"]
    rows = []
    for task, method in tqdm(ours.index[(ours - theirs[ours.index]).abs() > FAR], leave=False):
        for reading in [{}, *READINGS * (method == OURS)]:
            runs = Parallel(study.n_jobs)(
                delayed(_leaking_f1)(task, method, reading, seed, study.effort)
                for seed in range(study.effort.seeds)
            )
            f1, n_removed = np.transpose(runs)
            rows.append(
                {
                    "task": task,
                    "method": method,
                    "reading": ", ".join(f"{name}={value}" for name, value in reading.items()),
                    "published": 100 * theirs[task, method],
                    "mean": 100 * f1.mean(),
                    "std": 100 * f1.std(ddof=1),
                    "rows removed": n_removed.mean(),
                }
            )
    yield f"F1 of a forest with no search, {LEAKING}", pd.DataFrame(rows)


def _leaking_f1(
    task: str, method: str, reading: dict[str, Any], seed: int, effort: Effort
) -> tuple[float, int]:
    """The F1, and how many input rows the sampler removed."""
    X, y = TASKS[task].load()
    sampler = make_sampler(method, LEAKING).set_params(random_state=seed, **reading)
    X_out, y_out = sampler.fit_resample(X, y)
    forest = RandomForestClassifier(effort.trees, random_state=seed)
    folds = StratifiedKFold(effort.folds, shuffle=True, random_state=seed)
    f1 = cross_val_score(forest, X_out, y_out, cv=folds, scoring="f1").mean()
    return f1, len(y) + len(sampler.provenance_.anchor) - len(y_out)
