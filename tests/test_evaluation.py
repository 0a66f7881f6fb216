from typing import ClassVar

import dask.array as da
import imblearn.over_sampling
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from imblearn.metrics import geometric_mean_score
from sklearn import metrics
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_validate
from sklearn.multiclass import OutputCodeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from fsdr_gpu import FSDRSMOTE, SMOTE
from fsdr_gpu.evaluation import compare
from tests.helpers import SAMPLERS, blobs

METRICS = ["f1", "g_mean", "mcc", "roc_auc", "average_precision"]


@pytest.fixture
def small_forest(monkeypatch):
    monkeypatch.setattr(
        "fsdr_gpu._evaluation.forest.RandomForestClassifier", lambda: RandomForestClassifier(5)
    )


def scores(*data, **options):
    return compare(*data, cv=2, random_state=0, **options).scores[METRICS]


class Spy(DummyClassifier):
    seen: ClassVar[list] = []

    def fit(self, X, y):
        self.training_ = X
        return super().fit(X, y)

    def predict(self, X):
        self.seen.append((self.training_, X))
        return super().predict(X)


@pytest.fixture
def spy():
    Spy.seen.clear()
    return Spy()


def test_unrelated_labels_give_an_auc_near_one_half_for_every_method():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1500, 6)), rng.random(1500) < 0.12
    samplers = [make() for make in SAMPLERS]

    # Nearest neighbours would score about 0.9 if new rows leaked into the test folds.
    result = compare(X, y, samplers, KNeighborsClassifier(), cv=3, random_state=0)

    assert len(result.summary) == 9
    np.testing.assert_allclose(result.summary["roc_auc"], 0.5, atol=0.06)


def test_every_method_is_scored_on_the_same_real_rows(spy):
    X, y = blobs()
    compare(X, y, estimator=spy, cv=4, random_state=0)

    plain, *resampled = (spy.seen[start : start + 4] for start in (0, 4, 8))
    assert sorted(np.concatenate([test[:, 0] for _, test in plain])) == sorted(X[:, 0])
    for method in resampled:
        for (grown, test), (training, plain_test) in zip(method, plain, strict=True):
            np.testing.assert_array_equal(test, plain_test)
            np.testing.assert_array_equal(grown[: len(training)], training)
            assert len(grown) == 300


def test_groups_stay_on_one_side(spy):
    X, y = blobs()
    X[:, 0] = np.arange(len(X)) // 6
    compare(X, y, [], spy, cv=3, groups=pd.Series(X[:, 0]).astype(str), random_state=0)

    assert len(spy.seen) == 3
    assert not any(np.isin(test[:, 0], training[:, 0]).any() for training, test in spy.seen)


@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearSVC()], ids=repr)
@pytest.mark.parametrize("rare", [0, 1])
def test_binary_scores_are_scikit_learns_for_the_rarer_class(estimator, rare):
    X, y = blobs()
    folds = list(StratifiedKFold(3).split(X, y))
    scoring = {name: name for name in ("f1", "roc_auc", "average_precision")}
    scoring |= {"mcc": "matthews_corrcoef", "g_mean": metrics.make_scorer(geometric_mean_score)}
    expected = cross_validate(estimator, X, y, cv=folds, scoring=scoring)

    result = compare(X, np.array(["a", "b"])[y if rare else 1 - y], [], estimator, cv=folds)

    assert result.scored_classes == ["ab"[rare]]
    for name in METRICS:
        np.testing.assert_allclose(result.scores[name][:3], expected[f"test_{name}"], atol=1e-9)
        assert result.summary[name].iloc[0] == pytest.approx(expected[f"test_{name}"].mean())
    assert result.summary["f1_std"].iloc[0] == pytest.approx(expected["test_f1"].std(ddof=1))


def test_several_classes_are_averaged_with_equal_weight():
    X, y = blobs((150, 60, 30))
    scoring = {"f1": "f1_macro", "roc_auc": "roc_auc_ovr", "mcc": "matthews_corrcoef"}
    scoring["g_mean"] = metrics.make_scorer(geometric_mean_score)
    expected = cross_validate(GaussianNB(), X, y, cv=StratifiedKFold(3), scoring=scoring)

    result = compare(X, y, estimator=GaussianNB(), cv=StratifiedKFold(3))

    for name in scoring:
        np.testing.assert_allclose(result.scores[name][:3], expected[f"test_{name}"])
    assert "averaged over 3 classes" in str(result)


def test_ranking_metrics_are_missing_for_a_classifier_with_labels_alone():
    summary = compare(*blobs(), [], OutputCodeClassifier(GaussianNB()), random_state=0).summary
    assert summary[METRICS].isna().iloc[0].tolist() == [False, False, False, True, True]


def test_class_weights_are_tried_where_a_step_has_them():
    X, y = blobs((400, 30))
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())

    g_mean = compare(X, y, [], pipeline, random_state=0).summary["g_mean"]

    assert g_mean["Class weights"] > g_mean["No resampling"] + 0.1
    assert pipeline[-1].class_weight is None


@pytest.mark.parametrize(
    ("samplers", "names"),
    [
        (SMOTE(), ["SMOTE"]),
        ({"theirs": imblearn.over_sampling.SMOTE()}, ["theirs"]),
        ([SMOTE(), SMOTE(k_neighbors=2)], ["SMOTE()", "SMOTE(k_neighbors=2)"]),
    ],
)
def test_names(samplers, names):
    result = compare(*blobs(), samplers, GaussianNB(), cv=2)
    assert result.summary.index.tolist() == ["No resampling", *names]
    assert all(name in str(result) for name in names)


def test_labels_that_scikit_learn_refuses_are_scored():
    X, y = blobs()
    days = np.array(["2021-01-01", "2020-01-01"], "datetime64[D]")
    result = compare(X, days[y], [], GaussianNB(), cv=StratifiedKFold(2))
    expected = compare(X, y, [], GaussianNB(), cv=StratifiedKFold(2))
    assert result.scored_classes == [days[1]]
    pd.testing.assert_frame_equal(result.scores[METRICS], expected.scores[METRICS])


def test_samplers_see_the_users_labels(spy):
    X, y = blobs()
    compare(X, np.array(["ok", "fraud"])[y].tolist(), FSDRSMOTE({"fraud": 70}), spy, cv=2)
    assert len(spy.seen[-1][0]) == 100 + 70


@pytest.mark.usefixtures("small_forest")
def test_one_seed_gives_the_same_scores_with_any_number_of_jobs():
    pd.testing.assert_frame_equal(scores(*blobs()), scores(*blobs(), n_jobs=2))


@pytest.mark.usefixtures("small_forest")
def test_every_backend_scores_like_numpy(library):
    X, y = blobs()
    pd.testing.assert_frame_equal(scores(library(X), library(y))[:4], scores(X, y)[:4])


@pytest.mark.usefixtures("small_forest")
@pytest.mark.parametrize("hold", [pd.DataFrame, pl.DataFrame, scipy.sparse.csr_array, list])
def test_every_container_scores_like_an_array(hold):
    X, y = blobs()
    # Rows 2 and 3 are class weights, whose sums a forest rounds differently for sparse input.
    found, expected = scores(hold(X), np.eye(2)[y]).drop([2, 3]), scores(X, y).drop([2, 3])
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.usefixtures("small_forest")
@pytest.mark.parametrize("hold", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize(
    "telling", ["text", "category", "date", "arrow", "duration", "count", "far"]
)
def test_the_default_forest_learns_from_any_kind_of_column(hold, telling):
    X, y = blobs(n_features=1)
    days = pd.to_timedelta(np.arange(len(y)) + 1000 * y, unit="D")
    columns = {
        "text": pd.Series(np.where(y, "02134", "2134")),
        "category": pd.Series(y, dtype=str).astype("category"),
        "date": pd.Series(pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + days),
        "arrow": pd.Series(pd.Timestamp("2020-01-01") + days, dtype="timestamp[us][pyarrow]"),
        "far": pd.Series(1.7e9 + y),
        "duration": pd.Series(days),
        "count": pd.Series(y + 2, dtype="Int64"),
    }
    frame = pd.DataFrame({"x": X[:, 0], telling: columns[telling].mask(np.arange(len(y)) == 3)})

    assert scores(hold(frame), y)["roc_auc"].min() > 0.95


def test_plot_shows_each_mean_and_keeps_names_as_text():
    result = compare(*blobs(), {r"$\bad$": SMOTE()}, GaussianNB(), cv=2)

    figure = result.plot()
    figure.canvas.draw()
    plt.close(figure)

    for panel, name in zip(figure.axes, METRICS, strict=True):
        np.testing.assert_allclose(panel.collections[1].get_offsets()[:, 0], result.summary[name])
    assert figure.axes[0].get_yticklabels()[1].get_text() == r"$\bad$"


@pytest.mark.parametrize(("delay", "is_shown"), [(0, True), (600, False)])
def test_only_a_long_run_shows_progress(monkeypatch, capsys, delay, is_shown):
    monkeypatch.setattr("fsdr_gpu.evaluation.SECONDS_BEFORE_PROGRESS", delay)
    compare(*blobs(), estimator=GaussianNB(), cv=2)
    assert ("0/6" in capsys.readouterr().err) == is_shown


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": np.arange(240) < 3}, "no test row of class True, which has 3 in all"),
        ({"y": np.zeros(240)}, "only the class 0.0"),
        ({"X": da.zeros((240, 2))}, "needs data in memory"),
        ({"cv": iter([])}, "no folds"),
        ({"estimator": GaussianNB}, "classifier instance"),
        ({"samplers": [SMOTE]}, "instances with fit_resample"),
        ({"samplers": [SMOTE(), SMOTE()]}, "distinct names"),
        ({"samplers": {"No resampling": SMOTE()}}, "distinct names"),
    ],
)
def test_bad_input_is_named(changes, message):
    arguments = dict(zip("Xy", blobs(), strict=True)) | changes
    with pytest.raises((TypeError, ValueError), match=message):
        compare(**arguments)
