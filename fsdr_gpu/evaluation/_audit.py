"""Finding what a sampler added and removed, from its input and output alone."""

from typing import Any

import numpy as np
import pandas as pd

from fsdr_gpu._backend.devices import HostArray, active_device, to_host
from fsdr_gpu._classifier.containers import host_array
from fsdr_gpu._containers.reading import refuse_dask
from fsdr_gpu._core.dataset import Dataset
from fsdr_gpu._core.parameters import is_instance_with, root_seed, seeded_clone
from fsdr_gpu.evaluation._audit_report import COLUMNS, N_SHOWN, Audit
from fsdr_gpu.evaluation._cells import Cells, Coding, read_cells, show
from fsdr_gpu.evaluation._contrast import Finding, describe, what_marks_out
from fsdr_gpu.evaluation._tally import Tally, gap_by_chance

# Blending rows narrows every column. Halving a bell curve's width is a distortion of 0.16.
TOLERATED_DISTORTION = 0.25
# For the share of a single value, or of missing cells.
TOLERATED_SHIFT = 0.15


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
    >>> from fsdr_gpu import SMOTE
    >>> from fsdr_gpu.evaluation import audit
    >>> report = audit(SMOTE(random_state=0), *load_breast_cancer(return_X_y=True))
    >>> report.classes["new"].to_dict()
    {0: 145, 1: 0}
    >>> bool(report.columns["distorted"].any())
    False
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
    real_hashes, output_hashes = real.hashes(), output.hashes()

    classes, tables, findings = [], [], []
    for label in before.labels.counts:
        rows, output_rows = _rows(before, label), _rows(after, label)
        new = output_rows[_is_surplus(output_hashes[output_rows], real_hashes[rows])]
        is_removed = _is_surplus(real_hashes[rows], output_hashes[output_rows])
        facts = {"real": len(rows), "new": len(new), "removed": is_removed.sum()}
        facts["removed_are"] = what_marks_out(real, rows[is_removed], rows[~is_removed], coding)
        if len(new):
            facts["copies"] = np.isin(output_hashes[new], real_hashes[rows]).mean()
            facts |= _unused(real, rows, _parents(sampler, rows, new), coding)
            table, worst = _compare_columns(label, real.sample(rows), output.sample(new), coding)
            tables.append(table)
            findings += worst
        classes.append(facts)

    columns = pd.concat(tables) if tables else pd.DataFrame(columns=COLUMNS)
    findings.sort(key=lambda finding: (finding.is_distorted, finding.distortion), reverse=True)
    return Audit(
        type(sampler).__name__,
        _worst_first(columns.astype({"distorted": bool})).rename_axis("column"),
        _class_table(classes, list(before.labels.counts)),
        findings[:N_SHOWN],
    )


def _refuse_unmatched(before: Dataset, after: Dataset, name: str) -> None:
    if after.table.n_columns != before.table.n_columns:
        msg = (
            f"{name} turned {before.table.n_columns} columns into {after.table.n_columns}, so its "
            "rows cannot be compared with the real ones. Transform X first, then audit the sampler."
        )
        raise ValueError(msg)
    if unknown := [label for label in after.labels.counts if label not in before.labels.counts]:
        msg = f"{name} returned the class {unknown[0]!r}, which has no real rows to compare with."
        raise ValueError(msg)


def _rows(dataset: Dataset, label: Any) -> HostArray:
    if label not in dataset.labels.counts:
        return np.empty(0, np.intp)
    with active_device(dataset.targets.table.work_device):
        return to_host(dataset.labels.rows(label))


def _is_surplus(hashes: HostArray, others: HostArray) -> HostArray:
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
    if hasattr(sampler, "sample_indices_"):
        return host_array(sampler.sample_indices_)[new]
    return None


def _unused(
    real: Cells, rows: HostArray, parents: HostArray | None, coding: Coding
) -> dict[str, Any]:
    if parents is None:
        return {}
    serves = np.isin(rows, parents)
    mark = what_marks_out(real, rows[~serves], rows[serves], coding)
    return {"unused": np.count_nonzero(~serves), "unused_are": mark}


def _compare_columns(
    label: Any, real: Any, new: Any, coding: Coding
) -> tuple[pd.DataFrame, list[Finding]]:
    """A class's part of `Audit.columns`, and what is needed to show its worst columns."""
    tally = Tally.of(real, new)
    table = tally.statistics(coding.kinds)
    chance = gap_by_chance(real.shape[0], new.shape[0])
    table["distorted"] = table["distortion"] > max(TOLERATED_DISTORTION, chance)
    for share in ("common", "missing"):
        shift = (table[f"{share}_new"] - table[f"{share}_real"]).abs()
        table["distorted"] |= shift > max(TOLERATED_SHIFT, chance)
    values = table["common_value"].to_numpy(object, copy=True)
    for position in np.flatnonzero(coding.kinds != "number").tolist():
        values[position] = coding.decode(position, values[position])
    findings = [
        Finding(
            title=f"Column {coding.name(position)}, class {show(label)}",
            change=describe(column, coding.kinds[position], values[position]),
            distortion=column["distortion"],
            is_distorted=column["distorted"],
            tally=tally.of_column(position),
            common_value=column["common_value"],
            coding=coding,
        )
        for position, column in _worst_first(table).head(N_SHOWN).iterrows()
    ]
    table = table.assign(common_value=values, kind=coding.kinds, **{"class": [label] * len(table)})
    return table[COLUMNS].set_axis(coding.names), findings


def _worst_first(columns: pd.DataFrame) -> pd.DataFrame:
    return columns.sort_values(["distorted", "distortion"], ascending=False)


def _class_table(classes: list[dict[str, Any]], labels: list[Any]) -> pd.DataFrame:
    dtypes = dict.fromkeys(["real", "new", "removed"], "int64") | {"copies": "float64"}
    dtypes |= {"unused": "Int64", "unused_are": "string", "removed_are": "string"}
    index = pd.Index(labels, name="class", tupleize_cols=False)
    return pd.DataFrame(classes, index, list(dtypes)).astype(dtypes)
