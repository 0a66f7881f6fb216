"""The part that each row plays in resampling, as a picture."""

import math
from collections import Counter
from functools import reduce
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fsdr_gpu._array.devices import HostArray, active_device, to_host
from fsdr_gpu._classifier.rows import join_rows, take_rows
from fsdr_gpu._columns.whole_table import TableGeometry
from fsdr_gpu._fitting.dataset import Dataset
from fsdr_gpu._fitting.parameters import is_count
from fsdr_gpu._tables.reading import read_table, refuse_dask
from fsdr_gpu._tables.table import Table

# Rows or points by role and class. The class is None for the majority and for removed rows.
ByRole = dict[tuple[str, Any], HostArray]

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
# Real rare rows are outlines, and new rows are small dots on top, so that neither hides the other.
STYLES: dict[str, dict[str, Any]] = {
    "majority": {"color": "#C4C4C4", "s": 9, "linewidths": 0, "zorder": 1},
    "other classes": {"color": "#C4C4C4", "s": 9, "linewidths": 0, "zorder": 1},
    "new": {"color": GREEN, "s": 6, "linewidths": 0, "alpha": 0.6, "zorder": 2.4},
    "safe": {"color": BLUE, "s": 26, "facecolor": "none", "zorder": 2},
    "not an anchor": {"color": BLUE, "s": 26, "facecolor": "none", "zorder": 2},
    "boundary": {"color": ORANGE, "s": 26, "facecolor": "none", "marker": "s", "zorder": 2},
    "anchor": {"color": ORANGE, "s": 26, "facecolor": "none", "marker": "s", "zorder": 2},
    "noise": {"color": RED, "s": 28, "linewidths": 1.3, "marker": "x", "zorder": 2.1},
    "removed": {"color": "#5D3A9B", "s": 90, "facecolor": "none", "zorder": 2.2},
    "cluster centres": {"color": "black", "s": 70, "linewidths": 1, "marker": "+", "zorder": 2.3},
}
# A role's markers shrink once together they would cover more than this, in square points.
MOST_INK, MOST_INK_OF_CENTRES = 10_000, 1500
MOST_PANELS = 12
# Each input row has exactly one of these roles.
REAL = STYLES.keys() - {"new", "removed", "cluster centres"}
# A normal distribution's standard deviation, in median absolute deviations.
STD_PER_DEVIATION = 1.4826


def plot_resampling(
    sampler: Any, X: Any, y: Any, *, ax: Any = None, max_points: int = 3000, classes: Any = None
) -> Any:
    """Resample with a copy of `sampler`, and draw each row by the part that it plays.

    For `FSDRSMOTE` those are majority, safe, boundary, noise and new rows, with the cluster
    centres. For the other samplers a rare row is an anchor or not. Input rows that the sampler
    removes are circled, and several rare classes get a panel each. More than two numeric columns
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
        The most points of each kind, shared among the panels. A rare class's kinds are thinned
        alike, so their shares stay true, and the legend gives the full counts.
    classes : list of labels, default=None
        The rare classes to draw. None is all of them, or the twelve that get the most new rows.

    Returns
    -------
    matplotlib Axes
        With several panels, the strip above them, which has the title and the legend.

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
    dataset = Dataset.read(X, y, sampler._steps()[0].categorical_features)
    output, _ = sampler.fit_resample(X, y)

    labels = _chosen_classes(sampler, classes)
    with active_device(dataset.table.work_device):
        groups = _groups(sampler, dataset, labels)
        shown = _thinned(groups, max_points)
        points, axis_names = _as_points(shown, sampler, X, output, dataset.is_categorical)
    counts = {key: len(rows) for key, rows in groups.items()}

    is_ours = ax is None
    if is_ours:
        n_rows, n_columns = _grid_shape(len(labels))
        size = (4 * n_columns, 3.2 * n_rows + 1) if len(labels) > 1 else (8.5, 5)
        _, ax = plt.subplots(figsize=size, layout="constrained")
    title, n_rare = type(sampler).__name__, len(sampler.class_models_)
    ax.set_title(title if len(labels) == n_rare else f"{title}, {len(labels)} of {n_rare} classes")
    if len(labels) > 1:
        _draw_panels(ax, points, counts, labels, axis_names)
        return ax
    _draw(ax, points, counts)
    ax.set_xlabel(axis_names[0], parse_math=False)
    ax.set_ylabel(axis_names[1], parse_math=False)
    if is_ours:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    else:
        _make_room(ax, _fitted_legend(ax, loc="upper center"))
    return ax


def _chosen_classes(sampler: Any, classes: Any) -> list[Any]:
    rare = list(sampler.class_models_)
    if classes is None:
        most_added = sorted(rare, key=lambda label: -sampler.sampling_strategy_[label])
        return [label for label in rare if label in most_added[:MOST_PANELS]]
    asked = [classes] if isinstance(classes, str) or not np.iterable(classes) else list(classes)
    if unknown := [label for label in asked if label not in rare]:
        msg = f"classes has {unknown[0]!r}, but only these classes get new rows: {rare}."
        raise ValueError(msg)
    return [label for label in rare if label in asked]


def _groups(sampler: Any, dataset: Dataset, labels: list[Any]) -> ByRole:
    """Each group's rows: of the output if they are new, of the cluster centres, or else of X.

    A removed row is also in the group of its other role.
    """
    anchors = to_host(sampler.provenance_.anchor)
    n_remaining = sampler.sample_indices_.shape[0] - len(anchors)
    is_other = np.ones(dataset.table.n_rows, dtype=bool)
    removed = np.delete(np.arange(len(is_other)), to_host(sampler.sample_indices_[:n_remaining]))
    groups: ByRole = {} if len(labels) > 1 else {("removed", None): removed}
    for label in labels:
        model, rows = sampler.class_models_[label], to_host(dataset.classes.rows(label))
        is_other[rows] = False
        if len(labels) > 1:  # A panel circles only the rows of its own class.
            groups["removed", label] = np.intersect1d(removed, rows)
        groups["new", label] = n_remaining + np.flatnonzero(np.isin(anchors, rows))
        if hasattr(model, "boundary_indices"):
            groups["boundary", label] = boundary = to_host(model.boundary_indices)
            groups["safe", label] = np.setdiff1d(to_host(model.kept_indices), boundary)
            groups["noise", label] = to_host(model.noise_indices)
            groups["cluster centres", label] = np.arange(model.cluster_centers.shape[0])
        else:
            groups["anchor", label] = to_host(model.anchor_indices)
            groups["not an anchor", label] = np.setdiff1d(rows, groups["anchor", label])
    is_majority = len(labels) == len(sampler.class_models_) <= 1
    groups["majority" if is_majority else "other classes", None] = np.flatnonzero(is_other)
    return {key: rows for key, rows in groups.items() if len(rows)}


def _thinned(groups: ByRole, max_points: int) -> ByRole:
    """A repeatable random sample of each group. Centres are thinned as their class's rows are."""
    rng, shown = np.random.default_rng(0), {}
    n_real: Counter[Any] = Counter()
    for (role, label), rows in groups.items():
        if label is not None and role in REAL:
            n_real[label] += len(rows)
    for (role, label), rows in groups.items():
        n_alike = len(rows) if label is None or role == "new" else n_real[label]
        share = max_points / n_alike / (1 if label is None else len(n_real))
        shown[role, label] = rng.choice(rows, math.ceil(min(share, 1) * len(rows)), replace=False)
    # The circles of removed rows go around points that are drawn.
    drawn = np.concatenate([rows for (role, _), rows in shown.items() if role in REAL])
    removed = [key for key in groups if key[0] == "removed"]
    return shown | {key: np.intersect1d(groups[key], drawn) for key in removed}


def _as_points(
    shown: ByRole, sampler: Any, X: Any, output: Any, is_categorical: HostArray
) -> tuple[ByRole, list[str]]:
    """Each group as points in the plane of the real rows, and the names of its axes."""
    real = [key for key in shown if key[0] in REAL]
    others = [key for key in shown if key[0] in ("removed", "new")]
    centres = [key for key in shown if key[0] == "cluster centres"]
    # All rows go into one table, so that a column is read in the same way for each of them.
    parts = [take_rows(output if key[0] == "new" else X, shown[key]) for key in real + others]
    table = read_table(reduce(join_rows, parts))
    matrices = [np.empty((0, table.n_columns))]
    for role, label in centres:
        matrices.append(to_host(sampler.class_models_[label].cluster_centers)[shown[role, label]])
    n_real = sum(len(shown[key]) for key in real)
    remaining, axis_names = _project(table, is_categorical, n_real, np.vstack(matrices))

    points = {}
    for key in real + others + centres:
        own, remaining = np.split(remaining, [len(shown[key])])
        own = own[~np.isnan(own[:, 0])]
        if len(own) or key not in centres:
            points[key] = own
    return points, axis_names


def _project(
    table: Table, is_categorical: HostArray, n_real: int, centres: HostArray
) -> tuple[HostArray, list[str]]:
    """A point for each row of `table` and then of `centres`, and the names of the two axes.

    The first `n_real` rows decide the plane. What cannot be placed in it gets NaN: a row with an
    infinite value, and a centre if the table has only categories.
    """
    points = np.full((table.n_rows + len(centres), 2), np.nan)
    geometry = TableGeometry.of(table, is_categorical)
    if len(geometry.positions):
        rows = np.append(to_host(geometry.rows), np.arange(table.n_rows, len(points)))
        # A sparse class's centres have no value in the columns that it leaves empty.
        centres, values = np.nan_to_num(centres[:, geometry.positions]), geometry.in_input_units()
        if scipy.sparse.issparse(values):
            values = scipy.sparse.vstack([values, scipy.sparse.csr_array(centres)], format="csr")
        else:
            values = np.vstack([to_host(values), centres], dtype=np.float64)
    else:
        rows, codes = np.arange(table.n_rows), table.codes(np.ones(table.n_columns, dtype=bool))
        values = OneHotEncoder().set_output(transform="default").fit_transform(to_host(codes))
        if values.shape[1] <= 2:
            msg = "X has no numeric column, so its rows cannot be placed in a picture."
            raise ValueError(msg)
    if values.shape[1] > 2:
        points[rows], names = _principal_components(values, int((rows < n_real).sum()))
        return points, names
    values = values.toarray() if scipy.sparse.issparse(values) else values
    points[rows] = np.pad(values, ((0, 0), (0, 2 - values.shape[1])))
    names = [f"column {i}" if table.names is None else table.names[i] for i in geometry.positions]
    return points, [*map(str, names), ""][:2]


def _principal_components(values: Any, n_real: int) -> tuple[HostArray, list[str]]:
    """All rows along the two main axes of the first `n_real`, and the names of those axes."""
    values = _squeezed(values, *_centres_and_widths(values[:n_real]))
    # Only wide columns are narrowed. Widening a column that is nearly always zero, such as a
    # rare word, would throw its few rows far out.
    scales = np.maximum(StandardScaler(with_mean=False).fit(values[:n_real]).scale_, 1)
    values = values @ scipy.sparse.diags_array(1 / scales)
    pca = PCA(2, random_state=0).set_output(transform="default").fit(values[:n_real])
    shares = enumerate(np.nan_to_num(pca.explained_variance_ratio_), 1)
    return pca.transform(values), [f"principal component {n} ({share:.0%})" for n, share in shares]


def _squeezed(values: Any, centres: HostArray, widths: HostArray) -> Any:
    """Each column in units of its own width, with long tails drawn in as by a logarithm.

    Dividing by the standard deviation would leave a skewed table in one corner of the picture.
    Zero stays zero, so that a sparse table stays sparse.
    """
    squeezed = scipy.sparse.csr_array(values, copy=True)
    centre, width = centres[squeezed.indices], widths[squeezed.indices]
    squeezed.data = np.arcsinh((squeezed.data - centre) / width) + np.arcsinh(centre / width)
    return squeezed if scipy.sparse.issparse(values) else squeezed.toarray()


def _centres_and_widths(values: Any) -> tuple[HostArray, HostArray]:
    """Each column's typical value, and the typical distance of its other values from that."""
    by_column = scipy.sparse.csc_array(values, copy=True)
    by_column.eliminate_zeros()
    centres, widths = np.zeros(values.shape[1]), np.ones(values.shape[1])
    for column in np.flatnonzero(np.diff(by_column.indptr)):
        cells = by_column.data[by_column.indptr[column] : by_column.indptr[column + 1]]
        is_mostly_zero = 2 * len(cells) < values.shape[0]
        centres[column] = centre = 0 if is_mostly_zero else np.median(cells)
        distances = np.abs(cells[cells != centre] - centre)
        # A flag's only other value is the zero that is not stored.
        typical = np.median(distances) if len(distances) else abs(centre)
        widths[column] = STD_PER_DEVIATION * typical
    return centres, widths


def _draw(ax: Any, points: ByRole, counts: dict[Any, int], room: float = 1) -> None:
    """Draw each role. Markers shrink as they get many, and sooner if `room` is below 1."""
    rare = [key for key in points if key[0] in REAL and key[1] is not None]
    for key in sorted(points, key=lambda key: list(STYLES).index(key[0])):
        role, style = key[0], STYLES[key[0]]
        n_alike = sum(len(points[other]) for other in (rare if key in rare else [key]))
        ink = room * (MOST_INK_OF_CENTRES if role == "cluster centres" else MOST_INK)
        scale = np.clip(ink / style["s"] / max(n_alike, 1), 0.25, 1)
        sizes = {"s": scale * style["s"], "linewidths": scale**0.3 * style.get("linewidths", 1)}
        ax.scatter(*points[key].T, label=f"{role} ({counts[key]:,})", **style | sizes)


def _draw_panels(
    ax: Any, points: ByRole, counts: dict[Any, int], labels: list[Any], axis_names: list[str]
) -> None:
    """Shrink `ax` to a strip for the legend, and put a close view of each class below it."""
    if ax.get_subplotspec() is None:
        msg = "Several classes need ax to be a subplot. Pass one, or a single class as classes."
        raise ValueError(msg)
    n_rows, n_columns = _grid_shape(len(labels))
    # A layout engine makes room for the panels' titles. Without one, we have to.
    gap = 0.5 if ax.figure.get_layout_engine() is None else None
    heights = [0.15] + [1] * n_rows
    grid = ax.get_subplotspec().subgridspec(
        n_rows + 1, n_columns, height_ratios=heights, hspace=gap
    )
    ax.set_subplotspec(grid[0, :])
    for number, label in enumerate(labels):
        panel = ax.figure.add_subplot(grid[n_columns + number])
        own = {key: part for key, part in points.items() if key[1] == label}
        _draw(panel, own, counts, room=1 / n_columns)
        panel.margins(0.15)
        panel.set(xlim=panel.get_xlim(), ylim=panel.get_ylim())
        grey = [part for (role, other), part in points.items() if other != label and role in REAL]
        panel.scatter(*np.concatenate(grey).T, **STYLES["other classes"] | {"s": 4})
        n_real = sum(n for (role, other), n in counts.items() if other == label and role in REAL)
        title = f"class {label}: {n_real:,} real, {counts.get(('new', label), 0):,} new"
        panel.set_title(title, parse_math=False, fontsize="medium")
        panel.tick_params(labelsize="small")
        if number + n_columns >= len(labels):
            panel.set_xlabel(axis_names[0], parse_math=False)
        if number % n_columns == 0:
            panel.set_ylabel(axis_names[1], parse_math=False)
    ax.set_axis_off()
    totals: Counter[str] = Counter()
    for role, label in points:
        totals[role] += counts[role, label]
    for role in STYLES:
        if role == "other classes" or role in totals:
            count = "" if role == "other classes" else f" ({totals[role]:,})"
            ax.scatter([], [], label=role + count, **STYLES[role])
    _fitted_legend(ax, loc="center", frameon=False)


def _grid_shape(n_panels: int) -> tuple[int, int]:
    n_columns = max(n_panels if n_panels < 4 else math.ceil(math.sqrt(n_panels)), 1)
    return math.ceil(n_panels / n_columns), n_columns


def _fitted_legend(ax: Any, **options: Any) -> Any:
    """A legend no wider than `ax`, which may have neighbours, in as few rows as fit."""
    width = ax.get_window_extent().width
    spacing = {"columnspacing": 0.8, "handlelength": 1, "handletextpad": 0.4, "labelspacing": 0.3}
    size = "medium" if width > 6 * ax.figure.dpi else "x-small"
    for n_columns in range(len(ax.collections), 0, -1):
        legend = ax.legend(ncols=n_columns, fontsize=size, **spacing | options)
        if legend.get_window_extent().width <= 0.95 * width:
            break
    legend.set_in_layout(False)
    return legend


def _make_room(ax: Any, legend: Any) -> None:
    """Raise the top of `ax` so that the legend covers no point."""
    box = ax.get_window_extent()
    band = min((box.y1 - legend.get_window_extent().y0) / box.height + 0.03, 0.75)
    # Axes that share y must all keep their points below the band.
    siblings = ax.get_shared_y_axes().get_siblings(ax)
    heights = np.concatenate(
        [dots.get_offsets()[:, 1] for axes in siblings for dots in axes.collections]
    )
    low, high = heights.min(), heights.max()
    ax.update_datalim([(0, low + ((high - low) or 1) / (1 - band))], updatex=False)
    ax.autoscale_view()
