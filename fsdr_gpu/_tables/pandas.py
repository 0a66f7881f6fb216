"""pandas frames, column by column and in each column's own dtype."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, Self

import narwhals as nw
import numpy as np
from narwhals.dependencies import get_pandas, get_pyarrow

from fsdr_gpu._array.devices import HOST_DEVICE, Array, HostArray, to_host
from fsdr_gpu._array.indexing import compact
from fsdr_gpu._array.threads import copying_jobs, run_jobs
from fsdr_gpu._tables.arrays import SAMPLED_OBJECTS, object_bytes
from fsdr_gpu._tables.arrow import arrow_cell_bytes, arrow_codes, refuse_unindexable, stripped_arrow
from fsdr_gpu._tables.levels import hide_unused, object_codes, vector_codes
from fsdr_gpu._tables.table import (
    Addition,
    Block,
    Table,
    TextColumn,
    among_all_parents,
    writing_jobs,
)


class PandasTable(Table):
    """A pandas frame. Its numeric and object columns form one block per dtype."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame
        self.n_rows, self.n_columns = frame.shape
        self.names = frame.columns.tolist()
        self.work_device = self.user_device = HOST_DEVICE
        by_dtype: dict[Any, list[int]] = {}
        for position, dtype in enumerate(frame.dtypes.tolist()):
            by_dtype.setdefault(dtype, []).append(position)
        self._dtypes = list(by_dtype.items())
        self._groups = [group for group in self._dtypes if cell_dtype(group[0]) is not None]
        self._copied = self._positions(lambda dtype: cell_dtype(dtype) is None)
        for dtype, positions in self._dtypes:
            if hasattr(dtype, "pyarrow_dtype"):
                refuse_unindexable(dtype.pyarrow_dtype, self.names[positions[0]])
        # The arguments of `_assembled`, if that made the frame. `thinned` reuses their memory.
        self._storage: tuple[list[Any], list[Any]] = [], []

    @property
    def row_bytes(self) -> float:
        total = 0.0
        for dtype, positions in self._dtypes:
            if not isinstance(dtype, np.dtype):
                total += sum(cell_bytes(column.array) for column in self._series(positions))
                continue
            total += len(positions) * dtype.itemsize
            if dtype.kind == "O":
                sample = self.frame.iloc[:: max(self.n_rows * len(positions) // SAMPLED_OBJECTS, 1)]
                total += len(positions) * object_bytes(sample.take(positions, axis=1).to_numpy())
        return total

    def take(self, rows: Array) -> Self:
        return self._holding(_take(self.frame, to_host(rows)))

    def blocks(self) -> list[Block]:
        blocks = []
        for dtype, positions in self._groups:
            if isinstance(dtype, np.dtype):
                cells, missing = self._columns(positions).to_numpy(dtype), None
            else:
                columns = [read_numbers(column.array) for column in self._series(positions)]
                cells, missing = map(np.column_stack, zip(*columns, strict=True))
            blocks.append(Block(np.array(positions), np.ascontiguousarray(cells), missing))
        return blocks

    def extended(self, additions: Sequence[Addition]) -> Self:
        pd = get_pandas()
        n_new = sum(addition.n_rows for addition in additions)
        # The buffer of a NumPy dtype becomes the frame's storage, so it also holds the input rows.
        # Columns of an extension dtype get only their new rows here, and are joined below.
        jobs, buffers = [], []
        for dtype, positions in self._groups:
            n_kept = self.n_rows if isinstance(dtype, np.dtype) else 0
            buffers.append(np.empty((len(positions), n_kept + n_new), cell_dtype(dtype)))
            if n_kept:
                jobs += self._copying_jobs(positions, buffers[-1])
        anchors = np.empty(n_new, np.intp)
        outs = [buffer.T[buffer.shape[1] - n_new :] for buffer in buffers]
        run_jobs(jobs + writing_jobs(additions, outs, anchors), buffers)

        anchors = among_all_parents(anchors, additions) if additions else anchors
        plain, others = [], []
        for number, (dtype, positions) in enumerate(self._groups):
            buffer = buffers[number]
            if isinstance(dtype, np.dtype):
                plain.append((positions, buffer.T))
                continue
            masks: list[Any] = [addition.blocks[number].missing for addition in additions]
            missing = np.concatenate([np.empty((0, len(positions)), bool), *masks]).T
            columns = {
                position: numbers_array(dtype, cells, mask[anchors])
                for position, cells, mask in zip(positions, buffer, missing, strict=True)
            }
            others.append(self._below(positions, pd.DataFrame(columns, copy=False)))
        if self._copied:
            others.append(self._below(self._copied, self._copies(additions, anchors)))
        return self._assembled(plain, others)

    def thinned(self, kept: Array) -> Self:
        kept, (plain, others) = to_host(kept), self._storage
        return self._assembled(
            [(positions, compact(cells, kept)) for positions, cells in plain],
            [_take(part, kept) for part in others],
        )

    def recombined(self, sources: Array) -> Self:
        pd, columns = get_pandas(), {}
        for position, (_, column) in enumerate(self.frame.items()):
            cells = take_cells(column.array, to_host(sources)[:, position])
            # Without its dtype, pandas would turn a column of objects into one of text or dates.
            columns[position] = pd.Series(cells, dtype=column.dtype, copy=False)
        return self._assembled([], [pd.DataFrame(columns, copy=False)])

    def stripped(self, tables: Sequence[Self]) -> Sequence[Self]:
        frames = [table.frame.reset_index(drop=True) for table in tables]
        for position in self._copied:
            arrays = [frame.iloc[:, position].array for frame in frames]
            for frame, array in zip(frames, stripped_arrays(arrays), strict=True):
                frame.isetitem(position, array)
        return list(map(type(self), frames))

    def text_columns(self, is_wanted: HostArray) -> Iterator[tuple[int, TextColumn]]:
        positions = [at for at in self._positions(may_hold_text) if is_wanted[at]]
        return zip(positions, map(as_text, self._series(positions)), strict=True)

    def _column_codes(self, positions: HostArray) -> Iterator[Array]:
        return map(column_codes, self._series(positions.tolist()))

    def _assembled(self, plain: list[tuple[list[int], HostArray]], others: list[Any]) -> Self:
        """Join (positions, matrix) pairs and frames whose column names are positions."""
        pd = get_pandas()
        parts = [pd.DataFrame(cells, None, at, cells.dtype, copy=False) for at, cells in plain]
        parts += others
        frame = parts[0] if len(parts) == 1 else pd.concat(parts, axis=1).sort_index(axis=1)
        frame.columns, frame.attrs = self.frame.columns, self.frame.attrs
        return self._with(frame=frame, n_rows=len(frame), _storage=(plain, others))

    def native(self) -> Any:
        frame = self.frame.copy(deep=False)
        frame.index = get_pandas().RangeIndex(self.n_rows)
        return frame

    def _columns(self, positions: list[int]) -> Any:
        if positions[-1] - positions[0] + 1 != len(positions):
            return self.frame.take(positions, axis=1)
        is_all = len(positions) == self.n_columns
        return self.frame if is_all else self.frame.iloc[:, positions[0] : positions[-1] + 1]

    def _series(self, positions: list[int]) -> Iterator[Any]:
        return (self.frame.iloc[:, position] for position in positions)

    def _positions(self, has_dtype: Callable[[Any], bool]) -> list[int]:
        return sorted(at for dtype, group in self._dtypes if has_dtype(dtype) for at in group)

    def _copying_jobs(self, positions: list[int], buffer: HostArray) -> list[Any]:
        """Jobs that copy columns into the rows of `buffer`, without joining large ones first."""
        # Copying column by column pays only for long columns that are contiguous in memory.
        if self.n_rows >= 2**15:
            columns = [column.to_numpy() for column in self._series(positions)]
            if columns[0].flags.c_contiguous:
                return list(chain.from_iterable(map(copying_jobs, columns, buffer)))
        return copying_jobs(self._columns(positions).to_numpy(buffer.dtype), buffer.T)

    def _copies(self, additions: Sequence[Addition], anchors: HostArray) -> Any:
        """The anchors' cells in the columns that are in no block."""
        tables = [addition.parents for addition in additions] or [self]
        parts = [table._columns(self._copied) for table in tables if isinstance(table, PandasTable)]
        joined = parts[0] if len(parts) == 1 else get_pandas().concat(parts, ignore_index=True)
        return _take(joined, anchors)

    def _below(self, positions: list[int], new: Any) -> Any:
        """The columns at `positions` with `new` below them. Their names are their positions."""
        parts = [part.set_axis(positions, axis=1) for part in (self._columns(positions), new)]
        return get_pandas().concat(parts, ignore_index=True)

    def _holding(self, frame: Any) -> Self:
        return self._with(frame=frame, n_rows=len(frame), _storage=([], []))


def _take(frame: Any, rows: HostArray) -> Any:
    """Some rows of a frame, with the same dtypes and a default index."""
    taken = frame.take(rows)
    for position, dtype in enumerate(frame.dtypes.tolist()):
        if is_sparse(dtype) and taken.iloc[:, position].dtype != dtype:
            taken.isetitem(position, take_cells(frame.iloc[:, position].array, rows))
    taken.index = get_pandas().RangeIndex(len(taken))  # a MultiIndex would keep all its levels
    return taken


def cell_dtype(dtype: Any) -> Any:
    """The NumPy dtype that holds a column's cells, or None if they cannot be numbers."""
    if isinstance(dtype, np.dtype):
        return dtype if dtype.kind in "biufO" else None
    cells = dtype.subtype if is_sparse(dtype) else getattr(dtype, "numpy_dtype", None)
    return cells if cells is not None and cells.kind in "biuf" else None


def is_sparse(dtype: Any) -> bool:
    """Whether `dtype` is that of a sparse column."""
    return isinstance(dtype, get_pandas().SparseDtype)


def is_arrow(dtype: Any) -> bool:
    """Whether Arrow stores the columns of `dtype`, as it does pandas' text by default."""
    return getattr(dtype, "storage", None) == "pyarrow"


def read_numbers(array: Any) -> tuple[HostArray, HostArray]:
    """The cells of a numeric extension array, with 0 where they are missing, and that mask."""
    dtype = cell_dtype(array.dtype)
    missing = np.asarray(array.isna(), dtype=bool)
    if not is_sparse(array.dtype):
        return array.to_numpy(dtype, na_value=dtype.type(0).item()), missing
    cells = np.full(len(array), 0 if _fills_with_missing(array.dtype) else array.fill_value, dtype)
    cells[array.sp_index.indices] = array.sp_values
    return cells, missing


def numbers_array(dtype: Any, cells: HostArray, missing: HostArray) -> Any:
    """The reverse of `read_numbers`. A cast would turn NaN into NA, and integers into floats."""
    pd = get_pandas()
    if is_arrow(dtype):
        arrow = get_pyarrow().array(cells, dtype.pyarrow_dtype, mask=missing)
        return pd.arrays.ArrowExtensionArray(arrow)
    if is_sparse(dtype):
        if _fills_with_missing(dtype):
            return _sparse_array(dtype, cells[~missing], ~missing)
        return pd.arrays.SparseArray(cells, dtype=dtype)
    array = pd.array(cells, dtype=dtype)
    if cells.dtype.kind == "f" and isinstance(array, pd.arrays.FloatingArray):
        return pd.arrays.FloatingArray(cells, missing)
    if missing.any():
        array[missing] = dtype.na_value
    return array


def take_cells(array: Any, rows: HostArray) -> Any:
    """`array.take(rows)`, except that a sparse array's dtype is not widened for its fill value."""
    if not is_sparse(array.dtype) or array.dtype.subtype.kind not in "biuf":
        return array.take(rows)
    stored = array.sp_index.indices
    places, is_stored = stored.searchsorted(rows), np.isin(rows, stored)
    return _sparse_array(array.dtype, array.sp_values[places[is_stored]], is_stored)


def stripped_arrays(arrays: Sequence[Any]) -> Sequence[Any]:
    """Extension arrays of one dtype, without stored values that none of their cells has."""
    pd = get_pandas()
    if isinstance(arrays[0], pd.Categorical):
        used = {level for array in arrays for level in array.remove_unused_categories().categories}
        return [
            array
            if used.issuperset(array.categories)
            else array.rename_categories(hide_unused(array.categories, used))
            for array in arrays
        ]
    if isinstance(arrays[0].dtype, pd.ArrowDtype):
        columns = stripped_arrow(list(map(_as_arrow, arrays)))
        return list(map(pd.arrays.ArrowExtensionArray, columns))
    return arrays


def cell_bytes(array: Any) -> float:
    """The mean memory of a cell of an extension array. Copies share a categorical's levels."""
    if is_arrow(array.dtype):
        return arrow_cell_bytes(_as_arrow(array))
    if isinstance(array, get_pandas().Categorical):
        return array.codes.itemsize
    return array.nbytes / len(array) if len(array) else getattr(array.dtype, "itemsize", 8)


def column_codes(column: Any) -> HostArray:
    """The codes of a series or index, as `levels` defines them."""
    pd, array = get_pandas(), column.array
    if isinstance(column.dtype, np.dtype):
        return vector_codes(column.to_numpy())
    if cell_dtype(array.dtype) is not None:
        return vector_codes(*read_numbers(array))
    if is_arrow(array.dtype):
        return arrow_codes(_as_arrow(array))
    if isinstance(array, pd.Categorical):
        # The levels may be in any order, and some may be unused. Missing cells have code -1.
        ranks = np.append(column_codes(array.categories), np.int32(len(array.categories)))
        return vector_codes(ranks[array.codes])
    if isinstance(array, pd.arrays.DatetimeArray | pd.arrays.PeriodArray | pd.arrays.IntervalArray):
        codes, levels = column.factorize(sort=True)
        return np.where(codes < 0, len(levels), codes).astype(np.int32)
    return object_codes(np.asarray(array, dtype=object).tolist())


def may_hold_text(dtype: Any) -> bool:
    """Whether `dtype` is one for text or for any objects."""
    return dtype.type in (str, np.object_)


def as_text(column: Any) -> TextColumn:
    """The cells of a series for which `may_hold_text` holds, without a copy."""
    if is_arrow(column.dtype):
        return nw.from_native(_as_arrow(column.array), series_only=True)
    return np.asarray(column.array)


def _as_arrow(array: Any) -> Any:
    pa = get_pyarrow()
    cells = pa.array(array)
    return cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])


def _fills_with_missing(dtype: Any) -> bool:
    return bool(get_pandas().isna(dtype.fill_value))


def _sparse_array(dtype: Any, values: HostArray, is_stored: HostArray) -> Any:
    # Only an array of objects holds both missing cells and exact integers.
    is_mixed = _fills_with_missing(dtype) and not (
        values.dtype.kind == "f" and isinstance(dtype.fill_value, float)
    )
    dense = np.full(len(is_stored), dtype.fill_value, object if is_mixed else values.dtype)
    dense[is_stored] = values
    return get_pandas().arrays.SparseArray(dense, fill_value=dtype.fill_value).astype(dtype)
