import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fsdr_gpu._backend.selection import smallest
from tests.helpers import host


@pytest.mark.parametrize(("width", "k"), [(1, 1), (9, 9), (70, 6), (3000, 7), (70_000, 100)])
@pytest.mark.parametrize("n_values", [3, 200, 10**6])
@pytest.mark.parametrize("has_labels", [False, True])
def test_smallest_agrees_with_a_sort(library, width, k, n_values, has_labels):
    rng = np.random.default_rng(0)
    matrix = rng.integers(-1, n_values, size=(3, width)).astype(np.float32)
    matrix[0, : width - 2] = np.inf
    matrix[1, -1] = -2
    labels = np.tile(np.arange(width), (3, 1))
    if has_labels:
        labels = rng.permuted(labels, axis=1) + 2**40
    order = np.lexsort((labels, matrix))[:, :k]

    values, picked = smallest(library(matrix), k, library(labels) if has_labels else None)

    assert_array_equal(host(values), np.take_along_axis(matrix, order, axis=1))
    assert_array_equal(host(picked), np.take_along_axis(labels, order, axis=1))
