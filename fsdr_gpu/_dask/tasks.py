"""What the workers do for Dask input. Each task is a pure function, so it can be run again."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fsdr_gpu._array.budgets import INLINE_ORDER_BYTES
from fsdr_gpu._array.devices import HostArray, active_device, move, to_host
from fsdr_gpu._array.random import Seed
from fsdr_gpu._array.threads import run_on
from fsdr_gpu._dask.partitions import index_hash_difference, rows_of, stack
from fsdr_gpu._dask.row_order import RowOrder, Spans, sorted_spans, unstable_input
from fsdr_gpu._fitting.dataset import RareClass
from fsdr_gpu._fitting.row_maker import LAZY, RowMaker, new_rows_alone
from fsdr_gpu._rows.plans import Planner
from fsdr_gpu._tables.labels import MissingLabelsError, Targets, index_warnings
from fsdr_gpu._tables.pandas import PandasTable
from fsdr_gpu._tables.reading import read_table, text_warnings


@dataclass(frozen=True)
class Summary:
    """What the client needs to know about a partition."""

    n_rows: int  # of X
    counts: dict[Hashable, int]  # of y
    past_index: int = 0  # the largest value of an integer index, plus one
    index_hash_difference: int = 0  # between X and y
    spans: Spans | None = None  # only if X and y come from separate shuffles
    # A small order travels in the task. Stored on a worker, it would make Dask move the partition
    # there.
    order: RowOrder | None = None
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Pick:
    """What the fit needs from one partition."""

    rare: dict[Hashable, Any]  # by label: (rows of X, their places in it, one row of y), or None
    summary: Summary
    order: RowOrder | None = None  # None if the partition is empty


def tally(y: Any) -> dict[Hashable, int]:
    """A partition's class counts."""
    return Targets.read(y).classes().counts if len(y) else {}


def missing_labels(y: Any) -> tuple[int, ...]:
    """A partition's length, its count of missing labels, and the first row that lacks one."""
    try:
        tally(y)
    except MissingLabelsError as error:
        return len(y), *error.args
    return len(y), 0, 0


def pick(X: Any, y: Any, labels: Sequence[Hashable], shuffles: tuple[set[Any], set[Any]]) -> Pick:
    """Copy out a partition's rows of the given classes, if X and y are of one length.

    `shuffles` has the set of shuffles that X comes from, and then the set for y.
    """
    rare = dict.fromkeys(labels)
    if len(X) != len(y) or len(y) == 0:
        return Pick(rare, Summary(len(X), tally(y)))
    warnings = index_warnings(X, y)
    found = Targets.read(y).classes()
    for label in found.counts.keys() & rare.keys():
        rows = to_host(found.rows(label))
        rare[label] = rows_of(X, rows), rows, rows_of(y, rows[:1])
    past_index = int(X.index.max()) + 1 if _has_integer_index(X) else 0
    spans = None if shuffles[0] == shuffles[1] else sorted_spans(X)
    order = RowOrder.of(found, _shared_index(X, y) if shuffles[0] else None)
    small = order if order.index is None and len(order.classes) <= INLINE_ORDER_BYTES else None
    difference = index_hash_difference(X, y)
    summary = Summary(len(X), found.counts, past_index, difference, spans, small, warnings)
    return Pick(rare, summary, order)


def narrowed(pick: Pick, label: Hashable) -> Pick:
    """A pick with the rows of one class, so that no others travel to its worker."""
    return Pick({label: pick.rare[label]}, pick.summary)


def fit(
    label: Hashable,
    picks: Sequence[Pick],
    starts: Sequence[int],
    fit_classes: Callable[..., list[RowMaker]],
    is_categorical: HostArray,
    root: Seed,
) -> RowMaker:
    """Join a class's rows and fit it. `starts` has each partition's first row, and the end."""
    found = [pick.rare[label] for pick in picks]
    parts, _, examples = zip(*filter(None, found), strict=True)
    indices = [start + rows[1] for rows, start in zip(found, starts, strict=False) if rows]
    parents = read_table(stack(parts))

    def learn() -> RowMaker:
        rows = move(np.concatenate(indices), parents.work_device)
        label_row = Targets.read(examples[0]).take(np.arange(1))  # `take` drops the index
        seed = root.child(int(indices[0][0]))
        rare = RareClass(label, parents, label_row, rows, seed, is_categorical, starts[-1])
        return fit_classes([rare])[0]

    return run_on(parents.work_device, learn)


def outcome(maker: RowMaker) -> tuple[dict[str, str], Any, HostArray]:
    """What the client needs of a fit: its warnings, its attributes and the input rows to drop."""
    rare, warnings = maker.rare, {}
    if not rare.is_only_copied:
        for text in text_warnings(rare.table, rare.is_categorical, names_rows=False):
            warnings["numbers as text"] = text
    dropped = np.arange(0) if maker.fit.dropped is None else maker.input_rows(maker.fit.dropped)
    return warnings | maker.warnings(), maker.fit.learned, to_host(dropped)


def search(maker: RowMaker, n_rows: int, branch: int) -> Planner:
    """A planner for several partitions."""
    return maker.planner(n_rows, LAZY, branch)


def make(maker: RowMaker, planner: Planner, n_rows: int, branch: int, first_index: int) -> Any:
    """One partition of new rows, as (X, y)."""
    parents = maker.rare.table
    with active_device(parents.work_device):
        rows = maker.rows_from(planner, n_rows, LAZY, branch)
        X, y = new_rows_alone(maker.rare, [(maker, rows)])
    if isinstance(parents, PandasTable):
        index = parents.frame.index
        if _has_integer_index(parents.frame):
            X.index = (X.index + first_index).rename(index.name)
        else:  # no new label can be made up
            X.index = index.take(rows.anchors())
    return X, y


def kept(X: Any, y: Any, order: RowOrder | None, dropped: HostArray) -> Any:
    """An input partition, as (X, y), in the order that the fit saw and less the dropped rows."""
    if order is None:
        if len(X) or len(y):
            raise unstable_input("class counts of a partition")
        return X, y
    if len(X) != len(y):
        raise unstable_input("length of a partition")
    if (rows := order.rows_to_take(y, _shared_index(X, y))) is not None:
        X, y = order.reordered(X, rows), order.reordered(y, rows)
    if len(dropped) == 0:
        return X, y
    if rows is not None and not order.names_each_row(_shared_index(X, y)):
        raise unstable_input("order of rows")
    rows = np.delete(np.arange(len(y)), dropped)
    return rows_of(X, rows), rows_of(y, rows)


def kept_labels(y: Any, order: RowOrder | None) -> Any:
    """The y of `kept` if no row is dropped, for which X need not be read."""
    return kept(y, y, order, np.empty(0, np.int64))[1]


def _shared_index(X: Any, y: Any) -> Any:
    return X.index if hasattr(X, "iloc") and hasattr(y, "iloc") else None


def _has_integer_index(X: Any) -> bool:
    return hasattr(X, "iloc") and X.index.dtype.kind in "iu"
