"""Telling worker processes apart, so that their copies of a sampler make different rows."""

import itertools
import multiprocessing
import re
import secrets
import sys
from typing import TypeAlias

from fsdr_gpu._backend.locks import brief_lock, on_fork

# A worker's kind, followed by numbers that no other worker has. It is empty in the main process.
WorkerKey: TypeAlias = tuple[int, ...]
LOADER, NUMBERED, UNNUMBERED = range(3)
# The names that multiprocessing, concurrent.futures and joblib give, such as SpawnPoolWorker-2:1.
NUMBERED_NAME = re.compile(r"(?:Fork|Spawn|ForkServer|Loky|)(?:Process|PoolWorker)-(\d+(?::\d+)*)")


class _ThisProcess:
    def __init__(self, inherited_name: str | None = None) -> None:
        self.inherited_name = inherited_name
        self.random_key = UNNUMBERED, secrets.randbits(64)
        self.calls = itertools.count(1)


_this_process = _ThisProcess()


def worker_key() -> WorkerKey:
    """What sets this process apart: the same on each run of a program, where that is possible."""
    name = multiprocessing.current_process().name
    if name == _this_process.inherited_name:  # a bare os.fork, since multiprocessing renames
        return _this_process.random_key
    if multiprocessing.parent_process() is None:
        return ()
    loading = sys.modules.get("torch.utils.data")
    if loading is not None and (worker := loading.get_worker_info()) is not None:
        # PyTorch draws this seed from the loader's generator, for each worker that it starts.
        return LOADER, worker.seed
    if numbered := NUMBERED_NAME.fullmatch(name):
        return NUMBERED, *map(int, numbered[1].split(":"))
    return _this_process.random_key


def worker_apart_from(home: WorkerKey) -> WorkerKey:
    """This worker's key if it needs a stream of its own for a sampler fitted at `home`, or ().

    A job that fits and samples gives the same rows in any process. The workers of a DataLoader
    all run the same job, so they are set apart even then.
    """
    key = worker_key()
    return key if key != home or key[:1] == (LOADER,) else ()


def next_worker_call() -> int:
    """Count the calls in this process: a pool hands each task a fresh copy of a sampler."""
    with brief_lock():
        return next(_this_process.calls)


def _start_anew() -> None:
    global _this_process
    _this_process = _ThisProcess(multiprocessing.current_process().name)


on_fork(_start_anew)
