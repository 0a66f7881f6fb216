"""Random draws on the device, from seeds that form a tree. Each worker process has a branch."""

import hashlib
import itertools
import multiprocessing
import secrets
import sys
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from array_api_compat import is_cupy_array, is_torch_array
from numpy.random.bit_generator import ISeedSequence

from fsdr_gpu._array.devices import Array, Device, DType, HostArray, move, namespace
from fsdr_gpu._array.fusion import launch
from fsdr_gpu._array.locks import brief_lock, on_fork

# A worker's kind, and a number that no other worker has. It is empty in the main process.
WorkerKey: TypeAlias = tuple[int, ...]
LOADER, OTHER = range(2)


@dataclass
class Seed(ISeedSequence):
    """A place in a tree of independent random streams."""

    entropy: int
    path: tuple[int, ...] = ()

    def child(self, *steps: int) -> "Seed":
        """The seed that `steps` lead to. The same steps always give the same seed."""
        return Seed(self.entropy, self.path + steps)

    def stream(self, device: Device) -> "Stream":
        """This seed's draws, made on `device`."""
        if is_cupy_array(device):
            return _CuPyStream(self, device)
        return _TorchStream(self, device) if is_torch_array(device) else Stream(self, device)

    def generator(self) -> np.random.Generator:
        """This seed's draws on the host."""
        return np.random.Generator(np.random.SFC64(self))  # type: ignore[arg-type]

    def as_integer(self) -> int:
        """This seed in the form that other libraries' estimators take."""
        return int(self.generate_state(1)[0]) // 2

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> HostArray:
        """A hash of this place: NumPy's `SeedSequence` costs more than a small class's draws."""
        place = b"%d," * (1 + len(self.path)) % (self.entropy, *self.path)
        return np.frombuffer(hashlib.blake2b(place).digest(), dtype, n_words)


class Stream:
    """Random draws for any array library: made by NumPy, then moved."""

    def __init__(self, seed: Seed, device: Device) -> None:
        self.host = seed.generator()
        self._device = device

    def uniform(self, n: int, dtype: DType) -> Array:
        """Floats in [0, 1), never 1: interpolation relies on that to stay in range."""
        is_single = dtype == namespace(self._device).float32
        return move(self.host.random(n, np.float32 if is_single else np.float64), self._device)

    def integers(self, stop: int, n: int) -> Array:
        """`n` int64 values from 0 to `stop` - 1."""
        return move((self.host.random(n) * stop).astype(np.int64), self._device)


class _CuPyStream(Stream):
    """Draws from a counter-based kernel: CuPy's own generators take 0.6 ms to create."""

    def uniform(self, n: int, dtype: DType) -> Array:
        return launch(_uniform, (self, int(n), dtype))

    def integers(self, stop: int, n: int) -> Array:
        return launch(_integers, (self, int(stop), int(n)))

    def next_key(self) -> np.uint64:
        """The key of all draws in one kernel."""
        return np.uint64(self.host.bit_generator.random_raw())


def _uniform(stream: Stream, n: int, dtype: DType) -> Array:
    return stream.uniform(n, dtype)


def _integers(stream: Stream, stop: int, n: int) -> Array:
    return stream.integers(stop, n)


class _TorchStream(Stream):
    def __init__(self, seed: Seed, device: Device) -> None:
        import torch

        super().__init__(seed, device)
        generator = torch.Generator(device.device).manual_seed(self.host.bit_generator.random_raw())
        self._source = {"generator": generator, "device": device.device}

    def uniform(self, n: int, dtype: DType) -> Array:
        return namespace(self._device).rand(n, dtype=dtype, **self._source)

    def integers(self, stop: int, n: int) -> Array:
        return namespace(self._device).randint(stop, (n,), **self._source)


class _ThisProcess:
    def __init__(self, is_forked: bool) -> None:
        self.is_forked = is_forked
        self.random_key = OTHER, secrets.randbits(64)
        self.calls = itertools.count(1)


_this_process = _ThisProcess(is_forked=False)


def worker_key() -> WorkerKey:
    """What sets this process apart. In a DataLoader's worker it is the same on each run."""
    if not _this_process.is_forked and multiprocessing.parent_process() is None:
        return ()
    loading = sys.modules.get("torch.utils.data")
    if loading is not None and (worker := loading.get_worker_info()) is not None:
        # PyTorch draws this seed from the loader's generator, for each worker that it starts.
        return LOADER, worker.seed
    return _this_process.random_key


def worker_apart_from(home: WorkerKey) -> WorkerKey:
    """This process's key if it needs its own stream for a sampler fitted at `home`, or else ().

    A process that did the fit itself uses the sampler's stream, so a job gives the same rows
    wherever it runs. A DataLoader's workers all run the same job, so they always get their own.
    """
    key = worker_key()
    return key if key != home or key[:1] == (LOADER,) else ()


def next_worker_call() -> int:
    """Count calls per process. A sampler cannot, as a pool hands each task a fresh copy of it."""
    with brief_lock():
        return next(_this_process.calls)


def _start_anew() -> None:
    global _this_process
    _this_process = _ThisProcess(is_forked=True)


on_fork(_start_anew)
