"""How a class's new rows differ from its real ones: column by column, and between columns.

A change is a finding if it is both large and beyond chance. Pairs hold the real side first.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.stats

from fsdr_gpu._array.devices import HostArray
from fsdr_gpu.evaluation._cells import Coding
from fsdr_gpu.evaluation._reports import N_SHOWN

# A value is common if at least this share of the real rows, and this many, hold it.
COMMON_SHARE, COMMON_COUNT = 0.1, 3
# How far two shares may differ: any share, and that of a common value or of missing cells.
TOLERATED_DISTORTION, TOLERATED_SHIFT = 0.25, 0.15
# How much of the real spread, and of a tail's share, new rows must keep. For scale: blending two
# unrelated rows of a bell curve keeps 0.82 of its spread and 0.6 of its top tenth.
LEAST_SPREAD, LEAST_TAIL = 0.75, 0.25
# The shares of rows in a tail. The far tail counts only if it holds HEAVY of the column's sum.
TAIL, FAR_TAIL, HEAVY = 0.1, 0.02, 0.2
# Relations are sought in a sample of at most this size.
MOST_ROWS, MOST_COLUMNS = 4000, 200
# A column is a sum of others if they leave this little of its spread unexplained.
UNEXPLAINED = 0.05
# The share of real rows that may break a relation, as typing errors do.
ERROR_SHARE = 0.02
# New rows may exceed the real rows' share by this much: for a sum or an order, and for a category.
TOLERATED_BREAKS, TOLERATED_MISFITS = 0.03, 0.1
# A relation needs this many real rows. A column with at most this many values counts as a category.
FEWEST_ROWS, MOST_LEVELS = 10, 10


class Finding(NamedTuple):
    """One change in one class."""

    kind: str | None  # None for a column that is not distorted, but is among the most changed
    positions: tuple[int, ...]
    change: str
    share: float  # of the new rows that break a relation, or a single column's distortion
    drawn: Any = None  # the real and the new numbers to draw; None draws the whole column


class ValueCounts:
    """How often each value of each column occurs among the real rows, and among the new rows.

    `columns`, `values` and each of the two rows of `counts` have an entry for each distinct value:
    column by column from `starts` on, and ascending with NaN last. `numbers` is `counts` with 0
    for categories and for values that are not finite.
    """

    def __init__(self, real: Any, new: Any, kinds: HostArray) -> None:
        """Count two CSR matrices. One extra entry per column stands for all of its zeros."""
        n_columns = real.shape[1]
        columns = np.concatenate([real.indices, new.indices, np.arange(n_columns)])
        values = np.concatenate([real.data, new.data, np.zeros(n_columns)])
        counts = np.zeros((2, len(values)), np.int64)
        counts[0, : real.nnz] = counts[1, real.nnz : -n_columns] = 1
        for side, rows in zip(counts, (real, new), strict=True):
            side[-n_columns:] = rows.shape[0] - np.bincount(rows.indices, minlength=n_columns)
        order = np.lexsort((values, columns))
        order = order[counts.sum(axis=0)[order] > 0]
        columns, values = columns[order], values[order]
        # Entries with the same column and value are now side by side, and are added up.
        is_repeat = (values[1:] == values[:-1]) | np.isnan(values[:-1])
        firsts = np.flatnonzero(np.append(True, ~is_repeat | (columns[1:] != columns[:-1])))
        self.columns, self.values = columns[firsts], values[firsts]
        self.counts = np.add.reduceat(counts[:, order], firsts, axis=1)
        self.n_rows = np.array([[real.shape[0]], [new.shape[0]]])
        self.starts = np.flatnonzero(np.diff(self.columns, prepend=-1))
        self.is_level = (kinds == "level")[self.columns]
        self.numbers = self.counts * (np.isfinite(self.values) & ~self.is_level)

    def statistics(self) -> pd.DataFrame:
        """One row per column, as in `Audit.columns`, with `common_value` still a number."""
        shares, is_missing = self.counts / self.n_rows, np.isnan(self.values)
        differences = np.abs(shares[0] - shares[1])
        running_differences = np.abs(np.subtract(*self._running(self.counts) / self.n_rows))
        is_frequent = (shares[0] >= COMMON_SHARE) & (self.counts[0] >= COMMON_COUNT)
        is_common = ~is_missing & (self.is_level | is_frequent)
        # A column is described by the common value whose share changed most.
        order = np.lexsort((-shares[0], -differences.round(12), ~is_common, self.columns))
        common = order[self.starts]
        largest = np.maximum(differences, running_differences * ~self.is_level)
        table = {
            "distortion": np.maximum.reduceat(largest, self.starts),
            "common_value": np.where(is_common[common], self.values[common], np.nan),
        }
        both_sides = dict(zip(("mean", "std"), self._moments(self.values), strict=True)) | {
            "common": np.where(is_common[common], shares[:, common], np.nan),
            "levels": self._totals(np.sign(self.counts) * ~is_missing),
            "missing": self._totals(shares * is_missing),
        }
        for name, (real, new) in both_sides.items():
            table |= {f"{name}_real": real, f"{name}_new": new}
        return pd.DataFrame(table)

    def chance_distortion(self, alpha: float) -> float:
        """The distortion that chance exceeds with probability `alpha`: Kolmogorov and Smirnov's."""
        return float(np.sqrt(np.log(2 / alpha) / 2 * (1 / self.n_rows).sum()))

    def lost_spread(self, alpha: float) -> dict[int, str]:
        """The columns whose new numbers are far narrower, by position, with that in words."""
        # The loss must also show with the far tails clipped: leaving out a few outliers is fine.
        low, high = (self._tail_start(sign, FAR_TAIL)[self.columns] for sign in (-1, 1))
        spreads = [self._moments(cells)[1] for cells in (self.values, self.values.clip(low, high))]
        # Mood's test, on the squared distance from the middle rank, holds for any distribution.
        n_numbers, both = self._totals(self.numbers), self.numbers.sum(axis=0, keepdims=True)
        with np.errstate(invalid="ignore", divide="ignore"):
            ranks = (self._running(both) - both / 2)[0] / n_numbers.sum(axis=0)[self.columns]
            means, _ = self._moments(scores := np.square(ranks - 0.5))
            error = self._moments(scores, both)[1][0] * np.sqrt((1 / n_numbers).sum(axis=0))
            is_clear = means[0] - means[1] > scipy.stats.norm.isf(alpha) * error
            kept, kept_if_clipped = (new / real for real, new in spreads)
        lost = np.flatnonzero(is_clear & (np.maximum(kept, kept_if_clipped) < LEAST_SPREAD))
        return {at: f"{kept[at]:.0%} of the real spread" for at in lost.tolist()}

    def lost_tails(self, alpha: float, coding: Coding) -> dict[int, str]:
        """The columns with a tail that new rows hardly reach, with that in words."""
        found, n_numbers = {}, self._totals(self.numbers)
        sizes = self.numbers[0] * np.abs(np.nan_to_num(self.values, posinf=0, neginf=0))
        for sign, share in [(-1, FAR_TAIL), (1, FAR_TAIL), (-1, TAIL), (1, TAIL)]:
            start = self._tail_start(sign, share)
            is_in_tail = sign * self.values >= sign * start[self.columns]
            in_tail = self._totals(self.numbers * is_in_tail)
            real, new = in_tail / n_numbers.clip(1)
            is_lost = (new < LEAST_TAIL * real) & _has_more(in_tail, n_numbers, alpha / 4)
            if share == FAR_TAIL:
                is_lost &= self._totals(sizes * is_in_tail) > HEAVY * self._totals(sizes)
            for at in np.flatnonzero(is_lost).tolist():
                side = f"{coding.quote(at, start[at])} or {'more' if sign > 0 else 'less'}"
                found[at] = f"{side} in {new[at]:.1%} against {real[at]:.1%}"
        return found

    def _tail_start(self, sign: int, share: float) -> HostArray:
        """Where each column's top `share` of real numbers starts, or its bottom one if sign < 0."""
        real = self.numbers[0]
        up_to, total = self._running(real), self._totals(real)[self.columns]
        is_in_tail = (real > 0) & ((total - up_to + real if sign > 0 else up_to) <= share * total)
        outward = np.where(is_in_tail, sign * self.values, np.inf)
        return sign * np.minimum.reduceat(outward, self.starts)

    def _totals(self, values: HostArray) -> HostArray:
        return np.add.reduceat(values, self.starts, axis=-1)

    def _running(self, counts: HostArray) -> HostArray:
        """Running totals that start afresh in each column."""
        totals = counts.cumsum(axis=-1)
        return totals - (totals - counts)[..., self.starts][..., self.columns]

    def _moments(self, values: HostArray, counts: Any = None) -> tuple[HostArray, HostArray]:
        """Each column's mean and standard deviation of `values`, over its finite numbers."""
        counts = self.numbers if counts is None else counts
        values, totals = np.where(counts > 0, values, 0), self._totals(counts)
        with np.errstate(invalid="ignore", over="ignore"):
            mean = self._totals(counts * values) / totals
            squares = counts * np.square(values - mean[:, self.columns])
            return mean, np.sqrt(self._totals(squares) / totals)


def examine(real: Any, new: Any, coding: Coding, alpha: float) -> tuple[Any, list[Finding]]:
    """Column statistics and findings. `alpha` is each kind's chance of a false alarm."""
    tally, alpha_each = ValueCounts(real, new, coding.kinds), alpha / real.shape[1]
    table, chance = tally.statistics(), tally.chance_distortion(alpha_each)
    shifts = [abs(table[f"{name}_new"] - table[f"{name}_real"]) for name in ("common", "missing")]
    is_shifted = np.fmax(*shifts) > max(TOLERATED_SHIFT, chance)
    narrow, short = tally.lost_spread(alpha_each), tally.lost_tails(alpha_each, coding)
    # A narrow column loses both tails, so there a lost tail is named only if the mean has moved.
    has_moved = abs(table["mean_new"] - table["mean_real"]) > table["std_new"] / 4
    is_distorted = table["distortion"] > max(TOLERATED_DISTORTION, chance)
    is_shifted |= is_distorted & ~table.index.isin(narrow)
    findings = _relations(real, new, coding, alpha)
    listed = [*narrow, *short, *table["distortion"].nlargest(N_SHOWN).index]
    for column in table[is_shifted | table.index.isin(listed)].itertuples():
        kind, change, at = None, describe(column, coding), column.Index
        if is_shifted[at]:
            kind = "shifted values"
        elif at in short and (has_moved[at] or at not in narrow):
            kind, change = "lost tail", short[at]
        elif at in narrow:
            kind, change = "lost spread", narrow[at]
        change = f"column {coding.name(at)}: {change}"
        findings.append(Finding(kind, (at,), change, column.distortion))
    return table, findings


def describe(column: Any, coding: Coding) -> str:
    """The main change in one row of `ValueCounts.statistics`, with the new side's figure first."""
    kind, missing = coding.kinds[column.Index], abs(column.missing_new - column.missing_real)
    common = np.nan_to_num(abs(column.common_new - column.common_real))
    if kind == "level" or max(missing, common) > column.distortion * 2 / 3:
        if missing >= common and (missing > 0 or np.isnan(column.common_real)):
            return f"missing in {column.missing_new:.0%} against {column.missing_real:.0%}"
        value = coding.quote(column.Index, column.common_value)
        return f"value {value} in {column.common_new:.0%} against {column.common_real:.0%}"
    shift, unit = abs(column.mean_new - column.mean_real), " seconds" * (kind != "number")
    if shift < abs(column.std_new - column.std_real):
        return f"spread {_apart(column.std_new, column.std_real)}{unit}"
    if kind == "time":
        side = "later" if column.mean_new > column.mean_real else "earlier"
        return f"{pd.Timedelta(seconds=round(shift))} {side} on average"
    return f"mean {_apart(column.mean_new, column.mean_real)}{unit}"


def _apart(first: float, second: float) -> str:
    """Two numbers, with enough digits to tell them apart."""
    digits = next((n for n in range(3, 16) if f"{first:.{n}g}" != f"{second:.{n}g}"), 3)
    return " against ".join(f"{float(f'{value:.{digits}g}'):,.15g}" for value in (first, second))


def _relations(real: Any, new: Any, coding: Coding, alpha: float) -> list[Finding]:
    """Sums, orders and ranges within a category that real rows keep and new rows break."""
    filled = np.bincount(real.indices, minlength=real.shape[1])
    at = np.sort(np.argsort(-filled, kind="stable")[:MOST_COLUMNS])
    rng = np.random.default_rng(0)
    real, new = (X[rng.permutation(X.shape[0])[:MOST_ROWS]][:, at].toarray() for X in (real, new))
    real, new = (np.where(np.isinf(X), np.nan, X) for X in (real, new))
    ordered = coding.kinds[at] != "level"
    numbers = real[:, ordered], new[:, ordered], at[ordered], coding, alpha
    sums = {frozenset(finding.positions): finding for finding in _sums(*numbers)}
    # A part that exceeds its total belongs to the broken sum, and is not named again.
    orders = [one for one in _orders(*numbers) if not any(set(one.positions) <= s for s in sums)]
    # Each column of numbers keeps only its worst misfit.
    misfits = sorted(_misfits(real, new, at, coding, alpha), key=lambda finding: finding.share)
    return [*sums.values(), *orders, *{one.positions[0]: one for one in misfits}.values()]


def _sums(real: Any, new: Any, at: HostArray, coding: Coding, alpha: float) -> Iterator[Finding]:
    """Broken equations. They are found in half of the real rows, and checked on the other half."""
    learning, checking = np.array_split(real, 2)
    for columns, weights, constant in _equations(learning):
        errors = [constant - rows[:, columns] @ weights for rows in (checking, new)]
        errors = [side[~np.isnan(side)] for side in errors]
        if min(n_rows := [len(side) for side in errors]) < FEWEST_ROWS:
            continue
        spread = np.nanstd(checking[:, columns[0]])
        # The second term allows for rounding in float32.
        tolerance = 2 * np.quantile(abs(errors[0]), 1 - 2 * ERROR_SHARE) + 1e-4 * spread
        errors = [np.where(abs(side) > tolerance, side, 0) for side in errors]
        before, after = np.divide(hits := [np.count_nonzero(side) for side in errors], n_rows)
        is_clear = _has_more(hits[::-1], n_rows[::-1], alpha / len(at))
        if is_clear and tolerance < spread / 2 and after > before + TOLERATED_BREAKS:
            names = [coding.name(position) for position in at[columns]]
            equation = _in_words(names, weights, constant if abs(constant) > tolerance else 0)
            miss = np.median(abs(errors[1][errors[1] != 0]))
            change = f"{equation} fails in {after:.0%} against {before:.0%}, by about {miss:.3g}"
            yield Finding("broken sum", tuple(at[columns]), change, after, errors)


def _equations(rows: HostArray) -> Iterator[tuple[HostArray, HostArray, float]]:
    """Columns, with weights under which they add up to a constant. The first has the weight 1."""
    # We use as many columns as leave half of the rows complete.
    order = np.argsort(np.isnan(rows).sum(axis=0), kind="stable")
    usable = order[np.logical_and.accumulate(~np.isnan(rows[:, order]), axis=1).mean(axis=0) >= 0.5]
    rows = rows[~np.isnan(rows[:, usable]).any(axis=1)]
    for _ in range(3):
        if len(rows) < FEWEST_ROWS or len(used := usable[np.ptp(rows[:, usable], axis=0) > 0]) < 2:
            return
        centred = rows[:, used] - rows[:, used].mean(axis=0)
        scaled = centred / (norms := np.linalg.norm(centred, axis=0))
        # Pivoting moves a column to the end if it is a sum of earlier columns.
        q, r, pivots = scipy.linalg.qr(scaled, mode="economic", pivoting=True)
        rank = int(np.count_nonzero(abs(np.diag(r)) > UNEXPLAINED))
        # With too few rows for the columns, equations would hold by chance.
        totals = pivots[rank:] if rank + FEWEST_ROWS < len(rows) else []
        for place, total in enumerate(totals, start=rank):
            shares = scipy.linalg.solve_triangular(r[:rank, :rank], r[:rank, place])
            parts = np.sort(pivots[:rank][abs(shares) > np.linalg.norm(r[rank:, place]) + 1e-6])
            factors = np.linalg.lstsq(scaled[:, parts], centred[:, total])[0] / norms[parts]
            factors = np.where(abs(abs(factors) - 1) < 0.005, np.sign(factors), factors)
            columns, weights = used[np.append(total, parts)], np.append(1, -factors)
            yield columns, weights, float(np.median(rows[:, columns] @ weights))
        # A few wrong rows can hide an equation. They have a high leverage, so we retry without.
        leverage = np.square(q).sum(axis=1)
        rows = rows[leverage <= np.quantile(leverage, 0.95)]


def _in_words(names: list[str], weights: HostArray, constant: float) -> str:
    """An equation, with each term on the side where it needs no minus sign."""
    sides: dict[bool, list[str]] = {True: [], False: []}
    for name, weight in zip(names, weights, strict=True):
        sides[weight > 0].append(f"{abs(weight):.3g} * {name}".removeprefix("1 * "))
    sides[constant < 0] += [f"{abs(constant):.3g}"] if constant else []
    return " = ".join(" + ".join(side) or "0" for side in sides.values())


def _orders(real: Any, new: Any, at: HostArray, coding: Coding, alpha: float) -> Iterator[Finding]:
    """Pairs of columns in which a real row's first is at most its second, but not a new row's."""
    for first in range(len(at)):
        hits = [(rows[:, [first]] > rows).sum(axis=0) for rows in (real, new)]
        before, after = hits[0] / len(real), hits[1] / len(new)
        # If the order also holds across different rows, the columns merely have separate ranges.
        overlaps = (real[::-1, [first]] > real).mean(axis=0) > before + 2 * ERROR_SHARE
        is_broken = overlaps & (before <= ERROR_SHARE) & (after > before + TOLERATED_BREAKS)
        is_broken &= _has_more(hits[::-1], (len(new), len(real)), alpha / len(at) ** 2)
        for second in np.flatnonzero(is_broken):
            names = f"{coding.name(at[first])} <= {coding.name(at[second])}"
            change = f"{names} fails in {after[second]:.0%} against {before[second]:.0%}"
            margins = [rows[:, second] - rows[:, first] for rows in (real, new)]
            yield Finding("broken order", (at[first], at[second]), change, after[second], margins)


def _misfits(real: Any, new: Any, at: HostArray, coding: Coding, alpha: float) -> Iterator[Finding]:
    """Numbers outside the range that real rows of the same category have."""
    distinct = [np.unique(cells[~np.isnan(cells)], return_counts=True) for cells in real.T]
    n_values = np.array([len(values) for values, _ in distinct])
    is_level = coding.kinds[at] == "level"
    categories = [
        (column, value)
        for column, (values, counts) in enumerate(distinct)
        if len(values) > 1 and (is_level[column] or len(values) <= MOST_LEVELS)
        for value in values[counts >= FEWEST_ROWS]
    ]
    # A column that leaves its range in the other categories too has shifted, and is no misfit.
    astray = _outside(new, _ranges(real))
    for column, value in categories:
        sides = real[real[:, column] == value], new[is_in := new[:, column] == value]
        ranges = _ranges(sides[0])
        hits = [_outside(rows, ranges).sum(axis=0) for rows in sides]
        n_rows = [np.count_nonzero(~np.isnan(rows), axis=0) for rows in sides]
        before, after = np.divide(hits, np.maximum(n_rows, 1))
        elsewhere = astray[~is_in].sum(axis=0) / max(np.count_nonzero(~is_in), 1)
        is_misfit = (after > before + elsewhere + TOLERATED_MISFITS) & ~is_level & (n_values > 2)
        is_misfit &= _has_more(hits[::-1], n_rows[::-1], alpha / 2 / len(categories) / len(at))
        for number in np.flatnonzero(is_misfit):
            pair, drawn = (at[number], at[column]), [rows[:, number] for rows in sides]
            low, high = (coding.quote(at[number], end) for end in ranges[:, number])
            change = (
                f"where {coding.name(at[column])} is {coding.quote(at[column], value)}, "
                f"{coding.name(at[number])} is outside {low} to {high} in {after[number]:.0%} "
                f"against {before[number]:.0%}"
            )
            yield Finding("category misfit", pair, change, after[number], drawn)


def _ranges(rows: HostArray) -> HostArray:
    """Each column's range without its outer `ERROR_SHARE`. NaN if it has no numbers."""
    n_numbers = np.count_nonzero(~np.isnan(rows), axis=0)
    n_left_out = (n_numbers * ERROR_SHARE / 2).astype(np.intp)
    places = np.array([n_left_out, n_numbers - 1 - n_left_out])
    return np.take_along_axis(np.sort(rows, axis=0), places, axis=0)


def _outside(rows: HostArray, ranges: HostArray) -> HostArray:
    return (rows < ranges[0]) | (rows > ranges[1])


def _has_more(hits: Any, n_rows: Any, alpha: float) -> HostArray:
    """Whether the first of two samples has more of the hits than chance would give it."""
    share = n_rows[0] / np.maximum(n_rows[0] + n_rows[1], 1)
    return scipy.stats.binom.sf(hits[0] - 1, hits[0] + hits[1], share) < alpha
