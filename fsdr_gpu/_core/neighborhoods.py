"""What the samplers that work with nearest neighbours share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from fsdr_gpu._algorithm.neighbors import nearest_neighbors
from fsdr_gpu._algorithm.segments import SegmentPlanner
from fsdr_gpu._backend.devices import Array, move, namespace, widest_float
from fsdr_gpu._backend.indexing import concat, take
from fsdr_gpu._backend.random import Stream
from fsdr_gpu._core.dataset import Dataset
from fsdr_gpu._core.rare_class import ClassFit, RareClass
from fsdr_gpu._core.reports import NeighborModel


@dataclass
class SegmentFit(ClassFit):
    """Anchors and the neighbours that they move toward. The fields are `SegmentPlanner`'s."""

    anchors: Array
    neighbors: Array
    odds: Array | None = None  # a whole number for each anchor
    reach: Array | None = None
    first_foreign: int | None = None

    def __post_init__(self) -> None:
        self.extrapolates = self.reach is not None or self.first_foreign is not None

    def planner(self, n_rows: int, stream: Stream) -> SegmentPlanner:
        running = None if self.odds is None else namespace(self.odds).cumulative_sum(self.odds)
        return SegmentPlanner(self.anchors, self.neighbors, running, self.reach, self.first_foreign)

    def report(self, input_rows: Callable[[Array], Array]) -> NeighborModel:
        odds = namespace(self.anchors).ones_like(self.anchors) if self.odds is None else self.odds
        return NeighborModel(input_rows(self.anchors), shares(odds), input_rows(self.neighbors))


def shares(odds: Array) -> Array:
    """Whole-number odds as floats that sum to 1."""
    xp = namespace(odds)
    floats = xp.astype(odds, widest_float(odds))
    return floats / xp.sum(floats)


def own_neighbors(rare: RareClass, anchors: Array, k: int) -> Array:
    """Each anchor's `k` nearest rows of its class, or as many as there are."""
    n_others = rare.table.n_rows - 1
    if n_others == 0:
        return anchors[:, None]
    return nearest_neighbors(rare.geometry.filled(), anchors, min(int(k), n_others))


def surroundings(dataset: Dataset, rows: Sequence[Array], k: int) -> list[tuple[Array, Array]]:
    """The `k` nearest rows of any class to each of several arrays of input rows, in one search.

    Each result is those neighbours, as rows of `dataset.geometry`, and which are of other classes.
    """
    whole, classes = dataset.geometry, dataset.classes
    queries = namespace(whole.rows).searchsorted(whole.rows, concat(rows))
    if whole.values.shape[0] == 1 or 0 in (whole.values.shape[1], queries.shape[0]):
        found = queries[:, None]
    else:
        found = nearest_neighbors(whole.values, queries, min(int(k), whole.values.shape[0] - 1))
    is_foreign = take(classes, found) != take(classes, queries)[:, None]
    bounds = pairwise([0, *accumulate(part.shape[0] for part in rows)])
    return [(found[start:stop, :], is_foreign[start:stop, :]) for start, stop in bounds]


def count_foreign(rare: RareClass, is_foreign: Array) -> Array:
    """How many of each row's neighbours are of other classes, where the class is fitted."""
    xp = namespace(is_foreign)
    return move(xp.sum(xp.astype(is_foreign, xp.int64), axis=1), rare.geometry.values)


def whole_class(rare: RareClass, lacking: str) -> Array:
    """Fall back on every row as an anchor, and say why."""
    note = f"Class {rare.label!r} has no {lacking}, so all its rows serve as anchors."
    rare.warnings.append(note)
    return rare.every_row()
