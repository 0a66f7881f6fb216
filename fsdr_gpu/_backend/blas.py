"""Holding BLAS at one thread, since the rounding of a product follows its thread count.

OpenBLAS as NumPy's wheels ship it has one count for the process: the first thread to hold it
lowers it, and the last to leave restores it. MKL and OpenMP builds have a count for each thread.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from threadpoolctl import ThreadpoolController

from fsdr_gpu._backend.locks import brief_lock, on_fork


@dataclass(frozen=True, eq=False)
class Library:
    """The thread count of one BLAS library."""

    get: Callable[[], int]
    set: Callable[[int], object]
    is_per_thread: bool = False


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.lowered: dict[Library, int] = {}


_holders: set[int] = set()  # thread identifiers
# The counts that we lowered, to be restored: for the process, and for each thread.
_lowered: dict[Library, int] = {}
_this_thread = _ThisThread()


def is_holding() -> bool:
    """Whether this thread holds BLAS at one thread."""
    return threading.get_ident() in _holders


def set_holding(holds: bool) -> None:
    """Start or end this thread's hold. A second call finishes one that Ctrl-C cut short."""
    with brief_lock():
        if holds:
            _holders.add(threading.get_ident())
            for library in libraries():
                _lower(library)
        else:
            _holders.discard(threading.get_ident())
            _restore(_this_thread.lowered)
            if not _holders:
                _restore(_lowered)


class Holding:
    """A block in which this thread does, or does not, hold BLAS at one thread."""

    def __init__(self, holds: bool) -> None:
        self._inside, self._outside = holds, is_holding()

    def __enter__(self) -> None:
        if self._inside != self._outside:
            set_holding(self._inside)

    def __exit__(self, *error: object) -> None:
        if self._inside != self._outside:
            set_holding(self._outside)


def lower_own_counts() -> None:
    """Lower the counts that are this thread's alone, and leave them so."""
    for library in libraries():
        if library.is_per_thread:
            library.set(1)


def allowed_counts() -> list[int]:
    """The threads that each library may use when it is not held."""
    own = _this_thread.lowered
    return [_lowered.get(library) or own.get(library) or library.get() for library in libraries()]


def _lower(library: Library) -> None:
    # A count of 1 may be another thread's passing limit, which must not be restored later.
    if (count := library.get()) > 1:
        (_this_thread.lowered if library.is_per_thread else _lowered)[library] = count
        library.set(1)


def _restore(lowered: dict[Library, int]) -> None:
    for library, count in lowered.items():
        if library.get() == 1:  # any other count is someone's newer choice
            library.set(count)
    lowered.clear()


@cache
def libraries() -> list[Library]:
    """The loaded BLAS libraries that can be controlled. Apple's Accelerate is not one."""
    return list(map(_library, ThreadpoolController().select(user_api="blas").lib_controllers))


def _library(controller: Any) -> Library:
    """A library's own functions, where threadpoolctl's setter would not do.

    Its scope differs between releases, and for OpenBLAS it ignores all threads but one.
    """
    native = controller.dynlib
    if controller.internal_api == "mkl":
        return Library(native.MKL_Get_Max_Threads, partial(_set_mkl, native), is_per_thread=True)
    if controller.internal_api != "openblas":
        return Library(lambda: controller.num_threads or 1, controller.set_num_threads)
    if controller.threading_layer == "openmp" and hasattr(native, "omp_set_num_threads"):
        return Library(native.omp_get_max_threads, native.omp_set_num_threads, is_per_thread=True)
    getter = next(name for name in controller.check_symbols if hasattr(native, name))
    return Library(getattr(native, getter), getattr(native, getter.replace("_get_", "_set_")))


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
