"""The README's chart."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.speed.race import Row


def save_chart(rows: list[Row], path: Path) -> None:
    """Draw the speed-up over imbalanced-learn's SMOTE, for the cases that have a target."""
    shown = [row for row in rows if row.target and "SMOTE" in row.peers]
    figure = Figure((8, 0.9 + 0.42 * len(shown)), layout="constrained")
    ax = figure.subplots()
    ratios = [row.peers["SMOTE"] / row.seconds for row in shown]
    bars = ax.barh([f"{row.case} ({row.backend})" for row in shown], ratios, color="#0072B2")
    labels = [
        f"{ratio:.1f}x: {1e3 * row.seconds:,.1f} ms against {1e3 * row.peers['SMOTE']:,.0f} ms"
        for row, ratio in zip(shown, ratios, strict=True)
    ]
    ax.bar_label(bars, labels, padding=4, fontsize=9)
    ax.set(xlim=(0, 1.9 * max(ratios, default=1)), xticks=[])
    ax.invert_yaxis()
    ax.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("FSDRSMOTE: times as fast as imbalanced-learn's SMOTE")
    figure.savefig(path, dpi=100)
