"""Picking and joining rows of X, y, weights and fit parameters, each in its own container."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import narwhals as nw
import numpy as np
import scipy.sparse
from array_api_compat import is_array_api_obj
from narwhals import dependencies as libraries

from fsdr_gpu._array.devices import Array, HostArray, active_device, move, namespace, to_host
from fsdr_gpu._array.indexing import concat, take
from fsdr_gpu._tables.labels import Targets, refuse_reordered_index
from fsdr_gpu._tables.reading import is_dask, read_table

# These fit parameters are about validation rows or about columns, even if they are as long as X.
NOT_PER_ROW = re.compile(r"eval_.*|.*_eval_set|.*_val|feature_.*|.*_features?|.*_init|classes")


@dataclass(frozen=True)
class Rows:
    """X and y as the user holds them, with their weights and other per-row fit parameters."""

    X: Any
    y: Any
    weights: Array | None = None
    params: dict[str, Any] = field(default_factory=dict)
    positions: HostArray | None = None  # in the input, if these rows were taken from it

    @classmethod
    def gather(cls, X: Any, y: Any, weights: Any, fit_params: dict[str, Any]) -> "Rows":
        """Pair X and y with the weights, and with each fit parameter that has one entry per row."""
        # The length of a Dask table is unknown, so only a Dask parameter counts as one per row.
        may_be_per_row = any(map(is_dask, fit_params.values())) if is_dask(X) else bool(fit_params)
        if weights is None and not may_be_per_row:
            return cls(X, y)
        n_rows = cls(X, y).n_rows
        per_row = {
            name: values
            for name, values in fit_params.items()
            if not NOT_PER_ROW.fullmatch(name.rpartition("__")[2]) and count_rows(values) == n_rows
        }
        for name, values in {"sample_weight": weights, **per_row}.items():
            refuse_reordered_index(X, values, name)
        if weights is not None:
            weights = as_array(weights)
            if (shape := tuple(weights.shape)) != (n_rows,):
                msg = f"sample_weight has the shape {shape}, but X has {n_rows} rows."
                raise ValueError(msg)
        return cls(X, y, weights, per_row)

    @property
    def n_rows(self) -> int:
        """The length of X, which must be in memory."""
        if is_dask(self.X):
            msg = (
                "Weights, other per-row fit parameters and early stopping need X in memory. "
                "Compute X and y, or do without them."
            )
            raise TypeError(msg)
        if (n_rows := count_rows(self.X)) is None:
            msg = f"X must be a table held in memory, not a {type(self.X).__name__}."
            raise TypeError(msg)
        return n_rows

    def class_codes(self) -> HostArray:
        """Each row's class, as its place among the sorted labels."""
        # X and y are checked here, while their index and row numbers are still the user's.
        targets = Targets.read(self.y)
        refuse_reordered_index(self.X, self.y)
        if targets.table.n_rows != self.n_rows:
            msg = f"X has {self.n_rows} rows, but y has {targets.table.n_rows}."
            raise ValueError(msg)
        return to_host(targets.classes().numbered())

    def take(self, rows: HostArray) -> "Rows":
        """The given rows."""
        taken = self.with_anchors(take_rows(self.X, rows), take_rows(self.y, rows), rows)
        return replace(taken, positions=rows if self.positions is None else self.positions[rows])

    def with_anchors(self, X: Any, y: Any, anchors: Array) -> "Rows":
        """Another X and y, whose row i gets the weight and parameters of row `anchors[i]` here."""
        weights = None if self.weights is None else take_rows(self.weights, anchors)
        params = {name: take_rows(values, anchors) for name, values in self.params.items()}
        return Rows(X, y, weights, params)

    def followed_by(self, other: "Rows") -> "Rows":
        """These rows, then those of `other`."""
        weights = None if self.weights is None else join_rows(self.weights, other.weights)
        params = {name: join_rows(ours, other.params[name]) for name, ours in self.params.items()}
        return Rows(join_rows(self.X, other.X), join_rows(self.y, other.y), weights, params)

    def without_zero_weights(self) -> tuple["Rows", "Rows | None"]:
        """The rows that have weight, and an example row of each class whose weights are all 0.

        Given that example, an estimator still lists the class in `classes_`, as ensembles expect.
        """
        if self.weights is None:
            return self, None
        xp = namespace(self.weights)
        with active_device(self.weights):
            has_weight = xp.astype(self.weights, xp.bool)
            if xp.all(has_weight):
                return self, None
        kept = np.flatnonzero(to_host(has_weight))
        if not len(kept):
            msg = "Every sample_weight is zero. At least one row must have weight."
            raise ValueError(msg)
        codes = self.class_codes()
        classes, first_rows = np.unique(codes, return_index=True)
        examples = first_rows[~np.isin(classes, codes[kept])]
        return self.take(kept), self.take(examples) if len(examples) else None

    def is_bootstrap(self) -> bool:
        """Whether the weights could say how often a bootstrap sample drew each row."""
        if self.weights is None:
            return False
        weights = host_array(self.weights)
        return _are_counts(weights) and bool(weights.sum() <= len(weights))

    def repeated_by_weight(self, reason: str) -> "Rows":
        """Each row as many times as its weight, now with a weight of 1.

        `reason` says why weights cannot be used, for the error if they are not whole numbers.
        """
        weights = host_array(self.weights)
        if not _are_counts(weights):
            msg = (
                f"{reason}, so sample_weight can only repeat rows, and must hold whole numbers "
                "of at least 0."
            )
            raise ValueError(msg)
        rows = self.take(np.arange(len(weights)).repeat(weights.astype(np.intp)))
        with active_device(rows.weights):
            return replace(rows, weights=namespace(rows.weights).ones_like(rows.weights))


def _are_counts(weights: HostArray) -> bool:
    weights = weights.astype(np.float64)
    return bool(np.all(np.isfinite(weights) & (weights >= 0) & (weights == weights.round())))


def as_array(values: Any) -> Array:
    """An array stays on its device. Anything else becomes a NumPy array."""
    if is_array_api_obj(values) and not is_dask(values):
        return values
    # cuDF's objects refuse np.asarray.
    if libraries.is_pandas_like_index(values):
        return values.to_numpy()
    if libraries.is_into_dataframe(values) or libraries.is_into_series(values):
        return nw.from_native(values, allow_series=True).to_numpy()
    return np.asarray(values)


def host_array(values: Any) -> HostArray:
    """An array of any library, a series or a list, as a NumPy array."""
    return to_host(as_array(values))


def count_rows(values: Any) -> int | None:
    """The length of the first axis. None for what has no rows, such as a number or a dict."""
    if isinstance(values, list | tuple | range):
        return len(values)
    if hasattr(values, "shape"):
        return values.shape[0] if len(values.shape) else None
    return count_rows(np.asarray(values)) if hasattr(values, "__array__") else None


def take_rows(values: Any, rows: Array) -> Any:
    """The given rows, in the same kind of container and with a fresh index."""
    if is_array_api_obj(values):
        with active_device(values):
            return take(values, move(rows, values))
    rows = to_host(rows)
    if scipy.sparse.issparse(values):
        return values.tocsr()[rows]
    if isinstance(values, list | tuple | range):
        return [values[row] for row in rows.tolist()]
    if _is_pandas(values):
        return values.take(rows).reset_index(drop=True)
    if libraries.is_into_dataframe(values) or _is_record_batch(values):
        return read_table(values).take(rows).native()
    if libraries.is_into_series(values):
        return nw.maybe_reset_index(nw.from_native(values, series_only=True)[rows]).to_native()
    return np.asarray(values)[rows]


def join_rows(first: Any, second: Any) -> Any:
    """The rows of `first`, then those of `second`, in the container of `first`."""
    if scipy.sparse.issparse(first):
        return scipy.sparse.vstack([first, second], format="csr")
    if isinstance(first, list):
        return [*first, *second]
    # pandas and PyArrow do without narwhals, which refuses repeated column names.
    if _is_pandas(first):
        return libraries.get_pandas().concat([first, second], ignore_index=True)
    if _is_record_batch(first):
        return libraries.get_pyarrow().concat_batches([first, second])
    if libraries.is_pyarrow_table(first):
        return libraries.get_pyarrow().concat_tables([first, second])
    if libraries.is_into_dataframe(first):
        joined = nw.concat([nw.from_native(first), nw.from_native(second)])
        return nw.maybe_reset_index(joined).to_native()
    if libraries.is_into_series(first):
        frames = (nw.from_native(part, series_only=True).alias("y") for part in (first, second))
        column = nw.concat([series.to_frame() for series in frames]).get_column("y")
        return nw.maybe_reset_index(column).to_native()
    first, second = as_array(first), as_array(second)
    if second.ndim > first.ndim:  # imbalanced-learn flattens a y of one column
        second = second[:, 0]
    with active_device(first):
        return concat([first, move(second, first)])


def _is_pandas(values: Any) -> bool:
    return libraries.is_pandas_dataframe(values) or libraries.is_pandas_series(values)


def _is_record_batch(values: Any) -> bool:
    """narwhals does not know PyArrow's batches, and NumPy would cast their columns to one dtype."""
    return (pa := libraries.get_pyarrow()) is not None and isinstance(values, pa.RecordBatch)
