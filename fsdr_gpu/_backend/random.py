"""Random draws on the device, from seeds that form a tree."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import is_torch_array
from numpy.random.bit_generator import ISeedSequence

from fsdr_gpu._backend.devices import Array, Device, DType, HostArray, is_cupy, move, namespace
from fsdr_gpu._backend.fusion import launch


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
        if is_cupy(device):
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
