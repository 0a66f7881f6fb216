"""The default classifier of `compare`: a random forest that takes any table a sampler does."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import scipy.sparse
from array_api_compat import is_array_api_obj
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

from fsdr_gpu._backend.devices import HostArray, to_host

# The forest works in float32, which holds whole numbers exactly up to here.
N_CODES = 2**24
NUMBER_KINDS = ("boolean", "decimal", "floating", "integer", "mixed-integer-float")


def default_forest() -> Pipeline:
    """A fresh, unseeded forest."""
    return make_pipeline(FunctionTransformer(_as_numbers), RandomForestClassifier())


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
    if column.dtype.kind in "mM":
        zero = pd.Timestamp(0, tz=column.dt.tz) if column.dtype.kind == "M" else pd.Timedelta(0)
        column = (column - zero).dt.total_seconds()
    elif column.dtype.kind not in "biuf":
        column = column.astype(object)
        if pd.api.types.infer_dtype(column) not in NUMBER_KINDS:
            codes = pd.util.hash_pandas_object(column.astype(str), index=False) % N_CODES
            column = codes.where(column.notna())
    return column.to_numpy(np.float64, na_value=np.nan)
