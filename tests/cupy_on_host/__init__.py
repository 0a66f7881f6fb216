"""Run the real CuPy on a CPU, and count the work that it would give a GPU."""

import os
import platform
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from tests.cupy_on_host._counters import Counts, Event, count
from tests.cupy_on_host._errors import DeviceFault, Unsupported

__all__ = ["Counts", "DeviceFault", "Event", "Unsupported", "count", "install", "is_installed"]


def install():
    """Make a later `import cupy`, here and in child processes, use the CPU as its device."""
    if is_installed():
        return
    if "cupy" in sys.modules:
        raise RuntimeError("Call cupy_on_host.install() before CuPy is imported.")
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise Unsupported("cupy_on_host needs Linux on x86-64.")
    sys.meta_path.insert(0, _Finder)
    here = Path(__file__).resolve().parent
    inherited = os.getenv("PYTHONPATH", "").split(os.pathsep)
    paths = [str(here / "child"), str(here.parents[1]), *inherited]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, paths)))


def is_installed():
    """Whether CuPy's device in this process is the CPU."""
    return _Finder in sys.meta_path


def pytest_load_initial_conftests():
    """With `-p tests.cupy_on_host`, pytest calls this before it reads any conftest.py."""
    install()


def pytest_report_header():
    return "cupy_on_host: CuPy's device is this CPU, so timings say nothing about a GPU"


class _Finder:
    """Replaces the CUDA layer around the import of CuPy, and costs nothing until then."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        spec = PathFinder.find_spec(name, path) if name == "cupy" else None
        if spec is None:
            return None
        import_cupy = spec.loader.exec_module

        def exec_module(cupy):
            from tests.cupy_on_host import _capsules, _driver, _libraries, _runtime

            os.environ["CUPY_ACCELERATORS"] = ""  # CUB is machine code for a GPU
            _capsules.replace(
                {
                    "api.runtime": _runtime.API,
                    "api.driver": _driver.API,
                    "libs.nvrtc": _driver.NVRTC,
                }
            )
            import_cupy(cupy)
            _runtime.watch_allocations(cupy)
            _driver.replace_compiler(cupy)
            _libraries.replace(cupy)

        spec.loader.exec_module = exec_module
        return spec
