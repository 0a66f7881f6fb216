"""In words: how one set of rows differs from another."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from fsdr_gpu._backend.devices import HostArray
from fsdr_gpu.evaluation._cells import Cells, Coding, show
from fsdr_gpu.evaluation._tally import Tally, gap_by_chance


def describe(column: pd.Series, kind: str, common_value: Any) -> str:
    """The main change in one row of `Tally.statistics`, with the new side's figure first."""
    missing = abs(column["missing_new"] - column["missing_real"])
    common = np.nan_to_num(abs(column["common_new"] - column["common_real"]))
    if kind == "level" or max(missing, common) > column["distortion"] * 2 / 3:
        if missing >= common and (missing > 0 or np.isnan(column["common_real"])):
            return f"missing in {column['missing_new']:.0%} against {column['missing_real']:.0%}"
        return (
            f"value {show(common_value)} in {column['common_new']:.0%} against "
            f"{column['common_real']:.0%}"
        )
    shift = abs(column["mean_new"] - column["mean_real"])
    unit = "" if kind == "number" else " seconds"
    if shift < abs(column["std_new"] - column["std_real"]):
        return f"spread {_apart(column['std_new'], column['std_real'])}{unit}"
    if kind == "time":
        side = "later" if column["mean_new"] > column["mean_real"] else "earlier"
        return f"{pd.Timedelta(seconds=round(shift))} {side} on average"
    return f"mean {_apart(column['mean_new'], column['mean_real'])}{unit}"


def what_marks_out(cells: Cells, rows: HostArray, others: HostArray, coding: Coding) -> str | None:
    """What best tells `rows` from `others`; None if nothing does by more than chance."""
    if len(rows) == 0 or len(others) == 0:
        return None
    parts = [cells.sample(others), cells.sample(rows)]
    columns = Tally.of(*parts).statistics(coding.kinds)
    # Outliers in all directions stand out in no single column.
    distances = _distances(scipy.sparse.vstack(parts, format="csr"), coding.kinds != "level")
    split = np.split(distances[:, None], [parts[0].shape[0]])
    far = Tally.of(*map(scipy.sparse.csr_array, split)).statistics(np.array(["number"])).iloc[0]

    position = int(columns["distortion"].argmax())
    column = columns.iloc[position]
    chance = gap_by_chance(parts[0].shape[0], parts[1].shape[0], len(columns) + 1)
    if max(column["distortion"], far["distortion"]) <= chance:
        return None
    if far["distortion"] > column["distortion"]:
        side = "far from" if far["mean_new"] > far["mean_real"] else "near"
        return f"{side} the class mean: distance {_apart(far['mean_new'], far['mean_real'])}"
    value = coding.decode(position, column["common_value"])
    return f"column {coding.name(position)}: {describe(column, coding.kinds[position], value)}"


def _apart(first: float, second: float) -> str:
    """Two numbers, with enough digits to tell them apart."""
    digits = next((n for n in range(3, 16) if f"{first:.{n}g}" != f"{second:.{n}g}"), 3)
    return " against ".join(f"{float(f'{value:.{digits}g}'):,.15g}" for value in (first, second))


def _distances(rows: Any, is_ordered: HostArray) -> HostArray:
    """Each CSR row's distance from their mean, in the columns' standard deviations."""
    n_rows, n_columns = rows.shape
    n_zeros = n_rows - np.bincount(rows.indices, minlength=n_columns)
    is_used = np.isfinite(rows.data) & is_ordered[rows.indices]
    n_cells = np.maximum(n_zeros + np.bincount(rows.indices[is_used], minlength=n_columns), 1)
    mean = np.bincount(rows.indices, np.where(is_used, rows.data, 0), n_columns) / n_cells
    of_stored = np.where(is_used, np.square(rows.data - mean[rows.indices]), 0)
    of_zero = np.where(n_zeros > 0, np.square(mean), 0)
    variance = (np.bincount(rows.indices, of_stored, n_columns) + n_zeros * of_zero) / n_cells
    variance[variance == 0] = np.inf
    # Start from a row of zeros, and correct for each stored cell.
    changes = (of_stored - of_zero[rows.indices]) / variance[rows.indices]
    row_of_cell = np.arange(n_rows).repeat(np.diff(rows.indptr))
    squares = (of_zero / variance).sum() + np.bincount(row_of_cell, changes, n_rows)
    return np.sqrt(squares.clip(0))


@dataclass(frozen=True)
class Finding:
    """One column of one class, with what it takes to print and draw it."""

    title: str
    change: str
    distortion: float
    is_distorted: bool
    tally: Tally
    common_value: float  # as in `tally`; NaN if there is none
    coding: Coding
