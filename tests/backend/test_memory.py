"""The memory that a process may use."""

import subprocess
import sys

import pytest

from fsdr_gpu import RandomSMOTE
from fsdr_gpu._backend import memory
from tests.helpers import blobs

V1_UNLIMITED = 2**63 - 4096
GROUPS = {
    "version 2 in a container": ("0::/", {"memory.max": 500}, 500),
    "version 2, limited by a parent": (
        "0::/jobs/job:7/step",
        {"jobs/job:7/step/memory.max": "max", "jobs/memory.max": 300, "other/memory.max": 1},
        300,
    ),
    "version 2, unlimited": ("0::/user", {"user/memory.max": "max"}, None),
    "version 1 in a container": (
        "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n0::/",
        {"memory/memory.limit_in_bytes": 700},
        700,
    ),
    "version 1 on a host": (
        "4:memory:/slurm/job",
        {
            "memory/memory.limit_in_bytes": V1_UNLIMITED,
            "memory/slurm/job/memory.limit_in_bytes": 900,
        },
        900,
    ),
    "no control groups": (None, {}, None),
}


@pytest.mark.parametrize(("membership", "files", "expected"), GROUPS.values(), ids=GROUPS)
@pytest.mark.skipif(sys.platform == "win32", reason="has colons in file names")
def test_the_tightest_control_group_counts(tmp_path, membership, files, expected):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in files.items()}
    for name, text in (files | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert min(memory.cgroup_limits(tmp_path), default=None) == expected


def test_an_output_beyond_the_control_groups_limit_is_refused(monkeypatch, request):
    monkeypatch.setattr(memory, "cgroup_limits", lambda root: [10**8])
    memory._installed_memory.cache_clear()
    request.addfinalizer(memory._installed_memory.cache_clear)
    with pytest.raises(ValueError, match=r"needs 0\.3 GB, but .* at most 0\.1 GB"):
        RandomSMOTE({1: 10**7}).fit_resample(*blobs())


UNDER_A_LIMIT = """
import resource, numpy as np, psutil, pytest
from fsdr_gpu import RandomSMOTE

sampler = RandomSMOTE().fit(np.random.default_rng(0).random((100, 125)), np.arange(100) < 10)
sampler.sample(20_000)
for kind, usage in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
    before = resource.getrlimit(kind)
    used = getattr(psutil.Process().memory_info(), usage)
    resource.setrlimit(kind, (used + 5 * 10**8, before[1]))
    assert len(sampler.sample(20_000)[0]) == 20_000
    with pytest.raises(ValueError, match="needs 0.6 GB"):
        sampler.sample(600_000)
    resource.setrlimit(kind, before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
def test_an_output_beyond_what_an_rlimit_leaves_is_refused():
    child = subprocess.run([sys.executable, "-c", UNDER_A_LIMIT], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
