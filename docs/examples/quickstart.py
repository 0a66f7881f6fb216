"""Rebalance scikit-learn's handwritten digits, with the nines as the rare class.

It runs on a GPU if CuPy is installed, and on NumPy otherwise.
"""

import time
from collections import Counter
from importlib import import_module
from importlib.util import find_spec

from sklearn.datasets import load_digits

from fsdr_gpu import FSDRSMOTE

has_gpu = find_spec("cupy") and import_module("cupy").cuda.is_available()
xp = import_module("cupy" if has_gpu else "numpy")

pixels, digits = load_digits(return_X_y=True)
X, y = xp.asarray(pixels), xp.asarray(digits == 9, dtype=xp.int64)

sampler = FSDRSMOTE(random_state=0)
sampler.fit_resample(X, y)  # the first call loads libraries and, on a GPU, compiles kernels
start = time.perf_counter()
X_res, y_res = sampler.fit_resample(X, y)
counts = Counter(y_res.tolist())  # on a GPU this waits for the result
milliseconds = 1e3 * (time.perf_counter() - start)

print(f"backend: {xp.__name__}")
print(f"before:  {dict(Counter(y.tolist()))}")
print(f"after:   {dict(counts)}")
print(f"time:    {milliseconds:.1f} ms")
