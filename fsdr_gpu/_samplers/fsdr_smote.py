"""FSDR-SMOTE as an estimator."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np

from fsdr_gpu._array.arithmetic import fill_nan
from fsdr_gpu._array.budgets import COPIES_IN_A_FIT, refuse_oversized
from fsdr_gpu._array.devices import Array, arange, namespace
from fsdr_gpu._array.estimators import cluster_labels, cuml_kmeans
from fsdr_gpu._array.groups import GroupMoments, Groups, Moments, with_means
from fsdr_gpu._array.indexing import all_but, put_columns, take, take_columns
from fsdr_gpu._array.random import Seed
from fsdr_gpu._array.sparse import SparseRows
from fsdr_gpu._fitting.dataset import FIT, RareClass
from fsdr_gpu._fitting.parameters import (
    COUNT,
    FACTOR,
    FLAG,
    INFINITY,
    NONE,
    Factor,
    Flag,
    estimator_with,
    one_of,
    seeded_clone,
)
from fsdr_gpu._fitting.row_maker import ClassFit
from fsdr_gpu._fsdr.algorithm import ClusteredClass, Settings, TrianglePlanner, fit_class
from fsdr_gpu._fsdr.clusters import Clustering, auto_cluster_count
from fsdr_gpu._fsdr.distances import ClassCells, class_cells, is_wide_and_sparse
from fsdr_gpu._samplers.base import Sampler


@dataclass(kw_only=True, repr=False, eq=False)
class FSDRSMOTE(Sampler):
    """Oversample rare classes with FSDR-SMOTE (Zhang, Deng and Wei, 2024).

    Each class is cut into clusters, and rows far from the others are set aside as noise. A new row
    is a random point of a triangle: a boundary row (the anchor), a nearby row of its cluster (the
    partner), and the cluster's centre.

    The default adapts the paper to real tables: clusters are small, they come first, and the
    paper's two tests run within each. `literal=True` is the method as published.

    Parameters
    ----------
    sampling_strategy : str, float, int, dict or callable, default="auto"
        Which classes grow, and to what size. "auto" (or "not majority"), "minority",
        "not minority" and "all" raise those classes to the size of the largest. A float in (0, 1]
        raises every class to that share of the largest, and an integer of 2 or more to at least
        that many rows. "sqrt" raises each class to the geometric mean of its count and the largest.
        A dict gives final counts by label, and a callable takes `y` and returns such a dict.
    n_clusters : int or "auto", default="auto"
        The most clusters per class. For `m` rows, "auto" is `max(m // 8, min(m // 3, 16))`. With
        `literal`, and for wide classes that are nearly all zero, `ceil(sqrt(m) / 2)` takes the
        place of `m // 8`.
    iqr_factor : float, default=1.5
        A row is noise if its distance to its cluster's centre, relative to that of the cluster's
        other rows, exceeds `Q1 + iqr_factor * (Q3 - Q1)`. With `literal` the distance is to the
        class mean. 2.5 is Tukey's fence, and `inf` keeps every row.
    std_factor : float, default=1.0
        A kept row is on the boundary if some feature is more than this many standard deviations
        from the mean of its cluster, or with `literal` of its class.
    drop_noise : bool, default=False
        Remove noise rows from the output and add as many more new rows. By default they stay, and
        are only barred from being parents.
    extrapolate : bool, default=False
        Step away from the partner, as the paper's Eq. 13 prints it. New values can then leave the
        range of their class.
    clusterer : None, "cuml" or estimator, default=None
        None is the built-in K-means, and "cuml" is cuML's. An estimator with `fit_predict` is
        cloned, seeded if it has no seed, and overrides `n_clusters`. Rows that it labels -1 are
        clusters of one.
    categorical_features : "auto", names, positions or mask, default=None
        Numeric columns that hold category codes. Like all non-numeric columns, they are copied
        from the anchor, and count in distances unless `literal`. None and "auto" go by the dtypes
        alone. For an array of more than two axes, give a mask, which may have the shape of one row.
    copy_binary : bool, default=True
        Copy columns that hold only two values from the anchor, so one-hot blocks stay valid. False
        interpolates them, and exempts them from the rules for real tables.
    literal : bool, default=False
        True follows the published method. By default whole numbers stay whole, common values such
        as zeros are copied, sums and orders between columns hold, and each group of rows gets its
        share of the new rows.
    standardize : bool or "auto", default="auto"
        Measure distances in units of each feature's standard deviation in the class. "auto" does
        so unless `literal`. A `clusterer` of your own gets the input's units unless this is True.
    random_state : int, Generator, RandomState or None, default=None
        One seed, library and machine give the same bits on every run.

    References
    ----------
    Y. Zhang, L. Deng and B. Wei, "Imbalanced Data Classification Based on Improved Random-SMOTE
    and Feature Standard Deviation", Mathematics 12(11), 1709 (2024). doi:10.3390/math12111709

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from fsdr_gpu import FSDRSMOTE
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> sampler = FSDRSMOTE(random_state=0)
    >>> X_res, y_res = sampler.fit_resample(X, y)
    >>> X.shape, X_res.shape, sampler.sampling_strategy_
    ((569, 30), (714, 30), {0: 145})
    """

    n_clusters: Annotated[int | str, one_of("auto") | COUNT] = "auto"
    iqr_factor: Annotated[float, FACTOR | INFINITY] = 1.5
    std_factor: Factor = 1.0
    drop_noise: Flag = False
    extrapolate: Flag = False
    clusterer: Annotated[Any, NONE | one_of("cuml") | estimator_with("fit_predict")] = None
    standardize: Annotated[bool | str, one_of("auto") | FLAG] = "auto"

    def _learn(self, rare: RareClass) -> ClassFit:
        geometry, literal = rare.geometry, bool(self.literal)
        standardize = not literal if isinstance(self.standardize, str) else bool(self.standardize)
        cells = class_cells(geometry, None if literal else rare.codes(), standardize)
        settings = Settings(float(self.iqr_factor), float(self.std_factor), literal)
        fitted = fit_class(cells, partial(self._find_clusters, rare), settings)
        return _TriangleFit(fitted, rare, bool(self.drop_noise), bool(self.extrapolate))

    def _find_clusters(self, rare: RareClass, cells: ClassCells) -> Clustering:
        """Cluster all rows of the class, or with `literal` its kept rows."""
        (n_rows, width), seed = cells.values.shape, rare.seed.child(FIT)
        if n_rows == 1 or width == 0:
            return Clustering.whole(cells.values)
        points = cells.points
        least = 2 if self.literal else 3
        is_sparse = is_wide_and_sparse(rare.geometry)
        if isinstance(self.n_clusters, str):
            n_clusters = auto_cluster_count(n_rows, are_few=bool(self.literal) or is_sparse)
        else:
            n_clusters = min(int(self.n_clusters), n_rows)
        _refuse_oversized(rare, n_clusters if self.clusterer is None else n_rows)
        if self.clusterer is None:
            stream = seed.stream(points)
            return Clustering.by_kmeans(points, n_clusters, least, stream, in_chunks=not is_sparse)
        if isinstance(self.clusterer, str):
            labels = cluster_labels(cuml_kmeans(n_clusters, seed), points)
        else:
            labels = self._labels_by_estimator(rare, cells, seeded_clone(self.clusterer, seed))
        return Clustering.from_labels(points, labels, least)

    def _labels_by_estimator(self, rare: RareClass, cells: ClassCells, estimator: Any) -> Array:
        """The estimator gets the user's own units, in which its radius or centres are stated."""
        if self.standardize != "auto" and self.standardize:
            values = cells.points
        else:
            values = with_means(cells.values) if cells.has_missing else cells.values
        numbers = take_columns(values, np.arange(len(rare.geometry.positions)))
        try:
            return cluster_labels(estimator, rare.geometry.in_input_units(numbers))
        except ValueError as error:
            msg = f"The clusterer failed on {values.shape[0]} rows of class {rare.label!r}: {error}"
            raise ValueError(msg) from error


def _refuse_oversized(rare: RareClass, n_dense_rows: int) -> None:
    """Centres are dense even if the class is sparse, and so are the rows that a clusterer gets."""
    rows = rare.geometry.values
    if isinstance(rows, SparseRows):
        job = (
            f"Clustering class {rare.label!r}, with {rows.shape[0]:,} sparse rows that use "
            f"{rows.shape[1]:,} columns,"
        )
        needed = COPIES_IN_A_FIT * n_dense_rows * rows.shape[1] * rows.dtype.itemsize
        remedy = "Set a smaller n_clusters with clusterer=None, or use SMOTE."
        refuse_oversized(job, needed, rows, remedy)


@dataclass(frozen=True)
class ClassModel:
    """What `FSDRSMOTE` learned about one class, as arrays of the library of `X`.

    Attributes
    ----------
    noise_indices : array
        The input rows that are too far from their cluster, or with `literal` from the class mean,
        to be parents.
    kept_indices : array
        The other input rows of the class.
    boundary_indices : array
        The kept rows that serve as anchors.
    cluster_labels : array
        The cluster of each kept row.
    cluster_centers : array of shape (n_clusters, n_features)
        The mean of each cluster's free cells in the units of the input, with NaN in categorical
        columns. Rows of several axes are flattened in C order.
    """

    noise_indices: Array
    kept_indices: Array
    boundary_indices: Array
    cluster_labels: Array
    cluster_centers: Array


class _TriangleFit(ClassFit):
    def __init__(
        self, fitted: ClusteredClass, rare: RareClass, drop_noise: bool, extrapolate: bool
    ) -> None:
        self.fitted, self.rare, self.extrapolates = fitted, rare, extrapolate
        self.centres = fitted.centres
        self.dropped = all_but(fitted.n_rows, fitted.kept) if drop_noise else None

    def planner(self, n_rows: int, seed: Seed) -> TrianglePlanner:
        stream = seed.stream(self.fitted.kept)
        return TrianglePlanner.of(self.fitted, n_rows, stream, self.extrapolates)

    def report(self, input_rows: Callable[[Array], Array]) -> ClassModel:
        fitted, geometry = self.fitted, self.rare.geometry
        # In a column where a cluster has no free cell, its centre is the mean of its copied cells.
        # If all those are missing, it is the class's mean.
        clusters = Groups(fitted.anchors.labels, fitted.centres.shape[0])
        all_cells = GroupMoments(take(geometry.values, fitted.kept), clusters, has_nan=True)
        of_all_cells = all_cells.means(arange(clusters.n, fitted.kept))
        class_mean = Moments(geometry.values, has_nan=True).mean()
        centres = fill_nan(fitted.centres, fill_nan(of_all_cells, class_mean))
        positions, numeric = geometry.numbers.positions, geometry.in_input_units(centres)
        xp, shape = namespace(numeric), (numeric.shape[0], self.rare.table.n_columns)
        centres = xp.full(shape, np.nan, dtype=numeric.dtype, device=numeric.device)
        if len(positions):
            put_columns(centres, positions, numeric)
        return ClassModel(
            noise_indices=input_rows(all_but(fitted.n_rows, fitted.kept)),
            kept_indices=input_rows(fitted.kept),
            boundary_indices=input_rows(xp.sort(take(fitted.kept, fitted.anchors.rows))),
            cluster_labels=xp.asarray(fitted.anchors.labels, copy=True),
            cluster_centers=centres,
        )
