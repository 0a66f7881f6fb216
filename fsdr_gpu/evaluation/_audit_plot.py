"""The picture of an audit."""

import textwrap
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter

from fsdr_gpu.evaluation._cells import show
from fsdr_gpu.evaluation._contrast import Finding

COLOURS = {"real rows": "#0072B2", "new rows": "#E69F00"}
PANELS_PER_ROW = 3
MOST_BARS = 8
N_BINS = 20
SECONDS_PER_DAY = 86_400


def draw(findings: list[Finding]) -> Any:
    """One panel per finding."""
    n_columns = min(len(findings), PANELS_PER_ROW)
    n_rows = -(-len(findings) // n_columns)
    size = (4 * n_columns, 0.3 + 3 * n_rows)
    figure = plt.figure(figsize=size, layout="constrained")
    for number, finding in enumerate(findings, start=1):
        panel, tally = figure.add_subplot(n_rows, n_columns, number), finding.tally
        is_level = finding.coding.kinds[tally.columns[0]] == "level"
        if is_level or np.isfinite(tally.values).sum() <= MOST_BARS:
            _draw_bars(panel, finding)
        else:
            _draw_histogram(panel, finding)
        title = "\n".join(textwrap.fill(line, 44) for line in (finding.title, finding.change))
        weight = "bold" if finding.is_distorted else None
        panel.set_title(title, parse_math=False, fontsize=10, weight=weight)
        panel.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:.3g}%"))
        panel.set_ylim(bottom=0)
    handles = [Patch(color=colour, alpha=0.7, label=name) for name, colour in COLOURS.items()]
    figure.legend(handles=handles[::-1], loc="outside lower center", ncols=2, frameon=False)
    figure.supylabel("Share of rows", fontsize=10)
    return figure


def _draw_bars(panel: Any, finding: Finding) -> None:
    """A pair of bars for each of the most frequent values."""
    tally, shares = finding.tally, finding.tally.shares()
    shown = np.sort(np.argsort(-shares.max(axis=0), kind="stable")[:MOST_BARS])
    for offset, side, colour in zip((-0.2, 0.2), shares, COLOURS.values(), strict=True):
        panel.bar(np.arange(len(shown)) + offset, side[shown], 0.4, color=colour, alpha=0.7)
    names = [
        "missing" if np.isnan(value) else _short(finding.coding.decode(tally.columns[0], value))
        for value in tally.values[shown]
    ]
    slant = {"rotation": 30, "ha": "right"} if len(names) * max(map(len, names)) > 36 else {}
    panel.set_xticks(range(len(shown)), names, parse_math=False, **slant)


def _draw_histogram(panel: Any, finding: Finding) -> None:
    """The common value gets pins of its own, since a bin would mix it with values close to it."""
    tally, shares = finding.tally, finding.tally.shares()
    is_time = finding.coding.kinds[tally.columns[0]] == "time"
    is_common = tally.values == finding.common_value
    is_binned = np.isfinite(tally.values) & ~is_common
    values = tally.values / (SECONDS_PER_DAY if is_time else 1)
    # The outer bins take in the far tails, which would squeeze all else into one bin.
    weights = shares.sum(axis=0)[is_binned]
    low, high = np.quantile(values[is_binned], [0.01, 0.99], weights=weights, method="inverted_cdf")
    edges = np.histogram_bin_edges([low, high], N_BINS)
    if high - low <= 2 * N_BINS and not (values[is_binned] % 1).any():
        edges = np.arange(low - 0.5, high + 1)
    for side, colour in zip(shares, COLOURS.values(), strict=True):
        heights, _ = np.histogram(values[is_binned].clip(low, high), edges, weights=side[is_binned])
        panel.stairs(heights, edges, fill=True, color=colour, alpha=0.25)
        panel.stairs(heights, edges, color=colour, linewidth=1.6)
    for value, pair in zip(values[is_common], shares.T[is_common], strict=True):
        panel.vlines(value, 0, pair.max(), color="black", linewidth=0.8)
        panel.scatter([value] * 2, pair, [90, 40], list(COLOURS.values()), zorder=3, clip_on=False)
        name = _short(finding.coding.decode(tally.columns[0], finding.common_value))
        side = 1 if value < (low + high) / 2 else -1
        panel.annotate(
            f"exactly {name}",
            (value, pair.max()),
            (9 * side, 0),
            textcoords="offset points",
            ha="left" if side > 0 else "right",
            va="center",
        )
    if is_time:
        panel.xaxis_date()
        panel.tick_params(axis="x", labelrotation=30, labelsize=8)
    else:
        panel.locator_params(axis="x", nbins=5)


def _short(value: Any) -> str:
    text = value if isinstance(value, str) else show(value)
    return text if len(text) <= 20 else f"{text[:19]}…"
