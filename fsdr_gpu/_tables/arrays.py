"""NumPy, CuPy, PyTorch and other array API arrays, and lists of rows."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from array_api_compat import is_array_api_obj, is_writeable_array

from fsdr_gpu._array.devices import (
    Array,
    Device,
    HostArray,
    active_device,
    arange,
    device_of,
    dtype_kind,
    move,
    namespace,
    workable,
)
from fsdr_gpu._array.indexing import compact, take, take_cells
from fsdr_gpu._array.threads import copying_jobs, run_jobs
from fsdr_gpu._tables.table import Addition, Block, Table, TextColumn, writing_jobs

# The sizes of Python objects are measured on about this many cells.
SAMPLED_OBJECTS = 256


def object_bytes(cells: HostArray) -> float:
    """The mean memory behind a new cell of an object array.

    An interpolated float is an object of its own, and so is an integer that Python does not cache.
    A copied cell shares its anchor's object.
    """
    sizes = [
        sys.getsizeof(cell) * (isinstance(cell, float) or (type(cell) is int and abs(cell) > 256))
        for cell in _spread_sample(cells)
    ]
    return sum(sizes) / max(len(sizes), 1)


def _spread_sample(cells: HostArray) -> list[Any]:
    """Whole rows of a matrix, evenly spaced, as one list of cells."""
    return cells[:: max(cells.size // SAMPLED_OBJECTS, 1)].ravel().tolist()


def _cell_bytes(cells: Array) -> float:
    kind = dtype_kind(cells)
    if kind == "O":
        return cells.itemsize + object_bytes(cells)
    if kind == "T":  # text that is too long for the cell itself is stored beside the array
        lengths = [len(str(cell).encode()) for cell in _spread_sample(cells)]
        outside = sum(length for length in lengths if length >= cells.itemsize)
        return cells.itemsize + outside / max(len(lengths), 1)
    if hasattr(cells, "itemsize"):  # the array API does not require it
        return cells.itemsize
    xp = namespace(cells)
    return 1 if kind == "b" else (xp.finfo if kind == "f" else xp.iinfo)(cells.dtype).bits // 8


def _read_array(data: Any, name: str) -> tuple[Array, Device]:
    """`data` as an array to work on, and the device that it came on."""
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


def _as_objects(rows: Sequence[Any], name: str) -> HostArray:
    """A list of rows as an object array. NumPy would give all cells one type, such as text."""
    try:
        return np.array(rows, dtype=object)
    except ValueError as error:  # the rows have several axes, and agree only in the first
        raise _not_a_table(rows, np.fromiter(rows, object, len(rows)), name) from error


def _not_a_table(X: Any, cells: Array, name: str) -> ValueError:
    """The error for input with fewer than two axes. Its remedy depends on what the cells hold."""
    rows = cells.tolist() if cells.ndim == 1 and dtype_kind(cells) in "OSTU" else []
    shapes = [np.asarray(row, dtype=object).shape for row in rows]
    column = f"numpy.fromiter({name}, object)[:, None]"
    to_copy = f"To copy them as they are, give RandomOverSampler {column}."
    if odd := [row for row, shape in enumerate(shapes) if shape != shapes[0]]:
        cause = (
            f"row 0 has the shape {shapes[0]}, and {len(odd):,} row(s) have another, first row "
            f"{odd[0]} with {shapes[odd[0]]}"
        )
        remedy = f"Pad or cut the rows to one shape. {to_copy}"
        remedy = remedy if name == "X" else "Pass one class per row."
    elif rows and shapes[0]:
        cause, remedy = "its rows are separate objects", f"Pass numpy.stack({name})."
    elif rows and isinstance(rows[0], str | bytes):
        cause = f"it holds {len(rows):,} texts"
        remedy = f"Turn the texts into features first, as TfidfVectorizer does. {to_copy}"
    elif rows and isinstance(rows[0], Mapping):
        cause, remedy = f"it holds {len(rows):,} dicts", f"Pass pandas.DataFrame({name})."
    elif isinstance(X, Mapping):
        cause, remedy = "it is a dict", f"Pass pandas.DataFrame({name})."
    else:
        cause = f"this {type(X).__name__} has the shape {tuple(cells.shape)}"
        one_feature = "{}.reshape(-1, 1)" if hasattr(X, "reshape") else "numpy.reshape({}, (-1, 1))"
        remedy = f"Use {one_feature.format(name)} for one feature."
    return ValueError(f"{name} must be a table with rows of equal length, but {cause}. {remedy}")


class ArrayTable(Table):
    """An array of one dtype. Rows with several axes, such as images, are worked on flattened."""

    def __init__(self, X: Any, name: str = "X") -> None:
        self._is_list = isinstance(X, list | tuple)
        cells, self.user_device = _read_array(_as_objects(X, name) if self._is_list else X, name)
        if cells.ndim < 2:
            raise _not_a_table(X, cells, name)
        if dtype_kind(cells) == "c":
            msg = f"Complex data not supported. Split {name} into its real and imaginary parts."
            raise ValueError(msg)
        self.row_shape = tuple(cells.shape[1:])
        self.n_rows, self.n_columns = cells.shape[0], math.prod(self.row_shape)
        self.work_device = device_of(cells)
        if cells.ndim > 2:
            with active_device(self.work_device):
                cells = namespace(cells).reshape(cells, (self.n_rows, self.n_columns))
        self.cells = cells

    @property
    def row_bytes(self) -> float:
        # A list of rows costs a pointer to each row and a list for it, besides the cells.
        return self.n_columns * _cell_bytes(self.cells) + self._is_list * sys.getsizeof([None])

    def take(self, rows: Array) -> Self:
        with active_device(self.work_device):  # y may be on another GPU than X
            return self._holding(take(self.cells, move(rows, self.work_device)))

    def blocks(self) -> list[Block]:
        return [Block(np.arange(self.n_columns), self.cells)]

    def extended(self, additions: Sequence[Addition]) -> Self:
        shape = (self.n_rows + sum(addition.n_rows for addition in additions), self.n_columns)
        out = namespace(self.cells).empty(shape, dtype=self.cells.dtype, device=self.cells.device)
        jobs = writing_jobs(additions, [out[self.n_rows :, :]]) if additions else []
        run_jobs(copying_jobs(self.cells, out) + jobs, [out])
        return self._holding(out)

    def thinned(self, kept: Array) -> Self:
        with active_device(self.work_device):
            return self._holding(compact(self.cells, move(kept, self.cells)))

    def recombined(self, sources: Array) -> Self:
        columns = arange(self.n_columns, self.cells)
        rows = namespace(columns).astype(move(sources, columns), columns.dtype)
        return self._holding(take_cells(self.cells, rows, columns))

    def text_columns(self, is_wanted: HostArray) -> Iterator[tuple[int, TextColumn]]:
        if dtype_kind(self.cells) in "OSTU":
            yield from ((at, self.cells[:, at]) for at in np.flatnonzero(is_wanted).tolist())

    def native(self) -> Any:
        cells = self.cells
        if len(self.row_shape) > 1:
            with active_device(self.work_device):
                cells = namespace(cells).reshape(cells, (self.n_rows, *self.row_shape))
        return cells.tolist() if self._is_list else move(cells, self.user_device)

    def _holding(self, cells: Array) -> Self:
        return self._with(cells=cells, n_rows=cells.shape[0])
