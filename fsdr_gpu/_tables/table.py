"""`Table`, through which the samplers see any kind of X, and `Addition`, its new rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeAlias

import narwhals as nw
import numpy as np

from fsdr_gpu._array.devices import Array, Device, HostArray, dense, namespace
from fsdr_gpu._array.indexing import take_columns
from fsdr_gpu._array.locks import cached_property
from fsdr_gpu._tables.levels import vector_codes

# A series of strings, or a NumPy vector of strings or of any objects.
TextColumn: TypeAlias = nw.Series[Any] | HostArray


@dataclass
class Block:
    """Columns of one dtype, as a matrix."""

    positions: HostArray  # of these columns in the table, ascending
    cells: Array
    missing: Array | None = None  # a mask of nulls, for which `cells` holds a meaningless value


class Table(ABC):
    """A user's X. The user's data is never changed: methods return new tables."""

    n_rows: int
    n_columns: int
    names: Sequence[Hashable] | None = None
    work_device: Device  # where its rows are worked on: NumPy for a CPU tensor
    user_device: Device  # where the user expects indices and other fitted arrays

    @cached_property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one of the user's rows. The columns are its cells, in C order."""
        return (self.n_columns,)

    @property
    @abstractmethod
    def row_bytes(self) -> float:
        """The mean memory that a new row adds. What it shares with its anchor does not count."""

    @abstractmethod
    def take(self, rows: Array) -> Self:
        """A copy of the given rows that keeps no reference to this table."""

    @abstractmethod
    def blocks(self) -> list[Block]:
        """The columns that can hold numbers, grouped by dtype. Other columns are only copied."""

    @abstractmethod
    def extended(self, additions: Sequence["Addition"]) -> Self:
        """A copy of this table, followed by new rows."""

    def thinned(self, kept: Array) -> Self:
        """Some ascending rows of a table that `extended` made. This may overwrite that table."""
        return self.take(kept)

    @abstractmethod
    def native(self) -> Any:
        """The table in the user's own type."""

    def stripped(self, tables: Sequence[Self]) -> Sequence[Self]:
        """Copies of `tables`, all with this table's dtypes, that store only their own rows' values.

        Rows taken from a frame keep all of its category levels and may share its buffers, so a
        saved sampler would otherwise reveal values of other rows.
        """
        return tables

    def codes(self, is_wanted: HostArray) -> Array:
        """The wanted columns as an (n_rows, n_wanted) int32 matrix, on the work device.

        `levels` says how the values of each column are numbered.
        """
        xp, positions = namespace(self.work_device), np.flatnonzero(is_wanted)
        shape = (self.n_rows, len(positions))
        codes = xp.empty(shape, dtype=xp.int32, device=self.work_device.device)
        if 0 not in shape:
            for place, column in enumerate(self._column_codes(positions)):
                codes[:, place] = column
        return codes

    @abstractmethod
    def recombined(self, sources: Array) -> Self:
        """A table whose cell (i, j) is this table's cell (sources[i, j], j)."""

    def text_columns(self, is_wanted: HostArray) -> Iterator[tuple[int, TextColumn]]:
        """The wanted columns whose dtype is for text or objects, each with its position."""
        return iter(())

    def _column_codes(self, positions: HostArray) -> Iterator[Array]:
        """The codes of each column in turn. A sparse column that is in no block is all zero."""
        blocks = self.blocks()
        for position in positions:
            codes: Array = 0
            for block in blocks:
                place = int(block.positions.searchsorted(position))
                if position in block.positions[place : place + 1]:
                    codes = vector_codes(dense(take_columns(block.cells, np.array([place])))[:, 0])
            yield codes

    def _with(self, **changes: Any) -> Self:
        """A table like this one, with some attributes replaced."""
        table = object.__new__(type(self))
        vars(table).update(vars(self), **changes)
        return table

    def describe_column(self, position: int) -> str:
        """The column as a message should name it."""
        if len(self.row_shape) > 1:
            return repr(tuple(map(int, np.unravel_index(position, self.row_shape))))
        return repr(int(position) if self.names is None else self.names[position])


class Addition(ABC):
    """New rows for a table. Cells outside the blocks are copied from each row's anchor."""

    parents: Table  # the rows that can be anchors
    blocks: Sequence[Block]  # of `parents`
    n_rows: int

    @abstractmethod
    def pieces(self) -> list[slice]:
        """The new rows, cut into runs that can be written independently."""

    @abstractmethod
    def write(self, piece: slice, outs: Sequence[Array]) -> Array:
        """Write a piece's finished cells into one matrix per block, and return its anchors."""

    def sparse_rows(self, piece: slice) -> tuple[Any, Array]:
        """A piece's rows as a CSR matrix, or None if they copy their anchors; and the anchors."""
        return None, np.zeros(piece.stop - piece.start, np.intp)


class Repeats(Addition):
    """Copies of a table's only row, such as a label."""

    def __init__(self, row: Table, n_rows: int) -> None:
        self.parents, self.blocks, self.n_rows = row, row.blocks(), n_rows

    def pieces(self) -> list[slice]:
        return [slice(0, self.n_rows)]

    def write(self, piece: slice, outs: Sequence[Array]) -> Array:
        for block, out in zip(self.blocks, outs, strict=True):
            out[...] = block.cells
        return 0


def among_all_parents(anchors: HostArray, additions: Sequence[Addition]) -> HostArray:
    """Anchors, which count within each addition's parents, as rows of all those parents stacked."""
    if len(additions) == 1:
        return anchors
    starts = np.cumsum([0, *(addition.parents.n_rows for addition in additions[:-1])])
    return anchors + starts.repeat([addition.n_rows for addition in additions])


def writing_jobs(
    additions: Sequence[Addition], outs: Sequence[Array], anchors: Array | None = None
) -> list[Callable[[], None]]:
    """Independent jobs that together fill `outs`, one matrix per block, and `anchors`."""

    def write(addition: Addition, piece: slice, start: int) -> None:
        rows = slice(start + piece.start, start + piece.stop)
        written = addition.write(piece, [out[rows, :] for out in outs])
        if anchors is not None:
            anchors[rows] = written

    jobs: list[Callable[[], None]] = []
    start = 0
    for addition in additions:
        jobs += [partial(write, addition, piece, start) for piece in addition.pieces()]
        start += addition.n_rows
    return jobs
