"""What the samplers that work with nearest neighbours share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import scipy.sparse

from fsdr_gpu._array.devices import Array, move, namespace, widest_float
from fsdr_gpu._array.indexing import concat, take
from fsdr_gpu._array.random import Seed
from fsdr_gpu._columns.whole_table import TableGeometry
from fsdr_gpu._fitting.dataset import Dataset, RareClass
from fsdr_gpu._fitting.parameters import seeded_clone
from fsdr_gpu._fitting.row_maker import ClassFit
from fsdr_gpu._neighbors.metric import MetricSpace
from fsdr_gpu._neighbors.search import is_estimator, nearest_neighbors
from fsdr_gpu._rows.plans import Planner, SegmentPlanner
from fsdr_gpu._tables.table import Table


@dataclass(frozen=True)
class NeighborModel:
    """What a sampler other than `FSDRSMOTE` learned about one class.

    Attributes
    ----------
    anchor_indices : array
        The input rows that new rows start from.
    anchor_weights : array
        Each one's expected share of the new rows.
    neighbor_indices : array of shape (n_anchors, k), or None
        The input rows that each anchor moves toward, nearest first; for `SMOTEN`, those that vote
        with it. None for `RandomSMOTE` and `RandomOverSampler`.
    """

    anchor_indices: Array
    anchor_weights: Array
    neighbor_indices: Array | None


@dataclass
class NeighborFit(ClassFit):
    """The fit of any sampler but `FSDRSMOTE`. Its one planner serves any number of rows."""

    only_planner: Planner
    anchors: Array
    neighbors: Array | None = None  # (n_anchors, k)
    odds: Array | None = None  # a whole number for each anchor; None if all are equally likely
    extrapolates: bool = False
    stand_ins: Table | None = None

    def planner(self, n_rows: int, seed: Seed) -> Planner:
        return self.only_planner

    def report(self, input_rows: Callable[[Array], Array]) -> NeighborModel:
        xp = namespace(self.anchors)
        odds = xp.ones_like(self.anchors) if self.odds is None else self.odds
        weights = xp.astype(odds, widest_float(odds))
        neighbors = None if self.neighbors is None else input_rows(self.neighbors)
        return NeighborModel(input_rows(self.anchors), weights / xp.sum(weights), neighbors)


def segment_fit(
    anchors: Array, neighbors: Array, odds: Array | None = None, **steps: Any
) -> ClassFit:
    """Anchors that move toward neighbours. `steps` are a planner's `reach` or `first_foreign`."""
    xp = namespace(anchors)
    running, total = (None, 0) if odds is None else (xp.cumulative_sum(odds), int(xp.sum(odds)))
    links = xp.reshape(neighbors, (-1,)), neighbors.shape[1]
    planner = SegmentPlanner(anchors, *links, running, total, **steps)
    return NeighborFit(planner, anchors, neighbors, odds, extrapolates=bool(steps))


def smote_fit(rare: RareClass, anchors: Array, neighbors: Any, **options: Any) -> ClassFit:
    """`segment_fit` toward rows of the class. `neighbors` is their number, or an estimator."""
    found = nearest_neighbors(class_space(rare, neighbors), anchors, fresh(neighbors, rare.seed))
    return segment_fit(anchors, found, **options)


def fresh(neighbors: Any, seed: Seed) -> Any:
    """A parameter such as `k_neighbors`, ready for one search: an estimator is cloned."""
    return seeded_clone(neighbors, seed) if is_estimator(neighbors) else neighbors


def class_space(rare: RareClass, neighbors: Any) -> MetricSpace:
    """A class's rows for a search. An estimator's metric may depend on the user's own numbers."""
    if is_estimator(neighbors):
        values = TableGeometry.of(rare.table, rare.is_categorical).in_input_units()
        values = values if scipy.sparse.issparse(values) else move(values, rare.geometry.values)
    else:
        values = rare.geometry.filled()
    return MetricSpace.of(values, rare.codes())


def table_neighbors(
    dataset: Dataset, queries: Array, neighbors: Any, sides: Array | None = None
) -> Array:
    """The nearest rows of any class. Queries and results are rows of `dataset.geometry`."""
    space = dataset.space
    if space.is_blank:
        return queries[:, None]
    if is_estimator(neighbors):
        space = replace(space, values=dataset.geometry.in_input_units())
    return nearest_neighbors(space, queries, fresh(neighbors, Seed(0)), sides)


def surroundings(
    dataset: Dataset, rows: Sequence[Array], neighbors: Any
) -> list[tuple[Array, Array]]:
    """The nearest rows of any class to each of several arrays of input rows, in one search.

    Each result is those neighbours, as rows of `dataset.geometry`, and which are of other classes.
    """
    whole, classes = dataset.geometry, dataset.class_numbers
    queries = namespace(whole.rows).searchsorted(whole.rows, concat(rows))
    found = table_neighbors(dataset, queries, neighbors)
    is_foreign = take(classes, found) != take(classes, queries)[:, None]
    bounds = pairwise([0, *accumulate(part.shape[0] for part in rows)])
    return [(found[start:stop, :], is_foreign[start:stop, :]) for start, stop in bounds]


def count_foreign(rare: RareClass, is_foreign: Array) -> Array:
    """How many of each row's neighbours are of other classes, where the class is fitted."""
    xp = namespace(is_foreign)
    return move(xp.sum(xp.astype(is_foreign, xp.int64), axis=1), rare.geometry.values)


def whole_class(rare: RareClass, lacking: str) -> Array:
    """Every row, as the anchors of a class in which none qualifies. A warning will say why."""
    text = f"Class {rare.label!r} has no {lacking}, so all its rows serve as anchors."
    rare.warnings["no anchor"] = text
    return rare.every_row()
