"""The result of `compare`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fsdr_gpu._evaluation.metrics import METRICS
from fsdr_gpu._extras import needs_extra


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """Cross-validated scores of each method. Print it for a table.

    Attributes
    ----------
    scores : pandas.DataFrame
        One row per method and fold, with the columns `method`, `fold`, `f1`, `g_mean`, `mcc`,
        `roc_auc`, `average_precision` and `seconds` (to resample and fit).
    scored_classes : list
        The classes that F1, ROC AUC and average precision are about: the rarer of two, or else
        all, each against the rest and with equal weight.
    """

    scores: pd.DataFrame
    scored_classes: list[Any]

    @property
    def summary(self) -> pd.DataFrame:
        """One row per method: each metric's mean, its `_std` over the folds, and `seconds`."""
        by_method = self.scores.groupby("method", sort=False)
        metrics = by_method[list(METRICS)]
        parts = [metrics.mean(), metrics.std().add_suffix("_std"), by_method["seconds"].mean()]
        return pd.concat(parts, axis=1)

    def plot(self) -> Any:
        """Draw one panel per metric, with each fold's score and the mean. Returns the Figure."""
        with needs_extra("plot", "Plotting"):
            import matplotlib.pyplot as plt

        summary = self.summary
        lines = np.arange(len(summary))
        figure, panels = plt.subplots(
            ncols=len(METRICS),
            sharey=True,
            figsize=(13, 1.2 + 0.45 * len(summary)),
            layout="constrained",
        )
        line_of_fold = summary.index.get_indexer(self.scores["method"])
        for panel, (metric, title) in zip(panels, METRICS.items(), strict=True):
            panel.scatter(self.scores[metric], line_of_fold, s=18, alpha=0.5, label="fold")
            panel.scatter(summary[metric], lines, s=220, c="black", marker="|", label="mean")
            panel.set_title(title)
            panel.locator_params(axis="x", nbins=4)
            panel.grid(axis="x", alpha=0.3)
        panels[0].set_yticks(lines, summary.index, parse_math=False)
        panels[0].set_ylim(len(summary) - 0.5, -0.5)
        panels[-1].legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        return figure

    def __repr__(self) -> str:
        summary = self.summary
        table = pd.DataFrame(index=summary.index.rename(None))
        for metric in METRICS:
            pairs = zip(summary[metric], summary[f"{metric}_std"], strict=True)
            table[metric] = [f"{mean:.3f} ± {spread:.3f}" for mean, spread in pairs]
        table["seconds"] = summary["seconds"].map("{:.2f}".format)
        first, *others = self.scored_classes
        about = f"averaged over {len(others) + 1} classes" if others else f"for class {first!r}"
        n_folds = self.scores["fold"].nunique()
        return f"Mean ± standard deviation over {n_folds} folds, {about}\n{table.to_string()}"
