"""Running pieces of work: over a pool of threads on the host, one after another on a GPU.

BLAS is held at one thread meanwhile, since the rounding of a product follows its thread count.
OpenBLAS as NumPy's wheels ship it has one count for the process: the first thread to hold it
lowers it, and the last to leave restores it. MKL and OpenMP builds have a count for each thread.
"""

import math
import operator
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from fsdr_gpu._array.budgets import MIN_THREADED_CELLS, budget, slices
from fsdr_gpu._array.devices import HOST_DEVICE, Array, Device, active_device, on_host
from fsdr_gpu._array.locks import brief_lock, on_fork

Item = TypeVar("Item")
Result = TypeVar("Result")

# More threads than this only queue for the interpreter lock.
MAX_THREADS = 8
# These limit our threads if BLAS has no count to read, like Apple's Accelerate. joblib sets both.
LIMIT_VARIABLES = ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS")


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.pool_size = 0  # how many threads share the work that this one is doing
        self.lowered: dict[Blas, int] = {}  # its own BLAS counts that we lowered, to be restored


_this_thread = _ThisThread()


def map_pieces(
    work: Callable[[Item], Result], pieces: Sequence[Item], device: Device
) -> list[Result]:
    """Apply `work` to each piece, in threads if `device` is the host. Nested calls run inline."""
    n_threads = thread_count(device) if len(pieces) > 1 and not _this_thread.pool_size else 1
    if n_threads == 1:
        return [work(piece) for piece in pieces]
    pool, futures = _pool(n_threads, os.getpid()), []
    try:
        # A pool refuses work once the main thread has ended. The caller then does the rest.
        with suppress(RuntimeError):
            for piece in pieces:
                futures.append(pool.submit(work, piece))
        wait(futures, return_when=FIRST_EXCEPTION)
        return [future.result() for future in futures] + list(map(work, pieces[len(futures) :]))
    except BaseException:
        # Ctrl-C may have left one of the pool's locks taken, so later calls get a new pool.
        _pool.cache_clear()
        for future in futures:
            future.cancel()
        raise


def run_jobs(jobs: Sequence[Callable[[], None]], outs: Sequence[Array]) -> None:
    """Run independent jobs that fill `outs`: in threads if those are on the host, and large."""
    # Small jobs spend their time in Python, where threads only wait for each other.
    least_cells = MIN_THREADED_CELLS * len(jobs)
    if len(jobs) > 2 and sum(math.prod(out.shape) for out in outs) >= least_cells:
        map_pieces(operator.call, jobs, outs[0])
        return
    for job in jobs:
        job()


def copying_jobs(source: Array, out: Array) -> list[Callable[[], None]]:
    """Jobs that copy `source` into the start of `out`, so that threads share its page faults."""
    step = budget(out).copied_cells // max(math.prod(source.shape[1:]), 1)
    return [partial(_copy_rows, source, out, rows) for rows in slices(source.shape[0], step)]


def _copy_rows(source: Array, out: Array, rows: slice) -> None:
    out[rows, ...] = source[rows, ...]


def thread_count(device: Device = HOST_DEVICE) -> int:
    """Threads to use: as many as BLAS may, so that the usual limits on it apply to us too."""
    if not on_host(device):
        return 1
    if _this_thread.pool_size:
        return _this_thread.pool_size
    lowered = _this_thread.lowered | _lowered
    allowed = [lowered.get(library) or library.get() for library in blas_libraries()]
    return min(MAX_THREADS, *(allowed or [_stated_limit()]))


def run_on(
    device: Device, work: Callable[..., Result], *arguments: object, holds_blas: bool = True
) -> Result:
    """Call `work` on `device` with BLAS held at one thread, or else with this thread's hold lifted.

    The hold is put back as it was wherever Ctrl-C strikes, even while it is being put back.
    """
    was_holding = threading.get_ident() in _holders
    try:
        with active_device(device):
            set_holding(holds_blas)
            result = work(*arguments)
        set_holding(was_holding)
    except BaseException:
        set_holding(was_holding)
        raise
    return result


def _stated_limit() -> int:
    # OpenMP takes a list, with a count for each level of nesting.
    stated = (os.environ.get(name, "").partition(",")[0].strip() for name in LIMIT_VARIABLES)
    limits = [int(text) for text in stated if text.isdecimal() and int(text)]
    return min(limits, default=os.cpu_count() or 1)


@cache
def _pool(n_threads: int, process: int) -> ThreadPoolExecutor:
    """A pool is kept, as starting it costs as much as a small call. Each `process` has its own."""
    return ThreadPoolExecutor(n_threads, "fsdr_gpu", _join_pool, (n_threads,))


def _join_pool(n_threads: int) -> None:
    _this_thread.pool_size = n_threads
    for library in blas_libraries():
        if library.is_per_thread:
            library.set(1)


@dataclass(frozen=True, eq=False)
class Blas:
    """The thread count of one BLAS library."""

    get: Callable[[], int]
    set: Callable[[int], object]
    is_per_thread: bool = False


_holders: set[int] = set()  # the identifiers of the threads that hold BLAS
_lowered: dict[Blas, int] = {}  # the process's counts that we lowered, to be restored


def set_holding(holds: bool) -> None:
    """Start or end this thread's hold. A second call finishes one that Ctrl-C cut short."""
    with brief_lock():
        if holds:
            _holders.add(threading.get_ident())
            for library in blas_libraries():
                # A count of 1 may be another thread's passing limit, and must not be restored.
                if (count := library.get()) > 1:
                    (_this_thread.lowered if library.is_per_thread else _lowered)[library] = count
                    library.set(1)
        else:
            _holders.discard(threading.get_ident())
            _restore(_this_thread.lowered)
            if not _holders:
                _restore(_lowered)


def _restore(lowered: dict[Blas, int]) -> None:
    for library, count in lowered.items():
        if library.get() == 1:  # any other count is someone's newer choice
            library.set(count)
    lowered.clear()


@cache
def blas_libraries() -> list[Blas]:
    """The loaded BLAS libraries that can be controlled. Apple's Accelerate is not one."""
    return list(map(_library, ThreadpoolController().select(user_api="blas").lib_controllers))


def _library(controller: Any) -> Blas:
    """A library's own functions, where threadpoolctl's setter would not do.

    That setter acts on the process or on one thread, depending on the release. For OpenBLAS it
    also ignores calls from all threads but one.
    """
    native = controller.dynlib
    if controller.internal_api == "mkl":
        return Blas(native.MKL_Get_Max_Threads, partial(_set_mkl, native), is_per_thread=True)
    if controller.internal_api != "openblas":
        return Blas(lambda: controller.num_threads or 1, controller.set_num_threads)
    if controller.threading_layer == "openmp" and hasattr(native, "omp_set_num_threads"):
        return Blas(native.omp_get_max_threads, native.omp_set_num_threads, is_per_thread=True)
    getter = next(name for name in controller.check_symbols if hasattr(native, name))
    return Blas(getattr(native, getter), getattr(native, getter.replace("_get_", "_set_")))


def _set_mkl(native: Any, count: int) -> None:
    # 0 makes the thread follow the process's count again, and so later changes of it too.
    native.MKL_Set_Num_Threads_Local(0)
    if count == 1 or native.MKL_Get_Max_Threads() != count:
        native.MKL_Set_Num_Threads_Local(count)


def _forget_other_threads() -> None:
    """A fork copies the holds of threads that do not exist in the child."""
    _holders.intersection_update([threading.get_ident()])
    if not _holders:
        _restore(_lowered)


on_fork(_forget_other_threads)
