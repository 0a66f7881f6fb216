"""Many cross-validations: in parallel, with progress, and each saved so that a run can resume."""

import warnings
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import Memory, Parallel, delayed
from tqdm import tqdm

from benchmarks.paper.protocols import FOREST, Effort, Run, cross_validate


@dataclass(frozen=True)
class Study:
    """The tasks to use, the effort to spend on each, and where results go."""

    tasks: list[str]
    effort: Effort
    folder: Path
    n_jobs: int

    def among(self, tasks: list[str]) -> list[str]:
        """Those of `tasks` that this study uses."""
        return [task for task in tasks if task in self.tasks]

    def scores(
        self,
        protocols: list[str],
        methods: list[str],
        classifiers: tuple[str, ...] = (FOREST,),
        tasks: list[str] | None = None,
    ) -> pd.DataFrame:
        """One row for each combination: the fields of its `Run`, and its results."""
        runs = [Run(*run) for run in product(tasks or self.tasks, protocols, methods, classifiers)]
        saved = Memory(self.folder / "runs", verbose=0).cache(_quietly)
        jobs = (delayed(saved)(run, self.effort) for run in runs)
        results = Parallel(self.n_jobs, return_as="generator")(jobs)
        progress = tqdm(results, total=len(runs), unit="run", leave=False, delay=1)
        return pd.DataFrame(runs).join(pd.DataFrame(list(progress)))


def _quietly(run: Run, effort: Effort) -> dict[str, Any]:
    with warnings.catch_warnings():
        # On a well-separated task some samplers find no borderline row, and say so in each fold.
        warnings.filterwarnings("ignore", "Class 1 has no")
        return cross_validate(run, effort)
