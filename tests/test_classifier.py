import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE as ImbalancedLearnSMOTE
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from fsdr_gpu import FSDRSMOTE, ResampledClassifier, SMOTETomek
from tests.helpers import blobs, host


class Spy(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None):
        self.seen_ = X, y, sample_weight
        return self


NOT_FOR_A_RESAMPLER = dict.fromkeys(
    [
        "check_sample_weight_equivalence_on_dense_data",
        "check_sample_weight_equivalence_on_sparse_data",
    ],
    "repeating a row changes the class counts, and weighting it does not",
)


@parametrize_with_checks(
    [ResampledClassifier(LogisticRegression())],
    expected_failed_checks=lambda _: NOT_FOR_A_RESAMPLER,
)
@pytest.mark.filterwarnings("ignore:Class .*:UserWarning")
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("sampler", [None, SMOTETomek(), FSDRSMOTE(drop_noise=True)])
def test_arrays_reach_the_estimator_as_they_are_with_their_anchors_weights(backend, sampler):
    X, y = blobs()
    weights = np.arange(240.0)
    model = ResampledClassifier(Spy(), sampler).fit(backend(X), backend(y), backend(weights))
    assert all(map(backend.holds, model.estimator_.seen_))
    assert model.estimator_.seen_[0].shape[0] > 350
    assert_array_equal(host(model.estimator_.seen_[2]), host(model.sampler_.sample_indices_))


def test_weights_that_cannot_be_paired_are_refused():
    X, y = blobs()
    with pytest.raises(ValueError, match=r"shape \(3,\), but X has 240 rows"):
        ResampledClassifier(Spy()).fit(X, y, [1, 2, 3])
    with pytest.raises(ValueError, match="sample_indices_"):
        ResampledClassifier(Spy(), ImbalancedLearnSMOTE()).fit(X, y, np.ones(240))
    with pytest.raises(ValueError, match="index of sample_weight"):
        ResampledClassifier(Spy()).fit(pd.DataFrame(X), y, pd.Series(np.ones(240))[::-1])


def test_cross_validation_does_not_leak():
    X, y = blobs((450, 50), 10)
    y = np.random.default_rng(1).permutation(y)
    forest = RandomForestClassifier(30, random_state=0)
    leaking = cross_val_score(
        forest, *FSDRSMOTE(random_state=0).fit_resample(X, y), scoring="roc_auc"
    )
    honest = cross_val_score(ResampledClassifier(forest, random_state=0), X, y, scoring="roc_auc")
    assert honest.mean() < 0.62 < 0.9 < leaking.mean()


def test_it_tunes_inside_scikit_learns_pipeline():
    model = ResampledClassifier(LinearSVC(), FSDRSMOTE(), random_state=0)
    grid = {"resampledclassifier__sampler__sampling_strategy": [0.2, 1.0]}
    search = GridSearchCV(make_pipeline(StandardScaler(), model), grid, scoring="recall")
    assert list(search.fit(*blobs((400, 40))).best_params_.values()) == [1.0]
    assert hasattr(search, "decision_function")
    assert not hasattr(search, "predict_proba")


def test_calibration_undoes_the_inflated_probabilities():
    (X, y), (X_test, _) = blobs((1900, 100)), blobs((1900, 100), seed=1)
    model = ResampledClassifier(LogisticRegression(), random_state=0)
    assert model.fit(X, y).predict_proba(X_test)[:, 1].mean() > 0.2
    calibrated = CalibratedClassifierCV(model).fit(X, y)
    assert calibrated.predict_proba(X_test)[:, 1].mean() == pytest.approx(0.05, abs=0.01)
