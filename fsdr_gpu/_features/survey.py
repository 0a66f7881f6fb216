"""What each column of a float matrix holds: its extremes, and how often special values occur."""

from dataclasses import dataclass

import numpy as np

from fsdr_gpu._backend.budgets import budget
from fsdr_gpu._backend.cells import at_least, at_most
from fsdr_gpu._backend.devices import Array, HostArray, namespace
from fsdr_gpu._backend.indexing import flatnonzero, spread_sample, take, take_columns
from fsdr_gpu._backend.reductions import column_totals
from fsdr_gpu._backend.sparse_rows import SparseRows
from fsdr_gpu._backend.transfers import fetch

# A value that a tenth of all rows hold is seen less often than this in a sample of 256 rows with
# odds below one in a billion.
TELLING_COUNT = 3


@dataclass
class Survey:
    """Each array has a value per column. A count may be too low where it is under a tenth."""

    low: HostArray  # NaN for a column with no observed cell
    high: HostArray
    varies: HostArray
    has_missing: bool
    n_holding: HostArray  # (3, n_columns): the cells that hold `low`, `high` and zero
    has_no_middle: HostArray  # whether it holds no value between `low` and `high`
    n_fractional: HostArray


def survey(values: Array, zero: Array | float | None) -> tuple[Array, Survey]:
    """`values` with plain NaNs, and its survey. `zero` is None to skip the counts."""
    n_rows, n_screened = values.shape[0], budget(values).screened_rows
    is_screened = n_rows > 2 * n_screened and not isinstance(values, SparseRows)

    def measure(extremes: list[Array]) -> list[HostArray]:
        if zero is None:
            return fetch(*extremes)
        rows = take(values, spread_sample(values, n_rows, n_screened)) if is_screened else values
        return fetch(*extremes, *_tallies(rows, *extremes, zero))

    with np.errstate(invalid="ignore"):
        low, high, *tallies = measure(extremes := _extremes(values))
        if has_missing := bool(np.count_nonzero(np.isnan(low))):
            # R's NA is a signalling NaN, which NumPy warns of and `fmin` does not skip.
            values = values * 1
            low, high, *tallies = measure(extremes := _observed_extremes(values))
            low, high = np.where(low > high, np.nan, [low, high])
    counts, varies = np.array(tallies) if tallies else np.zeros((5, 0)), high > low
    # Views of `counts`. A column has no middle if only its greatest value is above its least.
    n_holding, n_high, n_above_low, n_fractional = counts[:3], counts[1], counts[3], counts[4]
    if tallies and is_screened:
        # Continuous columns, which the sample shows to be nothing special, are spared a full count.
        is_special = n_holding.max(axis=0) >= TELLING_COUNT
        is_special |= (n_above_low <= n_high) | (n_fractional == 0)
        if len(special := flatnonzero(is_special & varies)):
            zero = zero if isinstance(zero, float) else take_columns(zero, special)
            parts = (take_columns(array, special) for array in (values, *extremes))
            counts[:, special] = fetch(*_tallies(*parts, zero))
    low, high = low.astype(np.float64, copy=False), high.astype(np.float64, copy=False)
    has_no_middle = n_above_low <= n_high
    return values, Survey(low, high, varies, has_missing, n_holding, has_no_middle, n_fractional)


@column_totals("min", "max")
def _extremes(values: Array) -> tuple[Array, Array]:
    return values, values


@column_totals("min", "max")
def _observed_extremes(values: Array) -> tuple[Array, Array]:
    return at_most(values, np.inf), at_least(values, -np.inf)


@column_totals("sum", "sum", "sum", "sum", "sum")
def _tallies(values: Array, low: Array, high: Array, zero: Array) -> tuple[Array, ...]:
    is_fractional = namespace(values).floor(values) < values
    return values == low, values == high, values == zero, values > low, is_fractional
