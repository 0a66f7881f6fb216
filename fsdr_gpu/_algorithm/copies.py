"""Planners for random oversampling: copies of rows, exact or with a jitter."""

import math
from dataclasses import dataclass

from fsdr_gpu._algorithm.plan import Plan
from fsdr_gpu._backend.devices import Array, DType
from fsdr_gpu._backend.fusion import fused
from fsdr_gpu._backend.random import Stream


@dataclass(frozen=True)
class CopyPlanner:
    """A plan with no steps, so each new row is its anchor."""

    rows: Array  # every row number of the class
    capacity: float = math.inf

    @fused
    def plan(self, n_rows: int, stream: Stream, dtype: DType) -> Plan:
        """Draw anchors uniformly."""
        return Plan(stream.integers(self.rows.shape[0], n_rows), ())


@dataclass(frozen=True)
class JitterPlanner:
    """An anchor plus a multiple of the difference between two rows of the class.

    Unlike noise that is drawn for each column, that keeps the correlations between columns.
    """

    rows: Array  # every row number of the class, which has two or more
    scale: float
    capacity: float = math.inf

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
