"""pandas frames, which need more than narwhals covers.

They can hold object and sparse columns and repeated names, and their plain columns are best
handled a whole dtype at a time.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from narwhals.dependencies import get_pandas

from fsdr_gpu._backend.devices import HOST_DEVICE, Array, HostArray, to_host
from fsdr_gpu._backend.indexing import compact
from fsdr_gpu._backend.threads import copying_jobs, run_jobs
from fsdr_gpu._containers.table import Addition, Block, Table, writing_jobs


class PandasTable(Table):
    """A pandas frame. Its numeric and object columns form one block per dtype."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame
        self.n_rows, self.n_columns = frame.shape
        self.names = frame.columns.tolist()
        self.work_device = self.user_device = HOST_DEVICE
        by_dtype: dict[Any, list[int]] = {}
        self._copied: list[int] = []
        for position, dtype in enumerate(frame.dtypes.tolist()):
            is_block = _cell_dtype(dtype) is not None
            (by_dtype.setdefault(dtype, []) if is_block else self._copied).append(position)
        self._groups = list(by_dtype.items())
        self._storage: tuple[list[Any], list[Any]] = [], []  # what `extended` built the frame from

    @property
    def row_bytes(self) -> float:
        plain = (group for group in self._groups if isinstance(group[0], np.dtype))
        return sum(dtype.itemsize * len(positions) for dtype, positions in plain)

    def take(self, rows: Array) -> Self:
        return self._holding(self.frame.take(to_host(rows)))

    def blocks(self) -> list[Block]:
        blocks = []
        for dtype, positions in self._groups:
            columns, missing = self._columns(positions), None
            if isinstance(dtype, np.dtype):
                cells = columns.to_numpy(dtype)
            else:
                missing = columns.isna().to_numpy(bool)
                cell_dtype = _cell_dtype(dtype)
                zero = np.zeros((), cell_dtype).item()
                filled = [
                    column.to_numpy(cell_dtype, na_value=zero) for _, column in columns.items()
                ]
                cells = np.column_stack(filled)
            blocks.append(Block(np.array(positions), np.ascontiguousarray(cells), missing))
        return blocks

    def extended(self, additions: Sequence[Addition]) -> Self:
        pd = get_pandas()
        n_new = sum(addition.n_rows for addition in additions)
        # A plain dtype's buffer becomes the frame's storage, so it has room for the input rows too.
        jobs, buffers = [], []
        for dtype, positions in self._groups:
            n_kept = self.n_rows if isinstance(dtype, np.dtype) else 0
            buffers.append(np.empty((len(positions), n_kept + n_new), _cell_dtype(dtype)))
            if n_kept:
                jobs += self._copying_jobs(positions, buffers[-1])
        anchors = np.empty(n_new, np.intp)
        outs = [buffer.T[buffer.shape[1] - n_new :] for buffer in buffers]
        run_jobs(jobs + writing_jobs(additions, outs, anchors), self.work_device)

        plain, others = [], []
        for (dtype, positions), buffer in zip(self._groups, buffers, strict=True):
            if isinstance(dtype, np.dtype):
                plain.append((positions, buffer.T))
                continue
            blank = self._of_anchors(positions, additions, anchors).isna().to_numpy(bool)
            new = pd.DataFrame(buffer.T, columns=positions).astype(dtype)
            others.append(self._below(positions, new.mask(blank) if blank.any() else new))
        if self._copied:
            copies = self._of_anchors(self._copied, additions, anchors)
            others.append(self._below(self._copied, copies))
        return self._assembled(plain, others)

    def thinned(self, kept: Array) -> Self:
        kept, (plain, others) = to_host(kept), self._storage
        return self._assembled(
            [(positions, compact(cells, kept)) for positions, cells in plain],
            [part.take(kept).reset_index(drop=True) for part in others],
        )

    def _assembled(self, plain: list[tuple[list[int], HostArray]], others: list[Any]) -> Self:
        """A table of (positions, matrix) pairs and of frames whose columns are positions."""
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
        return self.frame if len(positions) == self.n_columns else self.frame.iloc[:, positions]

    def _copying_jobs(self, positions: list[int], buffer: HostArray) -> list[Any]:
        """Jobs that copy columns into the rows of `buffer`, without joining large ones first."""
        if self.n_rows < 2**15:
            return copying_jobs(self._columns(positions).to_numpy(buffer.dtype), buffer.T)
        columns = [self.frame.iloc[:, position].to_numpy() for position in positions]
        if columns[0].flags.c_contiguous:
            return [
                job for pair in zip(columns, buffer, strict=True) for job in copying_jobs(*pair)
            ]
        # The frame wraps a row-major array, which is read fastest in runs of rows.
        return copying_jobs(self._columns(positions).to_numpy(buffer.dtype), buffer.T)

    def _of_anchors(
        self, positions: list[int], additions: Sequence[Addition], anchors: HostArray
    ) -> Any:
        """The cells of each new row's anchor."""
        parts, done = [self._columns(positions).iloc[:0]], 0
        for addition in additions:
            parents = addition.parents
            assert isinstance(parents, PandasTable)
            parts.append(parents._columns(positions).take(anchors[done : done + addition.n_rows]))
            done += addition.n_rows
        return get_pandas().concat(parts[1:] or parts, ignore_index=True)

    def _below(self, positions: list[int], new: Any) -> Any:
        """Some columns with new rows below them, named by position."""
        parts = [part.set_axis(positions, axis=1) for part in (self._columns(positions), new)]
        return get_pandas().concat(parts, ignore_index=True)

    def _holding(self, frame: Any) -> Self:
        return self._with(frame=frame, n_rows=len(frame), _storage=([], []))


def _cell_dtype(dtype: Any) -> Any:
    """The NumPy dtype that holds a column's cells, or None if they cannot be numbers."""
    if isinstance(dtype, np.dtype):
        return dtype if dtype.kind in "biufO" else None
    is_sparse = isinstance(dtype, get_pandas().SparseDtype)
    cells = dtype.subtype if is_sparse else getattr(dtype, "numpy_dtype", None)
    return cells if cells is not None and cells.kind in "biuf" else None
