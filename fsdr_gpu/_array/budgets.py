"""How much memory work may take: in each piece, and in all.

Pieces are cache-sized on the host and large on a GPU. They follow from these sizes and the data's
shape alone, so no result depends on the thread count.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil
from array_api_compat import is_cupy_array, is_torch_array

from fsdr_gpu._array.devices import Device, on_host

# The host fits a class this small in less time than a GPU would take to launch its kernels.
MAX_HOST_FIT_CELLS = 2**16
MAX_HOST_FIT_ROWS = 3000
# One GPU thread reduces at most this many cells.
MAX_FUSED_LOOP = 1024
# One kernel joins at most this many arrays, with this many cells in all.
MAX_FUSED_JOIN = (10, 2**21)
# A GPU reads and writes memory in runs of this size.
SECTOR_BYTES = 32
# Jobs that write fewer cells than this, on average, are not shared among threads.
MIN_THREADED_CELLS = 2**16
# An operand this small is copied so that a product need not transpose it.
SMALL_OPERAND_CELLS = 2**13
# A sparse class is fitted as a dense one if that has few cells, or few for each stored one.
MAX_DENSIFIED_CELLS, MAX_DENSIFIED_RATIO = 2**18, 6
# Fitting a class holds about this many copies of its rows.
COPIES_IN_A_FIT = 8
# A neighbour search that compares at most this many cells measures every pair of rows.
MAX_MEASURED_SEARCH = 2**16
# With fewer queries, sorting all rows into regions takes longer than comparing all pairs.
MIN_PRUNED_QUERIES = 2000
# A job of a search has at least this many queries, so that starting it is a small part of its work.
MIN_JOB_QUERIES = 1024
# In a tile of distances this wide, it pays to look at the least of each group of columns first.
MIN_FOLDED_WIDTH = 400
# `audit` compares this many cells at a time.
AUDITED_CELLS = 2**21
# An output this small is made without looking up the memory limits.
UNCHECKED_OUTPUT_BYTES = 2**22
# A partition's order of labels up to this size is part of its task; a larger one stays on a worker.
INLINE_ORDER_BYTES = 2**14
# The least and most bytes in a Dask partition of new rows.
PARTITION_BYTES = (2**16, 2**27)


@dataclass(frozen=True)
class Budget:
    """The sizes for one kind of device."""

    temporary_cells: int  # in any one intermediate array
    copied_cells: int  # in one job that copies input rows
    blend_bytes: int  # in the temporary of a blend of rows
    rendered_cells: int  # in one piece of new rows
    rendered_rows: tuple[int, int]  # the least and the most rows in such a piece
    parts_per_chunk: int  # in a round of K-means; more parts take more arithmetic, but fewer rounds
    partner_window: int  # candidates that an anchor is tested against at first
    window_growth: int  # the factor by which a window grows in each round; a round costs a wait
    tested_cells: int  # in one batch of the partner test
    distance_cells: int  # in one tile of distances
    distance_width: int  # the most columns in such a tile
    padded_cells: int  # the padding that costs as much time as one more tile
    padded_ratio: float  # the most by which the widths of the matrices in a batch differ
    tree_features: int  # rows with up to this many features are searched by SciPy's k-d tree
    held_pairs: int  # the most (query, region) or (query, candidate) pairs held at one time
    search_parts: int  # a search cuts the rows into this many parts, and each part into regions
    pruned_pairs: int  # a search with fewer pairs of rows than this compares them all
    job_queries: int  # the most queries in one job of a search
    job_products: int  # the multiplications in one job, after which the progress bar moves


HOST = Budget(
    temporary_cells=2**18,
    copied_cells=2**20,
    blend_bytes=2**20,
    rendered_cells=2**19,
    rendered_rows=(64, 2**15),
    parts_per_chunk=32,
    partner_window=64,
    window_growth=4,
    tested_cells=2**18,
    distance_cells=2**21,
    distance_width=2**14,
    padded_cells=2**17,
    padded_ratio=1.25,
    tree_features=4,
    held_pairs=2**19,
    search_parts=16,
    pruned_pairs=2**27,
    job_queries=2**15 - 1,
    job_products=2**36,
)
DEVICE = Budget(
    temporary_cells=2**26,
    copied_cells=2**62,
    blend_bytes=2**25,
    rendered_cells=2**27,
    rendered_rows=(1, 2**22),
    parts_per_chunk=256,
    partner_window=256,
    window_growth=8,
    tested_cells=2**28,
    distance_cells=2**27,
    distance_width=2**17,
    padded_cells=2**26,
    padded_ratio=4,
    tree_features=0,
    held_pairs=2**24,
    search_parts=2,
    pruned_pairs=2**32,
    job_queries=2**18,
    job_products=2**42,
)


def budget(device: Device) -> Budget:
    """The sizes that suit `device`."""
    return HOST if on_host(device) else DEVICE


def is_fitted_on_host(n_rows: int, n_columns: int) -> bool:
    """Whether a class of this shape is fitted on the host, wherever its table is."""
    return n_rows <= min(MAX_HOST_FIT_ROWS, MAX_HOST_FIT_CELLS // n_columns)


def is_fitted_dense(n_cells: int, n_stored: int) -> bool:
    """Whether a sparse class is made dense. `n_cells` leaves out its columns of zeros."""
    return n_cells <= max(MAX_DENSIFIED_CELLS, MAX_DENSIFIED_RATIO * n_stored)


def slices(n: int, step: int) -> list[slice]:
    """Consecutive slices of `step` items (at least one) that cover `n`."""
    if 0 < n <= step:
        return [slice(0, n)]
    step = max(step, 1)
    return [slice(start, min(start + step, n)) for start in range(0, n, step)]


def row_pieces(n_rows: int, row_cells: int, device: Device) -> list[slice]:
    """Runs of rows whose temporaries, of `row_cells` cells a row, suit `device`."""
    return slices(n_rows, budget(device).temporary_cells // max(row_cells, 1))


def refuse_oversized(
    job: str, n_bytes: float, device: Device, remedy: str, host_limit: int | None = None
) -> None:
    """Raise if `job`, the subject of the message, needs more memory than `device` could give."""
    if n_bytes <= UNCHECKED_OUTPUT_BYTES:
        return
    if n_bytes > (available := total_memory(device, host_limit)):
        msg = (
            f"{job} needs {n_bytes / 1e9:,.2f} GB, but the process can get at most "
            f"{available / 1e9:,.2f} GB on its device. {remedy}"
        )
        raise ValueError(msg)


def refuse_oversized_output(parts: Sequence[tuple[int, float]], device: Device) -> None:
    """`refuse_oversized` for an output. Each part is a count of rows and the bytes in one row."""
    refuse_oversized(
        f"The output of {sum(n_rows for n_rows, _ in parts):,} rows",
        sum(n_rows * row_bytes for n_rows, row_bytes in parts),
        device,
        "Ask for fewer rows with sampling_strategy, or call fit and then iter_batches with a "
        "batch size that fits.",
    )


def total_memory(device: Device, host_limit: int | None = None) -> int:
    """The most bytes that `device` could give us. `host_limit` replaces the host's own figure."""
    if is_cupy_array(device):
        return _cupy_memory(device.device.id)
    if is_torch_array(device) and device.is_cuda:
        import torch

        return torch.cuda.get_device_properties(device.device).total_memory
    return host_limit or host_memory()


@cache
def _cupy_memory(device_id: int) -> int:
    import cupy

    return cupy.cuda.Device(device_id).mem_info[1]


def host_memory() -> int:
    """Bytes that no allocation can exceed: by the machine, a container's limit, or `ulimit`."""
    return min([_installed_memory(), *_room_under_rlimits()])


@cache
def _installed_memory() -> int:
    return min([psutil.virtual_memory().total, *cgroup_limits(Path("/"))])


def cgroup_limits(root: Path) -> Iterator[int]:
    """The memory limits of this process's control groups and of those above them, on Linux."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:  # version 2
            mount, name = root / "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):
            mount, name = root / "sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        # A container may have its own group mounted at the top, where the full path is missing.
        own = Path(group.lstrip("/"))
        limits = (_text(mount / folder / name).strip() for folder in (own, *own.parents))
        yield from (int(limit) for limit in limits if limit.isdigit())


def _room_under_rlimits() -> Iterator[int]:
    """These limits count what is mapped already, which for a few imports can be gigabytes."""
    if sys.platform == "linux":  # Windows has none, and macOS does not enforce them
        import resource

        for kind, usage in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                yield max(limit - getattr(psutil.Process().memory_info(), usage), 0)


def _text(file: Path) -> str:
    with suppress(OSError):
        return file.read_text(errors="surrogateescape")
    return ""
