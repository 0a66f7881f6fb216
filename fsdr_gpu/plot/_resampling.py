"""The part that each row plays in resampling, as a picture."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from sklearn.base import clone

from fsdr_gpu._backend.devices import HostArray, active_device, to_host
from fsdr_gpu._containers.reading import read_table, refuse_dask
from fsdr_gpu._core.dataset import Dataset
from fsdr_gpu._core.parameters import is_count
from fsdr_gpu._features.table_geometry import TableGeometry
from fsdr_gpu.plot._drawing import Layer, draw_layers, legend_beside, legend_within
from fsdr_gpu.plot._one_hot import one_hot_pair
from fsdr_gpu.plot._projection import Projection

# Rows by role and class. The class is None for the majority and for removed rows.
Groups = dict[tuple[str, Any], HostArray]


def plot_resampling(sampler: Any, X: Any, y: Any, *, ax: Any = None, max_points: int = 3000) -> Any:
    """Resample with a copy of `sampler`, and draw each row by the part that it plays.

    For `FSDRSMOTE` those are majority, safe, boundary, noise and new rows, with the cluster
    centres. For the other samplers a rare row is an anchor or not. Input rows that the sampler
    removes are circled, and several rare classes get a colour each. More than two numeric columns
    are brought to one scale, with long tails drawn in, and projected on two principal components.
    A table with no numeric column is projected from one-hot columns.

    Parameters
    ----------
    sampler : sampler of this package
        It is not changed.
    X, y
        Anything held in memory that the sampler takes. Only the drawn rows leave a GPU.
    ax : matplotlib Axes, default=None
        Where to draw; the legend then stays within it. None makes a new figure.
    max_points : int, default=3000
        The most points of each kind. The rare classes' kinds are thinned alike, so their shares
        stay true, and the legend gives the full counts.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from fsdr_gpu import FSDRSMOTE
    >>> from fsdr_gpu.plot import plot_resampling
    >>> ax = plot_resampling(FSDRSMOTE(random_state=0), *load_breast_cancer(return_X_y=True))
    >>> ax.get_legend_handles_labels()[1][:2]
    ['majority (357)', 'new (145)']
    """
    if not hasattr(type(sampler), "class_models_"):
        msg = f"sampler must be an instance of one of fsdr_gpu's samplers, not {sampler!r}."
        raise TypeError(msg)
    if not is_count(max_points):
        msg = f"max_points must be an integer of at least 1, not {max_points!r}."
        raise ValueError(msg)
    refuse_dask(X, "plot_resampling")
    sampler = clone(sampler)
    dataset = Dataset.read(X, y, sampler._adding_step().categorical_features)
    output = read_table(sampler.fit_resample(X, y)[0])

    with active_device(dataset.table.work_device):
        real, new = _groups(sampler, dataset, output.n_rows)
        shown = _thinned(real, max_points)
        rows_shown, table = np.concatenate(list(shown.values())), dataset.table
        is_categorical, encoded = dataset.is_categorical, None
        if len(TableGeometry.of(table.take(rows_shown), is_categorical).positions) == 0:
            n_remaining = output.n_rows - sampler.provenance_.anchor.shape[0]
            encoded = one_hot_pair(table, output, to_host(sampler.sample_indices_), n_remaining)
        if encoded is not None:
            (table, output), is_categorical = encoded, np.zeros(encoded[0].n_columns, dtype=bool)
        projection = Projection(table.take(rows_shown), is_categorical)
        layers = [
            Layer(*key, projection.of_rows(table.take(rows)), len(real[key]))
            for key, rows in shown.items()
        ]
        layers += [
            Layer(*key, projection.of_rows(output.take(rows)), len(new[key]))
            for key, rows in _thinned(new, max_points).items()
        ]
    models = sampler.class_models_.values() if encoded is None else []
    if parts := [model.cluster_centers for model in models if hasattr(model, "cluster_centers")]:
        centres = np.concatenate([to_host(part) for part in parts])
        layers.append(Layer("cluster centres", None, projection.of_centres(centres), len(centres)))

    place_legend = legend_beside if ax is None else legend_within
    if ax is None:
        _, ax = plt.subplots(figsize=(8.5, 5), layout="constrained")
    handles = draw_layers(ax, layers)
    ax.set_xlabel(projection.axis_names[0], parse_math=False)
    ax.set_ylabel(projection.axis_names[1], parse_math=False)
    ax.set_title(type(sampler).__name__)
    place_legend(ax, handles)
    return ax


def _groups(sampler: Any, dataset: Dataset, n_output: int) -> tuple[Groups, Groups]:
    """The input rows, and the output's new rows. A removed row has another role as well."""
    anchors = to_host(sampler.provenance_.anchor)
    n_remaining = n_output - len(anchors)
    is_majority = np.ones(dataset.table.n_rows, dtype=bool)
    real: Groups = {}
    new: Groups = {}
    for label, model in sampler.class_models_.items():
        rows = to_host(dataset.rows(label))
        is_majority[rows] = False
        new["new", label] = n_remaining + np.flatnonzero(np.isin(anchors, rows))
        if hasattr(model, "boundary_indices"):
            real["boundary", label] = to_host(model.boundary_indices)
            real["safe", label] = np.setdiff1d(to_host(model.kept_indices), real["boundary", label])
            real["noise", label] = to_host(model.noise_indices)
        else:
            real["anchor", label] = to_host(model.anchor_indices)
            real["not an anchor", label] = np.setdiff1d(rows, real["anchor", label])
    real["majority", None] = np.flatnonzero(is_majority)
    remaining = to_host(sampler.sample_indices_[:n_remaining])
    real["removed", None] = np.delete(np.arange(len(is_majority)), remaining)
    return real, new


def _thinned(groups: Groups, max_points: int) -> Groups:
    """A repeatable random sample of each group that has any rows."""
    rng = np.random.default_rng(0)
    n_rare = sum(len(rows) for (_, label), rows in groups.items() if label is not None)
    shown = {}
    for (role, label), rows in groups.items():
        if len(rows):
            n_alike = len(rows) if label is None else n_rare
            n_shown = min(-(-len(rows) * max_points // n_alike), len(rows))
            shown[role, label] = rng.choice(rows, n_shown, replace=False)
    return shown
