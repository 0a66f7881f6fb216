"""What the speed benchmarks agree to time."""

import sys

import pytest

from benchmarks.speed.backends import NumPy, available_backends
from benchmarks.speed.peers import gpu_peers
from benchmarks.speed.stages import STAGES, stage_times
from fsdr_gpu import FSDRSMOTE, SMOTE
from tests import cupy_on_host
from tests.helpers import blobs


@pytest.mark.skipif(not cupy_on_host.is_installed(), reason="needs -p tests.cupy_on_host")
def test_cupy_on_a_cpu_is_never_timed(cupy):
    assert cupy.cuda.is_available()
    assert "cupy" not in [backend.name for backend in available_backends()]


def test_the_gpu_baseline_is_left_out_without_pytorch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert gpu_peers(*blobs()) == {}


def test_every_stage_that_is_timed_is_one_that_a_sampler_goes_through():
    def call():
        return [make().fit_resample(*blobs()) for make in (FSDRSMOTE, SMOTE)]

    assert stage_times(call, NumPy(), repeats=1).keys() == {*STAGES.values(), "other"}
