"""`fit` and `fit_resample` for Dask collections: the usual steps, each as a task on a worker."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import accumulate
from operator import itemgetter
from typing import Any

import dask
import numpy as np

from fsdr_gpu._backend.budgets import COPIES_IN_A_FIT, PARTITION_BYTES, slices
from fsdr_gpu._backend.devices import HostArray
from fsdr_gpu._backend.random import Seed
from fsdr_gpu._containers.labels import sorted_counts
from fsdr_gpu._containers.reading import categorical_mask, read_table
from fsdr_gpu._containers.targets import Targets, reordered_index
from fsdr_gpu._core.dataset import refuse_bad_shapes
from fsdr_gpu._core.fitted import Fitted
from fsdr_gpu._core.rare_class import ClassRows
from fsdr_gpu._core.row_maker import RowMaker
from fsdr_gpu._dask import tasks
from fsdr_gpu._dask.partitions import Lazy, Partitions, aligned_frames, worker_memory

FitClass = Callable[[ClassRows, Targets, HostArray, Seed], RowMaker]
# Partitions share one search for partners until they have drawn this often per row of the class.
DRAWS_PER_SEARCH = 32


class LazyFit:
    """Partitions of X and y, and the classes that are fitted on them."""

    def __init__(self, X: Any, y: Any, categorical_features: Any) -> None:
        self._X, self._y = Partitions(X, "X"), Partitions(y, "y")
        self.layout = read_table(self._X.without_rows())
        self._is_categorical = categorical_mask(categorical_features, self.layout)

    def count_labels(self) -> dict[Hashable, int]:
        """Read y alone, for the rows of each class."""
        self._counts = _total(dask.compute(*map(dask.delayed(tasks.tally), self._y.unpaired())))
        return self._counts

    def resample(self) -> tuple[Any, Any]:
        """The input partitions, followed by partitions of new rows."""
        pairs, lengths = zip(*self._input_partitions(), *self._new_partitions(), strict=True)
        if self._X.is_frame and self._y.is_frame:
            return aligned_frames(pairs, self._X, self._y)
        # Unless rows are dropped, computing y need not read X.
        X_parts, y_parts = ([pair[side] for pair in pairs] for side in (0, 1))
        if not len(self._dropped):
            X_parts[: len(self._lengths)] = self._X.parts
            y_parts[: len(self._lengths)] = self._y_parts
        return self._X.collection(X_parts, lengths), self._y.collection(y_parts, lengths)

    def _gather(self, labels: list[Hashable]) -> list[Lazy]:
        """Pair the partitions of X and y, and keep each one's rare rows on its worker."""

        def pick() -> tuple[Any, Any]:
            pairs = zip(self._X.parts, self._y_parts, strict=True)
            picks = dask.persist(*(dask.delayed(tasks.pick)(*pair, labels) for pair in pairs))
            return picks, dask.compute(*(pick.survey for pick in picks))

        # Equal partition counts usually mean equal lengths, and trying that saves a whole read.
        self._y_parts = self._y.parts
        if len(self._X.parts) == len(self._y.parts):
            picks, surveys = pick()
            lengths = [survey.n_rows for survey in surveys]
            y_lengths = [sum(survey.counts.values()) for survey in surveys]
        else:
            lengths, y_lengths = dask.compute(self._X.lengths(), self._y.lengths())
        refuse_bad_shapes(sum(lengths), self.layout.n_columns, sum(y_lengths))
        if lengths != y_lengths:
            self._y_parts = self._y.recut(y_lengths, lengths)
            picks, surveys = pick()
        if _total(survey.counts for survey in surveys) != self._counts:
            raise tasks.unstable_input("class counts")
        # Gaps that cancel out mean that y has the index labels of X, in other partitions.
        gaps = [survey.index_gap for survey in surveys]
        if any(gaps) and sum(gaps) % 2**64 == 0:
            raise reordered_index()
        self._lengths = lengths
        self._next_index = max(sum(lengths), *(survey.past_index for survey in surveys))
        return picks

    def fit(self, counts: dict[Hashable, int], fit_class: FitClass, root: Seed) -> None:
        """Fit each class that gets new rows on a worker, and leave it there."""
        labels = [label for label, n_new in counts.items() if n_new]
        self._refuse_oversized(labels)
        picks = self._gather(labels)
        shared = self._starts(), fit_class, self._is_categorical, root
        fit = dask.delayed(tasks.fit)
        fits = dask.persist(*(fit(key, [p.rare[key] for p in picks], *shared) for key in labels))
        notes = dask.compute(*map(dask.delayed(tasks.notes), fits))

        self._fits = dict(zip(labels, fits, strict=True))
        self.fitted = Fitted(counts, Fetched(self._fits))
        self.warnings = [warning for warnings, _ in notes for warning in warnings]
        dropped = list(map(itemgetter(1), notes))
        self._dropped = np.concatenate([np.empty(0, np.int64), *dropped])
        for label, rows in zip(labels, dropped, strict=True):
            counts[label] += len(rows)

    def _refuse_oversized(self, labels: list[Hashable]) -> None:
        available = worker_memory(self.layout.work_device)
        row_bytes = max(self.layout.row_bytes, 4 * self.layout.n_columns)
        for label in labels:
            if (needed := COPIES_IN_A_FIT * self._counts[label] * row_bytes) > available:
                msg = (
                    f"Class {label!r} has {self._counts[label]:,} rows, and fitting it needs about "
                    f"{needed / 1e9:,.2f} GB on one worker, which has {available / 1e9:,.2f} GB. "
                    "Use larger workers, or fit on a sample of the rows and call iter_batches."
                )
                raise ValueError(msg)

    def _starts(self) -> list[int]:
        return [0, *accumulate(self._lengths)]

    def _input_partitions(self) -> Iterator[tuple[Lazy, int]]:
        inputs = zip(self._X.parts, self._y_parts, self._starts(), self._lengths, strict=False)
        for X, y, start, length in inputs:
            dropped = self._dropped[(self._dropped >= start) & (self._dropped < start + length)]
            rest = dask.delayed(tasks.without)(X, y, dropped - start, list(self._fits))
            yield rest, length - len(dropped)

    def _new_partitions(self) -> Iterator[tuple[Lazy, int]]:
        least, most = (int(size / max(self.layout.row_bytes, 8)) + 1 for size in PARTITION_BYTES)
        length = min(max(*self._lengths, least), most)
        first_index = self._next_index
        for label, fit in self._fits.items():
            per_search = max(DRAWS_PER_SEARCH * self._counts[label] // length, 1) * length
            for group in slices(self.fitted.counts[label], per_search):
                n_rows = group.stop - group.start
                planner = dask.delayed(tasks.search)(fit, n_rows, group.start)
                for rows in slices(n_rows, length):
                    n_new, branch = rows.stop - rows.start, group.start + rows.start
                    yield dask.delayed(tasks.make)(fit, planner, n_new, branch, first_index), n_new
                    first_index += n_new


def _total(tallies: Iterable[dict[Hashable, int]]) -> dict[Hashable, int]:
    return sorted_counts(sum(map(Counter, tallies), Counter()))


class Fetched(Mapping[Hashable, Any]):
    """Lazy values that come to this process when first read, or when pickled."""

    def __init__(self, lazy: dict[Hashable, Lazy]) -> None:
        self._lazy = lazy
        self._fetched: dict[Hashable, Any] = {}

    def __getitem__(self, key: Hashable) -> Any:
        if key not in self._fetched:
            self._fetched[key] = self._lazy[key].compute()
        return self._fetched[key]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._lazy)

    def __len__(self) -> int:
        return len(self._lazy)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
