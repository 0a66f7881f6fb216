"""Which of a class's cells are copied from the anchor, and which columns hold whole numbers.

Kinds go by a class's values, never by its container or dtype alone.
"""

import math
from dataclasses import dataclass

import numpy as np

from fsdr_gpu._backend.cells import nan_where
from fsdr_gpu._backend.devices import Array, HostArray, move, namespace
from fsdr_gpu._backend.fusion import fused
from fsdr_gpu._features.columns import Columns

# A value is common if so many rows hold it, and one in this many of the class.
LEAST_COMMON, COMMON_ONE_IN = 3, 10


@dataclass(frozen=True)
class Rules:
    """The parameters that decide the kinds."""

    literal: bool
    copy_binary: bool


@dataclass
class Kinds:
    """The kinds of one group of columns. Each array has a value per column."""

    is_blended: HostArray  # whether any of its cells is interpolated
    is_rounded: HostArray | None  # whether it is then rounded to a whole number; None if none is
    # (3, n_columns): cells that hold one of these are copied. NaN pads, and None is all NaN.
    copied_values: HostArray | None
    blends_copies: bool  # whether some blended column has copied cells

    @classmethod
    def of(cls, group: Columns, rules: Rules) -> "Kinds":
        """Apply the rules to a class's columns."""
        survey, n_rows = group.survey, group.values.shape[0]
        least = math.inf if rules.literal else max(LEAST_COMMON, math.ceil(n_rows / COMMON_ONE_IN))
        is_blended, is_common = survey.varies, survey.n_holding >= least
        is_whole = np.zeros_like(is_blended) if rules.literal else survey.n_fractional == 0
        is_pair = None
        if np.count_nonzero(survey.has_no_middle):
            is_pair = _is_pair(group, rules)
            is_ruled = is_blended & ~is_pair
            is_common &= is_ruled
            is_whole &= is_ruled
            is_blended = is_ruled if rules.copy_binary else is_blended
        blends_copies = bool(np.count_nonzero(is_common))
        if is_pair is not None and rules.copy_binary:
            is_common[:2] |= is_pair
        is_rounded = is_blended if group.integer_limits else is_whole
        return cls(
            is_blended,
            is_rounded if np.count_nonzero(is_rounded) else None,
            _copied_values(group, is_common) if np.count_nonzero(is_common) else None,
            blends_copies,
        )


def _is_pair(group: Columns, rules: Rules) -> HostArray:
    """Which columns count as two-valued. The published method knows only those of 0 and 1."""
    survey, zero = group.survey, group.zero()
    is_pair = (survey.low == zero) & (survey.high == zero + 1)
    if not rules.literal:
        is_pair |= np.maximum(survey.n_holding[0], survey.n_holding[1]) >= LEAST_COMMON
    return is_pair & survey.has_no_middle & survey.varies


def _copied_values(group: Columns, is_common: HostArray) -> HostArray:
    low, high, zero = values = np.array([group.survey.low, group.survey.high, group.zero()])
    is_common[2] &= (low < zero) & (zero < high)  # as an extreme, zero is listed already
    return np.where(is_common, values, np.nan)


def free_cells(values: Array, copied_values: HostArray) -> Array:
    """`values` with NaN in the cells that hold one of their column's `copied_values`."""
    dtype = np.float32 if values.dtype == namespace(values).float32 else np.float64
    is_used = np.logical_or.reduce(copied_values == copied_values, 1).tolist()
    table = move(copied_values.astype(dtype, copy=False), values)
    return _without(values, tuple(table[row, :] for row, used in enumerate(is_used) if used))


@fused
def _without(values: Array, copied_values: tuple[Array, ...]) -> Array:
    is_copied = values == copied_values[0]
    for more in copied_values[1:]:
        is_copied |= values == more
    return nan_where(is_copied, values)
