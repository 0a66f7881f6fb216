"""Run the paper's experiments: python -m benchmarks.paper [names] [--quick]."""

import argparse
from pathlib import Path

from benchmarks.datasets import TASKS, DatasetUnavailable
from benchmarks.paper import figures, gaps, tables
from benchmarks.paper.protocols import Effort
from benchmarks.paper.study import Study

EXPERIMENTS = {
    experiment.__name__: experiment
    for experiment in (
        tables.table3,
        tables.table4,
        gaps.gaps,
        figures.figure5,
        figures.figure6,
        figures.figure7,
        figures.figure8,
        figures.figure9,
    )
}
QUICK_TASKS = ["Hayes-Roth", "Haberman"]
QUICK = Effort(folds=2, trees=5, search_folds=2, search_trees=2, seeds=2)
RESULTS = Path(__file__).parents[1] / "results"


def main(arguments: list[str] | None = None) -> None:
    """Print each experiment's tables in Markdown, and save them with its pictures."""
    parser = argparse.ArgumentParser("python -m benchmarks.paper", description=main.__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(EXPERIMENTS)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="two tasks and tiny forests")
    parser.add_argument("--output", type=Path, help="a run resumes from what this folder holds")
    parser.add_argument("--jobs", type=int, default=-1, help="processes (default: one per core)")
    options = parser.parse_args(arguments)
    if unknown := set(options.names) - set(EXPERIMENTS):
        parser.error(f"{', '.join(sorted(unknown))} is not among {', '.join(EXPERIMENTS)}")

    tasks, effort = (QUICK_TASKS, QUICK) if options.quick else (list(TASKS), Effort())
    try:
        for task in tasks:  # before the workers start, so that they do not race to download
            TASKS[task].load()
    except DatasetUnavailable as reason:
        parser.exit(1, f"{reason}\n")
    folder = options.output or RESULTS / ("quick" if options.quick else "paper")
    folder.mkdir(parents=True, exist_ok=True)
    study = Study(tasks, effort, folder, options.jobs)
    for name in options.names or EXPERIMENTS:
        sections = [f"# {name}: {EXPERIMENTS[name].__doc__}"]
        for title, table in EXPERIMENTS[name](study):
            sections += [f"## {title}", table.to_markdown(floatfmt=".4g")]
        text = "\n\n".join(sections) + "\n"
        (folder / f"{name}.md").write_text(text, encoding="utf-8")
        print(text, flush=True)
    print(f"Tables and pictures are in {folder}")


if __name__ == "__main__":
    main()
