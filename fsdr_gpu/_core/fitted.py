"""A sampler's fitted state. It is replaced as a whole, so a failed fit leaves the last one."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fsdr_gpu._backend.budgets import UNCHECKED_OUTPUT_BYTES
from fsdr_gpu._backend.devices import active_device
from fsdr_gpu._backend.locks import cached_property
from fsdr_gpu._backend.memory import total_memory
from fsdr_gpu._backend.random import Seed
from fsdr_gpu._backend.workers import WorkerKey, worker_apart_from, worker_key
from fsdr_gpu._containers.table import Table
from fsdr_gpu._core.lineage import Lineage
from fsdr_gpu._core.row_maker import Cursor, RowMaker, new_rows_alone
from fsdr_gpu._render.new_rows import NewRows


@dataclass
class Fitted:
    """The fitted classes, and the rows that they can make on demand."""

    counts: dict[Hashable, int]  # the new rows of each selected class
    makers: Mapping[Hashable, RowMaker]  # for the classes whose count is not 0
    lineage: Lineage | None = None  # of the output of `fit_resample`, on data in memory
    home: WorkerKey = field(default_factory=worker_key)  # the process that fitted
    parameters: dict[str, Any] = field(default_factory=dict)  # those that fitted attributes report
    notes: Sequence[str] = ()  # warnings about the output

    def learned(self, attribute: str) -> Any:
        """What the classes' fits have in common for one of the sampler's attributes."""
        for maker in self.makers.values():
            return (maker.fit.learned or {})[attribute]
        msg = f"{attribute} exists only if some class gets new rows."
        raise AttributeError(msg)

    @cached_property
    def reports(self) -> dict[Hashable, Any]:
        """`class_models_`."""
        reports = {}
        for label, maker in self.makers.items():
            with active_device(maker.rare.table.work_device):
                reports[label] = maker.report()
        return reports

    def batches(
        self, sizes: Iterable[dict[Hashable, int]], seed: Seed | None
    ) -> Iterator[tuple[Any, Any]]:
        """(X, y) with so many rows of each class, from `seed`'s stream or the sampler's own."""
        cursors: dict[Hashable, Cursor] = {}

        def next_rows(label: Hashable, n_rows: int) -> NewRows:
            maker = self.makers[label]
            if seed is not None:
                if label not in cursors:
                    cursors[label] = maker.seeded_cursor(seed.entropy)
                return maker.new_rows(n_rows, cursors[label])
            worker = worker_apart_from(self.home)
            return maker.worker_rows(n_rows, worker) if worker else maker.new_rows(n_rows)

        def batch(counts: dict[Hashable, int]) -> tuple[Any, Any]:
            first = self.makers[next(iter(counts))]
            refuse_oversized(first.rare.table, sum(counts.values()))
            with active_device(first.rare.table.work_device):
                rows = [(self.makers[key], next_rows(key, n)) for key, n in counts.items() if n]
                return new_rows_alone(first, rows)

        return map(batch, sizes)

    def batch_counts(self, batch_size: int) -> Iterator[dict[Hashable, int]]:
        """Split all new rows into batches, each in proportion to what is left."""
        left = {label: self.counts[label] for label in self.makers}
        while n_left := sum(left.values()):
            size, running, given, batch = min(batch_size, n_left), 0, 0, {}
            for label, count in left.items():
                running += count
                batch[label] = running * size // n_left - given
                given += batch[label]
            left = {label: count - batch[label] for label, count in left.items()}
            yield batch


def refuse_oversized(table: Table, n_rows: int) -> None:
    """Raise if `n_rows` rows like those of `table` cannot fit in memory."""
    needed = n_rows * table.row_bytes
    if needed > UNCHECKED_OUTPUT_BYTES and needed > (available := total_memory(table.work_device)):
        msg = (
            f"The output of {n_rows:,} rows needs {needed / 1e9:,.1f} GB, but this process can get "
            f"at most {available / 1e9:,.1f} GB on its device. Ask for fewer rows with "
            "sampling_strategy, or call fit and then iter_batches."
        )
        raise ValueError(msg)
