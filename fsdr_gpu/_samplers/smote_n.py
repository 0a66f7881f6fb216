"""SMOTE-N."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone

from fsdr_gpu._array.budgets import refuse_oversized
from fsdr_gpu._array.devices import Array, arange
from fsdr_gpu._array.indexing import concat, take
from fsdr_gpu._fitting.dataset import Dataset, RareClass
from fsdr_gpu._fitting.parameters import Encoder, Neighbors
from fsdr_gpu._fitting.row_maker import ClassFit, RowMaker
from fsdr_gpu._neighbors.categories import LevelCounts, ValueDifferences, majority_rows
from fsdr_gpu._neighbors.metric import MetricSpace
from fsdr_gpu._neighbors.search import is_estimator, nearest_neighbors, neighbor_count
from fsdr_gpu._rows.plans import CopyPlanner
from fsdr_gpu._samplers.base import Sampler, search_attribute
from fsdr_gpu._samplers.neighborhoods import NeighborFit, fresh
from fsdr_gpu._tables.table import Table

# The peak memory for a cell of the table: its int32 code, and an int64 pair of code and class.
BYTES_PER_CODE = 12
# And in addition, for a cell of the class being fitted: its level, its point and its vote.
BYTES_PER_RARE_CODE = 40


@dataclass(kw_only=True, repr=False, eq=False)
class SMOTEN(Sampler):
    """SMOTE for a table of categories alone, which makes new combinations of them.

    In each column, a new row has the commonest value among a random row of the class and its
    neighbours. Of equally common values the least wins. Two values are near if they go with the
    same classes (the value difference metric). Every column is taken as categorical, numeric ones
    too, and a missing cell is one more value.

    The parameters not listed here are as for `FSDRSMOTE`.

    Parameters
    ----------
    categorical_encoder : estimator, default=None
        Has no effect: categories are compared without being encoded.
    k_neighbors : int or estimator, default=5
        How many of its nearest rows vote with an anchor. An estimator is set to
        `metric="precomputed"` and given all distances within the class.

    Examples
    --------
    >>> import numpy as np
    >>> from fsdr_gpu import SMOTEN
    >>> X = np.random.default_rng(0).choice(["low", "mid", "high"], size=(100, 4))
    >>> X_res, y_res = SMOTEN(random_state=0).fit_resample(X, np.arange(100) < 20)
    >>> X_res.shape
    (160, 4)
    """

    _searches_table = True
    nn_k_ = search_attribute("k_neighbors")

    sampling_strategy: Any = "auto"
    categorical_encoder: Encoder = field(default=None, kw_only=False)
    k_neighbors: Neighbors = 5

    @property
    def categorical_encoder_(self) -> Any:
        """A copy of `categorical_encoder`, or imbalanced-learn's default. It is not fitted."""
        from sklearn.preprocessing import OrdinalEncoder

        encoder = self._last_fit().parameters["categorical_encoder"]
        return OrdinalEncoder(dtype=np.int32) if encoder is None else clone(encoder)

    def _fit_classes(self, classes: Sequence[RareClass], dataset: Any = None) -> list[RowMaker]:
        dataset.is_categorical[:] = True  # the classes share this mask
        return super()._fit_classes(classes, dataset)

    def _refuse_oversized(self, classes: Sequence[RareClass], table: Table) -> None:
        """Every cell gets a code, even the zeros of a sparse table."""
        n_rare = max(rare.table.n_rows for rare in classes)
        n_bytes = (BYTES_PER_CODE * table.n_rows + BYTES_PER_RARE_CODE * n_rare) * table.n_columns
        job = f"SMOTEN, which codes each of the {table.n_rows:,} x {table.n_columns:,} cells,"
        remedy = "Use fewer columns, or SMOTE or RandomOverSampler, which keep sparse rows sparse."
        refuse_oversized(job, n_bytes, table.work_device, remedy)
        if is_estimator(self.k_neighbors):
            job = f"An estimator as k_neighbors, with all distances among {n_rare:,} rows,"
            n_bytes = 2 * 8 * n_rare**2  # the float64 matrix, and the pieces that it is joined from
            refuse_oversized(job, n_bytes, table.work_device, "Give k_neighbors as an integer.")

    def _learn_together(self, classes: Sequence[RareClass], dataset: Dataset) -> list[ClassFit]:
        self._refuse_oversized(classes, dataset.table)
        codes = dataset.table.codes(dataset.is_categorical)
        counts = LevelCounts.of(codes, dataset.class_numbers, len(dataset.classes.counts))
        return [self._vote(rare, take(codes, rare.indices), counts) for rare in classes]

    def _vote(self, rare: RareClass, codes: Array, counts: LevelCounts) -> ClassFit:
        """An anchor always gives the same new row, so that row is made once and then copied."""
        rows, metric = arange(rare.table.n_rows, codes), ValueDifferences(codes, counts)
        k = min(neighbor_count(self.k_neighbors), rare.table.n_rows - 1)
        if k == 0:
            neighbors = rows[:, None]
        elif is_estimator(self.k_neighbors):
            search = fresh(self.k_neighbors, rare.seed).set_params(metric="precomputed")
            neighbors = nearest_neighbors(MetricSpace(metric.matrix()), rows, search)
        else:
            neighbors = metric.nearest(k)
        sources = majority_rows(codes, concat([rows[:, None], neighbors], axis=1))
        stand_ins = rare.table.recombined(sources)
        return NeighborFit(CopyPlanner(rows), rows, neighbors, stand_ins=stand_ins)
