"""The `backend` fixture runs a test on every array library, device and route on this machine."""

from importlib.util import find_spec

import array_api_strict
import matplotlib
import numpy as np
import pytest

from fsdr_gpu._backend.devices import move

matplotlib.use("Agg")


def placeholders():
    found = {"numpy": np.empty(0)}
    found["strict"] = array_api_strict.empty(0, device=array_api_strict.Device("device1"))
    if find_spec("torch"):
        import torch

        found["torch"] = torch.empty(0)
        if torch.cuda.is_available():
            found["cuda"] = torch.empty(0, device="cuda")
    if find_spec("cupy"):
        import cupy

        if cupy.cuda.is_available():
            found["cupy"] = cupy.empty(0)
    return found


PLACEHOLDERS = placeholders()
# A small class is normally fitted on the host; "-device" forces the route that large ones take.
ROUTES = ["numpy"] + [
    name + route for name in PLACEHOLDERS if name != "numpy" for route in ("", "-device")
]


def pytest_report_header():
    return f"backends: {', '.join(ROUTES)}"


class Backend:
    """Calling it turns NumPy data into an array of the library under test."""

    def __init__(self, name):
        self.name, self.like = name, PLACEHOLDERS[name]

    def __call__(self, data, dtype=None):
        return move(np.array(data, dtype=dtype), self.like)

    def holds(self, array):
        return type(array) is type(self.like) and array.device == self.like.device


@pytest.fixture(params=ROUTES)
def backend(request, monkeypatch):
    name, _, route = request.param.partition("-")
    if route == "device":
        monkeypatch.setattr("fsdr_gpu._samplers.rare_class.MAX_HOST_FIT_ROWS", 0)
        # CPU tensors then stay tensors, and run the code that CUDA tensors do.
        monkeypatch.setattr("fsdr_gpu._tables.arrays.workable", lambda array: array)
    return Backend(name)


@pytest.fixture(params=PLACEHOLDERS)
def library(request):
    """Like `backend`, for code below the samplers, which has no routes."""
    return Backend(request.param)
