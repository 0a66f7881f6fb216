"""One warning of each kind, however many classes it concerns."""

import dask.array as da
import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

from fsdr_gpu import FSDRSMOTE, BorderlineSMOTE, ResampledClassifier
from fsdr_gpu._fitting.state import merged_warnings
from tests.helpers import blobs


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array], ids=["in memory", "lazy"])
def test_many_classes_give_one_warning_of_each_kind(wrap):
    y = np.concatenate([[0] * 9, np.arange(1, 31), [31, 31, 32, 32]])
    X = np.minimum(np.arange(len(y)), 38.5)[:, None]
    with pytest.warns(UserWarning, match="Class") as caught:
        FSDRSMOTE().fit_resample(wrap(X), wrap(y))
    single, constant = (str(warning.message) for warning in caught)
    assert single.startswith("Class 1 has only one row")
    assert single.endswith("applies to 30 classes: 1, 2, 3, 4, 5 and 25 more.")
    assert constant.endswith("applies to 2 classes: 31, 32.")
    assert {warning.filename for warning in caught} == {__file__}


def test_a_warning_from_within_the_classifier_points_at_the_users_line():
    with pytest.warns(UserWarning, match="only one row") as caught:
        ResampledClassifier(GaussianNB()).fit(*blobs((20, 1)))
    assert [warning.filename for warning in caught] == [__file__]


def test_a_samplers_own_notes_are_merged_too():
    X, y = blobs((60, 20, 20))
    with pytest.warns(UserWarning, match="serve as anchors.* 2 classes: 1, 2") as caught:
        BorderlineSMOTE().fit(X + 1000 * y[:, None], y)
    assert len(caught) == 1


def test_the_kind_groups_warnings_whatever_their_words():
    by_class = {"it's": {"repeats": "Few repeat."}, None: {"repeats": "All do.", "odd": "Odd."}}
    by_class[1, "x"] = {"repeats": "Odd."}
    assert merged_warnings(by_class) == [
        "Few repeat. This warning applies to 3 classes: \"it's\", None, (1, 'x').",
        "Odd.",
    ]


def test_rows_in_danger_do_not_depend_on_other_warnings():
    X, y = np.repeat([0.0, 5.0], [6, 30])[:, None], np.repeat([1, 0], [3, 33])
    with pytest.warns(UserWarning, match="nothing to interpolate"):
        sampler = BorderlineSMOTE(m_neighbors=5).fit(X, y)
    assert sampler.in_danger_indices[1].tolist() == [0, 1, 2]


def test_a_least_count_that_adds_no_row_is_explained_for_lazy_input_too():
    with pytest.warns(UserWarning, match="sampling_strategy=3 adds no row"):
        FSDRSMOTE(3).fit_resample(*map(da.from_array, blobs()))
