"""How much of the host's memory this process may use."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil


def host_memory() -> int:
    """Bytes that no allocation can exceed: by the machine, a container's limit, or `ulimit`."""
    return min([_installed_memory(), *_room_under_rlimits()])


@cache
def _installed_memory() -> int:
    return min([psutil.virtual_memory().total, *cgroup_limits(Path("/"))])


def cgroup_limits(root: Path) -> Iterator[int]:
    """The memory limits of this process's control groups and of those above them, on Linux."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:  # version 2
            mount, name = root / "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):
            mount, name = root / "sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        # A container may have its own group mounted at the top, where the full path is missing.
        own = Path(group.lstrip("/"))
        limits = (_text(mount / folder / name).strip() for folder in (own, *own.parents))
        yield from (int(limit) for limit in limits if limit.isdigit())


def _room_under_rlimits() -> Iterator[int]:
    """These limits count what is mapped already, which for a few imports can be gigabytes."""
    if sys.platform == "linux":  # Windows has none, and macOS does not enforce them
        import resource

        for kind, usage in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                yield max(limit - getattr(psutil.Process().memory_info(), usage), 0)


def _text(file: Path) -> str:
    with suppress(OSError):
        return file.read_text(errors="surrogateescape")
    return ""
