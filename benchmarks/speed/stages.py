"""Where one `fit_resample` spends its time."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

from benchmarks.speed.backends import NumPy

STAGES = {
    "fsdr_gpu._tables.labels.Targets.classes": "labels",
    "fsdr_gpu._samplers.base.measure": "columns and ties",
    "fsdr_gpu._samplers.fsdr_smote.class_cells": "scales",
    "fsdr_gpu._samplers.fsdr_smote.Clustering.by_kmeans": "k-means",
    "fsdr_gpu._fsdr.algorithm.noise_mask": "noise",
    "fsdr_gpu._fsdr.algorithm.boundary_mask": "boundary",
    "fsdr_gpu._fsdr.algorithm.find_partners": "partners",
    "fsdr_gpu._neighbors.search._nearest": "neighbours",
    "fsdr_gpu._samplers.base.append": "output",
}


def stage_times(call: Callable[[], Any], backend: NumPy, repeats: int = 5) -> dict[str, float]:
    """Mean seconds per stage. Waiting for the device between stages adds a little to each."""
    seconds: Counter[str] = Counter()

    def timed(function: Callable[..., Any], stage: str) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            backend.wait()
            start = time.perf_counter()
            result = function(*args, **kwargs)
            backend.wait()
            seconds[stage] += (time.perf_counter() - start) / repeats
            return result

        return wrapper

    with ExitStack() as stack:
        for target, stage in STAGES.items():
            stack.enter_context(patch(target, timed(resolve_name(target), stage)))
        for _ in range(repeats):
            timed(call, "other")()
    seconds["other"] -= seconds.total() - seconds["other"]
    return dict(seconds)
