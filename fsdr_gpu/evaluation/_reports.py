"""What `compare` and `audit` return, with their text, HTML and pictures.

Names from the user stay plain text: they are escaped in HTML, and never read as mathematics.
"""

import html
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats

from fsdr_gpu._notices import needs_extra
from fsdr_gpu.evaluation._cells import show
from fsdr_gpu.evaluation._methods import AS_GIVEN, BASELINE, WEIGHTS
from fsdr_gpu.evaluation._scoring import LOWER_IS_BETTER, OTHER_COLUMNS, TUNED

# The confidence that all intervals hold at once. Half of the errors are too high and half too low,
# so at most 1 run in 10 claims a gain where there is none.
CONFIDENCE = 0.8
INTERVALS = f"from no resampling, in joint {CONFIDENCE:.0%} intervals"
# A smaller difference is rounding, however steady it is across the folds.
ROUNDING = 1e-9
# Above this ROC AUC a method is not said to guess, even if its interval reaches down to 0.5.
WEAK_AUC = 0.65
# The most findings that are drawn, and the most classes that are printed.
N_SHOWN = 6
COLOURS = {"real rows": "#0072B2", "new rows": "#E69F00"}
LEGEND = {"loc": "outside lower center", "ncols": 3, "frameon": False}
MOST_BARS, N_BINS = 8, 20


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """Cross-validated scores of each method. Print it for the verdict and the tables.

    Attributes
    ----------
    scores : pandas.DataFrame
        One row per method and fold: `method`, `fold`, each metric and `seconds` (to resample and
        fit once). `threshold` is where the deciding metric was tuned, or else `mcc_tuned`: a row
        counts as the rarer class if its probability (or else its margin) for that class is higher.
    scored_classes : list
        The classes that F1, precision, recall, ROC AUC and average precision are about: the rarer
        of two, or else all that could be scored, each against the rest and with equal weight.
    metric : str
        The column that decides `differences` and `verdict`.
    notes : list of str
        What could not be measured in full, such as classes too small for every fold.
    test_to_train : float
        The folds' mean ratio of test rows to training rows, on which the intervals depend.
    """

    scores: pd.DataFrame
    scored_classes: list[Any]
    metric: str
    notes: list[str]
    test_to_train: float

    @property
    def summary(self) -> pd.DataFrame:
        """One row per method: each metric's mean, its `_std` over the folds, and `seconds`."""
        by_method = self.scores.groupby("method", sort=False)
        metrics = by_method[self._metrics]
        parts = [metrics.mean(), metrics.std().add_suffix("_std"), by_method["seconds"].mean()]
        return pd.concat(parts, axis=1)

    @property
    def differences(self) -> pd.DataFrame:
        """Each method's `metric` minus that of no resampling: its `mean`, from `low` to `high`.

        The intervals hold for all methods at once with 80% confidence, so at most 1 run in 10
        shows a gain by chance. They allow for folds that share training rows.
        """
        return self._from_baseline(self.metric)

    @property
    def verdict(self) -> str:
        """What to use. A method helps, or hurts, only if its whole interval shows that."""
        table = self._by_fold(self.metric)
        gains = self._from_baseline(self.metric, -1 if self.metric in LOWER_IS_BETTER else 1)
        if gains.empty:
            return "No other method was tried, so there is nothing to choose from."
        if gains["low"].isna().all():
            return (
                f"No verdict: {self.metric} could be measured on {table[BASELINE].count()} "
                "fold(s), and telling a gain from chance takes at least two."
            )
        means = table.mean().map(self._number)
        is_tuned = self.metric.removesuffix(TUNED) in self._metrics[1:]
        score = f"{self.metric} {means[BASELINE]}"
        if not (clear := gains[gains["low"] > ROUNDING]).empty:
            best = clear["mean"].idxmax()
            _, low, high = map(self._number, gains.loc[best])
            advice = (
                f"Use {_in_text(best)}{' with a tuned threshold' * is_tuned}: {self.metric} is "
                f"{means[best]} against {means[BASELINE]} without resampling, a gain of {low} to "
                f"{high}."
            )
        elif is_tuned:
            advice = f"Nothing clearly beats a tuned threshold without resampling ({score})."
            advice += self._guessing() or self._moved_threshold()
        else:
            advice = f"Use no resampling ({score}): nothing clearly beats it.{self._guessing()}"
        if harmful := [f"{name} ({means[name]})" for name in gains.index[gains.high < -ROUNDING]]:
            advice += f" {', '.join(harmful)} clearly hurt{'s' * (len(harmful) == 1)}."
        return advice

    def plot(self) -> Any:
        """Draw the verdict, the differences, and each metric's fold scores. Returns the Figure."""
        means, found, metrics = self.summary, self.differences, self._metrics
        size = 3, 0.9 + 0.3 * len(means)
        figure, (first, *panels) = _figure(self.verdict, len(metrics) + 1, 4, size, sharey=True)
        lines, line_of_fold = np.arange(len(means)), means.index.get_indexer(self.scores["method"])
        first.axvline(0, color="black", linewidth=0.8)
        style = {"fmt": "o", "color": "#D55E00", "capsize": 3, "label": f"Difference {INTERVALS}"}
        first.errorbar(found["mean"], lines[1:], xerr=found["high"] - found["mean"], **style)
        first.set_title(f"Difference in {self.metric}", parse_math=False, weight="bold")
        first.set_ylim(len(means) - 0.5, -0.5)
        for panel, metric in zip(panels, metrics, strict=True):
            panel.scatter(self.scores[metric], line_of_fold, s=18, alpha=0.5, label="Fold")
            panel.scatter(means[metric], lines, s=220, c="black", marker="|", label="Mean")
            title = f"{metric} (lower is better)" if metric in LOWER_IS_BETTER else metric
            panel.set_title(title, parse_math=False, weight="bold" if panel is panels[0] else None)
        for panel in first, *panels:
            panel.locator_params(axis="x", nbins=4)
            panel.grid(axis="x", alpha=0.3)
            panel.set_yticks(lines, means.index, parse_math=False)
        figure.legend(handles=[*first.containers, *panels[0].collections], **LEGEND)
        return figure

    def __repr__(self) -> str:
        return "\n\n".join(
            textwrap.fill(part, 100) if isinstance(part, str) else part.to_string(line_width=100)
            for part in self._parts()
        )

    def _repr_html_(self) -> str:
        return _as_html(self._parts())

    def _parts(self) -> list[str | pd.DataFrame]:
        """The report, as paragraphs and tables of text."""
        summary, table = self.summary.rename_axis(None), pd.DataFrame()
        for metric in self._metrics:
            figures = summary[[metric, f"{metric}_std"]].map(self._number, metric=metric)
            table[metric] = figures.agg(" ± ".join, axis=1)
        table["seconds"] = summary["seconds"].map("{:.2f}".format)
        first, *others = self.scored_classes
        about = f"averaged over {len(others) + 1} classes" if others else f"for class {first!r}"
        heading = f"Mean ± standard deviation over {self.scores['fold'].nunique()} folds, {about}"
        found = self.differences.rename_axis(None).map(self._number, sign="+")
        differences = [f"Difference in {self.metric} {INTERVALS}", found] if len(found) else []
        return [self.verdict, *self.notes, *differences, heading, table]

    @property
    def _metrics(self) -> list[str]:
        """The deciding metric, then the others."""
        return [self.metric, *self.scores.columns.drop([self.metric, *OTHER_COLUMNS], "ignore")]

    def _by_fold(self, metric: str) -> pd.DataFrame:
        """One row per fold and one column per method, in the order of `scores`."""
        table = self.scores.pivot(index="fold", columns="method", values=metric)
        return table[self.scores["method"].unique()]

    def _from_baseline(self, metric: str, sign: int = 1) -> pd.DataFrame:
        table = sign * self._by_fold(metric)
        return self._intervals(table.drop(columns=BASELINE).sub(table[BASELINE], axis=0))

    def _intervals(self, table: pd.DataFrame) -> pd.DataFrame:
        """Each column's mean over the folds, in intervals that hold for all columns at once.

        Folds share training rows, so their scores vary less than independent ones would. Nadeau
        and Bengio (2003) correct the variance of the mean by the ratio of test to training rows.
        Bonferroni's rule shares the chance of error among the columns.
        """
        n_folds, mean = table.count(), table.mean()
        tail = (1 - CONFIDENCE) / 2 / max(table.shape[1], 1)
        error = np.sqrt(table.var() * (1 / n_folds + self.test_to_train))
        margin = error * scipy.stats.t.isf(tail, n_folds - 1)
        return pd.DataFrame({"mean": mean, "low": mean - margin, "high": mean + margin})

    def _guessing(self) -> str:
        """A sentence for labels that no method can predict, or else nothing."""
        above_chance = self._intervals(self._by_fold("roc_auc") - 0.5)
        is_guessing = (above_chance["low"] <= 0) & (above_chance["mean"] < WEAK_AUC - 0.5)
        return " No method does clearly better than guessing." if is_guessing.all() else ""

    def _moved_threshold(self) -> str:
        """A sentence about a gain that mostly vanishes at tuned thresholds, or else nothing."""
        for metric in self.metric.removesuffix(TUNED), "f1":
            gains, tuned = self._from_baseline(metric), self._from_baseline(metric + TUNED)
            gains = gains[(gains["low"] > ROUNDING) & (tuned["mean"] < gains["mean"] / 2)]
            if len(gains):
                best = gains["mean"].idxmax()
                means = self.summary[metric].apply(self._number, metric=metric)
                return (
                    f" The better {metric} with {_in_text(best)} ({means[best]} against "
                    f"{means[BASELINE]}) only comes from moving the threshold."
                )
        return ""

    def _number(self, value: float, metric: str | None = None, sign: str = "") -> str:
        """`value` with decimals that suit the metric's size, since a cost may be tiny or huge."""
        size = self.scores[metric or self.metric].abs().max()
        decimals = 2 - int(np.floor(np.log10(size))) if 0 < size < np.inf else 3
        return f"{value:{sign},.{max(decimals, 3 if size < 10 else 0)}f}"


@dataclass(frozen=True, repr=False, eq=False)
class Audit:
    """What a sampler did to a dataset. Print it for a summary.

    Attributes
    ----------
    sampler_name : str
        The sampler's type.
    findings : pandas.DataFrame
        One row for each way in which new rows differ from real ones, by much and by more than
        chance: its `class`, `kind`, `columns`, the `change` in words, and a `next_step`.
    columns : pandas.DataFrame
        Indexed by column, with one row for each `class` that got new rows, the most distorted
        first. `distorted` is true if a finding names it. `distortion`, from 0 to 1, is the largest
        difference between real and new rows in the share that hold some value, are missing, or lie
        below some number. Columns that end in `_real` and `_new` give the `mean`, the `std`, the
        share of the `common_value`, the number of distinct values (`levels`) and the share of
        `missing` cells. Times are in seconds.
    classes : pandas.DataFrame
        Indexed by class: the numbers of `real`, `new` and `removed` rows, and the share of new rows
        that are exact `copies`. Where the sampler names parents, `unused` counts the real rows
        that no new row comes from. `unused_are` and `removed_are` say what marks those rows out.
    """

    sampler_name: str
    findings: pd.DataFrame
    columns: pd.DataFrame
    classes: pd.DataFrame
    # For each panel: its title, whether it shows a finding, and the real and the new cells.
    _sketches: list[tuple[str, bool, list[pd.Series]]]

    def plot(self) -> Any:
        """Draw up to six findings, then the most changed other columns. Returns the Figure."""
        if not self._sketches:
            msg = f"{self.sampler_name} added no rows, so there is nothing to draw."
            raise ValueError(msg)
        figure, panels = _figure(self._headline, len(self._sketches), 3, (4.2, 3.2))
        for panel, (title, is_finding, sides) in zip(panels, self._sketches, strict=True):
            _draw_shares(panel, sides)
            weight = "bold" if is_finding else None
            panel.set_title(textwrap.fill(title, 44), parse_math=False, fontsize=10, weight=weight)
        keys = [panel.fill([], [], colour, label=name)[0] for name, colour in COLOURS.items()]
        figure.legend(handles=keys, **LEGEND)
        figure.supylabel("Share of rows", fontsize=10)
        return figure

    def __repr__(self) -> str:
        lines = [self._headline]
        for kind, group in self.findings.groupby("kind", sort=False):
            lines.append(f"{kind.capitalize()} ({len(group):,}), new rows against real:")
            pairs = group[["class", "change"]].head(3).itertuples(index=False)
            lines += [f"  Class {show(label)}, {change}" for label, change in pairs]
            lines.append(f"  Next step: {group['next_step'].iloc[0]}")
        changed = self.classes.query("new + removed > 0", engine="python")
        for label, facts in changed.head(N_SHOWN).to_dict("index").items():
            lines.append(f"Class {show(label)}: {facts['real']:,} real rows")
            if facts["new"]:
                lines[-1] += f", {facts['new']:,} new, {facts['copies']:.0%} of them exact copies"
            for name, fate in (("unused", "never served as a parent"), ("removed", "removed")):
                if facts[name]:
                    mark = f" ({facts[f'{name}_are']})" if facts[f"{name}_are"] else ""
                    lines.append(f"  {facts[name]:,} {fate}{mark}")
        if len(changed) > N_SHOWN:
            lines.append(f"See .classes for {len(changed) - N_SHOWN} more classes.")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        findings = [self.findings.groupby("kind").head(N_SHOWN)] if len(self.findings) else []
        classes = self.classes.round(3).astype("string").fillna("")
        return _as_html([self._headline, *findings, classes])

    @property
    def _headline(self) -> str:
        n_new, n_removed = self.classes[["new", "removed"]].sum()
        done = f"{self.sampler_name} added {n_new:,} rows and removed {n_removed:,}."
        if kinds := ", ".join(self.findings["kind"].unique()):
            return f"{done} The new rows are distorted: {kinds}."
        return f"{done} No column is distorted, and no relation is broken." if n_new else done


def _in_text(method: str) -> str:
    return method.lower() if method in (WEIGHTS, AS_GIVEN) else method


def _as_html(parts: list[str | pd.DataFrame]) -> str:
    """A headline, then paragraphs and tables."""
    headline, *others = (
        f"<p>{html.escape(part)}</p>" if isinstance(part, str) else part.to_html(na_rep="")
        for part in parts
    )
    # These classes keep a notebook from reading dollar signs as mathematics.
    start = '<div class="tex2jax_ignore mathjax_ignore">'
    return f'{start}<div style="font-weight: bold">{headline}</div>{"".join(others)}</div>'


def _draw_shares(panel: Any, sides: list[pd.Series]) -> None:
    """Draw the real and the new cells: a histogram of many numbers, or else bars for each value."""
    shares = pd.DataFrame([side.value_counts(normalize=True, dropna=False) for side in sides])
    is_ordered = sides[0].dtype.kind in "fM"
    if is_ordered and shares.shape[1] > MOST_BARS:
        _draw_histogram(panel, sides)
    else:
        shown = shares[shares.max().nlargest(MOST_BARS).index].fillna(0)
        shown = shown.sort_index(axis=1) if is_ordered else shown
        for offset, side, name in zip((-0.2, 0.2), shown.to_numpy(), COLOURS, strict=True):
            panel.bar(np.arange(len(side)) + offset, side, 0.4, color=COLOURS[name], alpha=0.7)
        names = ["missing" if pd.isna(cell) else show(cell)[:20] for cell in shown]
        panel.set_xticks(range(len(names)), names, parse_math=False)
    panel.tick_params(axis="x", labelrotation=0 if sides[0].dtype.kind == "f" else 30)
    panel.set_xlabel(sides[0].name)
    panel.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")


def _draw_histogram(panel: Any, sides: list[pd.Series]) -> None:
    """A common value is drawn apart, as a dot, since a bin would mix it with values near it."""
    # The outer bins take in the far tails, which would squeeze all else into one bin.
    ends = pd.concat([side.dropna().quantile([0.01, 0.99]) for side in sides])
    low, high, shares = ends.min(), ends.max(), sides[0].value_counts(normalize=True)
    bins, common = {"bins": N_BINS, "range": (low, high)}, shares.index[shares >= 0.1][:1]
    # Whole numbers in a short range get a bin each.
    if ends.dtype.kind == "f" and high - low <= 2 * N_BINS and not (pd.concat(sides) % 1).any():
        bins, common = {"bins": np.arange(np.floor(low) - 0.5, high + 1)}, common[:0]
    for side, colour, size in zip(sides, COLOURS.values(), (90, 40), strict=True):
        part = side[side.notna() & ~side.isin(common)].clip(low, high)
        style = {"histtype": "stepfilled", "fc": (colour, 0.25), "ec": colour, "lw": 1.6}
        panel.hist(part, weights=np.full(len(part), 1 / len(side)), **bins, **style)
        panel.scatter(common, [(side == value).mean() for value in common], size, colour, zorder=3)
    panel.set_ylim(bottom=0)


def _figure(title: str, n_panels: int, per_row: int, size: Any, sharey: bool = False) -> Any:
    """A figure under `title`, and its panels, each of `size` in inches."""
    with needs_extra("plot", "Plotting"):
        import matplotlib.pyplot as plt

    n_rows, n_columns = -(-n_panels // per_row), min(n_panels, per_row)
    inches = n_columns * size[0], n_rows * size[1] + 0.9
    figure = plt.figure(figsize=inches, layout="constrained")
    for unused in figure.subplots(n_rows, n_columns, sharey=sharey, squeeze=False).flat[n_panels:]:
        unused.remove()
    figure.suptitle(textwrap.fill(title, int(10 * inches[0])), parse_math=False, weight="bold")
    return figure, figure.axes
