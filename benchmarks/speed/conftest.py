"""Options, fixtures and the closing report of the speed benchmarks."""

from pathlib import Path

import pytest

from benchmarks.speed.backends import available_backends
from benchmarks.speed.chart import save_chart
from benchmarks.speed.race import Race, Row
from benchmarks.speed.report import tables

ROWS = pytest.StashKey[list[Row]]()


def pytest_addoption(parser):
    parser.addoption("--stages", action="store_true", help="add milliseconds per stage")
    parser.addoption("--no-peers", action="store_true", help="time only fsdr_gpu")
    parser.addoption("--backends", help="comma-separated: numpy, torch, torch-cuda, cupy")
    parser.addoption("--chart", type=Path, help="save a picture of the speed-ups")
    parser.addoption("--parquet-gb", type=float, default=4.2, help="size of the Dask dataset")


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        wanted = metafunc.config.getoption("--backends")
        backends = [
            backend
            for backend in available_backends()
            if wanted is None or backend.name in wanted.split(",")
        ]
        metafunc.parametrize("backend", backends, ids=lambda backend: backend.name)


@pytest.fixture
def race(benchmark, pytestconfig):
    yield Race(
        benchmark,
        pytestconfig.stash.setdefault(ROWS, []),
        with_peers=not pytestconfig.getoption("--no-peers"),
        with_stages=pytestconfig.getoption("--stages"),
    )
    for backend in available_backends():
        backend.release()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter, config):
    result = yield
    for table in tables(config.stash.get(ROWS, [])):
        terminalreporter.write_line(table)
    if chart := config.getoption("--chart"):
        save_chart(config.stash.get(ROWS, []), chart)
    return result
