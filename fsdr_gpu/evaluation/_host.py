"""Vectors and tables of any library, as NumPy and pandas objects."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from array_api_compat import is_array_api_obj
from narwhals.dependencies import is_into_dataframe

from fsdr_gpu._backend.devices import HostArray, to_host

EPOCH = pd.Timestamp("1970-01-01", tz="UTC")
# What pandas infers from a column's cells: the kind that we treat it as.
KINDS = dict.fromkeys(
    ("boolean", "decimal", "floating", "integer", "mixed-integer-float"), "number"
) | {"date": "time", "datetime": "time", "timedelta": "duration"}


def host_columns(X: Any) -> list[pd.Series]:
    """The columns of any dense table. Rows with several axes are flattened."""
    if isinstance(X, pd.DataFrame):
        columns = [column for _, column in X.items()]
    elif is_into_dataframe(X):
        columns = [pd.Series(column.to_numpy()) for column in nw.from_native(X).iter_columns()]
    else:
        cells = to_host(X) if is_array_api_obj(X) else np.array(X, dtype=object)
        columns = [pd.Series(column) for column in cells.reshape(len(cells), -1).T]
    return [column.infer_objects() for column in columns]


def kind_of(column: pd.Series) -> str:
    """Whether the cells are each a "number", a "time", a "duration" or else a "level"."""
    if column.dtype.kind in "biuf":
        return "number"
    return KINDS.get(pd.api.types.infer_dtype(column.dropna().astype(object)), "level")


def as_floats(column: pd.Series, kind: str) -> HostArray:
    """A column of any kind but "level", with NaN where missing. Times become seconds."""
    if column.dtype.kind not in "biuf":
        column = column.astype(object).where(column.notna(), None)
    if kind == "time":
        column = (pd.to_datetime(column, utc=True) - EPOCH).dt.total_seconds()
    elif kind == "duration":
        column = pd.to_timedelta(column).dt.total_seconds()
    return column.to_numpy(np.float64, na_value=np.nan)
