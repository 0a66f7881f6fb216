"""From what the user passed to a table, and to the columns that are categorical by request."""

import numbers
from typing import Any

import narwhals as nw
import numpy as np
import scipy.sparse
from narwhals.dependencies import is_into_series, is_pandas_dataframe

from fsdr_gpu._backend.devices import HostArray, as_scalar, refuse_device_sparse
from fsdr_gpu._containers.arrays import ArrayTable
from fsdr_gpu._containers.frames import FrameTable
from fsdr_gpu._containers.pandas_frames import PandasTable
from fsdr_gpu._containers.sparse import SparseTable
from fsdr_gpu._containers.table import Table


def is_dask(data: Any) -> bool:
    """Whether `data` is a Dask collection, by the protocol that they all follow."""
    return hasattr(type(data), "__dask_graph__")


def refuse_dask(X: Any, function: str) -> None:
    """Raise if `X` is lazy, for a function that needs it in memory."""
    if is_dask(X):
        msg = f"{function} needs data in memory. Compute X and y, or a random sample of them."
        raise TypeError(msg)


def read_table(X: Any, name: str = "X") -> Table:
    """Wrap `X` without copying it."""
    if isinstance(X, np.ndarray | list | tuple):
        return ArrayTable(X, name)
    if scipy.sparse.issparse(X):
        return SparseTable(X)
    if is_pandas_dataframe(X):
        return PandasTable(X)
    refuse_device_sparse(X, name)
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return FrameTable(frame)
    if isinstance(frame, nw.LazyFrame):
        msg = f"{name} is a lazy {type(X).__name__}. Collect it first, or pass Dask collections."
        raise TypeError(msg)
    if is_into_series(X):
        msg = f"{name} is a single column. Make it a table with {name}.to_frame()."
        raise ValueError(msg)
    return ArrayTable(X, name)


def categorical_mask(features: Any, table: Table) -> HostArray:
    """Which columns `categorical_features` selects, by name, position or mask."""
    mask = np.zeros(table.n_columns, dtype=bool)
    if features is None:
        return mask
    chosen = features.tolist() if hasattr(features, "tolist") else features
    chosen = [chosen] if isinstance(chosen, str) or not np.iterable(chosen) else chosen
    chosen = list(map(as_scalar, chosen))
    if chosen and all(isinstance(item, bool | np.bool) for item in chosen):
        if len(chosen) != table.n_columns:
            msg = (
                f"categorical_features is a mask of {len(chosen)} values, but X has "
                f"{table.n_columns} columns. Give one value per column."
            )
            raise ValueError(msg)
        return np.array(chosen)
    for item in chosen:
        mask[_positions(item, table)] = True
    return mask


def _positions(item: Any, table: Table) -> list[int]:
    if isinstance(item, numbers.Integral) and not isinstance(item, bool):
        if -table.n_columns <= int(item) < table.n_columns:
            return [int(item)]
        msg = (
            f"categorical_features has the position {item}, but X has {table.n_columns} columns. "
            f"Integers are positions, from 0 to {table.n_columns - 1}."
        )
    elif table.names is None:
        msg = f"categorical_features has {item!r}, but X has no column names. Give positions."
    elif found := [position for position, name in enumerate(table.names) if name == item]:
        return found
    else:
        msg = f"categorical_features has the unknown name {item!r}. X has {list(table.names)}."
    raise ValueError(msg)
