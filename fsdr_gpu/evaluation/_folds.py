"""Splitting the rows: into folds for scoring, and each training fold again for tuning."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, check_cv

from fsdr_gpu._backend.devices import HostArray
from fsdr_gpu._backend.random import Seed
from fsdr_gpu._core.parameters import is_count

Split = tuple[HostArray, HostArray]
# Three fits on two thirds of the rows cost about as much as two on all of them.
N_TUNING_SPLITS = 3


@dataclass(frozen=True)
class Fold:
    """One split of the rows, with the classes (by number) that are on both of its sides."""

    number: int
    train: HostArray
    test: HostArray
    classes: HostArray


def make_folds(classes: HostArray, cv: Any, groups: HostArray | None, seed: Seed) -> list[Fold]:
    """The folds that `cv` asks for. `classes` has each row's class, numbered from 0."""
    if is_count(cv):
        splits = _stratified(classes, cv, groups, seed)
        if groups is None:
            # A class of one row can never be scored, and some classifiers need every class to fit.
            alone = np.flatnonzero(np.bincount(classes)[classes] == 1)
            splits = [(np.union1d(a, alone), np.setdiff1d(b, alone)) for a, b in splits]
    else:
        rows = np.arange(len(classes))
        splits = [(rows[a], rows[b]) for a, b in check_cv(cv).split(rows, classes, groups)]
    if not splits:
        msg = "cv gave no folds. If it is a generator, it has been used up: pass a list."
        raise ValueError(msg)
    return [
        Fold(number, train, test, np.intersect1d(classes[train], classes[test]))
        for number, (train, test) in enumerate(splits)
    ]


def tuning_splits(
    train: HostArray, classes: HostArray, groups: HostArray | None, seed: Seed
) -> list[Split]:
    """Splits of the rows `train`, of two classes. Empty if too few rows or groups allow none."""
    groups = None if groups is None else groups[train]
    n_splits = min(N_TUNING_SPLITS, np.bincount(classes[train]).min())
    if groups is not None:
        n_splits = min(n_splits, len(np.unique(groups)))
    if n_splits < 2:
        return []
    splits = [
        (train[fitted], train[held_out])
        for fitted, held_out in _stratified(classes[train], n_splits, groups, seed)
        if len(held_out) and np.ptp(classes[train[fitted]]) > 0
    ]
    held_out_classes = {number for _, rows in splits for number in np.unique(classes[rows])}
    return splits if len(held_out_classes) == 2 else []


def _stratified(
    classes: HostArray, n_splits: int, groups: HostArray | None, seed: Seed
) -> list[Split]:
    splitter = StratifiedKFold if groups is None else StratifiedGroupKFold
    cv = splitter(n_splits, shuffle=True, random_state=seed.as_integer())
    with warnings.catch_warnings():
        # The comparison names its small classes itself.
        warnings.filterwarnings("ignore", "The least populated class")
        return list(cv.split(classes, classes, groups))
