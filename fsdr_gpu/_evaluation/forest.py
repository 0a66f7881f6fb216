"""The default classifier of `compare`: a random forest that takes any table a sampler does."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import scipy.sparse
from array_api_compat import is_array_api_obj
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from fsdr_gpu._backend.devices import HostArray, to_host

# The forest works in float32, which holds whole numbers exactly up to here.
N_CODES = 2**24
EPOCH = pd.Timestamp("1970-01-01", tz="UTC")
NUMBER_KINDS = ("boolean", "decimal", "floating", "integer", "mixed-integer-float")


def default_forest(X: Any) -> Pipeline:
    """A fresh, unseeded forest for tables like `X`."""
    # Centring keeps the digits of a column such as a timestamp, which float32 would lose.
    centre = StandardScaler(with_mean=not scipy.sparse.issparse(X), with_std=False)
    return make_pipeline(FunctionTransformer(_as_numbers), centre, RandomForestClassifier())


def _as_numbers(X: Any) -> Any:
    if scipy.sparse.issparse(X):
        return X
    if isinstance(X, pd.DataFrame) or not nw.dependencies.is_into_dataframe(X):
        frame = pd.DataFrame(to_host(X) if is_array_api_obj(X) else X)
        columns = [column for _, column in frame.items()]
    else:
        columns = [pd.Series(column.to_numpy()) for column in nw.from_native(X).iter_columns()]
    return np.column_stack([_column_as_numbers(column.infer_objects()) for column in columns])


def _column_as_numbers(column: pd.Series) -> HostArray:
    """Times keep their order. A hash codes the rest, so that all folds agree with no fitting."""
    if column.dtype.kind not in "biuf":
        column = column.astype(object).where(column.notna(), None)
        kind = pd.api.types.infer_dtype(column)
        if kind in ("date", "datetime"):
            column = (pd.to_datetime(column, utc=True) - EPOCH).dt.total_seconds()
        elif kind == "timedelta":
            column = pd.to_timedelta(column).dt.total_seconds()
        elif kind not in NUMBER_KINDS:
            codes = pd.util.hash_pandas_object(column.astype(str), index=False) % N_CODES
            column = codes.where(column.notna())
    return column.to_numpy(np.float64, na_value=np.nan)
