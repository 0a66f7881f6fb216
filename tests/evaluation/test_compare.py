from typing import ClassVar
from xml.etree import ElementTree

import dask.array as da
import imblearn.over_sampling
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import sklearn
from array_api_compat import array_namespace
from imblearn.metrics import geometric_mean_score
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold, cross_validate
from sklearn.multiclass import OutputCodeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

from fsdr_gpu import FSDRSMOTE, SMOTE
from fsdr_gpu.evaluation import compare
from fsdr_gpu.evaluation._methods import default_forest
from tests.helpers import SAMPLERS, blobs

METRICS = ["f1", "g_mean", "mcc", "precision", "recall", "roc_auc", "average_precision", "brier"]
TUNED = ["mcc_tuned", "f1_tuned"]


@pytest.fixture
def small_forest(monkeypatch):
    monkeypatch.setattr("fsdr_gpu.evaluation._methods.MOST_TREES", 3)


def scores(X, y, **options):
    return compare(X, y, FSDRSMOTE(), cv=2, random_state=0, **options).scores[METRICS + TUNED]


class Spy(DummyClassifier):
    """Records the rows that each scored model was fitted on, and those that it was asked about."""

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
    X, y = rng.normal(size=(900, 6)), rng.random(900) < 0.2
    samplers = [make() for make in SAMPLERS]

    # Nearest neighbours would score about 0.9 if new rows leaked into the test folds.
    with pytest.warns(UserWarning, match="no cluster that it dominates"):  # from KMeansSMOTE
        result = compare(
            X, y, samplers, KNeighborsClassifier(), 3, random_state=0, tune_threshold=False
        )

    assert len(result.summary) == len(samplers) + 1
    np.testing.assert_allclose(result.summary["roc_auc"], 0.5, atol=0.06)


def test_every_method_is_scored_on_the_same_real_rows(spy):
    X, y = blobs()
    compare(X, y, [FSDRSMOTE(), SMOTE()], spy, cv=4, random_state=0)

    plain, *resampled = (spy.seen[start : start + 4] for start in (0, 4, 8))
    assert sorted(np.concatenate([test[:, 0] for _, test in plain])) == sorted(X[:, 0])
    for method in resampled:
        for (grown, test), (training, plain_test) in zip(method, plain, strict=True):
            np.testing.assert_array_equal(test, plain_test)
            np.testing.assert_array_equal(grown[: len(training)], training)
            assert len(grown) == 300


@pytest.mark.parametrize("seed", range(5))
def test_rare_groups_are_spread_over_all_folds(seed):
    groups = np.arange(200) // 5
    X, y = np.random.default_rng(0).normal(size=(200, 3)), groups % 8 == 3
    result = compare(X, y, [], GaussianNB(), groups=groups, random_state=seed, tune_threshold=False)
    assert result.scores["fold"].nunique() == 5


def test_a_splitter_is_given_the_users_table():
    class ByMonth:
        def split(self, X, y, groups=None):
            return [(X["month"] < month, X["month"] == month) for month in (2, 3)]

    X, y = blobs()
    X = pd.DataFrame({"x": X[:, 0], "month": np.arange(240) % 4})
    assert compare(X, y, [], GaussianNB(), cv=ByMonth()).test_to_train == pytest.approx(5 / 12)


def test_groups_stay_on_one_side(spy):
    X, y = blobs()
    X[:, 0] = np.arange(len(X)) // 6
    compare(X, y, [], spy, cv=3, groups=pd.Series(X[:, 0]).astype(str), random_state=0)

    assert len(spy.seen) == 3
    for training, held_out in spy.seen:
        assert not np.isin(held_out[:, 0], training[:, 0]).any()


@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearSVC()], ids=repr)
@pytest.mark.parametrize("rare", [0, 1])
def test_binary_scores_are_scikit_learns_for_the_rarer_class(estimator, rare):
    X, y = blobs()
    folds = list(StratifiedKFold(3).split(X, y))
    scoring = {name: name for name in ("f1", "roc_auc", "average_precision", "precision", "recall")}
    has_brier = hasattr(estimator, "predict_proba")
    if has_brier:
        scoring["brier"] = metrics.make_scorer(
            metrics.brier_score_loss, response_method="predict_proba"
        )
    scoring |= {"mcc": "matthews_corrcoef", "g_mean": metrics.make_scorer(geometric_mean_score)}
    expected = cross_validate(estimator, X, y, cv=folds, scoring=scoring)

    result = compare(X, np.array(["a", "b"])[y if rare else 1 - y], [], estimator, cv=folds)

    assert result.scored_classes == ["ab"[rare]]
    assert result.scores["brier"].notna().all() == has_brier
    for name in scoring:
        np.testing.assert_allclose(result.scores[name][:3], expected[f"test_{name}"], atol=1e-9)
        assert result.summary[name].iloc[0] == pytest.approx(expected[f"test_{name}"].mean())
    assert result.summary["f1_std"].iloc[0] == pytest.approx(expected["test_f1"].std(ddof=1))


def test_several_classes_are_averaged_with_equal_weight():
    X, y = blobs((150, 60, 30))
    scoring = {"f1": "f1_macro", "roc_auc": "roc_auc_ovr", "mcc": "matthews_corrcoef"}
    scoring |= {"precision": "precision_macro", "recall": "recall_macro"}
    scoring["g_mean"] = metrics.make_scorer(geometric_mean_score)
    scoring["brier"] = metrics.make_scorer(
        metrics.brier_score_loss, response_method="predict_proba"
    )
    expected = cross_validate(GaussianNB(), X, y, cv=StratifiedKFold(3), scoring=scoring)

    result = compare(X, y, estimator=GaussianNB(), cv=StratifiedKFold(3))

    for name in scoring:
        np.testing.assert_allclose(result.scores[name][:3], expected[f"test_{name}"])
    assert "averaged over 3 classes" in str(result)
    assert result.metric == "mcc"


@pytest.mark.parametrize("counts", [(120, 40, 25), (90, 40, 25, 20)])
def test_one_versus_one_margins_score_like_one_per_class(counts):
    found, expected = (
        compare(*blobs(counts), [], make_pipeline(SVC(decision_function_shape=shape)), KFold(2))
        for shape in ("ovo", "ovr")
    )
    pd.testing.assert_frame_equal(found.scores[METRICS], expected.scores[METRICS])


def test_ranking_metrics_are_missing_for_a_classifier_with_labels_alone():
    result = compare(*blobs(), SMOTE(), OutputCodeClassifier(GaussianNB()), cv=2, random_state=0)
    missing = result.summary[METRICS + TUNED].isna().all()
    assert missing.index[missing].tolist() == ["roc_auc", "average_precision", "brier", *TUNED]
    assert result.metric == "mcc"
    assert "nan" not in result.verdict


def test_class_weights_are_tried_where_a_step_has_them():
    X, y = blobs((400, 30))
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())

    g_mean = compare(X, y, [], pipeline, random_state=0).summary["g_mean"]

    assert g_mean["Class weights"] > g_mean["No resampling"] + 0.1
    assert pipeline[-1].class_weight is None


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    "wrap", [clone, lambda last: make_pipeline(StandardScaler(), make_pipeline(last))]
)
def test_sample_weights_stand_in_for_class_weights(wrap, routing):
    X, y = blobs()
    with sklearn.config_context(enable_metadata_routing=routing):
        weighted, even = (
            compare(X, y, [], wrap(GaussianNB(priors=priors)), cv=2, random_state=0).summary[
                METRICS
            ]
            for priors in (None, [0.5, 0.5])
        )
    np.testing.assert_allclose(weighted.loc["Class weights"], even.loc["No resampling"], 1e-6)


def test_an_ensemble_of_classifiers_without_weights_gets_no_weights_baseline():
    ensemble = BaggingClassifier(KNeighborsClassifier(), 2)
    assert compare(*blobs(), [], ensemble, cv=2).summary.index.tolist() == ["No resampling"]


class Checked(GaussianNB):
    """Fails unless each real row's weight is in proportion to its first cell."""

    def fit(self, X, y, sample_weight=None, password=None):
        assert password == ["open"]
        ratios = (np.asarray(sample_weight) / X[:, 0])[y == 0]
        np.testing.assert_allclose(ratios, ratios[0])
        return super().fit(X, y, np.asarray(sample_weight))


@pytest.mark.parametrize("hold", [np.array, list, pl.Series, lambda x: pd.Series(x, x)])
def test_fit_parameters_follow_their_rows(hold):
    X, y = blobs()
    X[:, 0] = np.exp(X[:, 0])
    params = {"sample_weight": hold(X[:, 0]), "password": ["open"]}

    result = compare(X, y, SMOTE(), Checked(), cv=2, params=params)

    assert result.summary.index.tolist() == ["No resampling", "Class weights", "SMOTE"]
    assert result.notes == []


def two_scores(model, X, y):
    return {"own": model.score(X, y), "seconds": 7}


@pytest.mark.parametrize(
    ("scoring", "columns"),
    [
        ("neg_log_loss", {"neg_log_loss": "neg_log_loss"}),
        (["balanced_accuracy", "f1"], {"balanced_accuracy": "balanced_accuracy", "f1": "f1"}),
        (metrics.make_scorer(metrics.accuracy_score), {"score": "accuracy"}),
        (two_scores, {"own": "accuracy", "test_seconds": lambda *_: 7}),
        ({"AUC": "roc_auc"}, {"roc_auc": "roc_auc", "AUC": "roc_auc"}),
        ({"f1": "f1_macro"}, {"test_f1": "f1_macro", "f1": "f1"}),
    ],
)
def test_scoring_is_scikit_learns_and_its_first_metric_decides(scoring, columns):
    X, y = blobs()
    expected = cross_validate(GaussianNB(), X, y, cv=2, scoring=columns)

    result = compare(X, y, [], GaussianNB(), cv=StratifiedKFold(2), scoring=scoring)

    assert result.metric.removesuffix("_tuned") == next(iter(columns))
    for name in columns:
        np.testing.assert_allclose(result.scores[name][:2], expected[f"test_{name}"])
        assert name in str(result)


@pytest.mark.filterwarnings("error")
def test_small_classes_are_reported_and_scored_where_they_can_be():
    X, y = blobs((100, 40, 3, 1))
    X += 20 * y[:, None]

    result = compare(X, y, [], KNeighborsClassifier(1), scoring=["f1", "neg_log_loss"])

    assert result.scored_classes == [0, 1, 2]
    np.testing.assert_allclose(result.scores[["f1", "g_mean", "roc_auc"]], 1)
    assert "2 (3 rows, 3 of 5 folds), 3 (1 row, 0 of 5 folds)" in result.notes[0]


@pytest.mark.parametrize("n_rare", [2, 3])
@pytest.mark.parametrize("groups", [None, np.arange(60) // 2])
def test_folds_without_the_rare_class_are_left_out(n_rare, groups):
    X, y = blobs((60 - n_rare, n_rare))
    result = compare(X, y, [], LogisticRegression(), groups=groups, random_state=0)

    assert result.scores["fold"].nunique() == n_rare
    assert result.scores[METRICS + TUNED].notna().all(axis=None)
    assert f"{5 - n_rare} fold(s) without" in result.notes[0]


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
    assert result.summary.index.tolist() == ["No resampling", "Class weights", *names]
    assert all(name in str(result) for name in names)


def test_labels_that_scikit_learn_refuses_are_scored():
    X, y = blobs()
    days = np.array(["2021-01-01", "2020-01-01"], "datetime64[D]")
    result = compare(X, days[y], [], GaussianNB(), cv=StratifiedKFold(2))
    expected = compare(X, y, [], GaussianNB(), cv=StratifiedKFold(2))
    assert result.scored_classes == [days[1]]
    pd.testing.assert_frame_equal(result.scores[METRICS], expected.scores[METRICS])


@pytest.mark.usefixtures("small_forest")
@pytest.mark.parametrize("estimator", [None, RandomForestClassifier(3)], ids=repr)
def test_labels_that_are_digits_as_text_score_like_numbers(estimator):
    X, y = blobs()
    found, expected = (scores(X, labels, estimator=estimator) for labels in (y.astype(str), y))
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.usefixtures("small_forest")
@pytest.mark.parametrize("hold", [np.array, scipy.sparse.csr_array])
def test_a_global_transform_output_changes_no_score(hold):
    X, y = blobs()
    with sklearn.config_context(transform_output="pandas"):
        found = scores(hold(X), y)
    pd.testing.assert_frame_equal(found, scores(hold(X), y))


@pytest.mark.parametrize(("n_rows", "n_trees"), [(500, 100), (10_000, 50), (100_000, 16)])
def test_the_default_forest_has_fewer_trees_on_a_larger_table(n_rows, n_trees):
    assert default_forest(n_rows, n_classes=2).n_estimators == n_trees


def test_a_default_forest_that_would_not_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr("fsdr_gpu._array.budgets.host_memory", lambda: 2 * 10**9)
    y = np.arange(16_000) % 2000
    with pytest.raises(ValueError, match=r"for 2,000 classes needs 15\.87 GB.*smaller estimator"):
        compare(y[:, None] / 2, y)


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


class NearestMean(ClassifierMixin, BaseEstimator):
    """Computes in the library of X, and so fails on labels or weights that are elsewhere."""

    def fit(self, X, y, sample_weight=None):
        xp = array_namespace(X, y, sample_weight)
        assert y.device == X.device
        self.classes_ = xp.sort(xp.unique_values(y))
        self.means_ = [xp.mean(X[y == label], axis=0) for label in (0, 1)]
        return self

    def decision_function(self, X):
        xp = array_namespace(X)
        return xp.subtract(*(xp.sum((X - mean) ** 2, axis=1) for mean in self.means_))

    def predict(self, X):
        return array_namespace(X).astype(self.decision_function(X) > 0, self.classes_.dtype)


def test_an_estimator_gets_rows_labels_and_weights_on_one_device(library):
    X, y = blobs()

    def run(hold):
        params = {"sample_weight": hold(np.ones(len(y)))}
        options = {"estimator": NearestMean(), "params": params, "scoring": "balanced_accuracy"}
        return scores(hold(X), hold(y), groups=hold(np.arange(len(y)) // 2), **options)

    pd.testing.assert_frame_equal(run(library)[:4], run(np.array)[:4])


class DeviceSeries(pd.Series):
    """Like a series of cuDF, it leaves its device only when asked to by name."""

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a host NumPy array is not allowed")


class AnswersInSeries(GaussianNB):
    def predict(self, X):
        return DeviceSeries(super().predict(X))


def test_series_that_refuse_implicit_conversion_are_read():
    X, y = blobs()
    groups = np.arange(len(y)) // 2
    found = scores(X, DeviceSeries(y), groups=DeviceSeries(groups), estimator=AnswersInSeries())
    pd.testing.assert_frame_equal(found, scores(X, y, groups=groups, estimator=GaussianNB()))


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

    result = compare(
        hold(frame), y, FSDRSMOTE(), cv=[(slice(120), slice(120, 240))], random_state=0
    )

    assert result.scores["roc_auc"].min() > 0.95


def test_plot_shows_the_verdict_and_each_mean_and_keeps_names_as_text():
    result = compare(*blobs(), {r"$\bad$": SMOTE()}, GaussianNB(), cv=2)

    figure = result.plot()
    figure.canvas.draw()
    plt.close(figure)

    assert figure.get_suptitle().split() == result.verdict.split()
    for panel, name in zip(figure.axes[1:], ["mcc_tuned", *METRICS, "f1_tuned"], strict=True):
        np.testing.assert_allclose(panel.collections[1].get_offsets()[:, 0], result.summary[name])
    (bars,) = figure.axes[0].collections
    np.testing.assert_allclose(
        np.array(bars.get_segments())[..., 0], result.differences[["low", "high"]]
    )
    assert figure.axes[0].get_yticklabels()[2].get_text() == r"$\bad$"


def test_a_notebook_gets_the_verdict_then_tables_with_names_as_text():
    result = compare(*blobs(), {"<b>ours</b>": SMOTE()}, GaussianNB(), cv=2, random_state=0)

    page = ElementTree.fromstring(result._repr_html_())

    assert next(page.itertext()) == result.verdict
    differences, means = page.iter("table")
    assert "<b>ours</b>" in differences.itertext()
    assert any(
        text.startswith(f"{result.summary['f1'].iloc[0]:.3f} ±") for text in means.itertext()
    )


@pytest.mark.parametrize(("delay", "is_shown"), [(0, True), (600, False)])
def test_only_a_long_run_shows_progress(monkeypatch, capsys, delay, is_shown):
    monkeypatch.setattr("fsdr_gpu.evaluation._compare.SECONDS_BEFORE_PROGRESS", delay)
    compare(*blobs(), SMOTE(), GaussianNB(), cv=2)
    assert ("0/24" in capsys.readouterr().err) == is_shown


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": np.arange(240) < 1}, "Class True has 1 row"),
        ({"scoring": "unheard of"}, "unheard of"),
        ({"scoring": metrics.f1_score}, "make_scorer"),
        ({"scoring": []}, "scoring must be"),
        ({"scoring": "mcc_tuned", "y": np.arange(240) % 3}, "two classes only"),
        ({"scoring": "f1_tuned", "tune_threshold": False}, "tune_threshold=True"),
        ({"scoring": {"cost": 3}}, "scoring"),
        ({"params": [1]}, "params must be a dict"),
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


def test_an_estimator_that_would_validate_on_new_rows_is_refused_with_the_right_nesting():
    search = GridSearchCV(GaussianNB(), {"var_smoothing": [1e-9, 1e-3]})
    with pytest.raises(ValueError, match=r"GridSearchCV\(ResampledClassifier"):
        compare(*blobs(), estimator=search)


def test_the_default_methods_include_plain_copies_and_fewer_new_rows():
    result = compare(*blobs(), estimator=GaussianNB(), cv=2, random_state=0)
    samplers = ["FSDRSMOTE", 'FSDRSMOTE("sqrt")', "SMOTE", "RandomOverSampler"]
    assert result.summary.index.tolist() == ["No resampling", "Class weights", *samplers]
