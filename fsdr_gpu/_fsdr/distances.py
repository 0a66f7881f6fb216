"""How FSDR-SMOTE measures distances in a class: the scale of its numbers, flags and categories."""

import math
from dataclasses import dataclass

import numpy as np

from fsdr_gpu._array.arithmetic import NEVER_ZERO
from fsdr_gpu._array.devices import Array, HostArray, dense, move, namespace, to_host
from fsdr_gpu._array.fusion import fused
from fsdr_gpu._array.groups import GroupMoments, Groups, Moments
from fsdr_gpu._array.indexing import concat, take
from fsdr_gpu._array.locks import cached_property
from fsdr_gpu._array.random import Seed
from fsdr_gpu._array.sparse import SparseRows
from fsdr_gpu._columns.geometry import ClassGeometry

# Two rows that differ in a flag are this far apart. Two levels of a one-hot block differ in two
# flags, and so lie 1 apart, as two levels of a category do. The unit is a standard deviation.
FLAG_DISTANCE = math.sqrt(0.5)
# A cell is wild if the column's other cells hold less than this share of its variance. Among
# fewer than six rows, that happens by chance.
TAME_SHARE, LEAST_ROWS_FOR_WILD_CELL = 0.1, 6
# A category gets a column for each level, but no more columns than this.
MOST_LEVEL_COLUMNS = 32
# Centres are dense. If a class this wide and this empty had many, they would dwarf its rows.
LEAST_SPARSE_WIDTH, MOST_SPARSE_SHARE = 256, 0.2


@dataclass
class ClassCells:
    """A class's rows, and how to measure distances between them."""

    values: Array  # the numeric columns, NaN where missing, and then columns for the categories
    free: Array  # the numeric columns, with NaN also in each cell that is only ever copied
    scale: Array | None  # the factor of each column of `values` in a distance
    has_missing: bool

    @property
    def has_copies(self) -> bool:
        """Whether any cell is copied, so that `free` differs from `values`."""
        return self.free is not self.values

    @cached_property
    def moments(self) -> Moments:
        """The means and variances of `values`."""
        return Moments(self.values, has_nan=self.has_missing)

    @cached_property
    def points(self) -> Array:
        """The rows less their mean, in the units of distance. A missing cell is 0."""
        return self.scaled(self.moments.deviations)

    def within(self, groups: Groups) -> GroupMoments:
        """The means of `values` by group, and each row's deviation from its own."""
        return GroupMoments(self.values, groups, has_nan=self.has_missing)

    def take(self, rows: Array) -> "ClassCells":
        """Some of the rows."""
        values = take(self.values, rows)
        free = take(self.free, rows) if self.has_copies else values
        return ClassCells(values, free, self.scale, self.has_missing)

    def scaled(self, differences: Array) -> Array:
        """Differences between `values` in the units of distance. They may be overwritten."""
        if self.scale is not None:
            differences *= self.scale
        return differences


def is_wide_and_sparse(geometry: ClassGeometry) -> bool:
    """Whether a class is like word counts. This goes by its values, not by its container."""
    n_rows, width = geometry.values.shape
    if width <= LEAST_SPARSE_WIDTH:
        return False
    n_nonzero = n_rows * width - geometry.numbers.tally.n_zero[geometry.varying].sum()
    return n_nonzero < MOST_SPARSE_SHARE * n_rows * width


def class_cells(geometry: ClassGeometry, codes: Array | None, standardize: bool) -> ClassCells:
    """The class, with columns for the categories that `codes` number, and each column's scale."""
    numbers = geometry.values if is_wide_and_sparse(geometry) else dense(geometry.values)
    # The published method knows no copied cells but flags, and it measures those like any number.
    is_all_free = geometry.literal or geometry.free_values is geometry.values
    free, values = numbers if is_all_free else geometry.free_values, numbers
    if codes is not None:
        levels = namespace(numbers).astype(_level_columns(move(codes, numbers)), numbers.dtype)
        is_sparse = isinstance(numbers, SparseRows)
        values = numbers.beside(levels) if is_sparse else concat([numbers, levels], axis=1)
    cells = ClassCells(values, free, None, geometry.has_missing)
    if values.shape[1] and (standardize or not geometry.literal):
        cells.scale = _scale(geometry, cells.moments, standardize)
    return cells


def _scale(geometry: ClassGeometry, moments: Moments, standardize: bool) -> Array:
    """The factor of each column. Those of the categories are in their unit already."""
    variance, width = moments.variance(), len(geometry.positions)
    if geometry.literal:
        return variance**-0.5
    # For each column: its fixed factor, and the two extremes, either of which may be a wild cell.
    traits = np.full((3, variance.shape[0]), np.nan)
    traits[0, width:] = 1
    if standardize:
        ends, at = np.array([geometry.numbers.low, geometry.numbers.high]), geometry.varying
        # By its standard deviation, a rare flag would outweigh every measurement.
        steps = np.where(geometry.is_flag, ends[1] - ends[0], np.nan)
        traits[0, :width] = FLAG_DISTANCE / steps[at]
        if geometry.values.shape[0] >= LEAST_ROWS_FOR_WILD_CELL:
            traits[1:, :width] = np.where(geometry.has_copied_values, np.nan, ends)[:, at]
    elif width:  # one factor for all numbers keeps their units
        variance = variance * 0 + namespace(variance).mean(variance[:width])
    return _factors(variance, moments.mean(), moments.counts, move(traits, variance))


@fused
def _factors(variance: Array, mean: Array, counts: Array, traits: Array) -> Array:
    """Each column's fixed factor, or else 1 over its standard deviation."""
    xp = namespace(variance)
    fixed, low, high = (xp.astype(traits[row, :], variance.dtype) for row in range(3))
    # One wild cell can inflate a deviation so much that the cell looks ordinary, and all the other
    # cells look alike. The variance of those others is then used, if rounding has not erased it.
    rest = variance - xp.maximum(high - mean, mean - low) ** 2 / (counts - 1 + NEVER_ZERO)
    least = variance * float(xp.finfo(variance.dtype).eps) ** 0.5
    variance = xp.where(rest < variance * TAME_SHARE, xp.maximum(rest, least), variance)
    return xp.where(xp.isnan(fixed), variance**-0.5, fixed)


def _level_columns(codes: Array) -> Array:
    """Columns in which two rows are 1 apart for each category that they differ in."""
    n_levels = (to_host(namespace(codes).max(codes, axis=0)) + 1).tolist()
    columns = [take(move(_level_table(n), codes), codes[:, at]) for at, n in enumerate(n_levels)]
    return concat(columns, axis=1)


def _level_table(n_levels: int) -> HostArray:
    """A vector for each level. Many levels get random signs, which lie about as far apart."""
    if n_levels <= MOST_LEVEL_COLUMNS:
        return FLAG_DISTANCE * np.eye(n_levels)
    signs = Seed(0).generator().choice([-1.0, 1.0], (n_levels, MOST_LEVEL_COLUMNS))
    return signs * (FLAG_DISTANCE / math.sqrt(MOST_LEVEL_COLUMNS))
