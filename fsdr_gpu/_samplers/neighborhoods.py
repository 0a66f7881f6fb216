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


def shares(odds: Array) -> Array:
    """Whole-number odds as floats that sum to 1."""
    xp = namespace(odds)
    floats = xp.astype(odds, widest_float(odds))
    return floats / xp.sum(floats)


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
class SegmentFit(ClassFit):
    """Anchors and the neighbours that they move toward. See `SegmentPlanner` for the fields."""

    anchors: Array
    neighbors: Array
    odds: Array | None = None  # a whole number for each anchor
    reach: Array | None = None
    first_foreign: int | None = None

    def __post_init__(self) -> None:
        self.extrapolates = self.reach is not None or self.first_foreign is not None

    def planner(self, n_rows: int, seed: Seed) -> SegmentPlanner:
        xp = namespace(self.anchors)
        running = None if self.odds is None else xp.cumulative_sum(self.odds)
        odds = running, 0 if running is None else int(running[-1])
        links = xp.reshape(self.neighbors, (-1,)), self.neighbors.shape[1]
        return SegmentPlanner(self.anchors, *links, *odds, self.reach, self.first_foreign)

    def report(self, input_rows: Callable[[Array], Array]) -> NeighborModel:
        odds = namespace(self.anchors).ones_like(self.anchors) if self.odds is None else self.odds
        return NeighborModel(input_rows(self.anchors), shares(odds), input_rows(self.neighbors))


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


def own_neighbors(rare: RareClass, anchors: Array, neighbors: Any) -> Array:
    """Each anchor's nearest rows of its class. `neighbors` is their number, or an estimator."""
    return nearest_neighbors(class_space(rare, neighbors), anchors, fresh(neighbors, rare.seed))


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
    """Fall back on every row as an anchor, and say why."""
    text = f"Class {rare.label!r} has no {lacking}, so all its rows serve as anchors."
    rare.warnings["no anchor"] = text
    return rare.every_row()


@dataclass
class UniformFit(ClassFit):
    """One planner, which serves any number of rows."""

    rows: Array  # every row number of the class
    only_planner: Planner
    neighbors: Array | None = None
    extrapolates: bool = False
    stand_ins: Table | None = None

    def planner(self, n_rows: int, seed: Seed) -> Planner:
        return self.only_planner

    def report(self, input_rows: Callable[[Array], Array]) -> NeighborModel:
        weights = shares(namespace(self.rows).ones_like(self.rows))
        neighbors = None if self.neighbors is None else input_rows(self.neighbors)
        return NeighborModel(input_rows(self.rows), weights, neighbors)
