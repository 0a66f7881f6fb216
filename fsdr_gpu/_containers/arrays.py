"""NumPy, CuPy, PyTorch and other array API matrices, and lists of rows."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from array_api_compat import is_array_api_obj, is_writeable_array

from fsdr_gpu._backend.devices import (
    Array,
    Device,
    active_device,
    device_of,
    move,
    namespace,
    workable,
)
from fsdr_gpu._backend.indexing import compact, take
from fsdr_gpu._backend.threads import copying_jobs, run_jobs
from fsdr_gpu._containers.table import Addition, Block, Table, writing_jobs


def _read_array(data: Any, name: str) -> tuple[Array, Device]:
    """`data` as an array to work on, and the library that it came in."""
    if isinstance(data, np.ma.MaskedArray):
        msg = (
            f"{name} is a masked array, whose mask would be lost. Pass "
            f"{name}.astype(float).filled(numpy.nan), or drop the masked rows."
        )
        raise TypeError(msg)
    if isinstance(data, np.ndarray) or not is_array_api_obj(data):
        array = np.asarray(data)
    elif is_writeable_array(device_of(data)):
        return workable(data), device_of(data)
    else:
        msg = f"{name} is an immutable {type(data).__name__}. Pass numpy.asarray({name})."
        raise TypeError(msg)
    if array.dtype.names:
        msg = f"{name} is a structured array. Pass pandas.DataFrame({name})."
        raise TypeError(msg)
    return array, device_of(array)


class ArrayTable(Table):
    """A matrix of one dtype."""

    def __init__(self, X: Any, name: str = "X") -> None:
        self._is_list = isinstance(X, list | tuple)
        # As objects, a row's numbers do not turn into text, nor its integers into floats.
        cells, self.user_device = _read_array(
            np.array(X, dtype=object) if self._is_list else X, name
        )
        if cells.ndim != 2:
            msg = (
                f"{name} must be a table with rows of equal length, but this {type(X).__name__} "
                f"has the shape {tuple(cells.shape)}. Use {name}.reshape(-1, 1) for one feature "
                f"and {name}.reshape(len({name}), -1) to flatten each row."
            )
            raise ValueError(msg)
        xp = namespace(cells)
        if cells.dtype in (xp.complex64, xp.complex128):
            msg = f"Complex data not supported. Split {name} into its real and imaginary parts."
            raise ValueError(msg)
        self.cells = cells
        self.n_rows, self.n_columns = cells.shape
        self.work_device = device_of(cells)

    @property
    def row_bytes(self) -> float:
        return self.n_columns * getattr(self.cells, "itemsize", 1)

    def take(self, rows: Array) -> Self:
        with active_device(self.work_device):  # y may be on another GPU than X
            return self._holding(take(self.cells, move(rows, self.work_device)))

    def blocks(self) -> list[Block]:
        return [Block(np.arange(self.n_columns), self.cells)]

    def extended(self, additions: Sequence[Addition]) -> Self:
        shape = (self.n_rows + sum(addition.n_rows for addition in additions), self.n_columns)
        out = namespace(self.cells).empty(shape, dtype=self.cells.dtype, device=self.cells.device)
        jobs = writing_jobs(additions, [out[self.n_rows :, :]]) if additions else []
        run_jobs(copying_jobs(self.cells, out) + jobs, out)
        return self._holding(out)

    def thinned(self, kept: Array) -> Self:
        with active_device(self.work_device):
            return self._holding(compact(self.cells, move(kept, self.cells)))

    def native(self) -> Any:
        return self.cells.tolist() if self._is_list else move(self.cells, self.user_device)

    def _holding(self, cells: Array) -> Self:
        return self._with(cells=cells, n_rows=cells.shape[0])
