"""A sampler's input and output as float matrices on the host, with one coding of their levels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from fsdr_gpu._backend.budgets import AUDITED_CELLS
from fsdr_gpu._backend.devices import HostArray
from fsdr_gpu.evaluation._host import as_floats, host_columns, kind_of

FEWEST_SAMPLED_ROWS = 2000


@dataclass(frozen=True)
class Coding:
    """What the numbers in each column stand for."""

    names: pd.Index
    kinds: HostArray  # as `kind_of` names them
    levels: dict[int, pd.Index]  # by position, for the columns whose numbers are codes

    def name(self, position: int) -> str:
        """The column as a sentence should name it."""
        return show(self.names[position])

    def decode(self, position: int, value: float) -> Any:
        """A cell as the user knows it."""
        kind = self.kinds[position]
        if np.isnan(value) or kind == "number":
            return float(value)
        if kind == "level":
            return self.levels[position][[int(value)]].tolist()[0]
        return pd.Timestamp(value, unit="s") if kind == "time" else pd.Timedelta(seconds=value)


@dataclass(frozen=True)
class Cells:
    """A table as a dense or CSR matrix, with NaN in missing cells."""

    matrix: Any

    def sample(self, rows: HostArray) -> Any:
        """These rows as a CSR matrix, or a repeatable random sample of them if they are many."""
        n_sampled = max(self._rows_per_piece(), FEWEST_SAMPLED_ROWS)
        if len(rows) > n_sampled:
            rows = np.sort(np.random.default_rng(0).choice(rows, n_sampled, replace=False))
        return self._sparse(rows)

    def hashes(self) -> HostArray:
        """One 64-bit number per row, the same for equal rows."""
        step, found = self._rows_per_piece(), []
        for start in range(0, self.matrix.shape[0], step):
            piece = self._sparse(slice(start, start + step))
            # NaN has many bit patterns.
            values = pd.util.hash_array(np.where(np.isnan(piece.data), np.nan, piece.data))
            totals = pd.util.hash_array(values + piece.indices.astype(np.uint64)).cumsum()
            found.append(np.diff(np.append(np.uint64(0), totals)[piece.indptr]))
        return np.concatenate(found)

    def _rows_per_piece(self) -> int:
        # The size of a sparse matrix is its number of stored cells.
        return max(AUDITED_CELLS * self.matrix.shape[0] // max(self.matrix.size, 1), 1)

    def _sparse(self, rows: Any) -> Any:
        """Every container takes this one form, in which no stored cell is zero."""
        piece = scipy.sparse.csr_array(self.matrix[rows], dtype=np.float64, copy=True)
        piece.sum_duplicates()
        piece.eliminate_zeros()
        return piece


def show(value: Any) -> str:
    """A cell as a sentence should quote it."""
    if isinstance(value, float):
        return f"{value:g}"
    return f"'{value}'" if isinstance(value, str) else str(value)


def read_cells(before: Any, after: Any, names: pd.Index) -> tuple[Cells, Cells, Coding]:
    """Two tables with the same columns. A sparse one stays sparse."""
    coding = Coding(names, np.full(len(names), "number", dtype=object), {})
    if scipy.sparse.issparse(before) or scipy.sparse.issparse(after):
        return Cells(_as_sparse(before)), Cells(_as_sparse(after)), coding
    pairs = list(zip(host_columns(before), host_columns(after), strict=True))
    n_before, n_after = map(len, pairs[0])
    matrix = np.empty((n_before + n_after, len(names)), order="F")
    for position, pair in enumerate(pairs):
        is_category = isinstance(pair[0].dtype, pd.CategoricalDtype)
        kind = coding.kinds[position] = "level" if is_category else kind_of(pair[0])
        if kind == "level":
            matrix[:, position], coding.levels[position] = _codes(pair)
        else:
            matrix[:, position] = np.concatenate([as_floats(column, kind) for column in pair])
    return Cells(matrix[:n_before]), Cells(matrix[n_before:]), coding


def _as_sparse(X: Any) -> Any:
    return scipy.sparse.csr_array(X if scipy.sparse.issparse(X) else np.asarray(X, np.float64))


def _codes(pair: tuple[pd.Series, pd.Series]) -> tuple[HostArray, pd.Index]:
    joined = pd.concat([column.astype(object) for column in pair], ignore_index=True)
    try:
        codes, levels = joined.factorize()
    except TypeError:  # cells such as lists have no hash
        codes, levels = joined.map(repr, na_action="ignore").factorize()
    return np.where(codes < 0, np.nan, codes), levels
