import sys
from importlib import import_module

import pytest
from sklearn.naive_bayes import GaussianNB

from fsdr_gpu import SMOTE
from fsdr_gpu.evaluation import audit, compare
from tests.helpers import blobs


@pytest.mark.parametrize(
    ("module", "missing", "extra"),
    [
        ("fsdr_gpu.evaluation", "pandas", "evaluation"),
        ("fsdr_gpu.plot", "matplotlib.pyplot", "plot"),
        ("fsdr_gpu._dask.partitions", "distributed", "dask"),
    ],
)
def test_a_missing_extra_names_its_install_command(monkeypatch, module, missing, extra):
    monkeypatch.setitem(sys.modules, missing, None)
    monkeypatch.delitem(sys.modules, module, raising=False)
    with pytest.raises(ImportError, match=rf'pip install "fsdr-gpu\[{extra}\]"'):
        import_module(module)


@pytest.mark.parametrize(
    "run", [lambda X, y: compare(X, y, [], GaussianNB()), lambda X, y: audit(SMOTE(), X, y)]
)
def test_a_result_needs_matplotlib_only_to_plot(monkeypatch, run):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    result = run(*blobs())
    with pytest.raises(ImportError, match=r"fsdr-gpu\[plot\]"):
        result.plot()
