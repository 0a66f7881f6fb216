"""The package's structure: who imports whom, and who may know about devices."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import fsdr_gpu

PACKAGE = Path(fsdr_gpu.__file__).parent
LAYERS = ["_notices", "_array", "_tables", "_columns", "_rows", "_fsdr", "_neighbors", "_fitting"]
LAYERS += ["_dask", "_samplers", "_classifier", "evaluation", "plot", "", "check"]
TELLING = re.compile(
    r"import (cupy|torch)|from (cupy|torch)\S* import"
    r"|\bis_(cupy|cuda|torch)|\b(on_host|to_cupy|from_cupy)\b"
)
SOURCES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
    .removesuffix("__init__")
    .rstrip("."): path.read_text(encoding="utf-8")
    for path in sorted(PACKAGE.rglob("*.py"))
}


def imports(module):
    """The package's modules that `module` imports anywhere, also inside functions or for types."""
    names = set()
    for node in ast.walk(ast.parse(SOURCES[module])):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("fsdr_gpu"):
            origin = node.module.removeprefix("fsdr_gpu").lstrip(".")
            submodules = {f"{origin}.{alias.name}" for alias in node.names} & SOURCES.keys()
            names |= submodules or {origin}
    return names


def layer(module):
    return module.partition(".")[0]


@pytest.mark.parametrize("module", SOURCES)
def test_imports_run_down_the_layers(module):
    rank = LAYERS.index(layer(module))
    assert [other for other in imports(module) if LAYERS.index(layer(other)) > rank] == []


def test_no_files_import_each_other_in_a_circle():
    order = TopologicalSorter({module: imports(module) for module in SOURCES}).static_order()
    assert set(order) == SOURCES.keys()


# The check is a program that puts tables on a GPU, as a user's does.
@pytest.mark.parametrize("module", [m for m in SOURCES if layer(m) not in ("_array", "check")])
def test_only_the_array_layer_tells_host_from_device(module):
    assert TELLING.search(SOURCES[module]) is None


@pytest.mark.parametrize(
    "line",
    [
        "if is_cupy(X):",
        "if is_cupy_array(X):",
        "if is_torch_array(X):",
        "if on_host(X):",
        "if X.is_cuda:",
        "import torch",
        "from cupy import cuda",
    ],
)
def test_the_guard_knows_each_way_of_telling(line):
    assert TELLING.search(line)


def test_the_check_uses_only_public_names():
    assert imports("check") == set()
    assert not re.search(r"fsdr_gpu\._[a-z]|sampler\._[a-z]", SOURCES["check"])


@pytest.mark.parametrize("module", sorted(SOURCES.keys() - {"_array.budgets"}))
def test_size_budgets_are_in_one_place(module):
    assert re.findall(r"^\w*(?:_CELLS|_BYTES|_TILE|_PIECE) =", SOURCES[module], re.MULTILINE) == []


def test_tables_know_nothing_of_plans():
    containers = [module for module in SOURCES if layer(module) == "_tables"]
    used = {layer(other) for module in containers for other in imports(module)}
    assert used <= {"_notices", "_array", "_tables"}
