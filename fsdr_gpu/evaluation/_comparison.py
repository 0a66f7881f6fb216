"""The result of `compare`."""

import textwrap
from dataclasses import dataclass
from typing import Any

import pandas as pd

from fsdr_gpu._extras import needs_extra
from fsdr_gpu.evaluation._differences import CONFIDENCE, differences
from fsdr_gpu.evaluation._scoring import OTHER_COLUMNS
from fsdr_gpu.evaluation._verdict import Judge

METRICS_PER_TABLE = 5
LINE_WIDTH = 100


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """Cross-validated scores of each method. Print it for the tables and the verdict.

    Attributes
    ----------
    scores : pandas.DataFrame
        One row per method and fold: `method`, `fold`, each metric and `seconds` (to resample and
        fit once). With two classes, `threshold` is where `mcc_tuned` was taken: a row counts as
        the rarer class if its probability (or else its margin) for that class is higher.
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
        return differences(self.scores, self.metric, self.test_to_train)

    @property
    def verdict(self) -> str:
        """What to use. A method is recommended only if its whole interval shows a gain."""
        return Judge(self.scores, self.metric, self.test_to_train).verdict()

    def plot(self) -> Any:
        """Draw each metric's fold scores and means, and the differences. Returns the Figure."""
        with needs_extra("plot", "Plotting"):
            from fsdr_gpu.evaluation._comparison_plot import draw

        return draw(self.scores, self._metrics, self.metric, self.differences)

    @property
    def _metrics(self) -> list[str]:
        return [name for name in self.scores if name not in OTHER_COLUMNS]

    def __repr__(self) -> str:
        first, *others = self.scored_classes
        about = f"averaged over {len(others) + 1} classes" if others else f"for class {first!r}"
        n_folds = self.scores["fold"].nunique()
        parts = [f"Mean ± standard deviation over {n_folds} folds, {about}\n{self._tables()}"]
        if not (found := self.differences.rename_axis(None)).empty:
            parts.append(
                f"Difference in {self.metric} from no resampling, "
                f"in joint {CONFIDENCE:.0%} intervals\n"
                + found.to_string(float_format="{:+.3f}".format)
            )
        parts += [textwrap.fill(note, LINE_WIDTH) for note in self.notes]
        return "\n\n".join([*parts, self.verdict])

    def _tables(self) -> str:
        summary, tables = self.summary.rename_axis(None), []
        for start in range(0, len(self._metrics), METRICS_PER_TABLE):
            table = pd.DataFrame(index=summary.index)
            for metric in self._metrics[start : start + METRICS_PER_TABLE]:
                pairs = zip(summary[metric], summary[f"{metric}_std"], strict=True)
                table[metric] = [f"{mean:.3f} ± {spread:.3f}" for mean, spread in pairs]
            tables.append(table)
        tables[-1]["seconds"] = summary["seconds"].map("{:.2f}".format)
        return "\n\n".join(table.to_string() for table in tables)
