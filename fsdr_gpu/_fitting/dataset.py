"""X and y together, and a copy of each class that gets new rows."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fsdr_gpu._array.budgets import is_fitted_on_host
from fsdr_gpu._array.devices import (
    HOST_DEVICE,
    Array,
    HostArray,
    active_device,
    arange,
    move,
    namespace,
    to_host,
)
from fsdr_gpu._array.indexing import fetch_fields, take, take_columns
from fsdr_gpu._array.locks import cached_property
from fsdr_gpu._array.random import Seed
from fsdr_gpu._columns.geometry import ClassGeometry, refuse_unusable_values
from fsdr_gpu._columns.numbers import Numbers
from fsdr_gpu._columns.whole_table import TableGeometry
from fsdr_gpu._neighbors.metric import MetricSpace
from fsdr_gpu._tables.labels import Classes, Targets, refuse_reordered_index
from fsdr_gpu._tables.reading import categorical_mask, read_table
from fsdr_gpu._tables.sparse import SparseTable
from fsdr_gpu._tables.table import Block, Table

# The branches of a class's seed.
FIT, SEARCH, DRAW, CLEAN = range(4)
# With more levels per row than this, most rows have a value of their own, as with ids, free text
# and times. Such a column says nothing about which rows are alike.
MOST_LEVELS_PER_ROW = 0.75


@dataclass
class RareClass:
    """A class's own copy of its rows, with no reference to the whole table."""

    label: Hashable
    table: Table
    label_row: Targets  # one row of y that holds the label
    indices: Array  # its input rows, on the table's device
    seed: Seed
    is_categorical: HostArray  # the columns that `categorical_features` names
    n_table_rows: int  # of all classes
    is_only_copied: bool = False  # if the sampler just copies rows, no value is looked at
    warnings: dict[str, str] = field(default_factory=dict)  # the text for each kind of warning
    # `measure` sets the remaining fields. The geometry is on the host if the class is small.
    blocks: Sequence[Block] = field(init=False)
    geometry: ClassGeometry = field(init=False)
    is_coded: HostArray = field(init=False)  # the named columns, and those that hold no numbers

    def codes(self) -> Array | None:
        """The level of each row in each category that counts in distances, if there is one."""
        return _telling_codes(self.table, self.is_coded, self.table.n_rows)

    def every_row(self) -> Array:
        """The row numbers 0, 1, ... of the class, where its geometry is."""
        return arange(self.table.n_rows, self.geometry.values)

    @cached_property
    def row_bytes(self) -> float:
        """The memory of a new row, in X and y. Classes can differ widely in their text's length."""
        return self.table.row_bytes + self.label_row.table.row_bytes


def measure(classes: Sequence[RareClass], *, literal: bool, copy_binary: bool) -> None:
    """Read the numbers of each class. The small classes cross to the host in one transfer."""
    small = [is_fitted_on_host(rare.table.n_rows, rare.table.n_columns) for rare in classes]
    crossing: list[Block] = []
    for rare, is_small in zip(classes, small, strict=True):
        rare.blocks = rare.table.blocks()
        crossing += rare.blocks if is_small else []
    fetched = iter(fetch_fields(crossing, classes[0].table.work_device) if crossing else ())
    for rare, is_small in zip(classes, small, strict=True):
        blocks = [next(fetched) for _ in rare.blocks] if is_small else rare.blocks
        is_skipped = rare.is_categorical | rare.is_only_copied
        device = HOST_DEVICE if is_small else rare.table.work_device
        numbers = Numbers(blocks, is_skipped, rare.table.n_rows, device, tally=True)
        refuse_unusable_values(numbers, rare.table, rare.label, rare.indices)
        rare.geometry = ClassGeometry(numbers, literal=literal, copy_binary=copy_binary)
        rare.is_coded = _coded_columns(rare.table, rare.is_categorical, numbers.positions)


def _coded_columns(table: Table, is_categorical: HostArray, numeric: HostArray) -> HostArray:
    """A mask of the columns that are not numbers, given the positions of those that are."""
    if isinstance(table, SparseTable):  # `numeric` leaves out its columns of zeros
        return is_categorical
    return np.bincount(numeric, minlength=table.n_columns) == 0


def _telling_codes(table: Table, is_coded: HostArray, n_real: int) -> Array | None:
    """The level codes of the categories that say which rows are alike, or None if none does.

    `n_real` counts the input's rows only. New rows repeat their anchor's id, which would otherwise
    make a column of ids look like a category.
    """
    if not is_coded.any():
        return None
    codes = table.codes(is_coded)
    n_levels = to_host(namespace(codes).max(codes, axis=0)) + 1
    telling = np.flatnonzero((n_levels > 1) & (n_levels <= MOST_LEVELS_PER_ROW * n_real))
    return take_columns(codes, telling) if len(telling) else None


@dataclass
class Dataset:
    """A table with a class for each row. It refers to X, so no fitted object may keep it."""

    table: Table
    targets: Targets
    is_categorical: HostArray
    n_real: int | None = None  # for an output, how many rows its input had
    new_counts: dict[Hashable, int] = field(default_factory=dict)  # for an input, the rows to add

    @classmethod
    def read(cls, X: Any, y: Any, categorical_features: Any) -> "Dataset":
        """Wrap what the user passed."""
        table, targets = read_table(X), Targets.read(y)
        refuse_bad_shapes(table.n_rows, table.n_columns, targets.table.n_rows)
        refuse_reordered_index(X, y)
        return cls(table, targets, categorical_mask(categorical_features, table))

    @cached_property
    def classes(self) -> Classes:
        """The classes, with their counts and rows."""
        return self.targets.classes()

    def thinned(self, kept: Array) -> "Dataset":
        """Some ascending rows of an output. They reuse its memory, which spoils the output."""
        targets = Targets(self.targets.table.thinned(kept), self.targets.restore)
        return Dataset(self.table.thinned(kept), targets, self.is_categorical, self.n_real)

    def copy_class(self, label: Hashable, root: Seed) -> RareClass:
        """Copy out the rows of a class."""
        # Keyed by its first row, a seed depends neither on how labels sort nor on the strategy.
        seed = root.child(self.classes.first_row(label))
        with active_device(self.table.work_device):
            rows = move(self.classes.rows(label), self.table.work_device)
            copies = self.table.take(rows), self.targets.take(rows[:1])
        return RareClass(label, *copies, rows, seed, self.is_categorical, self.table.n_rows)

    @cached_property
    def geometry(self) -> TableGeometry:
        """The rows of all classes, as points."""
        return TableGeometry.of(self.table, self.is_categorical)

    @cached_property
    def space(self) -> MetricSpace:
        """The rows of `geometry`, with their categories."""
        table, whole = self.table, self.geometry
        is_coded = _coded_columns(table, self.is_categorical, whole.positions)
        codes = _telling_codes(table, is_coded, self.n_real or table.n_rows)
        return MetricSpace.of(whole.values, None if codes is None else take(codes, whole.rows))

    @cached_property
    def class_numbers(self) -> Array:
        """The class of each row of `geometry`, as its place among the sorted labels."""
        return take(move(self.classes.numbered(), self.table.work_device), self.geometry.rows)


def refuse_bad_shapes(n_rows: int, n_columns: int, n_labels: int) -> None:
    """Raise unless X has cells and y has one label for each of its rows."""
    if n_rows == 0 or n_columns == 0:
        msg = (
            f"X has {n_rows} row(s) and {n_columns} feature(s) (shape={n_rows, n_columns}) while a "
            "minimum of 1 is required."
        )
        raise ValueError(msg)
    if n_rows != n_labels:
        msg = f"X has {n_rows:,} rows but y has {n_labels:,} labels. Give one label per row."
        raise ValueError(msg)
