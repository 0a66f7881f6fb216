"""Count the work that one warm call gives a GPU, with no GPU.

    python -m benchmarks.gpu_work [--by stage|line|name] [part of a case's name ...]

CuPy runs on the CPU through tests/cupy_on_host. PyTorch's operations are counted on CPU tensors
that take the route of CUDA ones.
"""

import argparse
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import numpy as np
from tabulate import tabulate

import fsdr_gpu
from benchmarks.datasets import DatasetUnavailable, load_dataset
from benchmarks.speed.generated import Shape
from tests import cupy_on_host

# A launch belongs to the stage of the innermost caller that is listed here.
STAGES = {
    "labels.py": "labels",
    "_features/": "columns",
    "subgroups.py": "groups",
    "distant_groups.py": "groups",
    "noise.py": "noise",
    "boundary.py": "boundary",
    "moments.py": "moments",
    "kmeans.py": "k-means",
    "partners/": "partners",
    "clusters.py": "clusters",
    "neighbors.py": "neighbours",
    "kept_rows.py": "kept rows",
    "fsdr.py": "kept rows",
    "_render/": "new rows",
    "_containers/": "copying",
}
# PyTorch's operations that wait for the device, and those that launch nothing.
TORCH_WAITS = re.compile(r"aten::(nonzero|nonzero_numpy|item|_?unique2?)")
TORCH_VIEWS = re.compile(
    r"aten::(empty|view|reshape|ravel|slice|select|(un)?squeeze|alias|detach|lift|resolve|expand"
    r"|permute|transpose|mT|numpy_T|result_type|can_cast|promote).*"
)


@dataclass(frozen=True)
class Case:
    name: str
    load: Callable[[], tuple[np.ndarray, np.ndarray]]
    sampler: str = "FSDRSMOTE"
    target: str = ""
    n_sampled: int = 0  # count `sample` of so many rows in place of `fit_resample`

    def call(self, convert: Callable[[np.ndarray], Any]) -> Callable[[], Any]:
        X, y = map(convert, self.load())
        sampler = getattr(fsdr_gpu, self.sampler)(random_state=0)
        if self.n_sampled:
            return partial(sampler.fit(X, y).sample, self.n_sampled)
        return partial(sampler.fit_resample, X, y)


def dry_bean() -> tuple[np.ndarray, np.ndarray]:
    X, labels = load_dataset("dry_bean")
    return X, np.unique(labels, return_inverse=True)[1]


def cases() -> Iterator[Case]:
    def generated(*shape: Any, **options: Any) -> Case:
        table = Shape(*shape, **{key: options.pop(key) for key in ["cells"] if key in options})
        return Case(str(table), table.make, **options)

    yield generated(284_807, 30, "float64", 0.0017, target="20 and 3")
    yield Case("Dry Bean, 7 classes", dry_bean, target="200 and 12")
    yield generated(1_000_000, 32, "float32", 0.05, target="150 and 8")
    yield generated(10_000_000, 32, "float32", 0.05, target="220 and 10")
    middling = (100_000, 32, "float32", 0.05)
    for cells in ("continuous", "missing", "zero-heavy"):
        yield generated(*middling, cells=cells)
    yield generated(100_000, 32, "int64", 0.05, cells="counts")
    yield Case("sample(1,000)", Shape(*middling).make, n_sampled=1000)
    for sampler in ("SMOTE", "RandomSMOTE"):
        yield generated(*middling, sampler=sampler)
    for sampler in ("ADASYN", "BorderlineSMOTE", "SMOTETomek"):
        yield generated(20_000, 32, "float32", 0.15, sampler=sampler)


def stage(event: Any) -> str:
    found = (name for line in event.stack for part, name in STAGES.items() if part in line)
    return next(found, "other")


def count_cupy(case: Case) -> tuple[Any, int]:
    """The counts of a warm call, and the bytes of its output."""
    import cupy

    call = case.call(cupy.asarray)
    call()
    with cupy_on_host.count("fsdr_gpu") as counts:
        output = call()
    return counts, sum(array.nbytes for array in output)


def count_torch(case: Case) -> str:
    """The operations of a warm call on tensors, and its waits for a result."""
    import torch

    downloads, to_numpy = [], torch.Tensor.numpy

    def download(tensor: Any, **options: Any) -> np.ndarray:
        downloads.append(tensor.shape)
        return to_numpy(tensor, **options)

    with patch("fsdr_gpu._containers.arrays.workable", lambda array: array):
        call = case.call(torch.asarray)
        call()
        with patch.object(torch.Tensor, "numpy", download), torch.profiler.profile() as profile:
            call()
    events = profile.events()
    called = [event for event in events if event.cpu_parent is None]
    # A cast to the dtype that a tensor already has calls nothing further.
    working = [event for event in called if event.name != "aten::to" or event.cpu_children]
    n_operations = sum(not TORCH_VIEWS.fullmatch(event.name) for event in working)
    n_waits = len(downloads) + sum(map(_waits, called))
    return f"{n_operations} and {n_waits}"


def _waits(event: Any) -> bool:
    """On a CPU, other operations read scalars too, so only indexing is searched for a wait."""
    if event.name in ("aten::index", "aten::is_nonzero"):
        return any(map(_waits, event.cpu_children))
    return bool(TORCH_WAITS.fullmatch(event.name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", help="count only cases whose name holds one of these")
    parser.add_argument("--by", choices=["stage", "line", "name"], default="stage")
    options = parser.parse_args()
    cupy_on_host.install()
    rows = []
    for case in cases():
        name = f"{case.sampler}, {case.name}"
        if options.names and not any(part in name for part in options.names):
            continue
        try:
            counts, n_bytes = count_cupy(case)
        except DatasetUnavailable as reason:
            print(f"Skipped {name}: {reason}")
            continue
        by = stage if options.by == "stage" else options.by
        print(f"\n## {name}\n\n{counts.table(by, skip=['_backend/'])}", flush=True)
        touched = sum(event.bytes for event in counts.events if event.kind != "malloc")
        peak = f"{counts.peak_bytes / n_bytes:.2f} ({stage_of_peak(counts)})"
        work = f"{counts.launches + counts.uploads} and {counts.waits}"
        torch = count_torch(case) if find_spec("torch") else ""
        rows.append([name, work, case.target, f"{touched / n_bytes:.1f}", peak, torch])
    header = ["Case", "Launches + uploads, and waits", "Target", "Bytes touched / output"]
    print(
        "\n" + tabulate(rows, [*header, "Peak / output", "PyTorch operations, and waits"], "github")
    )


def stage_of_peak(counts: Any) -> str:
    return stage(argparse.Namespace(stack=counts.peak_stack))


if __name__ == "__main__":
    main()
