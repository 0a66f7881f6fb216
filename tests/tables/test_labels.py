"""The classes of y, their rows and their first rows equal NumPy's, whatever the labels' order."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from fsdr_gpu._tables.labels import Targets
from tests.helpers import host

HOLDERS = {
    "text": np.array,
    "list": list,
    "pandas": pd.Series,
    "pandas category": lambda words: pd.Series(words, dtype="category"),
    "polars": pl.Series,
    "polars enum": lambda words: pl.Series(words, dtype=pl.Enum(sorted(set(words))[::-1])),
    "arrow dictionary": lambda words: pa.array(words).dictionary_encode(),
}


def assert_classes_match(held, y):
    classes = Targets.read(held).classes()
    labels, first_rows, numbered, counts = np.unique(y, True, True, True)
    assert list(classes.counts.items()) == list(zip(labels.tolist(), counts.tolist(), strict=True))
    assert list(map(classes.first_row, classes.counts)) == first_rows.tolist()
    assert_array_equal(host(classes.numbered()), numbered)
    for label in classes.counts:
        assert_array_equal(host(classes.rows(label)), np.flatnonzero(y == label))


@pytest.mark.parametrize("n_classes", [1, 2, 3, 32, 33, 34, 90])
@pytest.mark.parametrize("seed", range(3))
def test_numbers_of_any_count_of_classes(library, n_classes, seed):
    rng = np.random.default_rng(seed)
    y = np.arange(n_classes).repeat(rng.integers(1, 5, n_classes)) * 7 - 20
    y = rng.permutation(y) if seed else y
    assert_classes_match(library(y), y)


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("seed", range(4))
def test_words_in_any_container(holder, seed):
    y = np.random.default_rng(seed).choice(["rare", "common", "odd", "Z"][: seed + 1], 30)
    assert_classes_match(HOLDERS[holder](y.tolist()), y)


@pytest.mark.parametrize("hold", [pd.Series, pl.Series, pa.array])
def test_a_list_of_labels_in_each_row_is_refused(hold):
    with pytest.raises(ValueError, match=r"list in row 0\. Multilabel"):
        Targets.read(hold([[0], [0, 1], [1]])).classes()
