"""What the samplers that work with nearest neighbours share."""

from collections.abc import Callable
from dataclasses import dataclass

from fsdr_gpu._algorithm.neighbors import nearest_neighbors
from fsdr_gpu._algorithm.segments import SegmentPlanner
from fsdr_gpu._backend.devices import Array, arange, move, namespace, widest_float
from fsdr_gpu._backend.indexing import take
from fsdr_gpu._backend.random import Stream
from fsdr_gpu._samplers.model import ClassInput, Model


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
        The input rows that each anchor moves toward, nearest first. None for `RandomSMOTE`.
    """

    anchor_indices: Array
    anchor_weights: Array
    neighbor_indices: Array | None


class SegmentModel(Model):
    """Anchors and their neighbours. `odds` are whole numbers, one for each anchor."""

    def __init__(
        self,
        anchors: Array,
        neighbors: Array,
        *,
        odds: Array | None = None,
        reach: Array | None = None,
        first_foreign: int | None = None,
    ) -> None:
        self._odds = odds
        running = None if odds is None else namespace(odds).cumulative_sum(odds)
        self._planner = SegmentPlanner(anchors, neighbors, running, reach, first_foreign)
        self.extrapolates = reach is not None or first_foreign is not None

    def planner(self, n_rows: int, stream: Stream) -> SegmentPlanner:
        return self._planner

    def report(
        self, input_rows: Callable[[Array], Array], export: Callable[[Array], Array], n_columns: int
    ) -> NeighborModel:
        anchors = self._planner.anchors
        odds = namespace(anchors).ones_like(anchors) if self._odds is None else self._odds
        return NeighborModel(
            input_rows(anchors), export(shares(odds)), input_rows(self._planner.neighbors)
        )


def shares(odds: Array) -> Array:
    """Whole-number odds as floats that sum to 1."""
    xp = namespace(odds)
    floats = xp.astype(odds, widest_float(odds))
    return floats / xp.sum(floats)


def every_row(rare: ClassInput) -> Array:
    """All row numbers of the class."""
    return arange(rare.geometry.values.shape[0], rare.geometry.values)


def own_neighbors(rare: ClassInput, anchors: Array, k: int) -> Array:
    """Each anchor's `k` nearest rows of its class, or as many as there are."""
    n_others = rare.geometry.values.shape[0] - 1
    if n_others == 0:
        return anchors[:, None]
    return nearest_neighbors(rare.geometry.filled(), anchors, min(int(k), n_others))


def surroundings(rare: ClassInput, rows: Array, k: int) -> tuple[Array, Array]:
    """The `k` nearest rows of any class to some rows of this one, and which are of other classes.

    The first are rows of the dataset's geometry; the mask is on the device of `rows`.
    """
    assert rare.dataset is not None
    whole, classes = rare.dataset.geometry, rare.dataset.classes
    xp = namespace(whole.rows)
    queries = xp.searchsorted(whole.rows, take(rare.indices, move(rows, rare.indices)))
    if whole.values.shape[0] == 1 or whole.values.shape[1] == 0:
        found = queries[:, None]
    else:
        found = nearest_neighbors(whole.values, queries, min(int(k), whole.values.shape[0] - 1))
    return found, move(take(classes, found) != take(classes, queries)[:, None], rows)


def count_foreign(rare: ClassInput, rows: Array, k: int) -> tuple[Array, int]:
    """How many of each row's nearest rows are of other classes, and how many were looked at."""
    _, is_foreign = surroundings(rare, rows, k)
    xp = namespace(is_foreign)
    return xp.sum(xp.astype(is_foreign, xp.int64), axis=1), is_foreign.shape[1]


def whole_class(rare: ClassInput, lacking: str) -> Array:
    """Fall back on every row as an anchor, and say why."""
    rare.warnings.append(
        f"Class {rare.label!r} has no {lacking}, so all its rows serve as anchors."
    )
    return every_row(rare)
