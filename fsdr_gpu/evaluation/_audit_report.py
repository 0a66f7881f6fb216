"""The result of `audit`."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from fsdr_gpu._extras import needs_extra
from fsdr_gpu.evaluation._cells import show
from fsdr_gpu.evaluation._contrast import Finding

COLUMNS = ["class", "kind", "distortion", "distorted", "mean_real", "mean_new", "std_real"]
COLUMNS += ["std_new", "common_value", "common_real", "common_new", "levels_real", "levels_new"]
COLUMNS += ["missing_real", "missing_new"]
# The most columns that are printed or drawn, and the most classes that are printed.
N_SHOWN = 6


@dataclass(frozen=True, repr=False, eq=False)
class Audit:
    """What a sampler did to a dataset. Print it for a summary.

    Attributes
    ----------
    sampler_name : str
        The sampler's type.
    columns : pandas.DataFrame
        Indexed by column, with one row for each `class` that got new rows, the most distorted
        first. `distortion`, from 0 to 1, is the largest gap between the real and the new rows in
        the share that hold some value, are missing, or lie below some number. `distorted` is true
        above 0.25, or 0.15 for a common value or missing cells, if that is more than chance would
        give. Columns that end in `_real` and `_new` give the `mean`, the `std`, the share of the
        `common_value`, the number of distinct values (`levels`) and the share of `missing` cells.
        Times are in seconds.
    classes : pandas.DataFrame
        Indexed by class: the numbers of `real`, `new` and `removed` rows, and the share of new rows
        that are exact `copies`. Where the sampler names parents, `unused` counts the real rows
        that no new row comes from. `unused_are` and `removed_are` say what marks those rows out,
        if anything does.
    """

    sampler_name: str
    columns: pd.DataFrame
    classes: pd.DataFrame
    _worst: list[Finding]

    def plot(self) -> Any:
        """Overlay the real and the new rows in the six worst columns. Returns the Figure."""
        if not self._worst:
            msg = f"{self.sampler_name} added no rows, so there is nothing to draw."
            raise ValueError(msg)
        with needs_extra("plot", "Plotting"):
            from fsdr_gpu.evaluation._audit_plot import draw

        return draw(self._worst)

    def __repr__(self) -> str:
        classes = self.classes
        lines = [
            f"{self.sampler_name} added {classes['new'].sum():,} rows and removed "
            f"{classes['removed'].sum():,}."
        ]
        changed = classes[classes["new"] + classes["removed"] > 0]
        for label, facts in changed.head(N_SHOWN).to_dict("index").items():
            lines += _class_lines(label, facts)
        if len(changed) > N_SHOWN:
            lines.append(f"See .classes for {len(changed) - N_SHOWN} more classes.")
        if not self._worst:
            return "\n".join(lines)
        shown = [finding for finding in self._worst if finding.is_distorted]
        if shown:
            n_distorted = self.columns["distorted"].sum()
            lines.append(f"Distorted, new rows against real ({n_distorted:,} in all):")
        else:
            lines.append("No column is distorted. The largest change, new rows against real:")
        lines += [
            f"  {finding.title}: {finding.change} (distortion {finding.distortion:.2f})"
            for finding in shown or self._worst[:1]
        ]
        return "\n".join(lines)


def _class_lines(label: Any, facts: dict[str, Any]) -> list[str]:
    lines = [f"Class {show(label)}: {facts['real']:,} real rows"]
    if facts["new"]:
        lines[0] += f", {facts['new']:,} new, {facts['copies']:.0%} of them exact copies"
    for name, fate in (("unused", "never served as a parent"), ("removed", "removed")):
        if pd.notna(facts[name]) and facts[name]:
            mark = facts[f"{name}_are"]
            lines.append(f"  {facts[name]:,} {fate}" + (f" ({mark})" if pd.notna(mark) else ""))
    return lines
