"""`fit` and `fit_resample` for Dask collections: the usual steps, each as a task on a worker."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import accumulate, pairwise
from typing import Any

import dask
import numpy as np

from fsdr_gpu._array.budgets import COPIES_IN_A_FIT, PARTITION_BYTES, refuse_oversized, slices
from fsdr_gpu._array.random import Seed
from fsdr_gpu._dask import tasks
from fsdr_gpu._dask.partitions import (
    Call,
    Lazy,
    Partitions,
    aligned_frames,
    is_on_cluster,
    worker_memory,
)
from fsdr_gpu._dask.row_order import refuse_separate_shuffles, shuffles_behind, unstable_input
from fsdr_gpu._fitting.dataset import refuse_bad_shapes
from fsdr_gpu._fitting.state import FitState, merged_warnings
from fsdr_gpu._tables.labels import (
    MissingLabelsError,
    refuse_absent_labels,
    reordered_index,
    sorted_counts,
)
from fsdr_gpu._tables.reading import categorical_mask, read_table

# New partitions share one search for partners, until they hold this many rows per row of the class.
DRAWS_PER_SEARCH = 32


class LazyFit:
    """Partitions of X and y, and the classes that are fitted on them."""

    def __init__(self, X: Any, y: Any, categorical_features: Any) -> None:
        refuse_absent_labels(y)
        self._X, self._y = Partitions(X, "X"), Partitions(y, "y")
        self.layout = read_table(self._X.without_rows())
        self._is_categorical = categorical_mask(categorical_features, self.layout)

    def count_labels(self) -> dict[Hashable, int]:
        """Read y alone, for the rows of each class."""
        try:
            tallies = dask.compute(*map(dask.delayed(tasks.tally), self._y.unpaired()))
        except MissingLabelsError:
            raise self._missing_labels() from None
        self._counts = _total(tallies)
        return self._counts

    def resample(self) -> tuple[Any, Any]:
        """The input partitions, followed by partitions of new rows."""
        calls, lengths = zip(*self._input_partitions(), *self._new_partitions(), strict=True)
        if self._X.is_frame and self._y.is_frame:
            return aligned_frames(calls, self._X, self._y)
        pairs = [dask.delayed(function)(*arguments) for function, *arguments in calls]
        X_parts, y_parts = ([pair[side] for pair in pairs] for side in (0, 1))
        if not len(self._dropped):
            kept_labels = dask.delayed(tasks.kept_labels)
            y_parts[: len(self._lengths)] = map(kept_labels, self._y_parts, self._orders)
        return self._X.collection(X_parts, lengths), self._y.collection(y_parts, lengths)

    def _missing_labels(self) -> MissingLabelsError:
        """The error for all of y. A task's error describes only its own partition."""
        found = dask.compute(*map(dask.delayed(tasks.missing_labels), self._y.parts))
        lengths, counts, first_rows = zip(*found, strict=True)
        part = int(np.flatnonzero(counts)[0])
        return MissingLabelsError(sum(counts), sum(lengths[:part]) + first_rows[part])

    def _gather(self, labels: list[Hashable]) -> list[Lazy]:
        """Pair the partitions of X and y, and keep each one's rare rows on its worker."""
        shuffles = shuffles_behind(self._X.parts), shuffles_behind(self._y.parts)

        def pick() -> tuple[Any, Any]:
            pairs = zip(self._X.parts, self._y_parts, strict=True)
            task = dask.delayed(tasks.pick)
            picks = dask.persist(*(task(*pair, labels, shuffles) for pair in pairs))
            return picks, dask.compute(*(pick.summary for pick in picks))

        # If X and y have as many partitions, those usually have equal lengths too. Assuming so
        # saves reading the whole table just for its lengths.
        self._y_parts = self._y.parts
        if len(self._X.parts) == len(self._y.parts):
            picks, summaries = pick()
            lengths = [summary.n_rows for summary in summaries]
            y_lengths = [sum(summary.counts.values()) for summary in summaries]
        else:
            lengths, y_lengths = dask.compute(self._X.lengths(), self._y.lengths())
        refuse_bad_shapes(sum(lengths), self.layout.n_columns, sum(y_lengths))
        if lengths != y_lengths:
            self._y_parts = self._y.recut(y_lengths, lengths)
            picks, summaries = pick()
        if _total(summary.counts for summary in summaries) != self._counts:
            raise unstable_input("class counts")
        if shuffles[0] != shuffles[1]:
            refuse_separate_shuffles([s.spans for s in summaries if s.spans is not None])
        self._warnings = list(dict.fromkeys(note for each in summaries for note in each.warnings))
        # If the partitions' differences cancel out, y has the index labels of X in another order.
        differences = [summary.index_hash_difference for summary in summaries]
        if any(differences) and sum(differences) % 2**64 == 0:
            raise reordered_index()
        self._lengths = lengths
        self._orders = [s.order or pick.order for s, pick in zip(summaries, picks, strict=True)]
        self._next_index = max(sum(lengths), *(summary.past_index for summary in summaries))
        return picks

    def fit(
        self, counts: dict[Hashable, int], fit_classes: Callable[..., Any], root: Seed
    ) -> FitState:
        """Fit each class that gets new rows on a worker, and leave it there."""
        labels = [label for label, n_new in counts.items() if n_new]
        self._refuse_oversized(labels)
        picks = self._gather(labels)
        shared = self._starts(), fit_classes, self._is_categorical, root
        fit, narrowed = dask.delayed(tasks.fit), dask.delayed(tasks.narrowed)
        fits = [
            fit(label, [narrowed(p, label) for p in picks] if labels[1:] else picks, *shared)
            for label in labels
        ]
        fits, self._orders = dask.persist(fits, self._orders)
        outcomes = map(dask.delayed(tasks.outcome), fits)
        warnings, learned, all_dropped = {}, {}, [np.empty(0, np.int64)]
        for label, found in zip(labels, dask.compute(*outcomes), strict=True):
            warnings[label], learned[label], dropped = found
            counts[label] += len(dropped)
            all_dropped.append(dropped)

        self._fits = dict(zip(labels, fits, strict=True))
        self._dropped = np.concatenate(all_dropped)
        self._new_counts = counts
        texts = self._warnings + merged_warnings(warnings)
        return FitState(counts, Fetched(self._fits), learned, texts)

    def _refuse_oversized(self, labels: list[Hashable]) -> None:
        row_bytes = max(self.layout.row_bytes, 4 * self.layout.n_columns)
        limit = worker_memory()
        for label in labels:
            refuse_oversized(
                f"Class {label!r} has {self._counts[label]:,} rows, and fitting it on one worker",
                COPIES_IN_A_FIT * self._counts[label] * row_bytes,
                self.layout.work_device,
                "Use larger workers, or fit on a sample of the rows and call iter_batches.",
                limit,
            )

    def _starts(self) -> list[int]:
        return [0, *accumulate(self._lengths)]

    def _input_partitions(self) -> Iterator[tuple[Call, int]]:
        inputs = zip(self._X.parts, self._y_parts, self._orders, strict=True)
        for partition, (start, stop) in zip(inputs, pairwise(self._starts()), strict=True):
            dropped = self._dropped[(self._dropped >= start) & (self._dropped < stop)]
            yield (tasks.kept, *partition, dropped - start), stop - start - len(dropped)

    def _new_partitions(self) -> Iterator[tuple[Call, int]]:
        least, most = (int(size / max(self.layout.row_bytes, 8)) + 1 for size in PARTITION_BYTES)
        length = min(max(*self._lengths, least), most)
        first_index = self._next_index
        for label, fit in self._fits.items():
            per_search = max(DRAWS_PER_SEARCH * self._counts[label] // length, 1) * length
            for group in slices(self._new_counts[label], per_search):
                n_rows = group.stop - group.start
                planner = dask.delayed(tasks.search)(fit, n_rows, group.start)
                for rows in slices(n_rows, length):
                    n_new, branch = rows.stop - rows.start, group.start + rows.start
                    yield (tasks.make, fit, planner, n_new, branch, first_index), n_new
                    first_index += n_new


def _total(tallies: Iterable[dict[Hashable, int]]) -> dict[Hashable, int]:
    return sorted_counts(sum(map(Counter, tallies), Counter()))


class Fetched(Mapping[Hashable, Any]):
    """Lazy values that come to this process when first read, or when pickled."""

    def __init__(self, lazy: dict[Hashable, Lazy]) -> None:
        self._lazy, self._process = lazy, os.getpid()
        # What is persisted without a cluster is here already, and a forked child can use it.
        here = {key: value for key, value in lazy.items() if not is_on_cluster(value)}
        self._fetched = {key: value.compute(scheduler="sync") for key, value in here.items()}

    def __getitem__(self, key: Hashable) -> Any:
        if key not in self._fetched:
            if os.getpid() != self._process:
                msg = (
                    "This sampler's models are on a Dask cluster, which a forked process cannot "
                    "reach. Read its class_models_ once before the workers start, to fetch them."
                )
                raise RuntimeError(msg)
            # Threads must end up with one copy, or each would repeat the other's rows.
            self._fetched.setdefault(key, self._lazy[key].compute())
        return self._fetched[key]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._lazy)

    def __len__(self) -> int:
        return len(self._lazy)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
