"""A sampler's fitted state. It is replaced as a whole, so a failed fit leaves the last one."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fsdr_gpu._backend.devices import active_device, total_memory
from fsdr_gpu._backend.threads import working_on
from fsdr_gpu._containers.table import Table
from fsdr_gpu._core.lineage import Lineage
from fsdr_gpu._core.row_maker import RowMaker, new_rows_alone


@dataclass
class Fitted:
    """The fitted classes, and the rows that they can make on demand."""

    counts: dict[Hashable, int]  # the new rows of each selected class
    makers: Mapping[Hashable, RowMaker]  # for the classes whose count is not 0
    lineage: Lineage | None = None  # of the output of `fit_resample`, on data in memory

    @cached_property
    def reports(self) -> dict[Hashable, Any]:
        """`class_models_`."""
        reports = {}
        for label, maker in self.makers.items():
            with active_device(maker.rare.table.work_device):
                reports[label] = maker.report()
        return reports

    def batch(self, counts: dict[Hashable, int]) -> tuple[Any, Any]:
        """So many new rows of each class, as (X, y)."""
        first = self.makers[next(iter(counts))]
        refuse_oversized(first.rare.table, sum(counts.values()))
        with working_on(first.rare.table.work_device):
            wanted = [(self.makers[label], n) for label, n in counts.items() if n]
            return new_rows_alone(first, [(maker, maker.new_rows(n)) for maker, n in wanted])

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
    needed, available = n_rows * table.row_bytes, total_memory(table.work_device)
    if needed > available:
        msg = (
            f"The output of {n_rows:,} rows needs {needed / 1e9:,.1f} GB, but the device has "
            f"{available / 1e9:,.1f} GB in all. Ask for fewer rows with sampling_strategy, or call "
            "fit and then iter_batches."
        )
        raise ValueError(msg)
