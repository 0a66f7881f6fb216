"""Columns that a class's rows tie together by an equation or an order.

A blend of whole rows keeps `total = price + tip` and `start <= end`. A blend of some of their cells
does not, so where one cell of a tied set is copied or missing, the row's whole set is copied.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf

from fsdr_gpu._array.arithmetic import nan_where, reduce_columns
from fsdr_gpu._array.budgets import row_pieces
from fsdr_gpu._array.devices import Array, HostArray, dense, move, namespace, to_host, widest_float
from fsdr_gpu._array.indexing import fetch, put_columns, row_major, sampled_rows, take, take_columns
from fsdr_gpu._array.random import Seed
from fsdr_gpu._array.sparse import SparseRows
from fsdr_gpu._columns.numbers import Numbers

# Ties are looked for among at most this many columns, in a sample of at most this many rows.
MOST_COLUMNS, SAMPLED_ROWS = 200, 1024
# An eigenvalue of the correlation matrix below this shows an equation. The first limit allows for
# values that were rounded, such as percentages. The second allows only for float32.
ROUNDED_EQUATION, EXACT_EQUATION = 2e-3, 1e-9
# An order is no coincidence if it fails this often once the rows of one column are shuffled.
LEAST_SHUFFLED_FAILURES = 5
# This many rows are read first. They already rule out nearly all orders between columns.
FIRST_ROWS = 64


@dataclass
class Ties:
    """The tied columns of a class."""

    columns: HostArray  # ascending
    are_tied: HostArray  # (n, n): whether two of `columns` are in one tied set

    @classmethod
    def find(cls, numbers: Numbers, values: Array, is_blended: HostArray) -> "Ties | None":
        """The tied sets that hold a blended column, or None if there is none.

        `values` and `is_blended` are for the columns of `numbers` that vary.
        """
        n_rows, width = values.shape
        columns = np.arange(width) if width <= MOST_COLUMNS else is_blended.nonzero()[0]
        if not (2 <= len(columns) <= MOST_COLUMNS and is_blended.any()):
            return None
        if n_rows > SAMPLED_ROWS:
            values = sampled_rows(values, SAMPLED_ROWS)
        sample = dense(take_columns(values, columns))
        sample = namespace(sample).astype(sample, widest_float(sample), copy=False)
        is_blended, own = is_blended[columns], numbers.varies.nonzero()[0][columns]
        origin = numbers.origin[own]
        low, high = numbers.low[own] + origin, numbers.high[own] + origin

        links = _equation_links(sample, is_blended, numbers.has_missing)
        # No blend can reverse the order of two columns whose ranges do not overlap.
        may_cross = (high[:, None] > low) & (is_blended[:, None] | is_blended)
        links |= _order_links(sample + move(origin, sample), may_cross)
        if not links[is_blended].any():
            return None
        are_tied = _connected(links)
        places = np.flatnonzero(links.any(axis=0) & are_tied[is_blended].any(axis=0))
        return cls(columns[places], are_tied[places][:, places])

    def spread_nans(self, free: Array) -> Array:
        """`free`, with a row's whole tied set made NaN wherever one of its cells is NaN."""
        xp, cells = namespace(free), dense(take_columns(free, self.columns))
        are_tied = xp.astype(move(self.are_tied, cells), cells.dtype)
        cells = nan_where(xp.astype(cells != cells, cells.dtype) @ are_tied > 0, cells)
        if isinstance(free, SparseRows):
            return free.with_stored_cells(self.columns, cells)
        free = xp.asarray(free, copy=True)
        put_columns(free, self.columns, cells)
        return free


def _equation_links(sample: Array, is_blended: HostArray, has_missing: bool) -> HostArray:
    """Which pairs of columns take part in one linear equation."""
    xp, width = namespace(sample), sample.shape[1]
    links, columns = np.zeros((width, width), bool), np.arange(width)
    if has_missing:
        rows, columns = _complete_part(to_host(xp.isnan(sample)))
        sample = take_columns(take(sample, move(rows, sample)), columns)
    if (n_rows := sample.shape[0]) < _rows_needed(2):
        return links
    centred = sample - sample[0, :]  # this makes a constant column exactly 0
    centred -= reduce_columns("sum", centred) / n_rows
    products = to_host(centred.T @ centred).astype(np.float64, copy=False)
    norms = np.sqrt(products.diagonal())
    at = norms.nonzero()[0]
    correlations = products.take(at, 0).take(at, 1) / np.outer(norms[at], norms[at])
    if _has_no_eigenvalue_below(correlations, ROUNDED_EQUATION):
        return links

    # A copied column, such as a flag, can predict the other columns closely and yet be no term of
    # an equation. So an equation that needs such a column must be exact.
    blended = is_blended[columns[at]].nonzero()[0]
    for places, limit in ((np.arange(len(at)), EXACT_EQUATION), (blended, ROUNDED_EQUATION)):
        searched, tied = correlations.take(places, 0).take(places, 1), columns[at[places]]
        if n_rows >= _rows_needed(len(places)) and not _has_no_eigenvalue_below(searched, limit):
            links[np.ix_(tied, tied)] |= _share_equation(searched, limit, n_rows)
    np.fill_diagonal(links, False)
    return links


def _has_no_eigenvalue_below(matrix: HostArray, limit: float) -> bool:
    """Try a Cholesky factorisation, which is several times quicker than finding eigenvalues."""
    return dpotrf(matrix - limit * np.eye(len(matrix)))[1] == 0


def _rows_needed(n_columns: Any) -> Any:
    """With barely more rows than columns, some equation holds by chance."""
    return 1.25 * n_columns + 8


def _complete_part(is_missing: HostArray) -> tuple[HostArray, HostArray]:
    """Rows and columns with no missing cell: as many columns as leave enough rows for a test."""
    by_missing = is_missing.sum(axis=0).argsort(stable=True)
    is_complete = ~np.logical_or.accumulate(is_missing[:, by_missing], axis=1)
    needed = _rows_needed(np.arange(1, len(by_missing) + 1))
    n_columns = max(int(np.count_nonzero(is_complete.sum(axis=0) >= needed)), 1)
    return is_complete[:, n_columns - 1].nonzero()[0], np.sort(by_missing[:n_columns])


def _share_equation(correlations: HostArray, limit: float, n_rows: int) -> HostArray:
    """Which pairs of columns are linked by the eigenvectors whose eigenvalues are below `limit`."""
    eigenvalues, vectors = np.linalg.eigh(correlations)
    eigenvalues, vectors = eigenvalues[eigenvalues < limit], vectors[:, eigenvalues < limit]
    # An equation's rounding errors correlate with the other columns by chance, to this extent.
    chance = 4 * np.sqrt(eigenvalues.max(initial=1e-12) / n_rows)
    # Unlike single eigenvectors, the projection onto all of them never mixes separate equations.
    return np.abs(vectors @ vectors.T) > chance


def _order_links(sample: Array, is_possible: HostArray) -> HostArray:
    """Which of the possible pairs (lower, upper) of columns are always in that order."""
    xp, (n_rows, width) = namespace(sample), sample.shape
    head = sample[:: max(n_rows // FIRST_ROWS, 1), :]
    is_open = ~xp.any(head[:, :, None] > head[:, None, :], axis=0)
    is_open = to_host(is_open) & is_possible
    np.fill_diagonal(is_open, False)
    lower, upper = is_open.nonzero()
    links = np.zeros((width, width), bool)
    if len(lower) == 0:
        return links

    shuffle = move(Seed(0).generator().permutation(n_rows), sample)
    columns, shuffled = row_major(sample.T), row_major(take(sample, shuffle).T)
    for part in row_pieces(len(lower), n_rows, sample):
        below, above = take(columns, move(lower[part], sample)), move(upper[part], sample)
        has_failed, n_shuffled_failures = fetch(
            xp.any(below > take(columns, above), axis=1),
            xp.count_nonzero(below > take(shuffled, above), axis=1),
        )
        is_order = ~has_failed & (n_shuffled_failures >= LEAST_SHUFFLED_FAILURES)
        links[lower[part], upper[part]] = is_order
    return links | links.T


def _connected(links: HostArray) -> HostArray:
    """Which pairs a chain of symmetric `links` joins. Each squaring doubles the chains' length."""
    reach = (links | np.eye(len(links), dtype=bool)).astype(np.float32)
    for _ in range(len(links).bit_length()):
        reach = np.minimum(reach @ reach, 1)
    return reach > 0
