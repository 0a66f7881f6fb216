"""SMOTE-Tomek."""

from fsdr_gpu._algorithm.neighbors import nearest_neighbors
from fsdr_gpu._backend.devices import Array, namespace
from fsdr_gpu._backend.indexing import flatnonzero, take
from fsdr_gpu._core.dataset import Dataset
from fsdr_gpu._samplers.smote import BaseSMOTE


class SMOTETomek(BaseSMOTE):
    """SMOTE, and then both rows of every Tomek link are removed, input rows included.

    A link is two rows of different classes that are each other's nearest neighbour.
    `sample_indices_` shows which rows remain.

    The parameters not listed here are as for `FSDRSMOTE`.

    Parameters
    ----------
    k_neighbors : int, default=5
        How many of its nearest rows an anchor may move toward. A smaller class uses all it has.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from fsdr_gpu import SMOTETomek
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> X_res, y_res = SMOTETomek(random_state=0).fit_resample(X, y)
    >>> 569 < len(X_res) < 714
    True
    """

    _cleans_output = True

    def _unwanted_rows(self, output: Dataset) -> list[Array]:
        return [_tomek_links(output)]


def _tomek_links(dataset: Dataset) -> Array:
    """The rows at either end of a link."""
    whole, classes = dataset.geometry, dataset.classes
    xp, counts = namespace(classes), list(dataset.labels.counts.values())
    # Every link has an end outside the largest class, so that class need not be searched from.
    starts = flatnonzero(classes != counts.index(max(counts)))
    if starts.shape[0] == 0 or whole.values.shape[0] < 2 or whole.values.shape[1] == 0:
        return starts[:0]
    ends = nearest_neighbors(whole.values, starts, 1)[:, 0]
    crosses = take(classes, ends) != take(classes, starts)
    starts, ends = starts[crosses], ends[crosses]
    if starts.shape[0] == 0:
        return starts
    is_mutual = nearest_neighbors(whole.values, ends, 1)[:, 0] == starts
    return take(whole.rows, xp.concat([starts[is_mutual], ends[is_mutual]]))
