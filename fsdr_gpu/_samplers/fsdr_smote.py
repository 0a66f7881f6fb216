"""FSDR-SMOTE as an estimator."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from fsdr_gpu._algorithm.clusters import number_clusters
from fsdr_gpu._algorithm.fsdr import Stages, TrianglePlanner, fit_stages
from fsdr_gpu._algorithm.kmeans import auto_cluster_count, kmeans
from fsdr_gpu._backend.devices import Array, namespace
from fsdr_gpu._backend.indexing import flatnonzero, put_columns
from fsdr_gpu._backend.random import Stream
from fsdr_gpu._samplers.base import Sampler
from fsdr_gpu._samplers.estimators import cluster_labels, cuml_kmeans, seeded_clone
from fsdr_gpu._samplers.model import ClassInput, Model
from fsdr_gpu._tables.geometry import ClassGeometry


class FSDRSMOTE(Sampler):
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

    def __init__(
        self,
        sampling_strategy: Any = "auto",
        *,
        n_clusters: int | Literal["auto"] = "auto",
        iqr_factor: float = 1.5,
        std_factor: float = 1.0,
        drop_noise: bool = False,
        extrapolate: bool = False,
        clusterer: Any = None,
        categorical_features: Any = None,
        copy_binary: bool = True,
        standardize: bool = False,
        random_state: Any = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.n_clusters = n_clusters
        self.iqr_factor = iqr_factor
        self.std_factor = std_factor
        self.drop_noise = drop_noise
        self.extrapolate = extrapolate
        self.clusterer = clusterer
        self.categorical_features = categorical_features
        self.copy_binary = copy_binary
        self.standardize = standardize
        self.random_state = random_state

    def _learn(self, rare: ClassInput) -> Model:
        stages = fit_stages(
            rare.geometry.values,
            partial(self._cluster, rare),
            has_missing=rare.geometry.has_missing,
            iqr_factor=float(self.iqr_factor),
            std_factor=float(self.std_factor),
            standardize=self.standardize,
        )
        return _TriangleModel(stages, rare.geometry, self.drop_noise, self.extrapolate)

    def _cluster(
        self, rare: ClassInput, kept: Array, centred: Array, scale: Array | None
    ) -> tuple[Array, int]:
        n_rows, n_varying = kept.shape
        is_auto = isinstance(self.n_clusters, str)
        wanted = auto_cluster_count(n_rows) if is_auto else int(self.n_clusters)
        n_clusters = min(wanted, n_rows) if n_varying else 1
        if self.clusterer is None or n_rows == 1 or n_varying == 0:
            return kmeans(centred, n_clusters, rare.seed.stream(kept)), n_clusters
        if isinstance(self.clusterer, str):
            return cluster_labels(cuml_kmeans(n_clusters, rare.seed), centred), n_clusters
        # The user's own units give meaning to an estimator's radius or starting centres.
        _, rows = rare.geometry.in_input_units(kept if scale is None else centred)
        try:
            labels = cluster_labels(seeded_clone(self.clusterer, rare.seed), rows)
        except ValueError as error:
            msg = f"The clusterer failed on the {n_rows} kept rows of class {rare.label!r}: {error}"
            raise ValueError(msg) from error
        return number_clusters(labels)


@dataclass(frozen=True)
class ClassModel:
    """What `FSDRSMOTE` learned about one class, as arrays of the library of `X`.

    Attributes
    ----------
    noise_indices : array
        The input rows that are too far from the class mean to be parents.
    kept_indices : array
        The other input rows of the class.
    boundary_indices : array
        The kept rows that serve as anchors.
    cluster_labels : array
        The cluster of each kept row.
    cluster_centers : array of shape (n_clusters, n_features)
        Each cluster's mean in the units of the input, with NaN in categorical columns.
    """

    noise_indices: Array
    kept_indices: Array
    boundary_indices: Array
    cluster_labels: Array
    cluster_centers: Array


class _TriangleModel(Model):
    def __init__(
        self, stages: Stages, geometry: ClassGeometry, drop_noise: bool, extrapolate: bool
    ) -> None:
        self.stages, self.geometry = stages, geometry
        self.extra_points = stages.clusters.centres
        self.dropped = flatnonzero(stages.is_noise) if drop_noise else None
        self.extrapolates = extrapolate

    def planner(self, n_rows: int, stream: Stream) -> TrianglePlanner:
        return TrianglePlanner.search(self.stages, n_rows, stream, extrapolate=self.extrapolates)

    def report(
        self, input_rows: Callable[[Array], Array], export: Callable[[Array], Array], n_columns: int
    ) -> ClassModel:
        stages, clusters = self.stages, self.stages.clusters
        positions, numeric = self.geometry.in_input_units(clusters.centres)
        xp, shape = namespace(numeric), (len(clusters.sizes), n_columns)
        centres = xp.full(shape, np.nan, dtype=numeric.dtype, device=numeric.device)
        if len(positions):
            put_columns(centres, positions, numeric)
        return ClassModel(
            noise_indices=input_rows(flatnonzero(stages.is_noise)),
            kept_indices=input_rows(stages.kept),
            boundary_indices=input_rows(stages.kept[stages.is_boundary]),
            cluster_labels=export(xp.asarray(clusters.labels, copy=True)),
            cluster_centers=export(centres),
        )
