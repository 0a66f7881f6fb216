"""Polars, PyArrow, cuDF and other data frames, through narwhals."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Self

import narwhals as nw
import numpy as np

from fsdr_gpu._backend.devices import Array, frame_cells, frame_device, namespace, to_host
from fsdr_gpu._backend.indexing import row_major
from fsdr_gpu._backend.threads import run_jobs
from fsdr_gpu._containers.table import Addition, Block, Table, writing_jobs

NUMERIC_TYPES = ["Float32", "Float64", "Int8", "Int16", "Int32", "Int64"]
NUMERIC_TYPES += ["UInt8", "UInt16", "UInt32", "UInt64"]
NUMPY_DTYPES = {getattr(nw, name): np.dtype(name.lower()) for name in NUMERIC_TYPES}
NUMPY_DTYPES[nw.Boolean] = np.dtype(bool)


class FrameTable(Table):
    """A data frame. Its numeric columns form one block per dtype."""

    def __init__(self, frame: nw.DataFrame[Any]) -> None:
        self.frame = frame
        self.n_rows, self.n_columns = frame.shape
        self.names = frame.columns
        self.work_device = self.user_device = frame_device(frame.to_native())
        self._groups: dict[np.dtype[Any], list[int]] = defaultdict(list)
        for position, dtype in enumerate(frame.schema.dtypes()):
            if type(dtype) in NUMPY_DTYPES:
                self._groups[NUMPY_DTYPES[type(dtype)]].append(position)

    @property
    def row_bytes(self) -> float:
        return sum(dtype.itemsize * len(group) for dtype, group in self._groups.items())

    def take(self, rows: Array) -> Self:
        return self._holding(self.frame[to_host(rows)])

    def blocks(self) -> list[Block]:
        return [self._block(dtype, group) for dtype, group in self._groups.items()]

    def extended(self, additions: Sequence[Addition]) -> Self:
        return self._holding(nw.concat([self.frame, *map(self._render, additions)]))

    def native(self) -> Any:
        return nw.maybe_reset_index(self.frame).to_native()

    def _block(self, dtype: np.dtype[Any], positions: list[int]) -> Block:
        frame = self.frame[:, positions]
        missing = None
        if any(column.null_count() for column in frame.iter_columns()):
            missing = frame_cells(frame.select(nw.all().is_null()), np.dtype(bool))
            frame = frame.select(nw.all().fill_null(dtype.type(0).item()))
        return Block(np.array(positions), row_major(frame_cells(frame, dtype)), missing)

    def _render(self, addition: Addition) -> nw.DataFrame[Any]:
        xp, n_rows = namespace(self.work_device), addition.n_rows
        # Stored column by column, so that the frame can adopt each one without a copy.
        groups = self._groups.items()
        buffers = [xp.empty((len(group), n_rows), dtype=dtype) for dtype, group in groups]
        anchors = xp.empty(n_rows, dtype=np.int64)
        run_jobs(
            writing_jobs([addition], [buffer.T for buffer in buffers], anchors), self.work_device
        )

        rendered: dict[int, Array] = {}
        nullable: set[int] = set()
        for block, buffer in zip(addition.blocks, buffers, strict=True):
            rendered.update(zip(block.positions.tolist(), buffer, strict=True))
            if block.missing is not None:
                nullable.update(block.positions[to_host(block.missing.any(axis=0))].tolist())
        parents = addition.parents
        assert isinstance(parents, FrameTable)

        def of_anchors(name: str) -> nw.Series[Any]:
            return nw.maybe_reset_index(parents.frame.get_column(name)[to_host(anchors)])

        columns = {}
        for position, name in enumerate(self.frame.columns):
            if position not in rendered:
                columns[name] = of_anchors(name).to_native()
                continue
            column = self._new_column(name, rendered[position])
            if position in nullable:
                copies = of_anchors(name)
                column = column.zip_with(~copies.is_null(), copies)
            columns[name] = column.to_native()
        return self._with_own_schema(nw.from_dict(columns, backend=self.frame.implementation))

    def _new_column(self, name: str, cells: Array) -> nw.Series[Any]:
        column = nw.new_series(name, cells, backend=self.frame.implementation)
        if not self.frame.implementation.is_cudf():
            return column
        # narwhals has one name for both of cuDF's int64 and Int64.
        dtype = self.frame.get_column(name).to_native().dtype
        return nw.from_native(column.to_native().astype(dtype), series_only=True)

    def _with_own_schema(self, frame: nw.DataFrame[Any]) -> nw.DataFrame[Any]:
        """Arrow tables join only if they also agree on nullability and field metadata."""
        if not frame.implementation.is_pyarrow():
            return frame
        return nw.from_native(frame.to_native().cast(self.frame.to_native().schema))

    def _holding(self, frame: nw.DataFrame[Any]) -> Self:
        return self._with(frame=frame, n_rows=len(frame))
