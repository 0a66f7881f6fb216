"""Sentences about what a comparison could not measure in full."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from fsdr_gpu.evaluation._folds import Fold

MOST_CLASSES_NAMED = 10


def small_class_notes(counts: dict[Any, int], folds: list[Fold]) -> list[str]:
    """Name the classes that are missing from a side of some fold."""
    n_folds = np.bincount(np.concatenate([fold.classes for fold in folds]), minlength=len(counts))
    small = [
        f"{label!r} ({count} row{'s' * (count > 1)}, {n_scored} of {len(folds)} folds)"
        for (label, count), n_scored in zip(counts.items(), n_folds, strict=True)
        if n_scored < len(folds)
    ]
    if not small:
        return []
    if len(small) > MOST_CLASSES_NAMED:
        small[MOST_CLASSES_NAMED:] = [f"and {len(small) - MOST_CLASSES_NAMED} more"]
    note = f"Classes scored only in the folds that have them on both sides: {', '.join(small)}."
    if n_skipped := sum(len(fold.classes) < 2 for fold in folds):
        note += f" {n_skipped} fold(s) without two such classes were left out."
    return [note]


def untuned_notes(methods: Iterable[str], reasons: Iterable[str | None]) -> list[str]:
    """Name the methods that kept the default threshold. Both arguments have one item per run."""
    found = defaultdict(list)
    for method, reason in zip(methods, reasons, strict=True):
        if reason is not None:
            found[method].append(reason)
    return [
        f"{method} kept the default threshold in {len(failures)} fold(s), where tuning failed: "
        f"{failures[0]}"
        for method, failures in found.items()
    ]
