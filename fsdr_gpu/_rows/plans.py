"""Plans, which give each new row its parents and weights, and the planners of the SMOTE family."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from fsdr_gpu._array.devices import Array, DType, namespace, widest_float
from fsdr_gpu._array.fusion import fused
from fsdr_gpu._array.indexing import take
from fsdr_gpu._array.random import Stream


@dataclass
class Plan:
    """New rows as walks between *points*: a class's rows, followed by extra points such as centres.

    Row i starts at point `anchor[i]`. Each step (target, fraction) then takes it `fraction[i]` of
    the way to point `target[i]`. A fraction is below 1, and negative only to extrapolate.
    With no steps, a new row is a copy of its anchor.
    """

    anchor: Array
    steps: tuple[tuple[Array, Array], ...]

    def part(self, rows: slice) -> "Plan":
        """The plan of some of the rows."""
        return Plan(self.anchor[rows], tuple((to[rows], share[rows]) for to, share in self.steps))

    def weights(self) -> list[Array]:
        """The share of the anchor, then of each target, in the new rows."""
        xp = namespace(self.anchor)
        dtype = self.steps[0][1].dtype if self.steps else widest_float(self.anchor)
        weights = [xp.ones_like(self.anchor, dtype=dtype)]
        for _, fraction in self.steps:
            weights = [weight * (1 - fraction) for weight in weights] + [fraction]
        return weights


class Planner(ABC):
    """Picks the parents and weights of new rows.

    A subclass is a dataclass, so that its arrays can be moved to a device or passed to a kernel.
    """

    capacity: float = math.inf  # how many rows it can plan before a fresh one would add variety

    @abstractmethod
    def plan(self, n_rows: int, stream: Stream, dtype: DType) -> Plan:
        """Plan `n_rows` new rows, with fractions of the given dtype."""


@dataclass(frozen=True)
class SegmentPlanner(Planner):
    """Eq. 1: a uniform point on the way from an anchor to one of its neighbours."""

    anchors: Array  # (n_anchors,)
    neighbors: Array  # (n_anchors * k,): the k neighbours of each anchor in turn, as points
    k: int
    odds: Array | None = None  # per anchor, running totals of whole-number odds; None: all equal
    total_odds: int = 0
    reach: Array | None = None  # per anchor, a factor on the step; negative walks away
    first_foreign: int | None = None  # points from here on are rows of other classes

    @fused
    def plan(self, n_rows: int, stream: Stream, dtype: DType) -> Plan:
        """Draw an anchor by its odds, then a neighbour and a step uniformly."""
        xp, k = namespace(self.anchors), self.k
        if self.odds is None:
            link = stream.integers(self.neighbors.shape[0], n_rows)
            drawn = link // k
        else:
            tickets = stream.integers(self.total_odds, n_rows)
            drawn = xp.searchsorted(self.odds, tickets, side="right")
            link = drawn * k + stream.integers(k, n_rows)
        partner = take(self.neighbors, link)
        step = stream.uniform(n_rows, dtype)
        if self.reach is not None:
            step *= xp.astype(take(self.reach, drawn), dtype)
        if self.first_foreign is not None:
            # Stop short of halfway to another class, by the same law as imbalanced-learn.
            shortened = step * stream.uniform(n_rows, dtype) / 2
            step = xp.where(partner >= self.first_foreign, shortened, step)
        return Plan(take(self.anchors, drawn), ((partner, step),))


@dataclass(frozen=True)
class RandomTrianglePlanner(Planner):
    """Eqs. 2-3: from an anchor toward a uniform point between two other rows of the class."""

    rows: Array  # every row number of the class
    n_others: int  # how many rows can be the first partner
    n_left: int  # how many rows are then left to be the second

    @classmethod
    def of(cls, rows: Array) -> "RandomTrianglePlanner":
        """In a class of fewer than three rows, a row can be drawn as two of the parents."""
        return cls(rows, max(rows.shape[0] - 1, 1), max(rows.shape[0] - 2, 1))

    @fused
    def plan(self, n_rows: int, stream: Stream, dtype: DType) -> Plan:
        """Draw three rows, different ones if the class has that many, and two steps."""
        xp = namespace(self.rows)
        m, n_others = self.rows.shape[0], self.n_others
        anchor = stream.integers(m, n_rows)
        first = stream.integers(n_others, n_rows)
        second = (first + 1 + stream.integers(self.n_left, n_rows)) % n_others
        u, v = stream.uniform(n_rows, dtype), stream.uniform(n_rows, dtype)
        # The three rows get the shares 1 - v, v (1 - u) and v u. A plan states those as two steps.
        to_second = v * u
        to_first = (v - to_second) / (1 - to_second)
        to_first = xp.where(to_first < 1, to_first, v)
        first, second = (anchor + 1 + first) % m, (anchor + 1 + second) % m
        return Plan(anchor, ((first, to_first), (second, to_second)))


@dataclass(frozen=True)
class CopyPlanner(Planner):
    """A plan with no steps, so each new row is its anchor."""

    rows: Array  # every row number of the class

    @fused
    def plan(self, n_rows: int, stream: Stream, dtype: DType) -> Plan:
        """Draw anchors uniformly."""
        return Plan(stream.integers(self.rows.shape[0], n_rows), ())


@dataclass(frozen=True)
class JitterPlanner(Planner):
    """An anchor plus a multiple of the difference between two rows of the class.

    Unlike noise that is drawn for each column, that keeps the correlations between columns.
    """

    rows: Array  # every row number of the class, which has two or more
    scale: float

    @classmethod
    def of(cls, rows: Array, bandwidth: float) -> "JitterPlanner":
        """In each column, the jitter's deviation is `bandwidth` times that of the class."""
        m = rows.shape[0]
        # Two different rows differ by 2m / (m - 1) variances, and a draw from (0.5, 1.5) has a
        # mean square of 13 / 12.
        return cls(rows, bandwidth / math.sqrt(2 * m / (m - 1) * 13 / 12))

    @fused
    def plan(self, n_rows: int, stream: Stream, dtype: DType) -> Plan:
        """Draw the three rows, and a multiple s that varies, so that no new row comes twice."""
        m = self.rows.shape[0]
        anchor, first = stream.integers(m, n_rows), stream.integers(m, n_rows)
        second = (first + 1 + stream.integers(m - 1, n_rows)) % m
        s = (stream.uniform(n_rows, dtype) + 0.5) * self.scale
        # These two steps end at anchor + s * (first - second).
        return Plan(anchor, ((first, s / (1 + s)), (second, -s)))
