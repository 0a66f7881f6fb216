"""The contract with a sampler: it is given a `RareClass`, and returns a `ClassFit`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fsdr_gpu._algorithm.plan import Planner
from fsdr_gpu._backend.budgets import is_fitted_on_host
from fsdr_gpu._backend.devices import HOST_DEVICE, Array, HostArray, arange
from fsdr_gpu._backend.random import Seed
from fsdr_gpu._backend.transfers import fetch_fields
from fsdr_gpu._containers.table import Block, Table
from fsdr_gpu._features.columns import read_columns
from fsdr_gpu._features.geometry import ClassGeometry, refuse_unusable_values
from fsdr_gpu._features.kinds import Rules
from fsdr_gpu._features.space import category_mask

# The branches of a class's seed.
FIT, SEARCH, DRAW, CLEAN = range(4)


class ClassRows(NamedTuple):
    """A copy of some rows of one class, and which input rows they are."""

    label: Hashable
    table: Table
    indices: Array
    first_row: int
    n_table_rows: int  # of all classes


@dataclass
class RareClass:
    """A class's own copy of its rows, with no reference to the whole table."""

    label: Hashable
    table: Table
    blocks: Sequence[Block]  # of `table`
    indices: Array  # its input rows, on the table's device
    geometry: ClassGeometry  # on the host if the class is small
    seed: Seed
    is_categorical: HostArray  # by request
    n_table_rows: int  # of all classes
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def read_all(
        cls, copies: Sequence[ClassRows], is_categorical: HostArray, rules: Rules, root: Seed
    ) -> list["RareClass"]:
        """Measure the columns of each class. The small ones cross to the host together."""
        blocks = [copy.table.blocks() for copy in copies]
        is_small = [is_fitted_on_host(copy.table.n_rows, copy.table.n_columns) for copy in copies]
        crossing = [
            block for own, small in zip(blocks, is_small, strict=True) if small for block in own
        ]
        fetched = iter(fetch_fields(crossing, copies[0].table.work_device) if crossing else ())
        classes = []
        for (label, table, indices, first_row, n_table_rows), own, small in zip(
            copies, blocks, is_small, strict=True
        ):
            columns = read_columns(
                [next(fetched) for _ in own] if small else own, is_categorical, tally=True
            )
            refuse_unusable_values(columns, table, label, indices)
            device = HOST_DEVICE if small else table.work_device
            geometry = ClassGeometry.of(columns, rules, table.n_rows, device)
            # Keyed by its first row, a seed depends neither on how labels sort nor on the strategy.
            seed = root.child(first_row)
            classes.append(
                cls(label, table, own, indices, geometry, seed, is_categorical, n_table_rows)
            )
        return classes

    def category_mask(self) -> HostArray:
        """The columns that are categorical, by request or because they hold no numbers."""
        numeric = [group.positions for group in self.geometry.columns]
        return category_mask(self.table, self.is_categorical, numeric)

    def every_row(self) -> Array:
        """The row numbers 0, 1, ... of the class, where its geometry is."""
        return arange(self.table.n_rows, self.geometry.values)


class ClassFit(ABC):
    """What a sampler has learned about a class.

    Row numbers count within the class, and numbers past its last row are extra points.
    """

    extra_points: Array | None = None  # what new rows may move toward besides the class's rows
    extra_rows: Array | None = None  # the input rows that those are; None if they are centres
    dropped: Array | None = None  # rows to leave out of the output and make up for
    extrapolates: bool = False
    means_to_copy: bool = False  # then copies are no cause for a warning
    stand_ins: Table | None = None  # for each row, what is copied in its place
    learned: dict[str, Any] | None = None  # what the sampler's fitted attributes need, by name

    @abstractmethod
    def planner(self, n_rows: int, seed: Seed) -> Planner:
        """A planner with the capacity for `n_rows`."""

    @abstractmethod
    def report(self, input_rows: Callable[[Array], Array]) -> Any:
        """The class's entry of `class_models_`. `input_rows` turns row numbers into input rows."""
