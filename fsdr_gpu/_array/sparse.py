"""A sparse matrix that takes the calls of a dense one, so the algorithm need not tell them apart.

All unstored cells of a column share one value, its fill. Subtracting the mean or marking zeros as
missing changes only the fill, so work and memory stay in proportion to the stored cells. Once each
row's cluster centre has been subtracted, the fill is a table with a row for each cluster.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from fsdr_gpu._array.locks import cached_property

Cells = NDArray[Any]
# If the average cell of a product sums more terms than this, SciPy is as fast and needs less room.
MAX_TERMS_PER_CELL = 2
# A column that more than this share of the rows store is quicker to multiply as a dense one.
WELL_FILLED_SHARE = 1 / 8


@dataclass(frozen=True)
class Pattern:
    """Which cells are stored, in CSR form, and which rows share a fill."""

    columns: Cells
    row_starts: Cells
    width: int
    groups: Cells | None = None  # each row's group, if every group has its own fill
    n_groups: int = 1

    @cached_property
    def rows(self) -> Cells:
        """The row of each stored cell."""
        return np.arange(len(self.row_starts) - 1).repeat(np.diff(self.row_starts))

    @cached_property
    def fill_places(self) -> Cells:
        """For each stored cell, the place of its group and column in the flattened fill."""
        if self.groups is None:
            return self.columns
        return (self.groups * self.width).repeat(np.diff(self.row_starts)) + self.columns

    @cached_property
    def n_unstored(self) -> Cells:
        """How many cells each value of the fill stands for."""
        n_stored = np.bincount(self.fill_places, minlength=self.n_groups * self.width)
        if self.groups is None:
            return len(self.row_starts) - 1 - n_stored
        sizes = np.bincount(self.groups, minlength=self.n_groups)
        return sizes[:, None] - n_stored.reshape(self.n_groups, -1)

    @cached_property
    def is_well_filled(self) -> Cells:
        """The columns that a dense product handles faster, such as those of the commonest words."""
        n_stored = np.bincount(self.columns, minlength=self.width)
        return n_stored > WELL_FILLED_SHARE * (len(self.row_starts) - 1)

    def in_groups(self, groups: Cells, n_groups: int) -> "Pattern":
        """This pattern with its rows in groups. Rows that are grouped already keep their groups."""
        return replace(self, groups=groups, n_groups=n_groups) if self.groups is None else self

    def holding(self, data: Cells) -> Any:
        """A SciPy matrix with `data` in these cells."""
        shape = (len(self.row_starts) - 1, self.width)
        return csr_array((data, self.columns, self.row_starts), shape=shape)


def sums_by(groups: Cells, values: Cells, n_groups: int) -> Cells:
    """The float64 sum of each group's values. The cast is for `bincount` of no values at all."""
    return np.bincount(groups, values, n_groups).astype(np.float64, copy=False)


def row_cells(row_starts: Cells, rows: Cells) -> tuple[Cells, Cells]:
    """For some rows of a CSR matrix: the positions of their cells, and where each row starts."""
    first = row_starts.take(rows)
    lengths = row_starts[1:].take(rows) - first
    starts = np.zeros(len(rows) + 1, np.intp)
    lengths.cumsum(out=starts[1:])
    positions = (first - starts[:-1]).repeat(lengths)
    positions += np.arange(len(positions))
    return positions, starts


class SparseRows(NDArrayOperatorsMixin):
    """The stored cells, `data`, and the `fill` that stands in all other cells.

    The other operands of an operation are scalars, vectors with a value per column, or sparse rows
    that store the same cells. Grouped rows take only such operations, and sums by row or by group.
    """

    ndim, device = 2, "cpu"

    def __init__(self, data: Cells, fill: Cells, pattern: Pattern) -> None:
        self.data, self.fill, self.pattern = data, fill, pattern
        self.shape, self.dtype = (len(pattern.row_starts) - 1, pattern.width), data.dtype

    @classmethod
    def of(cls, matrix: Any) -> "SparseRows":
        """Wrap a CSR matrix, whose cells are first put in order and may not repeat.

        Columns that are over half full are stored whole. Then no fill is far from its column's
        mean, and sums that add and subtract the fill lose no digits.
        """
        matrix.sort_indices()
        n_rows, width = matrix.shape
        n_stored = np.bincount(matrix.indices, minlength=width)
        pattern = Pattern(matrix.indices.astype(np.intp), matrix.indptr.astype(np.intp), width)
        data = matrix.data
        if len(full := np.flatnonzero((2 * n_stored > n_rows) & (n_stored < n_rows))):
            keys = np.append(pattern.rows * width + pattern.columns, n_rows * width)
            wanted = (np.arange(n_rows)[:, None] * width + full).ravel()
            is_new = keys.take(places := keys.searchsorted(wanted)) != wanted
            places, added = places[is_new], wanted[is_new]
            row_starts = pattern.row_starts + added.searchsorted(np.arange(n_rows + 1) * width)
            pattern = Pattern(np.insert(pattern.columns, places, added % width), row_starts, width)
            data = np.insert(data, places, 0)
        return cls(data, np.zeros(width, matrix.dtype), pattern)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, out: Any = None) -> Any:
        """`out` is ignored, so `X -= mean` leaves other references to X as they were."""
        return self._cellwise(ufunc, *operands) if method == "__call__" else NotImplemented

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.where:
            return self._cellwise(np.where, *args)
        if function is np.astype:
            return self.astype(args[1])
        if function in (np.sum, np.any) and kwargs["axis"] in (1, -1):
            return self.row_sums() > 0 if function is np.any else self.row_sums()
        return NotImplemented

    def __getitem__(self, rows: Any) -> "SparseRows":
        """Whole rows, by `[indices]` or `[start:stop, :]`."""
        if isinstance(rows, tuple):
            assert rows[1] == slice(None)
            rows = np.arange(self.shape[0])[rows[0]]
            if len(rows) == self.shape[0]:
                return self
        positions, starts = row_cells(self.pattern.row_starts, rows)
        pattern = Pattern(self.pattern.columns.take(positions), starts, self.shape[1])
        return SparseRows(self.data.take(positions), self.fill, pattern)

    def astype(self, dtype: Any, copy: bool = False) -> "SparseRows":
        """The cells in another dtype. They are never changed in place, so no copy is needed."""
        return self._cellwise(lambda cells: cells.astype(dtype, copy=False), self)

    def take_columns(self, columns: Cells) -> "SparseRows":
        """Some ascending columns."""
        kept, places = self._stored_in(columns)
        pattern = Pattern(places, kept.searchsorted(self.pattern.row_starts), len(columns))
        return SparseRows(self.data[kept], self.fill[columns], pattern)

    def with_stored_cells(self, columns: Cells, cells: Cells) -> "SparseRows":
        """A copy whose stored cells in some `columns` are taken from a matrix of those columns."""
        (changed, places), data = self._stored_in(columns), self.data.copy()
        data[changed] = cells[self.pattern.rows[changed], places]
        return SparseRows(data, self.fill, self.pattern)

    def spread(self, table: Cells, groups: Cells) -> "SparseRows":
        """`table[groups]`, with the same cells stored as in these rows."""
        pattern = self.pattern.in_groups(groups, len(table))
        return SparseRows(table.take(pattern.fill_places), table, pattern)

    def beside(self, more: Cells) -> "SparseRows":
        """These columns, followed by those of a dense matrix."""
        joined = hstack([self.pattern.holding(self.data), csr_array(more)], format="csr")
        indices = joined.indices.astype(np.intp), joined.indptr.astype(np.intp)
        fill = np.concatenate([self.fill, np.zeros(more.shape[1], self.dtype)])
        return SparseRows(joined.data, fill, Pattern(*indices, joined.shape[1]))

    def reduce_columns(self, ufunc: Any) -> Cells:
        """Each column's sum, minimum or maximum."""
        columns, n_unstored = self.pattern.columns, self.pattern.n_unstored
        if ufunc is np.add:
            sums = sums_by(columns, self.data, self.shape[1]) + n_unstored * self._used_fill
            return sums.astype(self.dtype if self.dtype.kind == "f" else np.int64)
        totals = np.empty_like(self.fill)
        totals[columns] = self.data
        totals = np.where(n_unstored > 0, self.fill, totals)
        with np.errstate(invalid="ignore"):  # unlike its other forms, `at` warns of NaN
            ufunc.at(totals, columns, self.data)
        return totals

    def row_sums(self) -> Cells:
        """Each row's sum. Flags count as numbers."""
        (data, fill), groups = self._split(), self.pattern.groups
        of_fill = fill.sum(axis=-1, dtype=np.float64)
        sums = sums_by(self.pattern.rows, data, self.shape[0])
        return (sums + (of_fill if groups is None else of_fill.take(groups))).astype(data.dtype)

    def group_sums(self, groups: Cells, n_groups: int) -> Cells:
        """The sum of each group's rows, as a dense matrix."""
        (data, fill), places = self._split(), self.pattern.in_groups(groups, n_groups).fill_places
        sums = sums_by(places, data, n_groups * self.shape[1]).reshape(n_groups, self.shape[1])
        if fill.any():
            sums += np.bincount(groups, minlength=n_groups)[:, None] * fill
        return sums.astype(data.dtype, copy=False)

    def inner_products(self, others: Any) -> Cells:
        """`self @ others.T` as a dense matrix, for dense or sparse `others`."""
        stored, fill = self.as_sum
        if not isinstance(others, SparseRows):
            return stored @ others.T + others @ fill
        other_stored, other_fill = others.as_sum
        is_filled = self.pattern.is_well_filled
        (left, rest), (right, other_rest) = (
            split_columns(stored, is_filled),
            split_columns(other_stored, is_filled),
        )
        products = left @ right.T + dense_product(rest, other_rest.T.tocsr())
        if fill.any() or other_fill.any():
            products += (stored @ other_fill + fill @ other_fill)[:, None] + other_stored @ fill
        return products

    def toarray(self) -> Cells:
        """All cells."""
        dense = np.tile(self.fill, (self.shape[0], 1))
        dense[self.pattern.rows, self.pattern.columns] = self.data
        return dense

    @cached_property
    def as_sum(self) -> tuple[Any, Cells]:
        """A CSR matrix and a fill that add up to these rows."""
        data, fill = self._split()
        return self.pattern.holding(data), fill

    def _split(self) -> tuple[Cells, Cells]:
        """`as_sum`, with only the stored values of the matrix. Flags become numbers."""
        dtype = self.dtype if self.dtype.kind == "f" else np.float64
        data, fill = (part.astype(dtype, copy=False) for part in (self.data, self._used_fill))
        return data - fill.take(self.pattern.fill_places) if fill.any() else data, fill

    @cached_property
    def _used_fill(self) -> Cells:
        """The fill, with 0 where it stands for no cell. There it may be NaN or huge."""
        return np.where(self.pattern.n_unstored > 0, self.fill, self.dtype.type(0))

    def _stored_in(self, columns: Cells) -> tuple[Cells, Cells]:
        """Which stored cells are in some `columns`, and the place of each one's column there."""
        place = np.full(self.shape[1], -1)
        place[columns] = np.arange(len(columns))
        found = np.flatnonzero((places := place.take(self.pattern.columns)) >= 0)
        return found, places[found]

    def _cellwise(self, function: Any, *operands: Any) -> "SparseRows":
        stored, fills, pattern = list(operands), list(operands), self.pattern
        for number, operand in enumerate(operands):
            if isinstance(operand, SparseRows):
                stored[number], fills[number] = operand.data, operand.fill
                pattern = pattern if operand.pattern.groups is None else operand.pattern
            elif np.ndim(operand):
                stored[number] = operand.take(pattern.columns)
        return SparseRows(function(*stored), function(*fills), pattern)


def split_columns(matrix: Any, is_dense: Any) -> tuple[Any, Any]:
    """The flagged columns of a CSR matrix as an array, and the matrix without their cells."""
    flags, n_rows = is_dense.take(matrix.indices), matrix.shape[0]
    moved, kept = flags.nonzero()[0], (~flags).nonzero()[0]
    rest = matrix.data.take(kept), matrix.indices.take(kept), kept.searchsorted(matrix.indptr)
    places = (is_dense.cumsum() - 1).take(matrix.indices.take(moved))
    cells = matrix.data.take(moved), places, moved.searchsorted(matrix.indptr)
    return csr_array(cells, (n_rows, is_dense.sum())).toarray(), csr_array(rest, matrix.shape)


def dense_product(left: Any, right: Any) -> Any:
    """`(left @ right).toarray()` for CSR matrices.

    SciPy goes through all terms twice to build a sparse result. Here they are listed, row by row,
    and `toarray` adds up those of one cell.
    """
    shape = left.shape[0], right.shape[1]
    n_terms = right.indptr[1:].take(left.indices) - right.indptr.take(left.indices)
    if n_terms.sum() > MAX_TERMS_PER_CELL * shape[0] * shape[1]:
        return (left @ right).toarray()
    terms = right[left.indices]
    terms.data *= np.repeat(left.data, n_terms)
    return csr_array((terms.data, terms.indices, terms.indptr[left.indptr]), shape).toarray()
