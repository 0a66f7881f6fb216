"""K-means SMOTE."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from scipy.sparse import issparse

from fsdr_gpu._array.devices import Array, HostArray, arange, move, namespace, to_host
from fsdr_gpu._array.estimators import cluster_labels, kmeans_with_centres, without_rows
from fsdr_gpu._array.groups import Groups, Moments
from fsdr_gpu._array.indexing import concat, flatnonzero, spread_sample, take
from fsdr_gpu._array.random import Seed, Stream
from fsdr_gpu._array.sparse import SparseRows
from fsdr_gpu._fitting.dataset import FIT, Dataset, RareClass
from fsdr_gpu._fitting.parameters import (
    COUNT,
    FINITE,
    NONE,
    Jobs,
    Neighbors,
    estimator_with,
    is_instance_with,
    one_of,
    seeded_clone,
)
from fsdr_gpu._fitting.row_maker import ClassFit
from fsdr_gpu._fitting.state import FitState
from fsdr_gpu._fsdr.kmeans import kmeans, nearest_centre
from fsdr_gpu._neighbors.metric import MetricSpace
from fsdr_gpu._neighbors.search import nearest_neighbors, neighbor_count
from fsdr_gpu._samplers.base import Sampler, search_attribute
from fsdr_gpu._samplers.neighborhoods import class_space, fresh, segment_fit, smote_fit, whole_class
from fsdr_gpu._tables.table import Table

DEFAULT_CLUSTERS = 8
# The anchors' whole-number odds add up to about this.
TOTAL_ODDS = 2**40
# A rare class must get clusters of its own, which takes more work than `kmeans` does. So more steps
# follow, on a sample with this many rows per cluster and at least this many in all.
REFINING_ROWS, REFINING_STEPS = (32, 4096), 8
# A mean distance is taken over about this many pairs, and at least this many for each row.
MEASURED_PAIRS, LEAST_PAIRS_PER_ROW = 2**13, 4


@dataclass(kw_only=True, repr=False, eq=False)
class KMeansSMOTE(Sampler):
    """Cluster the table, and use SMOTE within the clusters that the class dominates.

    Clusters in which the class's rows lie far apart get more new rows. A class with no such
    cluster uses all its rows, with a warning.

    The parameters not listed here are as for `FSDRSMOTE`.

    Parameters
    ----------
    k_neighbors : int or estimator, default=2
        As for `SMOTE`. A cluster is used only if it has more rows of the class than this.
    kmeans_estimator : int or estimator, default=None
        The number of clusters for the built-in K-means, which runs on the device of X; None is 8.
        An estimator with `fit_predict` is cloned, and seeded if it has no seed.
    cluster_balance_threshold : "auto" or float, default="auto"
        The least share of a cluster's rows that the class must have. "auto" is half of the class's
        share of all new rows, so 0.5 for two classes. It does not apply to a single cluster.
    density_exponent : "auto" or float, default="auto"
        A cluster's weight is the mean distance between its `m` rows of the class to this power,
        over `m`. "auto" is `0.16 * log(m, 1.6) ** 1.8`.
    n_jobs : int, default=None
        Has no effect: searches use as many threads as BLAS may.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from fsdr_gpu import KMeansSMOTE
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> X_res, y_res = KMeansSMOTE(random_state=0).fit_resample(X, y)
    >>> X_res.shape
    (714, 30)
    """

    _searches_table = True
    nn_k_ = search_attribute("k_neighbors")

    k_neighbors: Neighbors = 2
    kmeans_estimator: Annotated[Any, NONE | COUNT | estimator_with("fit_predict")] = None
    cluster_balance_threshold: Annotated[float | str, one_of("auto") | FINITE] = "auto"
    density_exponent: Annotated[float | str, one_of("auto") | FINITE] = "auto"
    n_jobs: Jobs = None

    @property
    def kmeans_estimator_(self) -> Any:
        """The fitted clusterer. For the built-in one, a scikit-learn `KMeans` with its centres."""
        found = self._last_fit().estimator("kmeans_estimator_")
        return kmeans_with_centres(found) if isinstance(found, np.ndarray) else found

    def _plain_attributes(self, table: Table, state: FitState) -> dict[str, Any]:
        own = {"cluster_balance_threshold_": self._threshold()}
        return super()._plain_attributes(table, state) | own

    def _threshold(self) -> float | str:
        """`cluster_balance_threshold`, or -inf if a single cluster was asked for."""
        n_clusters = getattr(self.kmeans_estimator, "n_clusters", self.kmeans_estimator)
        return -math.inf if n_clusters == 1 else self.cluster_balance_threshold

    def _learn_together(self, classes: Sequence[RareClass], dataset: Dataset) -> list[ClassFit]:
        labels, clusterer = self._cluster(dataset, classes[0].seed.child(FIT))
        xp = namespace(labels)
        sizes = dict(zip(*(to_host(a).tolist() for a in xp.unique_counts(labels)), strict=True))
        threshold = self._threshold()
        fits = []
        for rare in classes:
            share = dataset.new_counts[rare.label] / sum(dataset.new_counts.values())
            least = share / 2 if isinstance(threshold, str) else float(threshold)
            own = take(labels, xp.searchsorted(dataset.geometry.rows, rare.indices))
            fits.append(self._within_clusters(rare, move(own, rare.geometry.values), sizes, least))
            fits[-1].learned = clusterer
        return fits

    def _cluster(self, dataset: Dataset, seed: Seed) -> tuple[Array, Any]:
        """The cluster of each row of the geometry, and the estimator or else the centres."""
        whole, wanted = dataset.geometry, self.kmeans_estimator
        if whole.values.shape[1] == 0:
            return namespace(whole.rows).zeros_like(whole.rows), None
        if is_instance_with(wanted, "fit_predict"):
            clusterer, rows = seeded_clone(wanted, seed), whole.in_input_units()
            return cluster_labels(clusterer, rows), without_rows(clusterer, rows)
        n_clusters = DEFAULT_CLUSTERS if wanted is None else int(wanted)
        rows = SparseRows.of(whole.values) if issparse(whole.values) else whole.values
        labels, centres = table_clusters(rows, n_clusters, seed.stream(whole.rows))
        return labels, to_host(centres) + whole.origin

    def _within_clusters(
        self, rare: RareClass, labels: Array, sizes: dict[int, int], least_share: float
    ) -> ClassFit:
        xp, k = namespace(labels), neighbor_count(self.k_neighbors)
        found = zip(*(to_host(part).tolist() for part in xp.unique_counts(labels)), strict=True)
        used = sorted(at for at, n in found if at >= 0 and n > k and n / sizes[at] >= least_share)
        if not used:
            lacking = "cluster that it dominates (see cluster_balance_threshold, kmeans_estimator)"
            anchors = whole_class(rare, lacking)
            return smote_fit(rare, anchors, self.k_neighbors)
        space = class_space(rare, self.k_neighbors)
        members = [flatnonzero(labels == at) for at in used]
        neighbors, distances = [], []
        for rows in members:
            part, places = space.take(rows), rare.every_row()[: rows.shape[0]]
            nearest = nearest_neighbors(part, places, fresh(self.k_neighbors, rare.seed))
            neighbors.append(take(rows, nearest))
            distances.append(0.0 if part.is_blank else mean_distance(part))
        counts, exponent = [rows.shape[0] for rows in members], self.density_exponent
        shares = sparsity_shares(
            counts, distances, None if isinstance(exponent, str) else float(exponent)
        )
        odds = np.ceil(TOTAL_ODDS * shares / counts).astype(np.int64).repeat(counts)
        return segment_fit(concat(members), concat(neighbors), odds=move(odds, labels))


def table_clusters(rows: Array, n_clusters: int, stream: Stream) -> tuple[Array, Array]:
    """Each row's cluster, and the centres of the clusters that are not empty."""
    n_rows, moments = rows.shape[0], Moments(rows, has_nan=False)
    n_clusters, (per_cluster, least) = min(n_clusters, n_rows), REFINING_ROWS
    n_sampled = min(max(per_cluster * n_clusters, least), n_rows)
    sample = take(moments.deviations, spread_sample(arange(0, rows), n_rows, n_sampled))
    found = Groups(kmeans(sample, n_clusters, stream), n_clusters)
    for _ in range(REFINING_STEPS):
        found = Groups(nearest_centre(sample, found.means(sample), found.sizes), n_clusters)
    centres, sizes = found.means(sample)[found.sizes > 0], found.sizes[found.sizes > 0]
    return nearest_centre(moments.deviations, centres, sizes), centres + moments.mean()


def mean_distance(space: MetricSpace) -> float:
    """The mean distance between two of the rows. Many rows are each paired with a few others."""
    xp, n_rows = namespace(space.dense), space.n_rows
    rows = arange(n_rows, space.dense)
    n_others = min(max(MEASURED_PAIRS // n_rows, LEAST_PAIRS_PER_ROW), n_rows - 1)
    others = (rows[:, None] + 1 + spread_sample(rows, n_rows - 1, n_others)) % n_rows
    return float(xp.mean(xp.sqrt(space.distances(rows, others))))


def sparsity_shares(
    sizes: Sequence[int], distances: Sequence[float], exponent: float | None
) -> HostArray:
    """Shares in proportion to distance**exponent / size. None is imbalanced-learn's exponent.

    That grows past 50 for large clusters, so the powers are compared as logarithms.
    """
    exponents = [0.16 * math.log(n, 1.6) ** 1.8 if exponent is None else exponent for n in sizes]
    logs = np.log(np.maximum(distances, np.finfo(float).tiny)) * exponents - np.log(sizes)
    shares = np.exp(logs - logs.max())
    return shares / shares.sum()
