"""FSDR-SMOTE as an estimator."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np

from fsdr_gpu._algorithm.clusters import Labelling
from fsdr_gpu._algorithm.fsdr import RowRoles, assign_roles
from fsdr_gpu._algorithm.kept_rows import Settings
from fsdr_gpu._algorithm.kmeans import auto_cluster_count, kmeans
from fsdr_gpu._algorithm.partners import find_partners
from fsdr_gpu._algorithm.triangles import TrianglePlanner
from fsdr_gpu._backend.budgets import COPIES_IN_A_FIT
from fsdr_gpu._backend.cells import fill_nan
from fsdr_gpu._backend.devices import Array, namespace
from fsdr_gpu._backend.estimators import cluster_labels, cuml_kmeans
from fsdr_gpu._backend.indexing import all_but, put_columns, take
from fsdr_gpu._backend.memory import total_memory
from fsdr_gpu._backend.random import Seed
from fsdr_gpu._backend.sparse_rows import SparseRows
from fsdr_gpu._base.classwise import ClasswiseSampler
from fsdr_gpu._core.parameters import (
    COUNT,
    FACTOR,
    INFINITY,
    NONE,
    Factor,
    Flag,
    estimator_with,
    one_of,
    seeded_clone,
)
from fsdr_gpu._core.rare_class import FIT, ClassFit, RareClass
from fsdr_gpu._core.reports import ClassModel


@dataclass(kw_only=True, repr=False, eq=False)
class FSDRSMOTE(ClasswiseSampler):
    """Oversample rare classes with FSDR-SMOTE (Zhang, Deng and Wei, 2024).

    In each class, rows far from the mean are set aside as noise and the others are clustered. A new
    row is a random point of a triangle: a boundary row (the anchor), a nearby row of its cluster
    (the partner), and the cluster's centre.

    Parameters
    ----------
    sampling_strategy : str, float, int, dict or callable, default="auto"
        Which classes grow, and to what size. "auto" (or "not majority"), "minority",
        "not minority" and "all" raise those classes to the size of the largest. A float in (0, 1]
        raises every class to that share of the largest, and an integer of 2 or more to at least
        that many rows. "sqrt" raises each class to the geometric mean of its count and the largest.
        A dict gives final counts by label, and a callable takes `y` and returns such a dict.
    n_clusters : int or "auto", default="auto"
        The most clusters per class. "auto" is `max(ceil(sqrt(m) / 2), min(m // 3, 16))` for `m`
        kept rows.
    iqr_factor : float, default=1.5
        A row is noise if its distance to the class mean exceeds `Q1 + iqr_factor * (Q3 - Q1)`.
        2.5 is Tukey's fence, and `inf` keeps every row.
    std_factor : float, default=1.0
        A kept row is on the boundary if some feature is more than this many standard deviations
        from its mean.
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
        from the anchor. They count in other samplers' neighbour searches, but not in this one's
        distances. None and "auto" go by the dtypes alone. For an array of more than two axes, give
        a mask, which may have the shape of one row.
    copy_binary : bool, default=True
        Copy columns that hold only two values from the anchor, so one-hot blocks stay valid. False
        interpolates them, and exempts them from the rules for real tables.
    literal : bool, default=False
        True turns off the rules for real tables, and follows the published method. By default
        whole numbers stay whole, common values such as zeros and caps are copied, and a separate
        group of rows is not noise.
    standardize : bool, default=False
        Measure distances in units of each feature's standard deviation in the class.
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
    standardize: Flag = False

    def _learn_class(self, rare: RareClass) -> ClassFit:
        factors = float(self.iqr_factor), float(self.std_factor)
        settings = Settings(*factors, bool(self.standardize), bool(self.literal))
        roles = assign_roles(rare.geometry.cells, partial(self._cluster, rare), settings)
        return _TriangleFit(roles, rare, bool(self.drop_noise), bool(self.extrapolate))

    def _cluster(self, rare: RareClass, kept: Array, centred: Array, is_scaled: bool) -> Labelling:
        (n_rows, n_varying), seed = kept.shape, rare.seed.child(FIT)
        is_auto = isinstance(self.n_clusters, str)
        wanted = auto_cluster_count(n_rows) if is_auto else int(self.n_clusters)
        n_clusters = min(wanted, n_rows) if n_varying else 1
        _refuse_oversized(rare, n_clusters if self.clusterer is None else n_rows)
        if self.clusterer is None or n_rows == 1 or n_varying == 0:
            return Labelling(kmeans(centred, n_clusters, seed.stream(kept)), n_clusters, n_clusters)
        if isinstance(self.clusterer, str):
            labels = cluster_labels(cuml_kmeans(n_clusters, seed), centred)
            return Labelling(labels, n_clusters, n_clusters)
        # The user's own units give meaning to an estimator's radius or starting centres.
        _, rows = rare.geometry.in_input_units(centred if is_scaled else kept)
        try:
            labels = cluster_labels(seeded_clone(self.clusterer, seed), rows)
        except ValueError as error:
            msg = f"The clusterer failed on the {n_rows} kept rows of class {rare.label!r}: {error}"
            raise ValueError(msg) from error
        return Labelling.from_estimator(labels)


def _refuse_oversized(rare: RareClass, n_dense_rows: int) -> None:
    """Centres are dense even if the class is sparse, and so are the rows that a clusterer gets."""
    rows = rare.geometry.values
    if not isinstance(rows, SparseRows):
        return
    needed = COPIES_IN_A_FIT * n_dense_rows * rows.shape[1] * rows.dtype.itemsize
    if needed > total_memory(rows):
        msg = (
            f"Class {rare.label!r} has {rows.shape[0]:,} sparse rows that use {rows.shape[1]:,} "
            f"columns, and clustering them needs about {needed / 1e9:,.1f} GB, more than this "
            "process may use. Set a smaller n_clusters with clusterer=None, or use SMOTE."
        )
        raise ValueError(msg)


class _TriangleFit(ClassFit):
    def __init__(
        self, roles: RowRoles, rare: RareClass, drop_noise: bool, extrapolate: bool
    ) -> None:
        self.roles, self.rare, self.extrapolates = roles, rare, extrapolate
        centres, geometry = roles.free_centres, rare.geometry
        self.extra_points = geometry.within_range(centres) if geometry.needs_clipping else centres
        self.dropped = all_but(roles.n_rows, roles.kept) if drop_noise else None

    def planner(self, n_rows: int, seed: Seed) -> TrianglePlanner:
        return find_partners(self.roles, n_rows, seed, extrapolate=self.extrapolates)

    def report(self, input_rows: Callable[[Array], Array]) -> ClassModel:
        roles, clusters = self.roles, self.roles.clusters
        positions, numeric = self.rare.geometry.in_input_units(
            fill_nan(self.extra_points, roles.centres)
        )
        xp, shape = namespace(numeric), (len(clusters.sizes), self.rare.table.n_columns)
        centres = xp.full(shape, np.nan, dtype=numeric.dtype, device=numeric.device)
        if len(positions):
            put_columns(centres, positions, numeric)
        return ClassModel(
            noise_indices=input_rows(all_but(roles.n_rows, roles.kept)),
            kept_indices=input_rows(roles.kept),
            boundary_indices=input_rows(xp.sort(take(roles.kept, clusters.anchors))),
            cluster_labels=xp.asarray(clusters.labels, copy=True),
            cluster_centers=centres,
        )
