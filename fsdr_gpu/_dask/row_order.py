"""Keeping X and y paired when Dask gives their rows in another order on each computation.

A shuffle fills a partition in the order that its pieces arrive. So the fit notes each partition's
sequence of labels, and every later computation is put back into it.
"""

import zlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from dask.optimization import cull

from fsdr_gpu._array.devices import HostArray, to_host
from fsdr_gpu._dask.partitions import Lazy, rows_of
from fsdr_gpu._tables.labels import Classes, Targets

# The first and last value of each column that strictly rises or falls. The key None is the index.
Spans = dict[int | None, tuple[Any, Any]]


@dataclass(frozen=True)
class RowOrder:
    """The order in which the fit saw a partition."""

    counts: dict[Hashable, int]
    classes: bytes  # each row's class, compressed, since this is kept for the whole table
    index: Any = None  # of a frame that comes from a shuffle

    @classmethod
    def of(cls, labels: Classes, index: Any) -> "RowOrder":
        """Note the order of `labels`."""
        return cls(labels.counts, zlib.compress(_classes(labels).tobytes(), 1), index)

    def rows_to_take(self, y: Any, index: Any) -> HostArray | None:
        """The rows of a fresh computation that restore this order; None if it has not changed."""
        labels = Targets.read(y).classes() if len(y) else None
        if labels is None or labels.counts != self.counts:
            raise unstable_input("class counts of a partition")
        now = _classes(labels)
        before = np.frombuffer(zlib.decompress(self.classes), now.dtype)
        if self.has_index(index):
            if np.array_equal(now, before):
                return None
            found, places = np.argsort(now, kind="stable"), np.argsort(before, kind="stable")
        else:
            found = np.lexsort((_hashes(index), now))
            places = np.lexsort((_hashes(self.index), before))
        rows = np.empty_like(found)
        rows[places] = found
        return rows

    def has_index(self, index: Any) -> bool:
        """Whether `index` is unchanged. An index that was not noted counts as unchanged."""
        return self.index is None or index is None or self.index.equals(index)

    def names_each_row(self, index: Any) -> bool:
        """Whether a restored `index` shows that each row is back in its very own place."""
        is_back = self.index is not None and self.index.equals(index)
        return is_back and index.is_unique and not index.is_monotonic_increasing

    def reordered(self, part: Any, rows: HostArray) -> Any:
        """The `rows` of a partition. An index that only numbers the rows stays in place."""
        moved = rows_of(part, rows)
        if hasattr(part, "iloc") and (_is_numbering(part.index) or part.index.equals(self.index)):
            moved.index = part.index
        return moved


def shuffles_behind(parts: Sequence[Lazy]) -> set[Hashable]:
    """The shuffles that these partitions get their rows from, by the name of their output tasks.

    A shuffle whose whole result every partition reads, such as a table-wide statistic, is left out.
    """
    first = _shuffle_outputs(parts[0])
    own = first ^ _shuffle_outputs(parts[-1]) if first and len(parts) > 1 else first
    return {key[0] for key in own}


def sorted_spans(X: Any) -> Spans:
    """The columns that could have fixed the order of a partition's rows."""
    frame = X if hasattr(X, "iloc") else pd.DataFrame(to_host(X))
    keys: dict[int | None, Any] = {n: pd.Index(frame.iloc[:, n]) for n in range(frame.shape[1])}
    if not (_is_numbering(frame.index) and frame.index.name is None):
        keys[None] = frame.index
    return {
        name: (key[0], key[-1])
        for name, key in keys.items()
        if (key.is_monotonic_increasing or key.is_monotonic_decreasing) and key.is_unique
    }


def refuse_separate_shuffles(partitions: Sequence[Spans]) -> None:
    """Raise unless X is sorted without ties. Only then must two shuffles give the same order."""
    for name in set.intersection(*map(set, partitions)):
        spans = [spans[name] for spans in partitions]
        if all(max(a) < min(b) for a, b in pairwise(spans)) or all(
            min(a) > max(b) for a, b in pairwise(spans)
        ):
            return
    msg = (
        "X and y come from separate runs of a shuffle, sort or join, which need not give rows in "
        "the same order. That happens when one of them is turned into an array or computed. Pass "
        "both as columns of one Dask frame, or call persist() on that frame before splitting it."
    )
    raise ValueError(msg)


def unstable_input(what: str) -> ValueError:
    """The error for collections that differ from one computation to the next."""
    return ValueError(
        f"The {what} changed between two computations of X and y, as can happen after a join, a "
        "shuffle or a random draw. Call persist() on the data or write it to files, and then "
        "split and resample it."
    )


def _shuffle_outputs(part: Lazy) -> set[Any]:
    """The tasks behind `part` that wait for a shuffle's barrier, on disk or between workers."""
    if not any(map(_is_barrier, part.dask)):
        return set()
    _, needs = cull(dict(part.dask), [part.key])
    outputs = (key for key, inputs in needs.items() if any(map(_is_barrier, inputs)))
    # Rechunking an array uses a barrier too, but keeps the order.
    return {key for key in outputs if "rechunk" not in str(key)}


def _is_barrier(key: Any) -> bool:
    name = key[0] if isinstance(key, tuple) else key
    return isinstance(name, str) and name.startswith(("barrier-", "shuffle-barrier-"))


def _is_numbering(index: Any) -> bool:
    return index.equals(pd.RangeIndex(len(index)))


def _classes(labels: Classes) -> HostArray:
    return to_host(labels.numbered()).astype(np.min_scalar_type(len(labels.counts)))


def _hashes(index: Any) -> HostArray:
    return pd.util.hash_pandas_object(index).to_numpy()
