"""Running pieces of work: over a pool of threads on the host, one after another on a GPU."""

import math
import operator
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from fsdr_gpu._backend.budgets import budget, slices
from fsdr_gpu._backend.devices import Array, Device, active_device, on_host

Item = TypeVar("Item")
Result = TypeVar("Result")

# More threads than this only queue for the interpreter lock.
MAX_THREADS = 8


def map_pieces(
    work: Callable[[Item], Result], pieces: Sequence[Item], device: Device
) -> list[Result]:
    """Apply `work` to each piece, in threads if `device` is the host. Calls must not nest."""
    n_threads = thread_count() if len(pieces) > 2 and on_host(device) else 1
    if n_threads == 1:
        return [work(piece) for piece in pieces]
    return list(_pool(n_threads, os.getpid()).map(work, pieces))


def run_jobs(jobs: Sequence[Callable[[], None]], device: Device) -> None:
    """Run independent jobs, in threads if `device` is the host."""
    map_pieces(operator.call, jobs, device)


def copying_jobs(source: Array, out: Array) -> list[Callable[[], None]]:
    """Jobs that copy `source` into the start of `out`. Threads share the page faults."""
    n_rows, row_cells = source.shape[0], math.prod(source.shape[1:])
    step = budget(out).copied_cells // max(row_cells, 1)
    return [
        partial(operator.setitem, out, (rows, ...), source[rows, ...])
        for rows in slices(n_rows, step)
    ]


def thread_count() -> int:
    """Threads to use: as many as BLAS may, so that the usual limits on it apply to us too."""
    counts = _SerialBlas.allowed or [library.num_threads for library in _blas().lib_controllers]
    return min([MAX_THREADS, *(counts or [os.cpu_count() or 1])])


class _SerialBlas:
    """The state behind `serial_blas`. It is process-wide because the BLAS setting is."""

    lock = threading.Lock()
    users = 0
    allowed: Sequence[int] = ()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS at one thread: its rounding follows its thread count, and we bring our own."""
    with _SerialBlas.lock:
        if _SerialBlas.users == 0:
            _SerialBlas.allowed = [library.num_threads for library in _blas().lib_controllers]
            _set_blas_threads([1] * len(_SerialBlas.allowed))
        _SerialBlas.users += 1
    try:
        yield
    finally:
        with _SerialBlas.lock:
            _SerialBlas.users -= 1
            if _SerialBlas.users == 0:
                _set_blas_threads(_SerialBlas.allowed)
                _SerialBlas.allowed = ()


def _set_blas_threads(counts: Sequence[int]) -> None:
    for library, count in zip(_blas().lib_controllers, counts, strict=True):
        library.set_num_threads(count)
    # After a change, threadpoolctl ignores other threads until this one leaves a block of limits.
    with _no_libraries().limit():
        pass


@contextmanager
def working_on(device: Device) -> Iterator[None]:
    """The settings under which all work on `device` runs."""
    with active_device(device), serial_blas():
        yield


@cache
def _pool(n_threads: int, process: int) -> ThreadPoolExecutor:
    """Starting threads costs as much as a small call. A forked `process` needs its own."""
    return ThreadPoolExecutor(n_threads, "fsdr_gpu")


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@cache
def _no_libraries() -> Any:
    return _blas().select(user_api=[])
