"""What every container offers to the samplers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from fsdr_gpu._backend.devices import Array, Device, HostArray


@dataclass(frozen=True)
class Block:
    """Columns of one dtype, as a matrix."""

    positions: HostArray  # of these columns in the table, ascending
    cells: Array
    missing: Array | None = None  # missing cells that are not NaN; `cells` holds any value there


class Table(ABC):
    """A user's X. The user's data is never changed: methods return new tables."""

    n_rows: int
    n_columns: int
    names: Sequence[Hashable] | None = None
    work_device: Device  # where its rows are worked on: NumPy for a CPU tensor
    user_device: Device  # where the user expects indices and other fitted arrays

    @property
    @abstractmethod
    def row_bytes(self) -> float:
        """A lower bound on the memory of one row."""

    @abstractmethod
    def take(self, rows: Array) -> Self:
        """A copy of the given rows that keeps no reference to this table."""

    @abstractmethod
    def blocks(self) -> list[Block]:
        """Matrices with all columns that can hold numbers. Other columns are only ever copied."""

    @abstractmethod
    def extended(self, additions: Sequence["Addition"]) -> Self:
        """A copy of this table, followed by new rows."""

    def thinned(self, kept: Array) -> Self:
        """`take` for ascending rows of an `extended` table, whose memory it may reuse."""
        return self.take(kept)

    @abstractmethod
    def native(self) -> Any:
        """The table in the user's own type."""

    def _with(self, **changes: Any) -> Self:
        """A table like this one, with some attributes replaced."""
        table = object.__new__(type(self))
        vars(table).update(vars(self), **changes)
        return table

    def describe_column(self, position: int) -> str:
        """The column as a message should name it."""
        return repr(int(position) if self.names is None else self.names[position])


class Addition(ABC):
    """New rows for a table. Cells outside the blocks are copied from each row's anchor."""

    parents: Table  # the rows that can be anchors
    blocks: Sequence[Block]  # of `parents`
    n_rows: int

    @abstractmethod
    def pieces(self) -> list[slice]:
        """The runs of rows that are written together."""

    @abstractmethod
    def write(self, piece: slice, outs: Sequence[Array]) -> Array:
        """Write a piece's finished cells into one matrix per block, and return its anchors."""

    def sparse_rows(self, piece: slice) -> tuple[Any, Array]:
        """For a sparse table: a piece in its block's columns, and its anchors.

        The piece is a CSR matrix, or None if its rows are just their anchors.
        """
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
