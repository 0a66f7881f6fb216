"""y in every form that users hold it: its classes, their rows, and the way back."""

import numbers
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any

import narwhals as nw
import numpy as np
import scipy.sparse
from array_api_compat import is_array_api_obj
from narwhals.dependencies import (
    get_pandas,
    get_pyarrow,
    is_into_dataframe,
    is_into_series,
    is_pandas_like_dataframe,
    is_pandas_like_series,
)

from fsdr_gpu._array.devices import (
    Array,
    active_device,
    dtype_kind,
    is_cudf,
    move,
    namespace,
    refuse_device_sparse,
    signed_view,
    to_host,
)
from fsdr_gpu._array.fusion import fused
from fsdr_gpu._array.indexing import concat, fetch, flatnonzero, put, stable_order, take
from fsdr_gpu._notices import warn
from fsdr_gpu._tables.arrays import ArrayTable
from fsdr_gpu._tables.levels import is_missing
from fsdr_gpu._tables.pandas import PandasTable
from fsdr_gpu._tables.reading import has_columns, is_dask, read_table
from fsdr_gpu._tables.table import Repeats


class Classes:
    """The classes of y: how many rows each has, and which rows those are.

    `codes` has one value per row, equal within a class. Either the codes are the labels, or
    `labels_at` looks up the labels of a list of rows. Labels that are looked up may be missing.

    Imbalanced data has one large class. It is guessed from three rows and set aside by a single
    comparison. Only the other rows are sorted, and only if they hold more than one class.
    """

    def __init__(self, codes: Array, labels_at: Callable[[list[int]], Any] | None = None) -> None:
        self._codes, n_rows = codes, codes.shape[0]
        probed = n_rows // 4, n_rows // 2, 3 * n_rows // 4
        probes = [codes[row : row + 1] for row in probed]
        self._others = flatnonzero(_differs_from_guess(*map(signed_view, [codes, *probes])))
        other_codes, n_others = take(codes, self._others), self._others.shape[0]

        # One wait fetches the probes and the first other row, and says if all others are like it.
        head = slice(0, min(n_others, 1))
        are_mixed = namespace(codes).any(other_codes != other_codes[head])[None]
        fetched = fetch(*probes, are_mixed, other_codes[head], self._others[head])
        (one,), (two,), (three,), (must_sort,), found, first_rows = map(np.ndarray.tolist, fetched)

        # Each other class has a start in `_others`, a code that was `found`, and a first row.
        starts = [0] * len(found)
        if must_sort:
            order = stable_order(signed_view(other_codes))
            self._others, ordered = take(self._others, order), take(other_codes, order)
            later = flatnonzero(ordered[1:] != ordered[:-1]) + 1
            at = concat([namespace(later).zeros_like(later[:1]), later])
            fetched = fetch(at, take(ordered, at), take(self._others, at))
            starts, found, first_rows = map(np.ndarray.tolist, fetched)

        self._large_code, large_row = (one, probed[0]) if one == two else (three, probed[2])
        self._large, *others = (
            labels_at([large_row, *first_rows]) if labels_at else [self._large_code, *found]
        )
        self._first_rows = dict(zip(others, first_rows, strict=True))
        self._spans = dict(zip(others, pairwise([*starts, n_others]), strict=True))
        counts = {label: stop - start for label, (start, stop) in self._spans.items()}
        counts[self._large] = n_rows - n_others
        for label, count in counts.items():
            if labels_at and is_missing(label):
                raise MissingLabelsError(count, self.first_row(label))
        self.counts = sorted_counts(counts)

    def rows(self, label: Hashable) -> Array:
        """The rows of a class, ascending."""
        if label in self._spans:
            return self._others[slice(*self._spans[label])]
        with active_device(self._codes):
            return flatnonzero(self._codes == self._large_code)

    def first_row(self, label: Hashable) -> int:
        """The first row of a class."""
        return self._first_rows[label] if label in self._spans else int(self.rows(label)[0])

    def numbered(self) -> Array:
        """Each row's class, as its place among the sorted labels."""
        xp, places = namespace(self._others), {label: n for n, label in enumerate(self.counts)}
        other_places = np.array([places[label] for label in self._spans], np.int64)
        sizes = [self.counts[label] for label in self._spans]
        with active_device(self._codes):
            numbered = xp.full_like(signed_view(self._codes), places[self._large], dtype=xp.int64)
            put(numbered, self._others, move(other_places.repeat(sizes), numbered))
        return numbered


@fused
def _differs_from_guess(codes: Array, one: Array, two: Array, three: Array) -> Array:
    """Which codes differ from the value that two of three probes share, or else from the third."""
    return codes != namespace(codes).where(one == two, one, three)


def sorted_counts(counts: dict[Any, int]) -> dict[Hashable, int]:
    """`counts` in order of label, after checking that the labels can be classes."""
    for label in counts:
        is_fractional = isinstance(label, numbers.Real) and not isinstance(label, numbers.Integral)
        if is_fractional and not float(label).is_integer():
            msg = (
                f"Unknown label type: continuous. y holds {label!r}, but oversampling needs "
                "classes. Use whole numbers or strings as labels."
            )
            raise ValueError(msg)
    try:
        return dict(sorted(counts.items()))
    except TypeError as error:
        kinds = ", ".join(sorted({type(label).__name__ for label in counts}))
        msg = f"y mixes labels of types that cannot be ordered ({kinds}). Convert them to one type."
        raise TypeError(msg) from error


class MissingLabelsError(ValueError):
    """Some rows have no label. The arguments are their number, and the first of them."""

    def __str__(self) -> str:
        n_rows, first_row = self.args
        return (
            f"y has missing labels in {n_rows:,} row(s), first in row {first_row} (counting from "
            "0). Drop those rows from X and y, or give them a class of their own."
        )


@dataclass
class Targets:
    """The user's y, held as a table: of one column, or of one column per class if it is one-hot."""

    table: Any
    restore: Callable[[Any], Any] | None  # turns `table.native()` back into the user's type

    @classmethod
    def read(cls, y: Any) -> "Targets":
        """Wrap `y` without copying it."""
        refuse_absent_labels(y)
        refuse_device_sparse(y, "y")
        if scipy.sparse.issparse(y):
            msg = "y is sparse. Pass y.toarray()."
            raise TypeError(msg)
        if is_dask(y):
            msg = "y is a Dask collection but X is not. Compute y, or pass both as collections."
            raise TypeError(msg)
        as_table, restore = _as_table(y)
        table = read_table(as_table, "y")
        if len(table.row_shape) > 1:
            msg = f"y has the shape {table.n_rows, *table.row_shape}. Pass one class per row."
            raise ValueError(msg)
        return cls(table, restore)

    def classes(self) -> Classes:
        """Count the classes and find their rows."""
        with active_device(self.table.work_device):  # y may be on another GPU than X
            return Classes(*self._codes())

    def _codes(self) -> tuple[Array, Callable[[list[int]], Any] | None]:
        """The arguments of `Classes`."""
        table = self.table
        if table.n_columns != 1:
            matrix = table.cells if isinstance(table, ArrayTable) else table.frame.to_numpy()
            return _one_hot_classes(matrix), None
        # Plain numbers and text can be compared as they are, unless some are missing.
        for block in table.blocks():
            xp, kind = namespace(block.cells), dtype_kind(block.cells)
            missing = xp.isnan(block.cells) if kind == "f" else None
            masks = (mask for mask in (block.missing, missing) if mask is not None)
            if kind in "biufSU" and not any(map(xp.any, masks)):
                return block.cells[:, 0], None
        if not isinstance(first := self._labels_at([0])[0], Hashable):
            msg = (
                f"y holds a {type(first).__name__} in row 0. Multilabel targets are not supported. "
                "Pass one class per row."
            )
            raise ValueError(msg)
        if isinstance(table, PandasTable):  # faster than `codes`, which also sorts the levels
            return table.frame.iloc[:, 0].factorize()[0], self._labels_at
        return table.codes(np.array([True]))[:, 0], self._labels_at

    def take(self, rows: Array) -> "Targets":
        """A copy of the given rows."""
        return Targets(self.table.take(rows), self.restore)

    def extended(self, repeats: Sequence[tuple["Targets", int]]) -> "Targets":
        """These labels, followed by `count` copies of each (one row of y, count) in `repeats`."""
        additions = [Repeats(label.table, count) for label, count in repeats]
        with active_device(self.table.work_device):  # y may be on another GPU than X
            return Targets(self.table.extended(additions), self.restore)

    def native(self) -> Any:
        """The labels in the user's own type."""
        y = self.table.native()
        return y if self.restore is None else self.restore(y)

    def _labels_at(self, rows: list[int]) -> list[Any]:
        table = self.table.take(np.array(rows))
        if isinstance(table, ArrayTable):
            return list(to_host(table.cells)[:, 0])
        column = table.frame.iloc[:, 0] if isinstance(table, PandasTable) else table.frame[:, 0]
        return column.to_list()


def refuse_reordered_index(X: Any, y: Any, name: str = "y") -> None:
    """Raise or warn if pairing the rows by index would differ from pairing them by position."""
    for text in index_warnings(X, y, name):
        warn(text)


def index_warnings(X: Any, y: Any, name: str = "y") -> list[str]:
    """Raise if X and y have the same index labels in different orders, or return a warning.

    It is only a warning if either index is the default 0, 1, 2, ... A pipeline step that makes a
    frame from an array gives it that index and moves no row, so pairing by position is right.
    """
    if isinstance(y, np.ndarray) or not (
        is_pandas_like_dataframe(X) and (is_pandas_like_series(y) or is_pandas_like_dataframe(y))
    ):
        return []
    if is_cudf(X) == is_cudf(y) and X.index.equals(y.index):
        return []
    ours, theirs = (part.index.to_pandas() if is_cudf(part) else part.index for part in (X, y))
    if ours.equals(theirs) or not (ours.isin(theirs).all() and theirs.isin(ours).all()):
        return []
    default = get_pandas().RangeIndex(len(ours))
    if not any(index.name is None and index.equals(default) for index in (ours, theirs)):
        raise reordered_index(name)
    return [
        f"The index of {name} holds the same labels as that of X, in another order. One of them is "
        f"a default index, so rows are paired by position. If that is right, pass "
        f"{name}.to_numpy() to silence this; to pair them by label, pass {name}.loc[X.index]."
    ]


def reordered_index(name: str = "y") -> ValueError:
    """The error for an index that has the labels of X's in another order."""
    return ValueError(
        f"The index of {name} holds the same labels as that of X, in another order. To pair rows "
        f"by label, pass {name}.loc[X.index]; to pair them by position, pass {name}.to_numpy()."
    )


def refuse_absent_labels(y: Any) -> None:
    """Raise if `y` is None, or names a column instead of holding its labels."""
    if y is None:
        msg = "A sampler requires y to be passed, but the target y is None."
        raise ValueError(msg)
    if np.isscalar(y):
        msg = (
            f"y must hold a label for each row, but it is {y!r}. If that names a column, pass the "
            f"column as y and leave it out of X. With pandas or Dask: X.drop(columns={y!r}), "
            f"X[{y!r}]."
        )
        raise ValueError(msg)


def _as_table(y: Any) -> tuple[Any, Callable[[Any], Any] | None]:
    """A vector as a table of one column, and the function that turns it back.

    The function is pickled with a sampler, so it must not be a lambda or refer to the data.
    """
    if is_array_api_obj(y):
        return (y[:, None], itemgetter(np.s_[:, 0])) if y.ndim == 1 else (y, None)
    if isinstance(y, list | tuple | range):
        is_nested = len(y) > 0 and isinstance(y[0], list | tuple | np.ndarray)
        return (y, None) if is_nested else (np.fromiter(y, object, len(y))[:, None], _to_list)
    if is_pandas_like_series(y):
        return y.to_frame(0), partial(_to_pandas_series, y.name)
    if (pd := get_pandas()) and isinstance(y, pd.Index | pd.api.extensions.ExtensionArray):
        frame = pd.Series(y, dtype=y.dtype).to_frame(0)
        return frame, partial(_to_index, y.name) if isinstance(y, pd.Index) else _to_pandas_array
    if (pa := get_pyarrow()) and isinstance(y, pa.Array):
        return pa.table({"y": y}), _to_arrow_array
    if is_into_series(y):
        return nw.from_native(y, series_only=True).to_frame().to_native(), _to_series
    return (y, None) if is_into_dataframe(y) or has_columns(y) else _as_table(np.asarray(y))


def _to_list(table: Array) -> list[Any]:
    return table[:, 0].tolist()


def _to_pandas_series(name: Hashable, frame: Any) -> Any:
    return frame.iloc[:, 0].rename(name)


def _to_index(name: Hashable, frame: Any) -> Any:
    return get_pandas().Index(frame.iloc[:, 0]).rename(name)


def _to_pandas_array(frame: Any) -> Any:
    return frame.iloc[:, 0].array


def _to_arrow_array(table: Any) -> Any:
    return table[0].combine_chunks()


def _to_series(frame: Any) -> Any:
    return next(nw.from_native(frame).iter_columns()).to_native()


def _one_hot_classes(y: Array) -> Array:
    """The column of each row's 1. Raises unless `y` is one-hot."""
    xp = namespace(y)
    is_set, is_clear = y == xp.ones_like(y[:1, :1]), y == xp.zeros_like(y[:1, :1])
    n_set = xp.count_nonzero(is_set, axis=1)
    if not xp.all(is_set | is_clear) or xp.any(n_set > 1):
        msg = (
            f"y has {y.shape[1]} columns but is not one-hot. Multilabel and multioutput targets "
            "are not supported. Pass one class per row."
        )
        raise ValueError(msg)
    # get_dummies gives a row of zeros for a missing label, and for the level that it drops.
    if (rows := flatnonzero(n_set == 0)).shape[0]:
        msg = (
            f"y is not one-hot: {rows.shape[0]:,} row(s) have no class, first row "
            f"{int(rows[0])}. Drop those rows from X and y, or give their class a column."
        )
        raise ValueError(msg)
    return xp.argmax(xp.astype(is_set, xp.int8), axis=1)
