"""Which of a class's cells are copied from the anchor, and which columns hold whole numbers.

Kinds go by a class's values, never by its container or dtype alone.
"""

from dataclasses import dataclass

import numpy as np

from fsdr_gpu._backend.cells import nan_where
from fsdr_gpu._backend.devices import Array, HostArray, namespace
from fsdr_gpu._backend.fusion import fused
from fsdr_gpu._backend.transfers import move_all
from fsdr_gpu._features.columns import Columns

# A value is common if so many rows hold it, and one in this many of the class.
LEAST_COMMON, COMMON_ONE_IN = 3, 10


@dataclass(frozen=True)
class Rules:
    """The parameters that decide the kinds."""

    literal: bool
    copy_binary: bool


@dataclass(frozen=True)
class Kinds:
    """The kinds of one group of columns. Each array has a value per column."""

    is_blended: HostArray  # whether any of its cells is interpolated
    is_rounded: HostArray  # whether it is then rounded to a whole number
    copied_values: HostArray  # (3, n_columns): cells that hold one of these are copied; NaN pads

    @classmethod
    def of(cls, group: Columns, rules: Rules) -> "Kinds":
        """Apply the rules to a class's columns."""
        survey, n_rows = group.survey, group.values.shape[0]
        low, high, n_holding = survey.low, survey.high, survey.n_holding
        varies, zero = high > low, group.zero()
        is_flag = (survey.n_between == 0) & (low == zero) & (high == zero + 1)
        if rules.literal:
            is_pair, is_ruled = is_flag, np.zeros_like(varies)
        else:
            is_pair = (survey.n_between == 0) & (n_holding[:2].max(axis=0) >= LEAST_COMMON)
            is_pair |= is_flag
            is_ruled = varies & ~is_pair
        is_common = is_ruled & (n_holding >= max(LEAST_COMMON, n_rows / COMMON_ONE_IN))
        if rules.copy_binary:
            is_common[:2] |= is_pair & varies
            varies &= ~is_pair
        is_rounded = varies if group.integer_limits else is_ruled & survey.is_whole
        return cls(varies, is_rounded, np.where(is_common, [low, high, zero], np.nan))


def free_cells(values: Array, copied_values: HostArray) -> Array:
    """`values` with NaN in the copied cells; `values` itself if there are none."""
    copied_values = copied_values.copy()
    copied_values[2, (copied_values[2] == copied_values[:2]).any(axis=0)] = np.nan
    in_use = [row for row in copied_values if not np.isnan(row).all()]
    if not in_use:
        return values
    dtype = np.float32 if values.dtype == namespace(values).float32 else np.float64
    return _without(values, tuple(move_all([row.astype(dtype) for row in in_use], values)))


@fused
def _without(values: Array, copied_values: tuple[Array, ...]) -> Array:
    is_copied = values == copied_values[0]
    for more in copied_values[1:]:
        is_copied |= values == more
    return nan_where(is_copied, values)
