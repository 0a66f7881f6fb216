"""Primitives on rows that belong to numbered groups: sums, means and offsets."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array

from fsdr_gpu._backend.budgets import budget, row_pieces
from fsdr_gpu._backend.cells import fill_nan, observed
from fsdr_gpu._backend.devices import Array, HostArray, arange, is_cupy, namespace, on_host, to_host
from fsdr_gpu._backend.fusion import fused, launch
from fsdr_gpu._backend.host_calls import identity
from fsdr_gpu._backend.indexing import stable_order, take
from fsdr_gpu._backend.locks import cached_property
from fsdr_gpu._backend.reductions import fold, inner_products, squared_norms
from fsdr_gpu._backend.sparse_products import dense_product, split_columns
from fsdr_gpu._backend.sparse_rows import SparseRows, sums_by
from fsdr_gpu._backend.tracing import Code, Index, reduce_runs

# On a GPU, this many threads share each column of a group's sum.
THREADS_PER_SUM = 32


def group_sums(rows: Array, groups: Array, n_groups: int) -> Array:
    """Sum the rows of each group: (n, width) and (n,) give (n_groups, width).

    No route uses atomic additions, whose order, and so whose rounding, differs from run to run.
    """
    if isinstance(rows, SparseRows):
        return rows.group_sums(groups, n_groups)
    xp, n_rows = namespace(rows), rows.shape[0]
    if n_rows * n_groups > budget(rows).one_hot_cells:
        if on_host(rows):
            one_hot = (np.ones(n_rows, rows.dtype), groups, np.arange(n_rows + 1))
            return csc_array(one_hot, shape=(n_groups, n_rows)) @ rows
        if is_cupy(rows):
            order = xp.argsort(groups)
            bounds = run_bounds(groups, order, n_groups + 1)
            return fold(
                launch(_partial_sums, (rows, order, bounds, n_groups, THREADS_PER_SUM)), "sum"
            )
    if isinstance(rows, np.ndarray):
        return identity(n_groups, rows.dtype).take(groups, 0).T.dot(rows)
    first, *others = [
        _one_hot(groups[part], n_groups, rows.dtype) @ rows[part, :]
        for part in row_pieces(n_rows, n_groups, rows)
    ]
    return sum(others, first)


def group_totals(rows: Array, groups: Array, n_groups: int) -> tuple[Array, Array]:
    """`group_sums`, and the groups' sizes in the dtype of `rows`."""
    xp = namespace(rows)
    if on_host(rows):
        sizes = np.bincount(groups, minlength=n_groups).astype(rows.dtype)
        return group_sums(rows, groups, n_groups), sizes
    if rows.shape[0] * n_groups > budget(rows).one_hot_cells:
        sizes = xp.diff(run_bounds(groups, xp.argsort(groups), n_groups + 1))
        return group_sums(rows, groups, n_groups), xp.astype(sizes, rows.dtype)
    one_hot = _one_hot(groups, n_groups, rows.dtype)
    return one_hot @ rows, xp.sum(one_hot, axis=1)


@fused
def _one_hot(groups: Array, n_groups: int, dtype: Any) -> Array:
    return namespace(groups).astype(arange(n_groups, groups)[:, None] == groups, dtype)


@fused
def run_bounds(groups: Array, order: Array, n_bounds: int) -> Array:
    """Where each number below `n_bounds` starts in `groups[order]`, which is sorted."""
    return namespace(groups).searchsorted(take(groups, order), arange(n_bounds, groups))


class Runs:
    """Rows sorted by group. The host can count them without sorting, and so sorts only if asked."""

    def __init__(self, groups: Array, n_groups: int) -> None:
        self._groups, self._n_groups = groups, n_groups
        self.sizes: HostArray = (
            np.bincount(groups, minlength=n_groups)
            if on_host(groups)
            else np.diff(to_host(self.bounds))
        )

    @cached_property
    def order(self) -> Array:
        """The row numbers, group by group and ascending within each."""
        return stable_order(self._groups, bound=self._n_groups)

    @cached_property
    def bounds(self) -> Array:
        """Where each group starts in `order`, and where the last one ends."""
        if on_host(self._groups):
            return np.array([0, *accumulate(self.sizes.tolist())])
        return run_bounds(self._groups, self.order, self._n_groups + 1)


def _partial_sums(rows: Any, order: Any, bounds: Any, n_groups: Any, n_threads: Any) -> Any:
    """Traced code in which thread t of a group sums its rows t, t + `n_threads`, ..."""

    def run(code: Code, index: Index) -> Any:
        group, thread, column = index
        start, stop = (bounds.at(code, (at,)) for at in (group, f"{group} + 1"))
        return f"{start} + {thread}", stop, n_threads.at(code, ()), lambda row: (row, column)

    return reduce_runs("sum", take(rows, order), (n_groups, n_threads, rows.shape[1]), run)


def group_means(rows: Array, groups: Array, sizes: Array, members: Array, guess: Any) -> Array:
    """The mean of each group. `members` names one row of each.

    With a `guess` of each column's size, NaN cells are skipped, and a mean of no cell is NaN.
    """
    xp, n_groups, counts = namespace(rows), sizes.shape[0], sizes[:, None]
    if guess is not None:
        counts = group_sums(observed(rows), groups, n_groups)
        counts = xp.where(counts > 0, counts, xp.nan)
    if isinstance(rows, SparseRows):
        sums = group_sums(rows if guess is None else fill_nan(rows, 0.0), groups, n_groups)
        return np.divide(sums, counts, out=sums, casting="same_kind")
    # Averaging offsets from a member keeps a value that the whole group shares exact.
    pivots = _pivots(rows, members, guess)
    offsets = _from_pivots(rows, pivots, groups, guess is not None)
    return _means(pivots, group_sums(offsets, groups, n_groups), counts)


@fused
def _pivots(rows: Array, members: Array, guess: Array | None) -> Array:
    return take(rows, members) if guess is None else fill_nan(take(rows, members), guess)


@fused
def _from_pivots(rows: Array, pivots: Array, groups: Array, has_gaps: bool) -> Array:
    offsets = _from_centres(rows, pivots, groups)
    return fill_nan(offsets, 0.0) if has_gaps else offsets


@fused
def _means(pivots: Array, sums: Array, counts: Array) -> Array:
    return pivots + sums / namespace(sums).astype(counts, sums.dtype, copy=False)


@fused
def _from_centres(rows: Array, centres: Array, groups: Array) -> Array:
    return take(-centres, groups) + rows  # in this order NumPy reuses the temporary


@dataclass
class Offsets:
    """Each row less its group's centre. For sparse rows that difference is never formed."""

    dense: Array  # the offsets; for sparse rows, the rows' own well-filled columns
    squared_norms: Array
    sparse: Any = None  # their other columns, as a CSR matrix
    # For sparse rows x with centres c: x . c - c . c / 2, so that (x - c) . (y - c) is x . y less
    # this term of x and of y.
    centre_terms: Any = None

    @classmethod
    def of(cls, rows: Array, centres: Array, groups: Array, scale: Array | None) -> "Offsets":
        """The offsets, with column j multiplied by `scale[j]`."""
        if not isinstance(rows, SparseRows):
            offsets = _from_centres(rows, centres, groups)
            offsets = offsets if scale is None else offsets * scale
            return cls(offsets, squared_norms(offsets))
        # Whole columns may lie far from 0, where the terms would cancel.
        origin = np.where(rows.pattern.n_unstored > 0, rows.fill, centres[0]).astype(np.float64)
        rows, centres = rows - origin, centres - origin
        if scale is not None:
            rows, centres = rows * scale, centres * scale
        of_cells = centres[groups.take(rows.pattern.rows), rows.pattern.columns]
        terms = sums_by(rows.pattern.rows, rows.data * of_cells, rows.shape[0])
        terms -= squared_norms(centres).take(groups) / 2
        norms = squared_norms(rows)
        to_centre = norms - 2 * terms
        dense, sparse = split_columns(rows.tocsr(), rows.pattern.is_well_filled)
        return cls(dense, np.where(to_centre > 1e-12 * norms, to_centre, 0), sparse, terms)

    @property
    def row_cells(self) -> int:
        """How many cells a typical row holds."""
        n_rows, width = self.dense.shape
        return width if self.sparse is None else width + self.sparse.nnz // n_rows

    def products(self, left: Array, right: Array | None) -> Array:
        """Dot products of rows; None is all of them. Only those within a group are meaningful."""
        if self.sparse is not None:
            right = np.arange(len(self.dense)) if right is None else right
            return self.tile_products(left[None, :], right[None, :])[0]
        others = self.dense if right is None else take(self.dense, right)
        return inner_products(take(self.dense, left), others)

    def tile_products(self, left: Array, right: Array) -> Array:
        """Dot products within groups: rows (n, height) and (n, width) give (n, height, width)."""
        products = take(self.dense, left) @ take(self.dense, right).mT
        if self.sparse is not None:
            # With columns of its own for each tile, one sparse product pairs rows within tiles.
            others = self._in_own_columns(right).T.tocsr()
            others = csr_array(
                (others.data, others.indices % right.shape[1], others.indptr),
                (others.shape[0], right.shape[1]),
            )
            products += dense_product(self._in_own_columns(left), others).reshape(products.shape)
            products -= self.centre_terms[left][:, :, None]
            products -= self.centre_terms[right][:, None, :]
        return products

    def _in_own_columns(self, tiles: HostArray) -> Any:
        rows, (n_tiles, length) = self.sparse[tiles.ravel()], tiles.shape
        shifts = (np.arange(n_tiles) * rows.shape[1]).repeat(np.diff(rows.indptr[::length]))
        shape = rows.shape[0], n_tiles * rows.shape[1]
        return csr_array((rows.data, rows.indices + shifts, rows.indptr), shape)
