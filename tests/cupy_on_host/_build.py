"""Compiling with g++, into a cache that processes can share."""

import ctypes
import hashlib
import os
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

NATIVE = Path(__file__).resolve().parent / "native"
COMPILER = os.getenv("CXX", "g++")
COMMON_FLAGS = ("-std=c++17", "-fPIC", "-w", "-fcf-protection=none", f"-I{NATIVE}")


class BuildError(RuntimeError):
    """g++ refused a source. The message is its output."""


def digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def portable(flags):
    """`flags` without the places of CuPy and of this tool, so that all checkouts share one cache.

    That is safe because the cache's folder depends on the native sources, and the name of the
    prelude, which is among a kernel's flags, on the version of CuPy.
    """
    return [re.sub(r"^-I.*/(?=cupy(_on_host)?/)", "-I", flag) for flag in flags]


@cache
def cache_folder():
    """A folder for this compiler and this version of the native sources."""
    home = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = Path(os.getenv("CUPY_ON_HOST_CACHE") or home / "cupy_on_host").resolve()
    version = subprocess.run([COMPILER, "--version"], capture_output=True, check=True).stdout
    sources = [path.read_bytes() for path in sorted(NATIVE.rglob("*")) if path.is_file()]
    folder = root / digest(version, sources)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def build(source, flags, target):
    """Compile `source` to the path `target`, unless that exists."""
    if not target.exists():
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            code, product = Path(scratch, "source.cpp"), Path(scratch, "product")
            code.write_text(source)
            command = [COMPILER, *COMMON_FLAGS, *flags, code, "-o", product]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                raise BuildError(done.stderr)
            product.replace(target)
    return target


def load(source, flags=(), mode=ctypes.RTLD_LOCAL):
    """`source` as a loaded library, whose calls keep the interpreter lock."""
    target = cache_folder() / f"{digest(source, portable(flags))}.so"
    return ctypes.PyDLL(build(source, ("-shared", *flags), target), mode)


@cache
def device():
    """native/device.cpp, loaded so that kernels find its symbols."""
    flags = ("-O2", "-fno-semantic-interposition", "-Wl,-Bsymbolic")
    library = load('#include "device.cpp"', flags, ctypes.RTLD_GLOBAL)
    word = ctypes.c_size_t
    for name, n_arguments, result in [
        ("allocate", 1, word),
        ("free", 1, word),
        ("poison", 2, None),
        ("owns", 1, ctypes.c_bool),
        ("holds", 2, ctypes.c_bool),
        ("launch", 1, None),
    ]:
        function = getattr(library, f"device_{name}")
        function.argtypes, function.restype = [word] * n_arguments, result
    return library
