"""Data frames through narwhals: `FrameTable` for cuDF, with subclasses for Polars and PyArrow."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Self

import narwhals as nw
import numpy as np
from narwhals.dependencies import get_pandas, get_polars, get_pyarrow

from fsdr_gpu._array.devices import (
    Array,
    HostArray,
    frame_cells,
    frame_device,
    move,
    namespace,
    to_host,
)
from fsdr_gpu._array.indexing import row_major, take
from fsdr_gpu._array.threads import run_jobs
from fsdr_gpu._tables.arrow import (
    arrow_cell_bytes,
    arrow_codes,
    refuse_unindexable,
    stripped_arrow,
    without_views,
)
from fsdr_gpu._tables.levels import hide_unused, object_codes, vector_codes
from fsdr_gpu._tables.pandas import column_codes
from fsdr_gpu._tables.table import (
    Addition,
    Block,
    Table,
    TextColumn,
    among_all_parents,
    writing_jobs,
)

# The narwhals dtypes whose columns go into blocks, with the NumPy dtype of each.
NUMBERS = ["Float16", "Float32", "Float64", "Int8", "Int16", "Int32", "Int64"]
NUMBERS += ["UInt8", "UInt16", "UInt32", "UInt64"]
NUMPY_DTYPES = {"Boolean": np.dtype(bool)} | {name: np.dtype(name.lower()) for name in NUMBERS}


class FrameTable(Table):
    """A data frame. Its numeric columns form one block per dtype.

    `names` are the user's names for the columns, if they were renamed in `frame`.
    """

    def __init__(self, frame: nw.DataFrame[Any], names: Sequence[Hashable] | None = None) -> None:
        self.frame = frame
        self.n_rows, self.n_columns = frame.shape
        self.names = frame.columns if names is None else names
        self.work_device = self.user_device = frame_device(frame.to_native())
        self._groups: dict[np.dtype[Any], list[int]] = defaultdict(list)
        self._copied: list[int] = []
        self._text: list[int] = []
        for position, dtype in enumerate(frame.schema.dtypes()):
            cell_dtype = NUMPY_DTYPES.get(type(dtype).__name__)
            (self._copied if cell_dtype is None else self._groups[cell_dtype]).append(position)
            if isinstance(dtype, nw.String):
                self._text.append(position)
        # The columns that have nulls. Taking or adding rows never puts a null into another column.
        self._nullable = {
            position for position, column in enumerate(frame.iter_columns()) if column.null_count()
        }

    @property
    def row_bytes(self) -> float:
        numeric = sum(dtype.itemsize * len(group) for dtype, group in self._groups.items())
        return numeric + (self._copied_bytes() if self._copied else 0)

    def take(self, rows: Array) -> Self:
        return self._holding(nw.maybe_reset_index(self.frame[to_host(rows)]))

    def blocks(self) -> list[Block]:
        return [self._block(dtype, group) for dtype, group in self._groups.items()]

    def extended(self, additions: Sequence[Addition]) -> Self:
        parts = [self.frame, self._render(additions)] if additions else [self.frame]
        return self._holding(nw.concat(parts))

    def recombined(self, sources: Array) -> Self:
        pairs = zip(self.frame.iter_columns(), to_host(sources).T, strict=True)
        columns = [nw.maybe_reset_index(column[np.ascontiguousarray(at)]) for column, at in pairs]
        return self._holding(self._of_columns([column.to_native() for column in columns]))

    def stripped(self, tables: Sequence[Self]) -> Sequence[Self]:
        by_position = []
        for position in range(self.n_columns):
            columns = [table._column(position) for table in tables]
            is_copied = position in self._copied
            natives = [column.to_native() for column in columns]
            by_position.append(self._stripped_columns(columns) if is_copied else natives)
        return [
            table._holding(self._of_columns(list(columns)))
            for table, columns in zip(tables, zip(*by_position, strict=True), strict=True)
        ]

    def text_columns(self, is_wanted: HostArray) -> Iterator[tuple[int, TextColumn]]:
        return ((at, self._column(at)) for at in self._text if is_wanted[at])

    def native(self) -> Any:
        return nw.maybe_reset_index(self.frame).to_native()

    def _column_codes(self, positions: HostArray) -> Iterator[Array]:
        dtypes = {at: dtype for dtype, group in self._groups.items() for at in group}
        for position in positions.tolist():
            if position in dtypes:
                block = self._block(dtypes[position], [position])
                missing = None if block.missing is None else block.missing[:, 0]
                yield vector_codes(block.cells[:, 0], missing)
            else:
                yield move(self._copied_codes(self._column(position)), self.work_device)

    def _copied_codes(self, column: nw.Series[Any]) -> Array:
        """The codes of a column that is in no block."""
        if not column.implementation.is_cudf() or column.dtype.is_nested():
            return column_codes(column.to_pandas())
        # Only the levels leave the GPU. Missing cells have the code -1.
        codes, levels = column.to_native().factorize()
        ranks = np.append(np.int32(len(levels)), column_codes(levels.to_pandas()))
        return take(move(ranks, self.work_device), codes.astype(np.int64) + 1)

    def _stripped_columns(self, columns: list[nw.Series[Any]]) -> Sequence[Any]:
        """`stripped` for a column that is in no block. `columns` has it once for each table."""
        parts = [column.to_native() for column in columns]
        if not isinstance(columns[0].dtype, nw.Categorical | nw.Enum):
            return parts
        # cuDF cannot hold text placeholders among numbers, so unused levels are removed.
        joined = get_pandas().concat([column.to_pandas() for column in columns])
        return [part.astype(joined.cat.remove_unused_categories().dtype) for part in parts]

    def _copied_bytes(self) -> float:
        """The memory of a row's cells that are in no block."""
        sizes = self.frame[:, self._copied].to_native().memory_usage(index=False)
        return float(sizes.sum()) / max(self.n_rows, 1)

    def _column(self, position: int) -> nw.Series[Any]:
        return self.frame.get_column(self.frame.columns[position])

    def _block(self, dtype: np.dtype[Any], positions: list[int]) -> Block:
        frame = self.frame if len(positions) == self.n_columns else self.frame[:, positions]
        missing = None
        if any(self._column(at).null_count() for at in self._nullable.intersection(positions)):
            missing = frame_cells(frame.select(nw.all().is_null()), np.dtype(bool))
            frame = frame.select(nw.all().fill_null(dtype.type(0).item()))
        return Block(np.array(positions), row_major(frame_cells(frame, dtype)), missing)

    def _render(self, additions: Sequence[Addition]) -> nw.DataFrame[Any]:
        xp, n_rows = namespace(self.work_device), sum(addition.n_rows for addition in additions)
        # Stored column by column, so that the frame can adopt each one without a copy.
        groups = self._groups.items()
        buffers = [xp.empty((len(group), n_rows), dtype=dtype) for dtype, group in groups]
        anchors = xp.empty(n_rows, dtype=np.int64)
        run_jobs(writing_jobs(additions, [buffer.T for buffer in buffers], anchors), buffers)
        columns: dict[int, Any] = {}
        for group, buffer in zip(self._groups.values(), buffers, strict=True):
            columns.update(zip(group, map(self._adopted, group, buffer), strict=True))

        tables = [addition.parents for addition in additions]
        parents = [table for table in tables if isinstance(table, FrameTable)]
        # New rows take their copied columns and their nulls from their anchors.
        if inherited := set(self._copied).union(*(table._nullable for table in parents)):
            joined = nw.concat([table.frame for table in parents])
            backend = joined.implementation
            rows = among_all_parents(to_host(anchors), additions)
            for position, column in enumerate(joined.iter_columns()):
                if position in inherited:
                    cells = nw.maybe_reset_index(column[rows])
                    if position in columns:
                        new = nw.from_dict({"new": columns[position]}, backend=backend)["new"]
                        cells = new.zip_with(~cells.is_null(), cells)
                    columns[position] = cells.to_native()
        return self._of_columns([columns[position] for position in range(self.n_columns)])

    def _adopted(self, position: int, cells: Array) -> Any:
        """New cells in a form from which the library makes a column of the right dtype."""
        if not self.frame.implementation.is_cudf():
            return cells
        # narwhals has one name for both of cuDF's int64 and Int64.
        column = nw.new_series("", cells, backend=self.frame.implementation).to_native()
        return column.astype(self._column(position).to_native().dtype)

    def _of_columns(self, columns: list[Any]) -> nw.DataFrame[Any]:
        named = dict(zip(self.frame.columns, columns, strict=True))
        return nw.from_dict(named, backend=self.frame.implementation)

    def _holding(self, frame: nw.DataFrame[Any]) -> Self:
        return self._with(frame=frame, n_rows=len(frame))


class PolarsTable(FrameTable):
    """A Polars frame. Its columns are renamed, as Polars reads "*" and "^a.*$" as patterns."""

    def __init__(self, frame: Any) -> None:
        plain = _renamed(frame, list(map(str, range(frame.width))))
        super().__init__(nw.from_native(plain), frame.columns)

    def native(self) -> Any:
        return _renamed(self.frame.to_native(), self.names)

    def _stripped_columns(self, columns: list[nw.Series[Any]]) -> Sequence[Any]:
        pl, parts = get_polars(), [column.to_native() for column in columns]
        if (dtype := parts[0].dtype) == pl.Enum:
            levels = hide_unused(dtype.categories, set(pl.concat(parts).cast(pl.String)))
            return [part.cast(pl.String).cast(pl.Enum(levels)) for part in parts]
        if not dtype.is_nested():
            return parts
        # Nested text still points into the characters of the whole column. Writing it in Arrow's
        # oldest format, which has no such views, copies just the characters in use.
        oldest = pl.CompatLevel.oldest()
        files = [part.to_frame().write_ipc(None, compat_level=oldest) for part in parts]
        return [pl.read_ipc(file.getvalue()).to_series().cast(dtype) for file in files]

    def _copied_bytes(self) -> float:
        pl, columns = get_polars(), map(self.frame.to_native().to_series, self._copied)
        # A text cell is a view of 16 bytes, and its copies share the characters.
        widths = {pl.String: 16, pl.Binary: 16, pl.Object: 8}
        return sum(
            widths.get(type(column.dtype)) or column.estimated_size() / max(self.n_rows, 1)
            for column in columns
        )

    def _copied_codes(self, column: nw.Series[Any]) -> HostArray:
        pl, cells = get_polars(), column.to_native()
        if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Null):
            return object_codes(cells.to_list())
        levels = cells.unique().drop_nulls()
        is_category = cells.dtype in (pl.Categorical, pl.Enum)  # their own order is not the text's
        levels = levels[(levels.cast(pl.String) if is_category else levels).arg_sort()]
        if levels.is_empty():
            return np.zeros(len(cells), np.int32)
        codes = cells.replace_strict(levels, np.arange(len(levels)), default=len(levels))
        return codes.to_numpy().astype(np.int32)


def _renamed(frame: Any, names: Any) -> Any:
    frame = frame.clone()
    frame.columns = names
    return frame


class ArrowTable(FrameTable):
    """A PyArrow table or record batch. It is worked on in plain types, and gets its schema back."""

    def __init__(self, data: Any) -> None:
        pa = get_pyarrow()
        self._schema, self._is_batch = data.schema, isinstance(data, pa.RecordBatch)
        columns = data.columns
        for position, field in enumerate(data.schema):
            if not pa.types.is_primitive(field.type):
                columns[position] = _cast(columns[position], without_views(field.type))
                refuse_unindexable(columns[position].type, field.name)
        plain = pa.table(columns, names=list(map(str, range(len(columns)))))
        super().__init__(nw.from_native(plain), data.schema.names)

    def native(self) -> Any:
        pa = get_pyarrow()
        columns = list(map(_cast, self.frame.to_native().columns, self._schema.types))
        if self._is_batch:
            arrays = [column.combine_chunks() for column in columns]
            return pa.RecordBatch.from_arrays(arrays, schema=self._schema)
        return pa.Table.from_arrays(columns, schema=self._schema)

    def _stripped_columns(self, columns: list[nw.Series[Any]]) -> Sequence[Any]:
        return stripped_arrow([column.to_native() for column in columns])

    def _copied_bytes(self) -> float:
        return sum(map(arrow_cell_bytes, self.frame.to_native().select(self._copied).columns))

    def _copied_codes(self, column: nw.Series[Any]) -> HostArray:
        return arrow_codes(column.to_native())


def _cast(column: Any, arrow_type: Any) -> Any:
    return column if column.type == arrow_type else column.cast(arrow_type)
