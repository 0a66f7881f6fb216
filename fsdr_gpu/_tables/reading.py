"""Reading the user's X: as which table, and with which of its columns categorical.

Text is always categorical. So this also warns about measurements that were read as text by
mistake, as happens when one cell of a CSV file holds "?".
"""

import numbers
import re
import sys
from typing import Any

import narwhals as nw
import numpy as np
import scipy.sparse
from narwhals.dependencies import (
    get_pyarrow,
    is_into_series,
    is_pandas_dataframe,
    is_polars_dataframe,
)

from fsdr_gpu._array.devices import HostArray, arange, as_scalar, dtype_kind, refuse_device_sparse
from fsdr_gpu._tables.arrays import ArrayTable
from fsdr_gpu._tables.frames import ArrowTable, FrameTable, PolarsTable
from fsdr_gpu._tables.levels import is_missing
from fsdr_gpu._tables.pandas import PandasTable
from fsdr_gpu._tables.sparse import SparseTable
from fsdr_gpu._tables.table import Table, TextColumn

# These attributes mark a table with a dtype per column. NumPy would cast them to one dtype.
TABLE_ATTRIBUTES = ("__arrow_c_stream__", "__dataframe__", "columns", "column_names", "schema")

NUMBER = re.compile(r"^\s*[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?\s*$")
# Zip codes and ids have leading zeros, or more digits than a count would.
CODE = re.compile(r"0\d+|\d{9,}")
PLACEHOLDER = re.compile(
    r"[\W_]*(n[./]?a|n[./]?d|n|nan|nil|null|none|missing|unk|unknown|not available)?[\W_]*",
    re.IGNORECASE,
)
# This many rows are enough to tell that most columns of words are not measurements.
FIRST_ROWS = 200
# A measurement has at most this many different cells that are not numbers.
MOST_ODD_VALUES = 5
# With this many different fractions, a column is a measurement whatever its odd cells say.
LEAST_FRACTIONS = 10
# In a column of whole numbers, words that fill more than this share of the rows are levels, as in
# "2", "4" and "more". Rarer words are strays, such as a second header or a row of totals.
MOST_STRAY_SHARE = 0.02
MOST_NAMED_COLUMNS = 10


def has_columns(data: Any) -> bool:
    """Whether `data` is a table of separately typed columns, from any library."""
    # Attributes are looked up on the type, because reading one may run a lazy table's query.
    if hasattr(type(data), "dtype"):  # one dtype, as in xarray's DataArray
        return False
    own = getattr(data, "__dict__", ())
    return any(hasattr(type(data), name) or name in own for name in TABLE_ATTRIBUTES)


def is_dask(data: Any) -> bool:
    """Whether `data` is a Dask collection. An xarray object is one only if its data is lazy."""
    dask = sys.modules.get("dask") if hasattr(type(data), "__dask_graph__") else None
    return dask is not None and dask.is_dask_collection(data)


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
    if is_polars_dataframe(X):
        return PolarsTable(X)
    if (pa := get_pyarrow()) and isinstance(X, pa.Table | pa.RecordBatch):
        return ArrowTable(X)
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
    if has_columns(X):
        msg = (
            f"{name} is a {type(X).__name__}, which cannot be returned in its own type. Convert it "
            "to a pandas or Polars frame or a PyArrow table, for example with its to_pandas method "
            f"or pyarrow.table({name})."
        )
        raise TypeError(msg)
    return ArrayTable(X, name)


def categorical_mask(features: Any, table: Table) -> HostArray:
    """Which columns `categorical_features` selects, by name, position or mask."""
    mask = np.zeros(table.n_columns, dtype=bool)
    if features is None:
        return mask
    if isinstance(features, str) and features == "auto":
        _refuse_column_named_auto(table)
        return mask
    chosen = features.tolist() if hasattr(features, "tolist") else features
    chosen = [chosen] if isinstance(chosen, str) or not np.iterable(chosen) else chosen
    chosen = list(map(as_scalar, chosen))
    if chosen and len(table.row_shape) > 1:
        return _mask_of_cells(np.array(chosen), table)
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


def _refuse_column_named_auto(table: Table) -> None:
    """Raise if X has a numeric column named "auto", since the user could mean that column."""
    if table.names is None or "auto" not in map(str, table.names):
        return
    blocks = table.take(arange(min(table.n_rows, 100), table.work_device)).blocks()
    columns = [
        block.cells[:, place]
        for block in blocks
        for place, position in enumerate(block.positions)
        if str(table.names[position]) == "auto"
    ]
    # Text is categorical either way, and pandas 2 holds it in a block of objects.
    if any(dtype_kind(cells) != "O" or str not in map(type, cells) for cells in columns):
        msg = (
            'categorical_features="auto" is ambiguous, because X has a column named "auto". Pass '
            '["auto"] to make that column categorical, or None to go by the dtypes alone.'
        )
        raise ValueError(msg)


def _mask_of_cells(chosen: HostArray, table: Table) -> HostArray:
    """The mask for rows that have several axes, where a position would be ambiguous."""
    if chosen.dtype != bool or chosen.shape not in (table.row_shape, (table.n_columns,)):
        msg = (
            f"Each row of X has the shape {table.row_shape}, so categorical_features must be a "
            f"boolean mask of that shape, not {chosen.dtype} values of the shape {chosen.shape}."
        )
        raise ValueError(msg)
    return chosen.ravel()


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


def text_warnings(table: Table, is_categorical: HostArray, *, names_rows: bool = True) -> list[str]:
    """One warning for all columns that hold a measurement as text, or none.

    `names_rows=False` leaves out the row numbers, for a table that is only a part of the input.
    """
    positions: list[int] = []
    cells: set[str] = set()
    rows: set[int] = set()
    for position, column in table.text_columns(~is_categorical):
        if (odd := _odd_cells(column)) is not None:
            positions.append(position)
            cells.update(odd)
            rows.update(_rows_holding(column, odd) if names_rows else ())
    if not positions:
        return []
    names = ", ".join(map(table.describe_column, positions[:MOST_NAMED_COLUMNS]))
    if len(positions) > MOST_NAMED_COLUMNS:
        names += f" and {len(positions) - MOST_NAMED_COLUMNS} more"
    subject = f"Column {names} holds" if len(positions) == 1 else f"Columns {names} hold"
    where = f" in {len(rows):,} row(s), first in row {min(rows)}" if rows else ""
    cause = f", because of the cells {sorted(cells)}{where}" if cells else ""
    if not cells:
        remedy = "Convert them to a numeric dtype"
    elif rows == {0} and not all(map(PLACEHOLDER.fullmatch, cells)):
        remedy = "If that is a second header, skip it, as with pandas.read_csv(..., skiprows=[1])"
    else:
        remedy = f"Read those as missing, as with pandas.read_csv(..., na_values={sorted(cells)})"
    return [
        f"{subject} numbers as text{cause}. New rows copy text and do not interpolate it. "
        f"{remedy}. If the numbers are codes, name the column in categorical_features."
    ]


def _odd_cells(column: TextColumn) -> set[str] | None:
    """The cells of a measurement that are not numbers. None if the column is something else."""
    if isinstance(column, np.ndarray) and column.dtype.kind == "O" and not _has_text(column):
        return None
    values, odd = _numbers_and_others(column[:FIRST_ROWS])
    if not _may_be_measurement(column[:FIRST_ROWS], values, odd):
        return None
    if len(column) > FIRST_ROWS:
        if not values:  # a column may start with a long run of missing cells
            values, odd = _numbers_and_others(column)
        else:
            odd |= _other_text(column)
    is_text = bool(odd) or (_has_fractions(values) and any(isinstance(v, str) for v in values))
    return odd if values and is_text and _may_be_measurement(column, values, odd) else None


def _rows_holding(column: TextColumn, texts: set[str]) -> list[int]:
    cells = _as_list(column) if texts else []
    return [row for row, cell in enumerate(cells) if isinstance(cell, str) and cell in texts]


def _has_text(objects: HostArray) -> bool:
    parts = objects[:FIRST_ROWS], objects[FIRST_ROWS:]
    return any(issubclass(kind, str) for part in parts for kind in set(map(type, part.tolist())))


def _may_be_measurement(column: TextColumn, values: set[Any], odd: set[Any]) -> bool:
    if len(odd) > MOST_ODD_VALUES or not all(isinstance(cell, str) for cell in odd):
        return False
    if _has_fractions(values):
        return True
    if any(isinstance(value, str) and CODE.fullmatch(value) for value in values):
        return False
    words = {cell for cell in odd if not PLACEHOLDER.fullmatch(cell)}
    return len(_rows_holding(column, words)) <= MOST_STRAY_SHARE * len(column)


def _has_fractions(values: set[Any]) -> bool:
    return sum("." in str(value) for value in values) >= LEAST_FRACTIONS


def _numbers_and_others(column: TextColumn) -> tuple[set[Any], set[Any]]:
    """The distinct cells that are numbers or spell one, and the others that are not missing."""
    values: set[Any] = set()
    others: set[Any] = set()
    for cell in _as_list(column):
        if isinstance(cell, str):
            if cell not in others:
                (values if NUMBER.match(cell) else others).add(cell)
        elif not is_missing(cell):
            if not isinstance(cell, numbers.Real):
                return set(), {type(cell)}
            values.add(cell)
        if len(others) > MOST_ODD_VALUES:
            break
    return values, others


def _other_text(column: TextColumn) -> set[str]:
    """The distinct text that spells no number, found with the library's own string functions.

    Cells of digits alone, as most ids are, are removed first: that is faster than the pattern.
    """
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "SU":
            column = column[~np.strings.isdigit(column)]
        rest = {cell for cell in _as_list(column) if isinstance(cell, str) and not cell.isdigit()}
        return {cell for cell in rest if not NUMBER.match(cell)}
    if column.implementation.is_pyarrow():
        import pyarrow.compute as pc

        cells = column.to_native()
        column = nw.from_native(
            cells.filter(pc.invert(pc.ascii_is_decimal(cells))), series_only=True
        )
    column = column.drop_nulls()
    others = column.filter(~column.str.contains(NUMBER.pattern)).unique()
    return set(others.head(MOST_ODD_VALUES + 1).to_list())


def _as_list(column: TextColumn) -> list[Any]:
    if not isinstance(column, np.ndarray):
        return column.to_list()
    return (np.strings.decode(column, "latin-1") if column.dtype.kind == "S" else column).tolist()
