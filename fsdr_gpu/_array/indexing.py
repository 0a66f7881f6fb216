"""Primitives that move cells: within an array, between arrays, and between host and device."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import is_dataclass
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
from array_api_compat import is_cupy_array, is_torch_array

from fsdr_gpu._array.budgets import HOST, MAX_FUSED_JOIN, row_pieces
from fsdr_gpu._array.devices import (
    Array,
    Device,
    DType,
    HostArray,
    arange,
    move,
    namespace,
    on_host,
    signed_view,
    to_host,
)
from fsdr_gpu._array.fusion import fused, launch
from fsdr_gpu._array.sparse import SparseRows
from fsdr_gpu._array.tracing import Traced

Record = TypeVar("Record")
# Every dtype may start at a multiple of this many bytes.
ALIGNMENT = 16


def take(array: Array, rows: Array) -> Array:
    """`array[rows]` for non-negative indices of any shape."""
    if isinstance(array, np.ndarray):
        # NumPy's take is the faster one, but it first copies the whole of a strided array.
        return array.take(rows, 0) if array.flags.c_contiguous else array[rows]
    if isinstance(array, Traced | SparseRows) or is_cupy_array(array):
        return array[rows]
    if is_torch_array(array):
        return signed_view(array)[rows].view(array.dtype)
    xp = namespace(array)
    taken = xp.take(array, xp.reshape(rows, (-1,)), axis=0)
    return xp.reshape(taken, (*rows.shape, *array.shape[1:]))


def take_columns(matrix: Array, columns: HostArray) -> Array:
    """`matrix[..., columns]` for ascending `columns`. If that is all of them, there is no copy."""
    if len(columns) == matrix.shape[-1]:
        return matrix
    if isinstance(matrix, SparseRows):
        return matrix.take_columns(columns)
    if is_torch_array(matrix):
        return signed_view(matrix).index_select(-1, move(columns, matrix)).view(matrix.dtype)
    return namespace(matrix).take(matrix, move(columns, matrix), axis=-1)


@fused
def take_along_rows(matrix: Array, columns: Array) -> Array:
    """From row i of `matrix`, the cells in `columns[i]`."""
    return take_cells(matrix, arange(columns.shape[0], matrix)[:, None], columns)


def take_cells(matrix: Array, rows: Array, columns: Array) -> Array:
    """`matrix[rows, columns]`."""
    if isinstance(matrix, Traced):
        return matrix[rows, columns]
    return take(namespace(matrix).reshape(matrix, (-1,)), rows * matrix.shape[1] + columns)


def put(array: Array, rows: Array, values: Array) -> None:
    """`array[rows] = values` for 1-D `rows`. If a row repeats, any of its values may win."""
    if on_host(array) or is_cupy_array(array) or is_torch_array(array):
        signed_view(array)[rows] = signed_view(values)
        return
    xp = namespace(array)
    if rows.shape[0] == 0:
        return
    order, everywhere = xp.argsort(rows), arange(array.shape[0], array)
    found = take(order, xp.searchsorted(take(rows, order), everywhere) % rows.shape[0])
    is_target = xp.reshape(take(rows, found) == everywhere, (-1,) + (1,) * (array.ndim - 1))
    array[...] = xp.where(is_target, take(values, found), array)


def put_columns(matrix: Array, columns: HostArray, values: Array) -> None:
    """`matrix[:, columns] = values` for ascending `columns`."""
    first, last = int(columns[0]), int(columns[-1])
    if last - first + 1 == len(columns):
        matrix[:, first : last + 1] = values
    else:
        put(matrix.T, move(columns, matrix), values.T)


def flatnonzero(mask: Array) -> Array:
    """Positions of the true cells of `mask`, counted in C order. On a GPU this is a host wait."""
    if isinstance(mask, np.ndarray):
        return mask.ravel().nonzero()[0]
    xp = namespace(mask)
    return xp.nonzero(xp.reshape(mask, (-1,)))[0]


def count_up_to(mask: Array, most: int) -> int:
    """How many cells are true, up to `most`. On a GPU it answers `most`, to avoid a host wait."""
    return min(int(np.count_nonzero(mask)), most) if on_host(mask) else most


def all_but(n: int, removed: Array) -> Array:
    """The indices below `n` that are not in `removed`, ascending."""
    xp = namespace(removed)
    is_left = xp.ones(n, dtype=xp.bool, device=removed.device)
    put(is_left, removed, xp.zeros_like(removed, dtype=xp.bool))
    return flatnonzero(is_left)


def compact(matrix: Array, kept: Array) -> Array:
    """`matrix[kept]` for ascending `kept`, made by moving the rows up within `matrix` itself."""
    for part in row_pieces(kept.shape[0], matrix.shape[1], matrix):
        matrix[part, :] = take(matrix, kept[part])
    return matrix[: kept.shape[0], :]


def stable_order(keys: Array, bound: int | None = None) -> Array:
    """The positions that sort `keys`. Equal keys keep their order.

    `bound` promises that the keys are integers from 0 to `bound`, which saves finding their range.
    """
    if on_host(keys) and keys.dtype.kind in "iu":
        bound = max(-int(keys.min()), int(keys.max())) if bound is None else bound
        keys = keys.astype(np.int16) if bound < 2**15 else keys  # NumPy sorts those in linear time
    return namespace(keys).argsort(keys, stable=True)


@fused
def spread_sample(device: Device, n: int, size: int) -> Array:
    """`size` ascending numbers below `n`, the same in every run and library.

    The range is cut into `size` equal stretches, and a hash picks one number in each. Evenly spaced
    numbers could all hit the same phase of periodic data.
    """
    places = arange(size, device)
    starts = places * n // size
    hashes = (places * 40_503 % 65_521) * (places * 7_919 % 65_519 + 1)
    return starts + hashes // 251 % ((places + 1) * n // size - starts)


@fused
def sampled_rows(matrix: Array, size: int) -> Array:
    """The rows that `spread_sample` picks."""
    return take(matrix, spread_sample(matrix, matrix.shape[0], size))


def row_major(matrix: Array) -> Array:
    """`matrix` with its rows contiguous, in the libraries whose rounding depends on that."""
    is_strided = isinstance(matrix, np.ndarray) or is_cupy_array(matrix)
    return namespace(matrix).ascontiguousarray(matrix) if is_strided else matrix


def concat(arrays: Sequence[Array], axis: int = 0) -> Array:
    """Join arrays; a single one is returned as it is."""
    if len(arrays) == 1:
        return arrays[0]
    first, (most_arrays, most_cells) = arrays[0], MAX_FUSED_JOIN
    if axis == 0 and is_cupy_array(first):
        parts = tuple(array for array in arrays if array.size)
        if 1 < len(parts) <= most_arrays and sum(array.size for array in parts) <= most_cells:
            *starts, n_rows = accumulate((array.shape[0] for array in parts), initial=0)
            return launch(_joined, (parts, tuple(starts), n_rows))
    return namespace(first).concat(arrays, axis=axis)


def _joined(parts: Sequence[Array], starts: Sequence[int], n_rows: int) -> Array:
    """`concat` as one kernel, where CuPy launches a copy for each part."""
    xp, rows = namespace(parts[0]), arange(n_rows, parts[0])
    joined = None
    for part, start in zip(parts, starts, strict=True):
        cells = take(part, xp.minimum(xp.maximum(rows - start, 0), part.shape[0] - 1))
        has_begun = (rows >= start)[(slice(None),) + (None,) * (part.ndim - 1)]
        joined = cells if joined is None else xp.where(has_begun, cells, joined)
    return joined


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.buffers: dict[int, HostArray] = {}


_this_thread = _ThisThread()


def take_briefly(matrix: Array, rows: Array, slot: int) -> Array:
    """`take`, whose result lasts only until this thread next uses the same `slot`.

    A fresh array each time would cost page faults wherever malloc hands freed memory straight back
    to the system, as it does in Dask's workers.
    """
    if isinstance(matrix, np.ndarray) and matrix.flags.c_contiguous:
        n_cells = len(rows) * matrix.shape[1]
        if 0 < n_cells <= HOST.blend_bytes // matrix.itemsize:
            if slot not in (buffers := _this_thread.buffers):
                buffers[slot] = np.empty(HOST.blend_bytes, np.uint8)
            out = buffers[slot].view(matrix.dtype)[:n_cells].reshape(len(rows), -1)
            return matrix.take(rows, 0, out, mode="clip")  # the default mode would copy `out`
    return take(matrix, rows)


def fetch(*arrays: Array) -> list[HostArray]:
    """The arrays on the host. For CuPy and PyTorch that is one wait, however many they are."""
    dtypes = [None if on_host(array) else _packable_dtype(array) for array in arrays]
    remote = [array for array, dtype in zip(arrays, dtypes, strict=True) if dtype is not None]
    if len(remote) < 2:
        return [to_host(array) for array in arrays]
    as_bytes = [signed_view(array).ravel().view(namespace(array).uint8) for array in remote]
    parts = iter(np.split(to_host(concat(as_bytes)), list(accumulate(map(len, as_bytes)))))
    return [
        to_host(array) if dtype is None else next(parts).copy().view(dtype).reshape(array.shape)
        for array, dtype in zip(arrays, dtypes, strict=True)
    ]


def _packable_dtype(array: Array) -> DType | None:
    """NumPy's dtype for a CuPy array or a tensor, if it has one."""
    if is_torch_array(array):
        name = str(array.dtype).removeprefix("torch.")
        return np.dtype(name) if name in np.sctypeDict and 0 not in array.shape else None
    return array.dtype if is_cupy_array(array) else None


def move_all(arrays: Sequence[Array], device: Device) -> list[Array]:
    """`move` for each array. From the host to CuPy that is one upload."""
    local = [array for array in arrays if on_host(array)] if is_cupy_array(device) else []
    if len(local) < 2:
        return [move(array, device) for array in arrays]
    *starts, size = accumulate((-(-a.nbytes // ALIGNMENT) * ALIGNMENT for a in local), initial=0)
    packed = np.zeros(size, np.uint8)
    spans = [slice(at, at + array.nbytes) for at, array in zip(starts, local, strict=True)]
    for span, array in zip(spans, local, strict=True):
        packed[span] = array.ravel().view(np.uint8)
    uploaded = namespace(device).asarray(packed)
    parts = (uploaded[span] for span in spans)
    return [
        next(parts).view(array.dtype).reshape(array.shape)
        if on_host(array)
        else move(array, device)
        for array in arrays
    ]


def move_fields(record: Record, device: Device) -> Record:
    """A dataclass instance with its arrays moved to `device`, also those of nested instances."""
    if on_host(device):  # a table on the host is also fitted there
        return record
    return _with_arrays(record, iter(move_all(list(_arrays_in(record)), device)))


def fetch_fields(records: Sequence[Record], device: Device) -> Sequence[Record]:
    """Copies of dataclass instances, with their arrays fetched from `device` in one wait."""
    if on_host(device):
        return records
    fetched = iter(fetch(*(array for record in records for array in _arrays_in(record))))
    return [_with_arrays(record, fetched) for record in records]


def _arrays_in(record: Any) -> Iterator[Array]:
    for value in vars(record).values():
        if hasattr(value, "device"):
            yield value
        elif is_dataclass(value):
            yield from _arrays_in(value)


def _with_arrays(value: Any, arrays: Iterator[Array]) -> Any:
    if hasattr(value, "device"):
        return next(arrays)
    if not is_dataclass(value):
        return value
    return value.__class__(*(_with_arrays(field, arrays) for field in vars(value).values()))
