"""The picture of a comparison."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from fsdr_gpu.evaluation._differences import CONFIDENCE
from fsdr_gpu.evaluation._metrics import LOWER_IS_BETTER, TITLES

PANELS_PER_ROW = 4


def draw(scores: pd.DataFrame, metrics: list[str], deciding: str, differences: pd.DataFrame) -> Any:
    """One panel per metric, and a last one with the differences in the deciding metric."""
    means = scores.groupby("method", sort=False)[metrics].mean()
    n_rows = len(metrics) // PANELS_PER_ROW + 1
    figure, grid = plt.subplots(
        n_rows,
        PANELS_PER_ROW,
        sharey=True,
        figsize=(12, 0.3 + n_rows * (0.9 + 0.3 * len(means))),
        layout="constrained",
    )
    panels = list(grid.flat)
    lines, line_of_fold = np.arange(len(means)), means.index.get_indexer(scores["method"])
    for panel, metric in zip(panels, metrics, strict=False):
        panel.scatter(scores[metric], line_of_fold, s=18, alpha=0.5, label="fold")
        panel.scatter(means[metric], lines, s=220, c="black", marker="|", label="mean")
        title = TITLES.get(metric, metric) + " (lower is better)" * (metric in LOWER_IS_BETTER)
        panel.set_title(title, parse_math=False, weight="bold" if metric == deciding else None)
    _draw_differences(panels[len(metrics)], differences, deciding)
    for panel in panels[: len(metrics) + 1]:
        panel.locator_params(axis="x", nbins=4)
        panel.grid(axis="x", alpha=0.3)
        panel.set_yticks(lines, means.index, parse_math=False)
    for panel in panels[len(metrics) + 1 :]:
        panel.remove()
    panels[0].set_ylim(len(means) - 0.5, -0.5)
    handles = [*panels[0].collections, *panels[len(metrics)].containers]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    return figure


def _draw_differences(panel: Any, differences: pd.DataFrame, metric: str) -> None:
    panel.axvline(0, color="black", linewidth=0.8)
    panel.errorbar(
        differences["mean"].to_numpy(),
        1 + np.arange(len(differences)),
        xerr=(differences["high"] - differences["mean"]).to_numpy(),
        fmt="o",
        color="#D55E00",
        capsize=3,
        label=f"difference from no resampling, in joint {CONFIDENCE:.0%} intervals",
    )
    panel.set_title(f"Difference in {metric}", parse_math=False, weight="bold")
