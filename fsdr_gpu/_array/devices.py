"""Which library and device an array belongs to, and how it gets to another."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeAlias

import numpy as np
from array_api_compat import (
    array_namespace,
    is_array_api_obj,
    is_cupy_array,
    is_dask_array,
    is_torch_array,
)
from narwhals.dependencies import is_cudf_dataframe, is_cudf_index, is_cudf_series

from fsdr_gpu._array.sparse import SparseRows
from fsdr_gpu._array.tracing import NAMESPACE, Traced

Array: TypeAlias = Any
# Where to work or to create arrays. This is itself an array, of which only the library and the
# device matter. Any array will do, and `device_of` makes an empty one that is safe to keep.
Device: TypeAlias = Any
DType: TypeAlias = Any
HostArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]
HOST_DEVICE: Device = np.empty(0)
_HOST_TYPES = (np.ndarray, SparseRows)


def on_host(array: Array) -> bool:
    """Whether NumPy works on `array`."""
    return isinstance(array, _HOST_TYPES)


def is_cudf(data: Any) -> bool:
    """Whether `data` is a cuDF frame, series or index."""
    return is_cudf_dataframe(data) or is_cudf_series(data) or is_cudf_index(data)


def refuse_device_sparse(data: Any, name: str) -> None:
    """Raise for a sparse matrix of CuPy, which NumPy would take for a single object."""
    sparse = sys.modules.get("cupyx.scipy.sparse")
    if sparse is not None and sparse.issparse(data):
        msg = (
            f"{name} is a sparse matrix on a GPU, which is not supported. Use its .toarray() to "
            "stay on the GPU, or, for an X in memory, its .get() to get a SciPy sparse matrix."
        )
        raise TypeError(msg)


def namespace(array: Array) -> Any:
    """The array API namespace of `array`."""
    if isinstance(array, _HOST_TYPES):
        return np
    return NAMESPACE if isinstance(array, Traced) else array_namespace(array)


def device_of(array: Array) -> Device:
    """An empty array that stands for the library and device of `array` and holds no data."""
    if on_host(array):
        return HOST_DEVICE
    if is_cupy_array(array):  # array-api-compat ignores `device` when it creates a CuPy array
        with array.device:
            return namespace(array).empty(0)
    return namespace(array).empty(0, device=array.device)


def dtype_kind(array: Array) -> str:
    """NumPy's letter for the kind of dtype, such as "f" or "O", for an array of any library."""
    if on_host(array):
        return array.dtype.kind
    kinds = {"real floating": "f", "signed integer": "i", "unsigned integer": "u", "bool": "b"}
    isdtype = namespace(array).isdtype
    return next((letter for kind, letter in kinds.items() if isdtype(array.dtype, kind)), "c")


def float_bits(array: Array) -> int:
    """How many bits each cell of a float array has."""
    return namespace(array).finfo(array.dtype).bits


def has_exact_products(device: Device) -> bool:
    """Whether matrix products keep their dtype's precision. A GPU's may not, as with TF32."""
    return on_host(device)


def arange(stop: int, device: Device) -> Array:
    """The indices 0 to `stop` - 1, on `device`."""
    return namespace(device).arange(stop, device=device.device)


def widest_float(device: Device) -> DType:
    """float64, or float32 on a device that has nothing wider."""
    xp = namespace(device)
    if on_host(device) or is_cupy_array(device):
        return xp.float64
    floats = xp.__array_namespace_info__().dtypes(device=device.device, kind="real floating")
    return floats.get("float64", xp.float32)


def signed_view(array: Array) -> Array:
    """The same bits in a dtype that can be indexed and sorted. The sorted order may differ.

    On CUDA, PyTorch does little more than copy, cast and compare uint16, uint32 and uint64.
    """
    if is_torch_array(array) and not array.dtype.is_signed and array.itemsize > 1:
        return array.view(getattr(namespace(array), f"int{8 * array.itemsize}"))
    return array


def workable(array: Array) -> Array:
    """The same memory in the form that is fastest to work on.

    A CPU tensor becomes a NumPy view, whose results also do not depend on PyTorch's thread count.
    """
    if not is_torch_array(array):
        return array
    xp = namespace(array)
    if array.layout != xp.strided:
        msg = "Sparse tensors are not supported. Pass a SciPy sparse matrix, or call .to_dense()."
        raise TypeError(msg)
    if array.device.type == "cpu" and array.dtype != xp.bfloat16:
        return array.numpy(force=True)
    return array.detach()


def to_host(array: Array) -> HostArray:
    """`array` as a NumPy array. On a GPU this waits for all queued work."""
    if isinstance(array, np.ndarray):
        return array
    if isinstance(array, np.generic):
        return np.asarray(array)
    if isinstance(array, SparseRows):
        return array.toarray()
    if is_cupy_array(array):
        return array.get()
    if is_torch_array(array):
        lacks_numpy_dtype = array.dtype == namespace(array).bfloat16
        return (array.float() if lacks_numpy_dtype else array).numpy(force=True)
    if is_cudf(array):
        return array.to_numpy()
    return np.from_dlpack(array, device="cpu")


def dense(rows: Array) -> Array:
    """An array with all the cells of `rows`, which may be sparse."""
    return rows.toarray() if isinstance(rows, SparseRows) else rows


def as_scalar(value: Any) -> Any:
    """A 0-d array of any library, such as `y.sum()`, as a NumPy scalar; any other value as is."""
    if getattr(value, "ndim", None) != 0 or np.isscalar(value) or is_dask_array(value):
        return value
    return to_host(value)[()] if is_array_api_obj(value) else value


def move(array: Array, device: Device) -> Array:
    """`array` on `device` and in its library, copied only if it is elsewhere.

    float64 becomes float32 on a device that has nothing wider.
    """
    if isinstance(device, _HOST_TYPES):
        return array if isinstance(array, _HOST_TYPES) else to_host(array)
    xp = namespace(device)
    if namespace(array) is xp and array.device == device.device:
        return array
    cells = to_host(array)
    if cells.dtype == np.float64 and widest_float(device) != xp.float64:
        cells = cells.astype(np.float32)
    return xp.asarray(cells, device=device.device)


def to_cupy(array: Array) -> Array:
    """`array` as a CuPy array, sharing its memory if it is on a GPU already."""
    import cupy

    if is_torch_array(array) and array.is_cuda:
        # Unlike the CUDA array interface, DLPack waits for the stream that is writing the tensor.
        with active_device(array):
            return cupy.from_dlpack(array)
    return cupy.asarray(array if hasattr(array, "__cuda_array_interface__") else to_host(array))


def frame_device(frame: Any) -> Device:
    """Where the columns of a data frame are."""
    return to_cupy(HOST_DEVICE) if is_cudf(frame) else HOST_DEVICE


def frame_cells(frame: Any, dtype: DType) -> Array:
    """A narwhals frame whose columns all have `dtype`, as a matrix on the frame's device."""
    # Without both arguments cuDF hands a nullable dtype such as Int64 to CuPy, which raises.
    native = frame.to_native()
    return native.to_cupy(dtype=dtype, copy=True) if is_cudf(native) else frame.to_numpy()


def from_cupy(array: Array, device: Device) -> Array:
    """A CuPy array moved to `device`, without leaving the GPU if `device` is on it."""
    if is_torch_array(device) and device.is_cuda:
        return namespace(device).from_dlpack(array).to(device.device)
    return move(array, device)


def active_device(device: Device) -> AbstractContextManager[Any]:
    """A context in which new work goes to `device`, and keeps its precision."""
    if is_torch_array(device):
        return _torch_device(device)
    return device.device if is_cupy_array(device) else nullcontext()


@contextmanager
def _torch_device(device: Device) -> Iterator[None]:
    import torch

    # The caller's autocast would compute distances in 16 bits, where they blur or overflow.
    gpu = torch.cuda.device(device.device) if device.is_cuda else nullcontext()
    with gpu, torch.autocast(device.device.type, enabled=False):
        yield
