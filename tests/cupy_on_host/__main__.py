"""`python -m tests.cupy_on_host script.py [arguments]` runs a script with CuPy on the CPU."""

import runpy
import sys

from tests.cupy_on_host import install, pytest_report_header

if len(sys.argv) < 2:
    sys.exit(__doc__)
install()
print(pytest_report_header(), file=sys.stderr)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
