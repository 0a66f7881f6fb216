"""How the columns of two sets of rows differ, worked out for all columns at once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fsdr_gpu._backend.devices import HostArray

SIDES = ("real", "new")
# A value is common if at least this share of the real rows, and this many, hold it.
COMMON_SHARE, COMMON_COUNT = 0.1, 3


@dataclass(frozen=True)
class Tally:
    """Each distinct value of each column, in order with NaN last, and how often it occurs."""

    columns: HostArray
    values: HostArray
    counts: HostArray  # (2, n_values): among the real and the new rows

    @classmethod
    def of(cls, real: Any, new: Any) -> "Tally":
        """Count two CSR matrices. Zeros are counted without being stored."""
        n_columns = real.shape[1]
        columns = np.concatenate([real.indices, new.indices, np.arange(n_columns)])
        values = np.concatenate([real.data, new.data, np.zeros(n_columns)])
        counts = np.zeros((2, len(values)), np.int64)
        counts[0, : real.nnz] = counts[1, real.nnz : -n_columns] = 1
        for side, rows in zip(counts, (real, new), strict=True):
            side[-n_columns:] = rows.shape[0] - np.bincount(rows.indices, minlength=n_columns)
        order = np.lexsort((values, columns))
        columns, values = columns[order], values[order]
        is_repeat = (values[1:] == values[:-1]) | np.isnan(values[:-1])
        starts = np.flatnonzero(np.append(True, ~is_repeat | (columns[1:] != columns[:-1])))
        counts = np.add.reduceat(counts[:, order], starts, axis=1)
        occurs = counts.any(axis=0)
        return cls(columns[starts[occurs]], values[starts[occurs]], counts[:, occurs])

    def of_column(self, position: int) -> "Tally":
        """A copy of one column's part."""
        own = self.columns == position
        return Tally(self.columns[own], self.values[own], self.counts[:, own])

    def shares(self) -> HostArray:
        """`counts` as shares of each side's rows."""
        return self.counts / self.counts[:, self.columns == self.columns[0]].sum(1, keepdims=True)

    def statistics(self, kinds: HostArray) -> pd.DataFrame:
        """One row per column, as in `Audit.columns`, with `common_value` still a number."""
        shares, is_missing = self.shares(), np.isnan(self.values)
        is_level = (kinds == "level")[self.columns]
        gaps = np.abs(shares[0] - shares[1])
        # Each column's shares add up to 1 on both sides, so one running total serves all columns.
        n_real, n_new = self.counts[:, self.columns == 0].sum(axis=1)
        running = np.abs((self.counts[0] * n_new - self.counts[1] * n_real).cumsum())
        running_gaps = np.where(is_level, 0, running / (n_real * n_new))
        starts = np.flatnonzero(np.diff(self.columns, prepend=-1))

        is_common = ~is_missing & (
            is_level | ((shares[0] >= COMMON_SHARE) & (self.counts[0] >= COMMON_COUNT))
        )
        # Of a column's common values we show the one whose share changed most.
        common = np.lexsort((-shares[0], -gaps.round(12), ~is_common, self.columns))[starts]
        moments = [self._moments(counts, is_level) for counts in self.counts]
        both_sides: dict[str, Any] = {
            "mean": [mean for mean, _ in moments],
            "std": [std for _, std in moments],
            "common": np.where(is_common[common], shares[:, common], np.nan),
            "levels": np.add.reduceat((self.counts > 0) & ~is_missing, starts, axis=1, dtype=int),
            "missing": np.add.reduceat(shares * is_missing, starts, axis=1),
        }
        table = {
            "distortion": np.maximum.reduceat(np.maximum(gaps, running_gaps), starts),
            "common_value": np.where(is_common[common], self.values[common], np.nan),
        }
        for name, pair in both_sides.items():
            table |= {f"{name}_{side}": values for side, values in zip(SIDES, pair, strict=True)}
        return pd.DataFrame(table)

    def _moments(self, counts: HostArray, is_level: HostArray) -> tuple[HostArray, HostArray]:
        """Each column's mean and standard deviation over its finite numbers."""
        is_used = np.isfinite(self.values) & ~is_level
        weights, values = counts * is_used, np.where(is_used, self.values, 0)
        with np.errstate(invalid="ignore", over="ignore"):
            totals = np.bincount(self.columns, weights)
            mean = np.bincount(self.columns, weights * values) / totals
            squares = weights * np.square(values - mean[self.columns])
            return mean, np.sqrt(np.bincount(self.columns, squares) / totals)


def gap_by_chance(n_first: int, n_second: int, n_columns: int = 1) -> float:
    """The distortion that two samples of one population exceed, in some column, 1 time in 20.

    This is the critical value of the Kolmogorov-Smirnov test, with Bonferroni's rule.
    """
    return float(np.sqrt(np.log(2 * n_columns / 0.05) / 2 * (1 / n_first + 1 / n_second)))
