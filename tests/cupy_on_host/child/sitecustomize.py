"""`install()` puts this folder on PYTHONPATH, so that child processes get the same CuPy."""

from tests import cupy_on_host

cupy_on_host.install()
