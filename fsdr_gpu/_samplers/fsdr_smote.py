"""FSDR-SMOTE as an estimator."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np

from fsdr_gpu._algorithm.clusters import number_clusters
from fsdr_gpu._algorithm.fsdr import RowRoles, TrianglePlanner, assign_roles
from fsdr_gpu._algorithm.kmeans import auto_cluster_count, kmeans
from fsdr_gpu._algorithm.partners import find_partners
from fsdr_gpu._backend.devices import Array, namespace
from fsdr_gpu._backend.estimators import cluster_labels, cuml_kmeans
from fsdr_gpu._backend.indexing import flatnonzero, put_columns
from fsdr_gpu._backend.random import Stream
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
    sampling_strategy : str, float, dict or callable, default="auto"
        Which classes grow, and to what size. "auto" (or "not majority"), "minority",
        "not minority" and "all" raise those classes to the size of the largest. A float in (0, 1]
        raises every class to that share of the largest. A dict gives final counts by label, and a
        callable takes `y` and returns such a dict.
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
    categorical_features : names, positions or mask, default=None
        Numeric columns that hold category codes. Like all non-numeric columns, they are copied
        from the anchor and play no part in distances.
    copy_binary : bool, default=True
        Copy columns that hold only 0 and 1 from the anchor, so one-hot blocks stay valid.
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
        roles = assign_roles(
            rare.geometry.values,
            partial(self._cluster, rare),
            has_missing=rare.geometry.has_missing,
            iqr_factor=float(self.iqr_factor),
            std_factor=float(self.std_factor),
            standardize=self.standardize,
        )
        return _TriangleFit(roles, rare, self.drop_noise, self.extrapolate)

    def _cluster(
        self, rare: RareClass, kept: Array, centred: Array, scale: Array | None
    ) -> tuple[Array, int]:
        (n_rows, n_varying), seed = kept.shape, rare.seed.child(FIT)
        is_auto = isinstance(self.n_clusters, str)
        wanted = auto_cluster_count(n_rows) if is_auto else int(self.n_clusters)
        n_clusters = min(wanted, n_rows) if n_varying else 1
        if self.clusterer is None or n_rows == 1 or n_varying == 0:
            return kmeans(centred, n_clusters, seed.stream(kept)), n_clusters
        if isinstance(self.clusterer, str):
            return cluster_labels(cuml_kmeans(n_clusters, seed), centred), n_clusters
        # The user's own units give meaning to an estimator's radius or starting centres.
        _, rows = rare.geometry.in_input_units(kept if scale is None else centred)
        try:
            labels = cluster_labels(seeded_clone(self.clusterer, seed), rows)
        except ValueError as error:
            msg = f"The clusterer failed on the {n_rows} kept rows of class {rare.label!r}: {error}"
            raise ValueError(msg) from error
        return number_clusters(labels)


class _TriangleFit(ClassFit):
    def __init__(
        self, roles: RowRoles, rare: RareClass, drop_noise: bool, extrapolate: bool
    ) -> None:
        self.roles, self.rare, self.extrapolates = roles, rare, extrapolate
        self.extra_points = roles.clusters.centres
        self.dropped = flatnonzero(roles.is_noise) if drop_noise else None

    def planner(self, n_rows: int, stream: Stream) -> TrianglePlanner:
        return find_partners(self.roles, n_rows, stream, extrapolate=self.extrapolates)

    def report(self, input_rows: Callable[[Array], Array]) -> ClassModel:
        roles, clusters = self.roles, self.roles.clusters
        positions, numeric = self.rare.geometry.in_input_units(clusters.centres)
        xp, shape = namespace(numeric), (len(clusters.sizes), self.rare.table.n_columns)
        centres = xp.full(shape, np.nan, dtype=numeric.dtype, device=numeric.device)
        if len(positions):
            put_columns(centres, positions, numeric)
        return ClassModel(
            noise_indices=input_rows(flatnonzero(roles.is_noise)),
            kept_indices=input_rows(roles.kept),
            boundary_indices=input_rows(roles.kept[roles.is_boundary]),
            cluster_labels=xp.asarray(clusters.labels, copy=True),
            cluster_centers=centres,
        )
