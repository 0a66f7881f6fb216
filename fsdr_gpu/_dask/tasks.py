"""What the workers do for Dask input. Each task is a pure function, so it can be run again."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fsdr_gpu._algorithm.plan import Planner
from fsdr_gpu._backend.devices import HostArray, move, to_host
from fsdr_gpu._backend.random import Seed
from fsdr_gpu._backend.threads import working_on
from fsdr_gpu._containers.pandas_frames import PandasTable
from fsdr_gpu._containers.reading import read_table
from fsdr_gpu._containers.targets import Targets, refuse_reordered_index
from fsdr_gpu._core.rare_class import ClassRows
from fsdr_gpu._core.row_maker import RowMaker, new_rows_alone
from fsdr_gpu._dask.partitions import index_gap, rows_of, stack

# Keeps the seeds of partitions apart from those of `sample`, which count calls from 1.
LAZY_BRANCH = 0


@dataclass(frozen=True)
class Survey:
    """What the client needs to know about a partition."""

    n_rows: int  # of X
    counts: dict[Hashable, int]  # of y
    past_index: int = 0  # the largest value of an integer index, plus one
    index_gap: int = 0  # see `partitions.index_gap`


@dataclass(frozen=True)
class Pick:
    """What the fit needs from one partition."""

    rare: dict[Hashable, Any]  # by label: (rows of X, their places in it, one row of y), or None
    survey: Survey


def tally(y: Any) -> dict[Hashable, int]:
    """A partition's class counts."""
    return Targets.read(y).labels().counts if len(y) else {}


def pick(X: Any, y: Any, labels: Sequence[Hashable]) -> Pick:
    """Copy out a partition's rows of the given classes, if X and y are of one length."""
    rare = dict.fromkeys(labels)
    if len(X) != len(y) or len(y) == 0:
        return Pick(rare, Survey(len(X), tally(y)))
    refuse_reordered_index(X, y)
    found = Targets.read(y).labels()
    for label in found.counts.keys() & rare.keys():
        rows = to_host(found.rows(label))
        rare[label] = rows_of(X, rows), rows, rows_of(y, rows[:1])
    past_index = int(X.index.max()) + 1 if _has_integer_index(X) else 0
    return Pick(rare, Survey(len(X), found.counts, past_index, index_gap(X, y)))


def fit(
    label: Hashable,
    picks: Sequence[Any],
    starts: Sequence[int],
    fit_class: Callable[..., RowMaker],
    is_categorical: HostArray,
    root: Seed,
) -> RowMaker:
    """Join a class's rows and fit it. `starts` has each partition's first row."""
    parts, _, examples = zip(*filter(None, picks), strict=True)
    indices = [start + pick[1] for pick, start in zip(picks, starts, strict=False) if pick]
    parents = read_table(stack(parts))
    with working_on(parents.work_device):
        rows = move(np.concatenate(indices), parents.work_device)
        copy = ClassRows(label, parents, rows, int(indices[0][0]))
        return fit_class(copy, Targets.read(examples[0]), is_categorical, root)


def notes(maker: RowMaker) -> tuple[list[str], HostArray]:
    """What the client needs of a fit: its warnings, and the input rows to drop."""
    return maker.warnings(), to_host(maker.dropped_rows())


def search(maker: RowMaker, n_rows: int, branch: int) -> Planner:
    """A planner for several partitions."""
    with working_on(maker.rare.table.work_device):
        return maker.planner(n_rows, LAZY_BRANCH, branch)


def make(maker: RowMaker, planner: Planner, n_rows: int, branch: int, first_index: int) -> Any:
    """One partition of new rows, as (X, y)."""
    parents = maker.rare.table
    with working_on(parents.work_device):
        rows = maker.rows_from(planner, n_rows, LAZY_BRANCH, branch)
        X, y = new_rows_alone(maker, [(maker, rows)])
    if isinstance(parents, PandasTable):
        index = parents.frame.index
        if _has_integer_index(parents.frame):
            X.index = (X.index + first_index).rename(index.name)
        else:  # no new label can be made up
            X.index = index.take(rows.anchors())
    return X, y


def without(X: Any, y: Any, dropped: HostArray, labels: Sequence[Hashable]) -> Any:
    """An input partition, as (X, y), less the dropped rows, which are of the given classes."""
    if len(dropped) == 0:
        return X, y
    if not tally(rows_of(y, dropped)).keys() <= set(labels):
        raise unstable_input("order of rows")
    kept = np.delete(np.arange(len(y)), dropped)
    return rows_of(X, kept), rows_of(y, kept)


def unstable_input(what: str) -> ValueError:
    """The error for collections that differ from one computation to the next."""
    return ValueError(
        f"The {what} changed between two computations of X and y, as can happen after a join, a "
        "shuffle or a random draw. Persist the data or write it to files, and then resample it."
    )


def _has_integer_index(X: Any) -> bool:
    return hasattr(X, "iloc") and X.index.dtype.kind in "iu"
