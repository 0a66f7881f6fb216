"""Planners for the SMOTE family: points between a row and its neighbour, or any two others."""

import math
from dataclasses import dataclass

from fsdr_gpu._algorithm.plan import Plan
from fsdr_gpu._backend.devices import Array, DType, namespace
from fsdr_gpu._backend.fusion import fused
from fsdr_gpu._backend.indexing import take
from fsdr_gpu._backend.random import Stream


@dataclass(frozen=True)
class SegmentPlanner:
    """Eq. 1: a uniform point on the way from an anchor to one of its neighbours."""

    anchors: Array  # (n_anchors,)
    neighbors: Array  # (n_anchors * k,), as points: each anchor's in turn
    k: int
    odds: Array | None = None  # per anchor, running totals of whole-number odds; None: all equal
    total_odds: int = 0
    reach: Array | None = None  # per anchor, a factor on the step; negative walks away
    first_foreign: int | None = None  # points from here on are rows of other classes
    capacity: float = math.inf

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
class RandomTrianglePlanner:
    """Eqs. 2-3: from an anchor toward a uniform point between two other rows of the class."""

    rows: Array  # every row number of the class
    n_others: int  # the choices for the first partner,
    n_left: int  # and then for the second
    capacity: float = math.inf

    @classmethod
    def of(cls, rows: Array) -> "RandomTrianglePlanner":
        """A class of fewer than three rows uses some twice."""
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
        # Walks start at the anchor, so restate the shares 1 - v, v (1 - u) and v u as two steps.
        to_second = v * u
        to_first = (v - to_second) / (1 - to_second)
        to_first = xp.where(to_first < 1, to_first, v)
        first, second = (anchor + 1 + first) % m, (anchor + 1 + second) % m
        return Plan(anchor, ((first, to_first), (second, to_second)))
