"""Moving several small arrays between host and device at the cost of one."""

from collections.abc import Sequence
from itertools import accumulate
from typing import TypeVar

import numpy as np
from array_api_compat import is_cupy_array

from fsdr_gpu._backend.devices import Array, Device, HostArray, move, namespace, on_host, to_host
from fsdr_gpu._backend.indexing import concat, flatnonzero, running_count, true_positions

Record = TypeVar("Record")
# Every dtype may start at a multiple of this many bytes.
ALIGNMENT = 16


def fetch(*arrays: Array) -> list[HostArray]:
    """The arrays on the host. For CuPy that is one wait, however many they are."""
    if len(arrays) < 2 or not all(map(is_cupy_array, arrays)):
        return [to_host(array) for array in arrays]
    packed = concat([array.ravel().view(np.uint8) for array in arrays]).get()
    parts = np.split(packed, list(accumulate(array.nbytes for array in arrays))[:-1])
    pairs = zip(parts, arrays, strict=True)
    return [part.copy().view(array.dtype).reshape(array.shape) for part, array in pairs]


def flatnonzero_and_fetch(mask: Array, *arrays: Array) -> tuple[Array, list[HostArray]]:
    """`flatnonzero` of a vector, and the arrays on the host, both for one wait."""
    if on_host(mask) or not is_cupy_array(mask):
        return flatnonzero(mask), fetch(*arrays)
    running = running_count(mask)
    n_true, *fetched = fetch(running[-1], *arrays)
    return true_positions(running, int(n_true)), fetched


def move_all(arrays: Sequence[Array], device: Device) -> list[Array]:
    """`move` for each array. From the host to CuPy that is one upload."""
    if not (is_cupy_array(device) and len(arrays) > 1 and all(map(on_host, arrays))):
        return [move(array, device) for array in arrays]
    *starts, size = accumulate((-(-a.nbytes // ALIGNMENT) * ALIGNMENT for a in arrays), initial=0)
    packed = np.zeros(size, np.uint8)
    spans = [slice(at, at + array.nbytes) for at, array in zip(starts, arrays, strict=True)]
    for span, array in zip(spans, arrays, strict=True):
        packed[span] = array.ravel().view(np.uint8)
    moved = namespace(device).asarray(packed)
    return [moved[at].view(a.dtype).reshape(a.shape) for at, a in zip(spans, arrays, strict=True)]


def move_fields(record: Record, device: Device) -> Record:
    """A dataclass instance with each of its arrays moved to `device`."""
    fields = vars(record)
    names = [name for name, value in fields.items() if hasattr(value, "device")]
    moved = move_all([fields[name] for name in names], device)
    return type(record)(**fields | dict(zip(names, moved, strict=True)))


def fetch_fields(records: Sequence[Record]) -> Sequence[Record]:
    """Dataclass instances with their arrays on the host, for one wait."""
    fields = [dict(vars(record)) for record in records]
    remote = [
        (own, name)
        for own in fields
        for name, value in own.items()
        if hasattr(value, "device") and not on_host(value)
    ]
    if not remote:
        return records
    for (own, name), array in zip(remote, fetch(*(own[name] for own, name in remote)), strict=True):
        own[name] = array
    return [type(record)(**own) for record, own in zip(records, fields, strict=True)]
