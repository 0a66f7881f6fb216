"""A fitted class, which makes new rows for as long as it is asked to."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fsdr_gpu._array.devices import Array, move
from fsdr_gpu._array.indexing import concat, move_fields, take
from fsdr_gpu._array.locks import brief_lock, cached_property
from fsdr_gpu._array.random import Seed, WorkerKey, next_worker_call
from fsdr_gpu._array.threads import run_on
from fsdr_gpu._fitting.dataset import DRAW, SEARCH, RareClass
from fsdr_gpu._rows.dense import DenseWriter
from fsdr_gpu._rows.plans import Planner
from fsdr_gpu._rows.sparse import SparseWriter
from fsdr_gpu._rows.writer import NewRows
from fsdr_gpu._tables.labels import Targets
from fsdr_gpu._tables.sparse import SparseTable
from fsdr_gpu._tables.table import Table

# The calls of a class's own stream are the branches 1, 2, 3, ... of its seed. These other branches
# serve Dask's partitions, worker processes, calls with their own seed, and the planner for those.
LAZY, WORKER, SEEDED, COMPLETE = 0, -1, -2, -3


class ClassFit(ABC):
    """What a sampler has learned about a class.

    Row numbers count within the class. Numbers past its last row stand for the `centres`, or for
    the `foreign_rows`.
    """

    centres: Array | None = None
    foreign_rows: Array | None = None  # rows of other classes, in the columns of the geometry
    foreign_indices: Array | None = None  # the input rows that those are
    dropped: Array | None = None  # rows to leave out of the output and make up for
    extrapolates: bool = False
    is_fallback: bool = False  # whether all rows are anchors only because none qualified
    stand_ins: Table | None = None  # if given, a new row copies its anchor's row of this table
    learned: Any = None  # the data behind a sampler's own attributes, such as `svm_estimator_`

    @abstractmethod
    def planner(self, n_rows: int, seed: Seed) -> Planner:
        """A planner with the capacity for `n_rows`."""

    @abstractmethod
    def report(self, input_rows: Callable[[Array], Array]) -> Any:
        """The class's entry of `class_models_`. `input_rows` turns row numbers into input rows."""


@dataclass
class Cursor:
    """A place in one of a class's random streams."""

    branch: tuple[int, ...] = ()
    n_calls: int = 0
    planner: Planner | None = None
    n_planned: int = 0  # rows drawn from `planner` so far


class RowMaker:
    """A class, what its sampler learned about it, and its place in its random stream."""

    def __init__(self, rare: RareClass, fit: ClassFit) -> None:
        self.rare, self.fit, self.device = rare, fit, rare.table.work_device
        table, blocks = rare.table, rare.blocks
        if fit.stand_ins is not None:
            table, blocks = fit.stand_ins, fit.stand_ins.blocks()
        writer = SparseWriter if isinstance(table, SparseTable) else DenseWriter
        extra_points = fit.centres, fit.foreign_rows
        self.writer = writer(table, blocks, rare.geometry, *extra_points, fit.extrapolates)
        self._cursor, self._worker_cursor = Cursor(), Cursor()

    def new_rows(self, n_rows: int, cursor: Cursor | None = None) -> NewRows:
        """The next `n_rows` at `cursor`, or else of this class's own stream."""
        cursor = cursor or self._cursor
        with brief_lock():
            cursor.n_calls += 1
            call = next_worker_call() if cursor.branch[:1] == (WORKER,) else cursor.n_calls
        # Threads that race here at worst search twice, or use a planner a little longer.
        planner, branch = cursor.planner, (*cursor.branch, call)
        if planner is None or cursor.n_planned + n_rows > planner.capacity:
            planner = cursor.planner = self.planner(n_rows, *branch)
            cursor.n_planned = 0
        cursor.n_planned += n_rows
        return self.rows_from(planner, n_rows, *branch)

    def cursor(self, worker: WorkerKey) -> Cursor:
        """The place in the stream of a worker process, or for () in the class's own stream."""
        if not worker:
            return self._cursor
        if self._worker_cursor.branch != (branch := (WORKER, *worker)):
            self._worker_cursor = Cursor(branch)
        return self._worker_cursor

    def seeded_cursor(self, entropy: int) -> Cursor:
        """The start of the stream that a caller's seed names."""
        return Cursor((SEEDED, entropy), planner=self._complete_planner)

    @cached_property
    def _complete_planner(self) -> Planner | None:
        """A planner that knows every partner, and so serves any seed without a new search."""
        planner = self.planner(1, COMPLETE)
        return planner if planner.capacity == math.inf else None

    def planner(self, n_rows: int, *branch: int) -> Planner:
        """A planner for `n_rows` on the table's device. The same arguments give the same one."""
        seed = self.rare.seed.child(SEARCH, *branch)
        return run_on(self.device, lambda: move_fields(self.fit.planner(n_rows, seed), self.device))

    def rows_from(self, planner: Planner, n_rows: int, *branch: int) -> NewRows:
        """New rows from `planner`. The same arguments give the same rows."""
        return NewRows(self.writer, planner, self.rare.seed.child(DRAW, *branch), n_rows)

    def input_rows(self, points: Array) -> Array:
        """The input rows that some of the fit's points are, on the table's device."""
        own, foreign = self.rare.indices, self.fit.foreign_indices
        indices = own if foreign is None else concat([own, move(foreign, own)])
        return take(indices, move(points, own))

    def warnings(self) -> dict[str, str]:
        """What the user should know about this class's new rows, by the kind of warning."""
        label = self.rare.label
        if self.rare.is_only_copied:
            return {}
        if self.rare.table.n_rows == 1:
            text = f"Class {label!r} has only one row, so its new rows are copies of it."
            return {"one row": text}
        if self.writer.only_copies and self.fit.stand_ins is None:
            text = (
                f"Class {label!r} has nothing to interpolate: each of its columns is "
                "categorical, constant or holds only a few common values. Its new rows are copies. "
                "SMOTEN makes new combinations of categories. If numbers were read as text, "
                "convert them first."
            )
            return {"only copies": text}
        return self.rare.warnings


Additions = Sequence[tuple[RowMaker, NewRows]]


def append(table: Table, targets: Targets, additions: Additions) -> tuple[Table, Targets]:
    """Copies of a table and its labels, followed by the new rows and theirs."""
    labels = [(maker.rare.label_row, rows.n_rows) for maker, rows in additions]
    return table.extended([rows for _, rows in additions]), targets.extended(labels)


def new_rows_alone(rare: RareClass, additions: Additions) -> tuple[Any, Any]:
    """New rows as (X, y), in the types that the class `rare` came in."""
    none = rare.indices[:0]
    table, targets = append(rare.table.take(none), rare.label_row.take(none), additions)
    return table.native(), targets.native()
