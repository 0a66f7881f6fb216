import pytest
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from imblearn.under_sampling import RandomUnderSampler
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    BaggingClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.feature_selection import RFECV, SelectFromModel, SequentialFeatureSelector
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import (
    LassoCV,
    LogisticRegression,
    LogisticRegressionCV,
    RidgeClassifierCV,
    SGDClassifier,
)
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from sklearn.svm import SVC

from fsdr_gpu import SMOTE, ResampledClassifier
from fsdr_gpu._classifier import refuse_leaky_estimator
from tests.classifier.spies import noise
from tests.helpers import blobs

LINEAR = LogisticRegression()
STOPPING = HistGradientBoostingClassifier(early_stopping=True)
REFUSED = [
    (GridSearchCV(LINEAR, {"C": [1]}), "GridSearchCV(ResampledClassifier(estimator), ...)"),
    (TunedThresholdClassifierCV(LINEAR), "TunedThresholdClassifierCV(ResampledClassifier("),
    (CalibratedClassifierCV(), "CalibratedClassifierCV(ResampledClassifier("),
    (RFECV(LINEAR), "RFECV(ResampledClassifier("),
    (StackingClassifier([("a", LINEAR)]), 'StackingClassifier([("name", ResampledClassifier('),
    (LogisticRegressionCV(), "GridSearchCV(ResampledClassifier(LogisticRegression()), ...)"),
    (RidgeClassifierCV(), "GridSearchCV(ResampledClassifier(RidgeClassifier()), ...)"),
    (SVC(probability=True), "CalibratedClassifierCV(ResampledClassifier(SVC()), ensemble=False)"),
    (RandomForestClassifier(oob_score=True), "Set oob_score=False"),
    (BaggingClassifier(oob_score=True), "BaggingClassifier(ResampledClassifier("),
    (MLPClassifier(early_stopping=True), "MLPClassifier(early_stopping=False))"),
    (SGDClassifier(early_stopping=True), '{"estimator__max_iter": [...]}'),
    (GradientBoostingClassifier(n_iter_no_change=3), '(n_iter_no_change=None)), {"estimator__n_e'),
    (VotingClassifier([("a", STOPPING)]), "wrap it directly"),
    (make_sampling_pipeline(SMOTE(), STOPPING), "wrap it directly"),
    (OneVsRestClassifier(make_pipeline(SGDClassifier(early_stopping=True))), "SGDClassifier holds"),
    (make_pipeline(SequentialFeatureSelector(LINEAR), LINEAR), "Selector(ResampledClassifier("),
    (make_pipeline(SelectFromModel(LassoCV()), LINEAR), "make_pipeline(step, ResampledClass"),
    (
        make_pipeline(make_column_transformer((TargetEncoder(), [0])), LINEAR),
        "make_pipeline(TargetEncoder(), ResampledClassifier(estimator))",
    ),
]


def name_of(value):
    return "" if isinstance(value, str) else type(value).__name__


@pytest.mark.parametrize(("estimator", "remedy"), REFUSED, ids=name_of)
def test_an_estimator_that_splits_its_input_is_refused_with_the_right_nesting(estimator, remedy):
    with pytest.raises(ValueError, match="holds out some of its rows") as before_fit:
        refuse_leaky_estimator(estimator)
    with pytest.raises(ValueError, match="holds out some of its rows") as in_fit:
        ResampledClassifier(estimator).fit(*blobs())
    assert remedy in str(in_fit.value) == str(before_fit.value)


@pytest.mark.parametrize(
    "estimator",
    [
        SVC(),
        SGDClassifier(random_state=0),
        MLPClassifier(4, solver="lbfgs", early_stopping=True, random_state=0),
        GradientBoostingClassifier(n_estimators=10, subsample=0.5, random_state=0),
        RandomForestClassifier(10),
        BaggingClassifier(),
        FixedThresholdClassifier(LINEAR),
        VotingClassifier([("a", HistGradientBoostingClassifier(max_iter=10)), ("b", "drop")]),
        make_pipeline(StandardScaler(), STOPPING),
        FrozenEstimator(GridSearchCV(LINEAR, {"C": [1]}).fit(*blobs())),
        TunedThresholdClassifierCV(
            FrozenEstimator(LogisticRegression().fit(*blobs())), cv="prefit", refit=False
        ),
    ],
    ids=name_of,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_estimator_that_judges_itself_on_no_new_row_is_fitted(estimator):
    X, y = blobs()
    assert ResampledClassifier(estimator, random_state=0).fit(X, y).score(X, y) > 0.6


@pytest.mark.parametrize("sampler", ["passthrough", RandomUnderSampler(random_state=0)], ids=repr)
def test_nothing_is_refused_with_a_sampler_that_adds_no_rows(sampler):
    model = ResampledClassifier(GridSearchCV(LINEAR, {"C": [1]}), sampler).fit(*blobs())
    assert model.estimator_.best_score_ > 0.6


def test_a_nested_booster_is_refused_once_resampling_makes_it_stop_early():
    ensemble = VotingClassifier([("a", HistGradientBoostingClassifier())])
    with pytest.raises(ValueError, match="HistGradientBoostingClassifier holds out"):
        ResampledClassifier(ensemble).fit(*noise(7_000))


@pytest.mark.parametrize(
    "nest",
    [
        lambda model: GridSearchCV(model, {"estimator__C": [0.1, 1]}),
        lambda model: StackingClassifier([("name", model)]),
        lambda model: CalibratedClassifierCV(model, ensemble=False),
        TunedThresholdClassifierCV,
        RFECV,
    ],
)
def test_the_nestings_that_the_messages_show_work(nest):
    X, y = blobs()
    assert nest(ResampledClassifier(LINEAR, random_state=0)).fit(X, y).score(X, y) > 0.6
