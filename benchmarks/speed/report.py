"""The closing tables, in Markdown."""

import statistics
from collections import defaultdict
from collections.abc import Iterator

from tabulate import tabulate

from benchmarks.speed.race import Row


def tables(rows: list[Row]) -> Iterator[str]:
    """One table for each group of cases, with the geometric mean and worst of its ratios."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.table].append(row)
    for title, group in groups.items():
        cells = [_cells(row) for row in group]
        columns = dict.fromkeys(key for line in cells for key, value in line.items() if value)
        lines = [[line.get(column, "") for column in columns] for line in cells]
        table = tabulate(lines, list(columns), "github", disable_numparse=True)
        yield "\n".join([f"\n## {title}\n", table, "", *_summaries(group)])


def _cells(row: Row) -> dict[str, str]:
    cells = {"Case": row.case, "Backend": row.backend, "Ours": _time(row.seconds)}
    for name, seconds in row.peers.items():
        cells[name] = f"{_time(seconds)} ({_round(seconds / row.seconds)}x)"
    return cells | {
        "Target": row.target,
        "Copying the output": "" if row.copy_seconds is None else _time(row.copy_seconds),
        "Peak / output": "" if row.peak is None else f"{row.peak:.2f}",
        "Note": row.note,
    }


def _summaries(rows: list[Row]) -> Iterator[str]:
    ratios = defaultdict(dict)
    for row in rows:
        for name, seconds in row.peers.items():
            ratios[row.backend, name][row.case] = seconds / row.seconds
    for (backend, name), by_case in ratios.items():
        if len(by_case) > 1:
            mean, worst = statistics.geometric_mean(by_case.values()), min(by_case, key=by_case.get)
            yield (
                f"- {backend} against {name}: geometric mean {_round(mean)}x, "
                f"worst {_round(by_case[worst])}x ({worst})"
            )


def _time(seconds: float) -> str:
    return f"{_round(seconds)} s" if seconds >= 1 else f"{_round(1e3 * seconds)} ms"


def _round(value: float) -> str:
    return f"{value:,.{0 if value >= 30 else 1 if value >= 2 else 2}f}"
