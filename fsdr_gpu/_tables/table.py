"""What every container offers to the samplers."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from fsdr_gpu._backend.devices import Array, HostArray

if TYPE_CHECKING:
    from fsdr_gpu._tables.render import NewRows


@dataclass(frozen=True)
class Block:
    """Columns of one dtype, as a matrix."""

    positions: HostArray  # of these columns in the table, ascending
    cells: Array
    missing: Array | None = None  # missing cells that are not NaN; `cells` holds any value there


class Table(ABC):
    """A user's X. It is never changed: methods return new tables."""

    n_rows: int
    n_columns: int
    names: Sequence[Hashable] | None = None
    like: Array  # an empty array where the work happens
    home: Array  # an empty array where the user expects indices and other fitted arrays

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
    def extended(self, additions: Sequence["NewRows"]) -> Self:
        """A copy of this table, followed by new rows rendered from rows of it."""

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
