"""Finding what a sampler added and removed, from its input and output alone."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fsdr_gpu._array.devices import HostArray, to_host
from fsdr_gpu._classifier.rows import host_array
from fsdr_gpu._fitting.dataset import Dataset
from fsdr_gpu._fitting.parameters import is_instance_with, root_seed, seeded_clone
from fsdr_gpu._tables.reading import refuse_dask
from fsdr_gpu.evaluation._cells import Coding, read_cells, row_hashes, sample, show
from fsdr_gpu.evaluation._findings import Finding, ValueCounts, describe, examine
from fsdr_gpu.evaluation._reports import N_SHOWN, Audit

# Each kind of finding, with its next step.
NEXT_STEPS = {
    "broken sum": "Drop one of these columns before resampling, and compute it again afterwards.",
    "broken order": "Resample the first column and the difference, then rebuild the second.",
    "category misfit": "Resample each category on its own, or copy rows with RandomOverSampler.",
    "lost tail": "Let its rows be parents (FSDRSMOTE: iqr_factor=inf), or use RandomOverSampler.",
    "lost spread": 'Add fewer rows (sampling_strategy="sqrt"), or use RandomOverSampler.',
    "shifted values": "Copy its cells: name it in categorical_features, or use RandomOverSampler.",
}
# For each kind of finding, the chance of a false alarm in all columns and classes together.
FALSE_ALARMS = 0.005
COLUMNS = ["class", "kind", "distortion", "distorted", "mean_real", "mean_new", "std_real"]
COLUMNS += ["std_new", "common_value", "common_real", "common_new", "levels_real", "levels_new"]
COLUMNS += ["missing_real", "missing_new"]
CLASS_DTYPES = {"real": "int64", "new": "int64", "removed": "int64", "copies": "float64"}
CLASS_DTYPES |= {"unused": "Int64", "unused_are": "string", "removed_are": "string"}


def audit(sampler: Any, X: Any, y: Any, *, random_state: Any = None) -> Audit:
    """Resample with a copy of `sampler`, and report how the new rows differ from the real ones.

    Rows are matched by their values, so the sampler may add, remove and reorder them.

    Parameters
    ----------
    sampler : sampler
        Any object with `fit_resample`, such as one of imbalanced-learn's. It is not changed.
    X, y
        Anything held in memory that the sampler takes. A table on a GPU is resampled there, and
        then copied to the host. A sparse one stays sparse.
    random_state : int, Generator, RandomState or None, default=None
        The seed for a sampler that has none of its own.

    Returns
    -------
    Audit

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from fsdr_gpu import RandomOverSampler
    >>> from fsdr_gpu.evaluation import audit
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> audit(RandomOverSampler(), X, y, random_state=0).classes["new"].to_dict()
    {0: 145, 1: 0}
    """
    if not is_instance_with(sampler, "fit_resample"):
        msg = f"sampler must be an instance with fit_resample, not {sampler!r}."
        raise TypeError(msg)
    refuse_dask(X, "audit")
    before = Dataset.read(X, y, None)
    sampler = seeded_clone(sampler, root_seed(random_state))
    X_after, y_after = sampler.fit_resample(X, y)
    after = Dataset.read(X_after, y_after, None)
    _refuse_unmatched(before, after, type(sampler).__name__)
    names = pd.Index(before.table.names or range(before.table.n_columns), tupleize_cols=False)
    real, output, coding = read_cells(X, X_after, names)
    real_hashes, output_hashes = row_hashes(real), row_hashes(output)

    index = pd.Index(list(before.classes.counts), name="class", tupleize_cols=False)
    classes, samples = [], {}
    for label in before.classes.counts:
        rows, output_rows = _rows(before, label), _rows(after, label)
        new = output_rows[_is_left_over(output_hashes[output_rows], real_hashes[rows])]
        is_removed = _is_left_over(real_hashes[rows], output_hashes[output_rows])
        facts = {"real": len(rows), "new": len(new), "removed": is_removed.sum()}
        facts["removed_are"] = _what_marks_out(real, rows, is_removed, coding)
        if len(new):
            samples[label] = sample(real, rows), sample(output, new)
            facts["copies"] = np.isin(output_hashes[new], real_hashes[rows]).mean()
            if (parents := _parents(sampler, rows, new)) is not None:
                facts["unused"] = np.count_nonzero(is_unused := ~np.isin(rows, parents))
                facts["unused_are"] = _what_marks_out(real, rows, is_unused, coding)
        classes.append(facts)
    class_table = pd.DataFrame(classes, index, list(CLASS_DTYPES)).astype(CLASS_DTYPES)
    return _report(type(sampler).__name__, class_table, samples, coding)


def _report(name: str, classes: pd.DataFrame, samples: dict[Any, Any], coding: Coding) -> Audit:
    """Examine each class's samples of real and new rows."""
    tables = []
    found: list[tuple[Any, Finding]] = []
    for label, (real, new) in samples.items():
        table, own = examine(real, new, coding, FALSE_ALARMS / len(samples))
        named = [position for finding in own if finding.kind for position in finding.positions]
        values = list(map(coding.decode, table.index, table["common_value"]))
        table["class"], table["distorted"] = [label] * len(table), table.index.isin(named)
        table = table.assign(kind=coding.kinds, common_value=pd.Series(values, dtype=object))
        tables.append(table[COLUMNS].set_axis(coding.names.rename("column")))
        found += [(label, finding) for finding in own]
    columns = pd.concat(tables) if tables else pd.DataFrame(columns=COLUMNS)
    columns = columns.sort_values(["distorted", "distortion"], ascending=False)

    found.sort(key=lambda pair: -pair[1].share)
    records = [
        (label, finding.kind, coding.names[list(finding.positions)].tolist(), finding.change)
        for label, finding in found
    ]
    listed = pd.DataFrame(records, columns=["class", "kind", "columns", "change"])
    findings = listed.dropna(subset="kind").reset_index(drop=True)
    findings["next_step"] = findings["kind"].map(NEXT_STEPS)
    # Each kind's worst finding is drawn before any kind's second, and unflagged columns come last.
    turns = listed.groupby("kind").cumcount().sort_values(kind="stable")
    sketches = [_sketch(samples, coding, *found[row]) for row in turns.index[:N_SHOWN]]
    return Audit(name, findings, columns.astype({"distorted": bool}), classes, sketches)


def _sketch(samples: Any, coding: Coding, label: Any, finding: Finding) -> tuple[str, bool, Any]:
    """What `Audit.plot` needs for one panel."""
    position = finding.positions[0]
    sides = finding.drawn or [rows[:, [position]].toarray()[:, 0] for rows in samples[label]]
    axis = "right side minus left side" if finding.kind in ("broken sum", "broken order") else None
    sides = [pd.Series(side, name=axis).replace([-np.inf, np.inf], np.nan) for side in sides]
    if coding.kinds[position] in ("time", "level") and axis is None:
        sides = [side.map(partial(coding.decode, position), na_action="ignore") for side in sides]
    return f"Class {show(label)}, {finding.change}", bool(finding.kind), sides


def _refuse_unmatched(before: Dataset, after: Dataset, name: str) -> None:
    if after.table.n_columns != before.table.n_columns:
        msg = (
            f"{name} turned {before.table.n_columns} columns into {after.table.n_columns}, so its "
            "rows cannot be compared with the real ones. Transform X first, then audit the sampler."
        )
        raise ValueError(msg)
    if unknown := [label for label in after.classes.counts if label not in before.classes.counts]:
        msg = f"{name} returned the class {unknown[0]!r}, which has no real rows to compare with."
        raise ValueError(msg)


def _rows(dataset: Dataset, label: Any) -> HostArray:
    return to_host(dataset.classes.rows(label)) if label in dataset.classes.counts else np.arange(0)


def _is_left_over(hashes: HostArray, others: HostArray) -> HostArray:
    """Which rows are left over once each of `others` has been paired with one equal row."""
    rows = pd.Series(hashes)
    n_partners = pd.Series(others).value_counts().reindex(hashes, fill_value=0)
    return rows.groupby(rows, sort=False).cumcount().to_numpy() >= n_partners.to_numpy()


def _parents(sampler: Any, rows: HostArray, new: HostArray) -> HostArray | None:
    """The input rows from which a class's `new` output rows were made, if the sampler says."""
    if hasattr(sampler, "provenance_"):
        known = sampler.provenance_
        parents = np.stack(list(map(to_host, (known.anchor, known.partner, known.second_partner))))
        return parents[:, np.isin(parents[0], rows)]
    return host_array(sampler.sample_indices_)[new] if hasattr(sampler, "sample_indices_") else None


def _what_marks_out(cells: Any, rows: HostArray, mask: HostArray, coding: Coding) -> str | None:
    """The column that best tells the masked rows from the others, if any does beyond chance."""
    if mask.all() or not mask.any():
        return None
    tally = ValueCounts(sample(cells, rows[~mask]), sample(cells, rows[mask]), coding.kinds)
    column = next(tally.statistics().nlargest(1, "distortion").itertuples())
    is_clear = column.distortion > tally.chance_distortion(0.05 / len(coding.names))
    return f"column {coding.name(column.Index)}: {describe(column, coding)}" if is_clear else None
