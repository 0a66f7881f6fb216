"""The launches and waits of small calls, which bound a GPU's time, must not grow."""

import numpy as np
import pytest

from benchmarks.speed.generated import Shape
from fsdr_gpu import FSDRSMOTE, SMOTE
from tests import cupy_on_host

# (sampler, table): the most launches and uploads, and the most waits
LIMITS = {
    (FSDRSMOTE, Shape(20_000, 8, "float64", 0.01)): (17, 3),
    (FSDRSMOTE, Shape(20_000, 8, "float32", 0.01, n_classes=5)): (48, 4),
    (FSDRSMOTE, Shape(20_000, 8, "float32", 0.2)): (119, 6),
    (FSDRSMOTE, Shape(20_000, 8, "float32", 0.2, cells="zero-heavy")): (187, 12),
    (SMOTE, Shape(20_000, 8, "float32", 0.2)): (41, 5),
}


@pytest.mark.parametrize(
    ("make", "shape"), LIMITS, ids=lambda item: getattr(item, "__name__", str(item))
)
def test_a_warm_call_gives_the_gpu_no_more_work_than_it_did(cupy, make, shape):
    if not cupy_on_host.is_installed():
        pytest.skip("only cupy_on_host counts the work")
    X, y = map(cupy.asarray, shape.make())
    make(random_state=0).fit_resample(X, y)
    with cupy_on_host.count("fsdr_gpu") as work:
        make(random_state=0).fit_resample(X, y)
    counts = work.launches + work.uploads, work.waits
    assert np.less_equal(counts, LIMITS[make, shape]).all(), f"{counts}\n{work}"
