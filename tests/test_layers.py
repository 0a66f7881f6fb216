import re
from pathlib import Path

import pytest

import fsdr_gpu

PACKAGE = Path(fsdr_gpu.__file__).parent
LAYERS = ["_extras", "_backend", "_algorithm", "_tables", "_samplers", "_classifier"]
LAYERS += ["_evaluation", "evaluation", "plot", "__init__"]
MODULES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))


@pytest.mark.parametrize("module", MODULES, ids=str)
def test_imports_run_one_way_and_only_the_backend_knows_gpu_libraries(module):
    source, layer = (PACKAGE / module).read_text(encoding="utf-8"), Path(module.parts[0]).stem
    imported = re.findall(r"^\s*from fsdr_gpu\.(\w+)", source, re.MULTILINE)
    assert all(LAYERS.index(other) <= LAYERS.index(layer) for other in imported)
    assert layer == "_backend" or not re.search(r"import (cupy|torch)|is_(cupy|torch)_", source)
