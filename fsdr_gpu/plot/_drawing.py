"""Markers, colours and a legend that covers no point."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.collections import PathCollection
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch

from fsdr_gpu._backend.devices import HostArray

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, PINK = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7"
CLASS_COLOURS = [BLUE, ORANGE, GREEN, PINK, RED, "#56B4E9", "#B8AC1F"]
MOST_CLASSES_LISTED = 12
# Real rare rows are outlines, and new rows are small dots on top, so that neither hides the other.
STYLES: dict[str, dict[str, Any]] = {
    "majority": {"color": "#C4C4C4", "s": 9, "linewidths": 0, "zorder": 1},
    "new": {"color": GREEN, "s": 6, "linewidths": 0, "alpha": 0.6, "zorder": 2.4},
    "safe": {"color": BLUE, "s": 26, "facecolor": "none", "zorder": 2},
    "not an anchor": {"color": BLUE, "s": 26, "facecolor": "none", "zorder": 2},
    "boundary": {"color": ORANGE, "s": 26, "facecolor": "none", "marker": "s", "zorder": 2},
    "anchor": {"color": ORANGE, "s": 26, "facecolor": "none", "marker": "s", "zorder": 2},
    "noise": {"color": RED, "s": 28, "linewidths": 1.3, "marker": "x", "zorder": 2.1},
    "removed": {"color": "#5D3A9B", "s": 90, "facecolor": "none", "zorder": 2.2},
    "cluster centres": {"color": "black", "s": 70, "linewidths": 1, "marker": "+", "zorder": 2.3},
}
# These keep their own colour where the other roles take that of their class.
SHARED_ROLES = ("majority", "removed", "cluster centres")


@dataclass(frozen=True)
class Layer:
    """The points of one role, and of one rare class unless the role is shared."""

    role: str
    label: Any
    points: HostArray
    count: int  # before thinning


def draw_layers(ax: Any, layers: list[Layer]) -> list[Any]:
    """Draw the points, and return the legend's handles.

    With one rare class, colour and marker both show the role. With more, colour shows the class.
    """
    layers = sorted(layers, key=lambda layer: list(STYLES).index(layer.role))
    labels = sorted({layer.label for layer in layers if layer.role not in SHARED_ROLES})
    if len(labels) <= 1:
        return [_scatter(ax, layer.role, layer.points, layer.count) for layer in layers]

    colours = dict(zip(labels, _class_colours(len(labels)), strict=True))
    by_role: Counter[str] = Counter()
    by_class: Counter[tuple[Any, bool]] = Counter()
    for layer in layers:
        by_role[layer.role] += layer.count
        if layer.role in SHARED_ROLES:
            _scatter(ax, layer.role, layer.points, layer.count)
            continue
        by_class[layer.label, layer.role == "new"] += layer.count
        # Real rows are darker, so that they show through the new rows of their class.
        colour = np.multiply(to_rgb(colours[layer.label]), 1 if layer.role == "new" else 0.7)
        dots = _scatter(ax, layer.role, layer.points, layer.count, color=tuple(colour))
        dots.set_label(f"class {layer.label}, {dots.get_label()}")

    handles: list[Any] = [_key(ax, role, count) for role, count in by_role.items()]
    for label in labels[:MOST_CLASSES_LISTED]:
        text = f"class {label} ({by_class[label, False]:,} + {by_class[label, True]:,} new)"
        handles.append(Patch(color=colours[label], label=text))
    if (n_unlisted := len(labels) - MOST_CLASSES_LISTED) > 0:
        handles.append(Patch(color="none", label=f"and {n_unlisted} more classes"))
    return handles


def legend_beside(ax: Any, handles: list[Any]) -> None:
    """For a figure of our own, whose layout makes room."""
    _legend(ax, handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def legend_within(ax: Any, handles: list[Any]) -> None:
    """For the user's axes, which may have neighbours: in a band above the points."""
    box = ax.get_window_extent()
    for n_columns in range(min(len(handles), 4), 0, -1):
        legend = _legend(
            ax,
            handles,
            loc="upper center",
            ncols=n_columns,
            fontsize="x-small",
            columnspacing=0.8,
            handlelength=1,
            handletextpad=0.4,
            labelspacing=0.3,
        )
        if legend.get_window_extent().width <= 0.95 * box.width:
            break
    legend.set_in_layout(False)
    band = min((box.y1 - legend.get_window_extent().y0) / box.height + 0.03, 0.75)
    # Axes that share y must all keep their points below the band.
    siblings = ax.get_shared_y_axes().get_siblings(ax)
    heights = np.concatenate(
        [dots.get_offsets()[:, 1] for axes in siblings for dots in axes.collections]
    )
    low, high = heights.min(), heights.max()
    ax.update_datalim([(0, low + ((high - low) or 1) / (1 - band))], updatex=False)
    ax.autoscale_view()


def _legend(ax: Any, handles: list[Any], **options: Any) -> Any:
    legend = ax.legend(handles=handles, **options)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return legend


def _scatter(ax: Any, role: str, points: HostArray, count: int, **changes: Any) -> PathCollection:
    return ax.scatter(*points.T, label=f"{role} ({count:,})", **STYLES[role] | changes)


def _key(ax: Any, role: str, count: int) -> PathCollection:
    """A legend handle with the role's marker, in no class's colour."""
    changes = {} if role in SHARED_ROLES else {"color": "#444444"}
    key = _scatter(ax, role, np.empty((0, 2)), count, **changes)
    key.remove()
    return key


def _class_colours(n_classes: int) -> list[Any]:
    if n_classes <= len(CLASS_COLOURS):
        return CLASS_COLOURS[:n_classes]
    return list(matplotlib.colormaps["turbo"](np.linspace(0.05, 0.95, n_classes)))
