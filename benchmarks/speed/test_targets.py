"""FSDRSMOTE with default parameters, on the cases that have a target."""

from dataclasses import replace

import imblearn.over_sampling as imblearn
import psutil
import pytest
from sklearn import datasets

from benchmarks.datasets import TASKS, DatasetUnavailable, load_dataset
from benchmarks.speed.generated import Shape
from benchmarks.speed.peers import gpu_peers
from fsdr_gpu import FSDRSMOTE

FRAUD = Shape(284_807, 30, "float64", 0.0017)
MILLION = Shape(1_000_000, 32, "float32", 0.05)
TEN_MILLION = Shape(10_000_000, 32, "float32", 0.05)
# Times the speed of imbalanced-learn's SMOTE, on two cores.
CPU_TARGETS = {
    FRAUD: "4x",
    Shape(100_000, 256, "float32", 0.1): "10x",
    Shape(1_000_000, 4, "float64", 0.05): "6x",
    MILLION: "3 times the copy",
}
# Milliseconds for CuPy arrays on an H100. PyTorch may take 1.5 times as long.
GPU_TARGETS = {
    FRAUD: 2.5,
    MILLION: 8,
    Shape(10_000_000, 32, "float32", 0.002): 10,
    TEN_MILLION: 20,
    Shape(2_000_000, 256, "float32", 0.05): 15,
    Shape(50_000_000, 32, "float32", 0.02): 70,
}
SHAPES = list(CPU_TARGETS | GPU_TARGETS)
SHAPES += [replace(shape, is_noise=True) for shape in (FRAUD, MILLION, TEN_MILLION)]
# Small real tasks that ship with scikit-learn, each with the rule that makes its rare class.
OTHER_TASKS = {
    "Breast cancer": (datasets.load_breast_cancer, lambda y: y == 0),
    "Diabetes, over 230": (datasets.load_diabetes, lambda y: y > 230),
    "Digits, 8": (datasets.load_digits, lambda y: y == 8),
    "Iris, virginica": (datasets.load_iris, lambda y: y == 2),
    "Wine, third cultivar": (datasets.load_wine, lambda y: y == 2),
}
# The input, the output, and the copy of the output that is timed.
INPUTS_IN_MEMORY = 5.5


def ours(X, y):
    return lambda: FSDRSMOTE(random_state=0).fit_resample(X, y)


def race_on_real_data(race, table, case, load, backend, target=""):
    try:
        X, y = load()
    except DatasetUnavailable as reason:
        pytest.skip(str(reason))
    peers = {"SMOTE": lambda: imblearn.SMOTE(random_state=0).fit_resample(X, y)}
    call = ours(backend.asarray(X), y if y.dtype.kind == "U" else backend.asarray(y))
    race(table, case, call, peers, backend=backend, target=target, weigh=y.dtype.kind != "U")


@pytest.mark.parametrize("name", TASKS)
def test_paper_tasks(race, backend, name):
    target = "6x" if name == "Dry_bean4" and not backend.is_gpu else ""
    race_on_real_data(race, "The paper's tasks", name, TASKS[name].load, backend, target)


@pytest.mark.parametrize("name", OTHER_TASKS)
def test_other_small_tasks(race, backend, name):
    load, is_rare = OTHER_TASKS[name]
    X, y = load(return_X_y=True)
    race_on_real_data(race, "Other small tasks", name, lambda: (X, is_rare(y).astype(int)), backend)


def test_dry_bean(race, backend):
    race_on_real_data(race, "Dry Bean", "7 classes", lambda: load_dataset("dry_bean"), backend)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_generated(race, backend, shape):
    if not backend.is_gpu and shape.n_bytes * INPUTS_IN_MEMORY > psutil.virtual_memory().available:
        pytest.skip("too large for this machine's memory")
    X, y = shape.make(backend)
    peers, target = {}, ""
    if backend.is_gpu:
        peers |= gpu_peers(X, y)
        if shape in GPU_TARGETS:
            target = f"{GPU_TARGETS[shape] * (1 if backend.name == 'cupy' else 1.5):g} ms"
    elif shape in CPU_TARGETS:
        target = CPU_TARGETS[shape]
    if shape.n_rows <= 1_000_000:  # beyond that, the peer's neighbour search takes minutes
        host = shape.make() if race.with_peers else None
        peers["SMOTE"] = lambda: imblearn.SMOTE(random_state=0).fit_resample(*host)
        if not backend.is_gpu:
            peers["RandomOverSampler"] = lambda: imblearn.RandomOverSampler().fit_resample(*host)
    race("Generated data", shape, ours(X, y), peers, backend=backend, target=target, weigh=True)


def test_within_the_memory_of_an_rtx_3060(race, backend):
    if backend.name != "cupy":
        pytest.skip("the limit is set on CuPy's memory pool")
    import cupy

    pool = cupy.get_default_memory_pool()
    pool.set_limit(12 * 10**9)
    try:
        call = ours(*TEN_MILLION.make(backend))
        race("Within a 12 GB pool", TEN_MILLION, call, {}, backend=backend, weigh=True)
    finally:
        pool.set_limit(0)
