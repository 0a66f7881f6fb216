"""Data and small tools that many tests share."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import fsdr_gpu
from benchmarks.datasets import TASKS, load_dataset
from fsdr_gpu._array.devices import to_host as host


@dataclass(kw_only=True, repr=False, eq=False)
class SMOTENC(fsdr_gpu.SMOTENC):
    """With the other samplers' signature, so that the shared tests can make one."""

    sampling_strategy: Any = field(default="auto", kw_only=False)
    categorical_features: Any = ()


@dataclass(kw_only=True, repr=False, eq=False)
class JitteredOverSampler(fsdr_gpu.RandomOverSampler):
    shrinkage: Any = 0.5


ADDING = [
    fsdr_gpu.FSDRSMOTE,
    fsdr_gpu.SMOTE,
    fsdr_gpu.RandomSMOTE,
    fsdr_gpu.BorderlineSMOTE,
    fsdr_gpu.ADASYN,
    fsdr_gpu.SVMSMOTE,
    fsdr_gpu.KMeansSMOTE,
    fsdr_gpu.RandomOverSampler,
    JitteredOverSampler,
    SMOTENC,
    fsdr_gpu.SMOTEN,
]
COMBINED = (fsdr_gpu.SMOTETomek, fsdr_gpu.SMOTEENN)
SAMPLERS = [*ADDING, *COMBINED, fsdr_gpu.RNSMOTE]
# These take any value, since they measure none.
COPYING = (fsdr_gpu.RandomOverSampler, fsdr_gpu.SMOTEN)
# Even without a dashboard, Dask serves HTTP. On a free port, two runs of the tests cannot clash.
NO_DASHBOARD = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}


def blobs(counts=(200, 40), n_features=4, dtype=np.float64, seed=0):
    """Overlapping Gaussian classes 0, 1, ... in shuffled rows."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(len(counts)).repeat(counts))
    return (rng.normal(size=(len(y), n_features)) + 0.7 * y[:, None]).astype(dtype), y


def with_majority(rare, n_new=500):
    """`rare` as class 1, first, and enough copies of its rows as class 0 to call for `n_new`."""
    rare = np.asarray(rare)
    majority = rare[np.arange(len(rare) + n_new) % len(rare)]
    return np.concatenate([rare, majority]), np.repeat([1, 0], [len(rare), len(majority)])


def new_rows(sampler, X, y, backend=np.asarray):
    """The rows that an adding sampler appends, on the host."""
    return host(sampler.fit_resample(backend(X), backend(y))[0])[len(X) :]


def load_data(name):
    """One of the paper's datasets, with all its classes. Tests never download."""
    folder = os.environ.get("FSDR_DATA")
    if folder is None or not Path(folder, f"{name}.csv.gz").exists():
        pytest.skip("set FSDR_DATA to the folder with the paper's datasets")
    return load_dataset(name)


def load_task(name):
    """One of the paper's tasks, if its dataset is on disk."""
    load_data(TASKS[name].dataset)
    return TASKS[name].load()


def rebuilt_rows(sampler, X, labels):
    """The new rows as their provenance describes them. `labels` are their classes."""
    provenance = {name: host(value) for name, value in vars(sampler.provenance_).items()}
    third = X[provenance["second_partner"]].astype(np.float64)
    if isinstance(sampler, fsdr_gpu.FSDRSMOTE):
        for label, model in sampler.class_models_.items():
            own = labels == label
            third[own] = host(model.cluster_centers)[provenance["cluster"][own]]
    parents = np.stack([X[provenance["anchor"]], X[provenance["partner"]], third], axis=1)
    return np.einsum("np,npj->nj", provenance["weights"], parents)


def extrapolates(sampler):
    """Whether its default rows can leave the class's range."""
    return isinstance(sampler, fsdr_gpu.SVMSMOTE | JitteredOverSampler)
