"""The default classifier of `compare`: a random forest that takes any table a sampler does."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from fsdr_gpu._backend.devices import HostArray
from fsdr_gpu.evaluation._host import as_floats, host_columns, kind_of

# The forest works in float32, which holds whole numbers exactly up to here.
N_CODES = 2**24


def default_forest(X: Any) -> Pipeline:
    """A fresh, unseeded forest for tables like `X`."""
    # Centring keeps the digits of a column such as a timestamp, which float32 would lose.
    centre = StandardScaler(with_mean=not scipy.sparse.issparse(X), with_std=False)
    return make_pipeline(FunctionTransformer(_as_numbers), centre, RandomForestClassifier())


def _as_numbers(X: Any) -> Any:
    if scipy.sparse.issparse(X):
        return X
    return np.column_stack([_column_as_numbers(column) for column in host_columns(X)])


def _column_as_numbers(column: pd.Series) -> HostArray:
    """Times keep their order. A hash codes the rest, so that all folds agree with no fitting."""
    if (kind := kind_of(column)) != "level":
        return as_floats(column, kind)
    codes = pd.util.hash_pandas_object(column.astype(object).astype(str), index=False) % N_CODES
    return np.where(column.notna(), codes, np.nan)
