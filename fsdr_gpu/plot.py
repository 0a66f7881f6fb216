"""A picture of what a sampler does to a dataset."""

from typing import Any

import numpy as np
from sklearn.base import clone

from fsdr_gpu._backend.devices import HostArray, active_device, to_host
from fsdr_gpu._base.sampler import Sampler
from fsdr_gpu._containers.reading import read_table, refuse_dask
from fsdr_gpu._core.dataset import Dataset
from fsdr_gpu._core.parameters import is_count
from fsdr_gpu._core.reports import ClassModel
from fsdr_gpu._evaluation.projection import Projection
from fsdr_gpu._extras import needs_extra

with needs_extra("plot", "fsdr_gpu.plot"):
    import matplotlib.pyplot as plt

__all__ = ["plot_resampling"]

# In drawing order. The colours are Okabe and Ito's, which colour-blind readers can tell apart.
_STYLES: dict[str, dict[str, Any]] = {
    "majority": {"c": "#BBBBBB", "s": 9, "linewidths": 0},
    "new": {"c": "#009E73", "s": 9, "linewidths": 0, "alpha": 0.6},
    "safe": {"c": "#0072B2", "s": 18, "linewidths": 0},
    "not an anchor": {"c": "#0072B2", "s": 18, "linewidths": 0},
    "boundary": {"c": "#E69F00", "s": 20, "linewidths": 0, "marker": "s"},
    "anchor": {"c": "#E69F00", "s": 20, "linewidths": 0, "marker": "s"},
    "noise": {"c": "#D55E00", "s": 28, "linewidths": 1.3, "marker": "x"},
    "removed": {"edgecolors": "#CC79A7", "s": 70, "facecolors": "none"},
    "cluster centres": {"c": "black", "s": 55, "linewidths": 1.3, "marker": "+"},
}


def plot_resampling(sampler: Any, X: Any, y: Any, *, ax: Any = None, max_points: int = 3000) -> Any:
    """Resample with a copy of `sampler`, and draw each row by the part that it plays.

    For `FSDRSMOTE` those are majority, safe, boundary, noise and new rows, with the cluster
    centres. For the other samplers a rare row is an anchor or not. Input rows that the sampler
    removes are circled. More than two numeric columns are projected on two principal components.

    Parameters
    ----------
    sampler : sampler of this package
        It is not changed.
    X, y
        Anything held in memory that the sampler takes. Only the drawn rows leave a GPU.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.
    max_points : int, default=3000
        The most points of each kind. The rare class's kinds are thinned alike, so their shares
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
    if not isinstance(sampler, Sampler):
        msg = f"sampler must be an instance of one of fsdr_gpu's samplers, not {sampler!r}."
        raise TypeError(msg)
    if not is_count(max_points):
        msg = f"max_points must be an integer of at least 1, not {max_points!r}."
        raise ValueError(msg)
    refuse_dask(X, "plot_resampling")
    sampler, dataset = clone(sampler), Dataset.read(X, y, sampler.categorical_features)
    output = read_table(sampler.fit_resample(X, y)[0])
    n_new = sampler.provenance_.anchor.shape[0]
    new = np.linspace(output.n_rows - n_new, output.n_rows - 1, min(n_new, max_points), dtype=int)

    with active_device(dataset.table.work_device):
        roles = _roles(sampler, dataset, output.n_rows - n_new)
        shown = _thinned(roles, max_points)
        projection = Projection(
            dataset.table.take(np.concatenate(list(shown.values()))),
            dataset.is_categorical,
            standardize=getattr(sampler, "standardize", False),
        )
        points = {role: projection.of_rows(dataset.table.take(shown[role])) for role in shown}
        counts = {role: len(rows) for role, rows in roles.items()} | {"new": n_new}
        if n_new:
            points["new"] = projection.of_rows(output.take(new))
    models = [model for model in sampler.class_models_.values() if isinstance(model, ClassModel)]
    if models:
        centres = np.concatenate([to_host(model.cluster_centers) for model in models])
        points["cluster centres"] = projection.of_centres(centres)
        counts["cluster centres"] = len(centres)

    if ax is None:
        _, ax = plt.subplots(figsize=(8.5, 5), layout="constrained")
    for role in filter(points.__contains__, _STYLES):
        ax.scatter(*points[role].T, label=f"{role} ({counts[role]:,})", **_STYLES[role])
    ax.set_xlabel(projection.axis_names[0], parse_math=False)
    ax.set_ylabel(projection.axis_names[1], parse_math=False)
    ax.set_title(type(sampler).__name__)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _roles(sampler: Sampler, dataset: Dataset, n_remaining: int) -> dict[str, HostArray]:
    """The input rows in each role that has any. A removed row has another role as well."""
    names, n_input = list(_STYLES), dataset.table.n_rows
    role = np.full(n_input, names.index("majority"), np.int8)
    for label, model in sampler.class_models_.items():
        if isinstance(model, ClassModel):
            role[to_host(model.kept_indices)] = names.index("safe")
            role[to_host(model.boundary_indices)] = names.index("boundary")
            role[to_host(model.noise_indices)] = names.index("noise")
        else:
            role[to_host(dataset.rows(label))] = names.index("not an anchor")
            role[to_host(model.anchor_indices)] = names.index("anchor")
    roles = {name: np.flatnonzero(role == code) for code, name in enumerate(names)}
    remaining = to_host(sampler.sample_indices_[:n_remaining])
    roles["removed"] = np.delete(np.arange(n_input), remaining)
    return {name: rows for name, rows in roles.items() if len(rows)}


def _thinned(roles: dict[str, HostArray], max_points: int) -> dict[str, HostArray]:
    """A repeatable random sample of each role's rows."""
    rng = np.random.default_rng(0)
    n_rare = sum(len(rows) for role, rows in roles.items() if role not in ("majority", "removed"))
    shown = {}
    for role, rows in roles.items():
        n_alike = len(rows) if role in ("majority", "removed") else n_rare
        n_shown = min(-(-len(rows) * max_points // n_alike), len(rows))
        shown[role] = rng.choice(rows, n_shown, replace=False)
    return shown
