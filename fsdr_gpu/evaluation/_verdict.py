"""A comparison in a sentence or two."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fsdr_gpu.evaluation._differences import by_fold, differences, intervals
from fsdr_gpu.evaluation._methods import BASELINE, WEIGHTS
from fsdr_gpu.evaluation._metrics import LOWER_IS_BETTER, TUNED_METRICS

# A smaller difference is rounding, however steady it is across the folds.
ROUNDING = 1e-9
# A smaller change of a score is not worth a sentence.
NOTABLE = 0.02
# A higher ROC AUC is not called guessing, even where few folds leave it uncertain.
WEAK_AUC = 0.65
# Moving a threshold cannot change a metric with one of these in its name.
THRESHOLD_FREE = ("auc", "average_precision", "brier", "log_loss")


@dataclass(frozen=True)
class Judge:
    """Reads the scores of a comparison in its deciding `metric`."""

    scores: pd.DataFrame
    metric: str
    test_to_train: float

    def verdict(self) -> str:
        """What to use, and why."""
        gains = self._gains(self.metric)
        if gains.empty:
            return "No other method was tried, so there is nothing to choose from."
        if gains["low"].isna().all():
            n_folds = by_fold(self.scores, self.metric)[BASELINE].count()
            return (
                f"No verdict: {self.metric} could be measured on {n_folds} fold(s), and telling a "
                "gain from chance takes at least two."
            )
        if not (clear := gains[gains["low"] > ROUNDING]).empty:
            winner = clear["mean"].idxmax()
            return self._recommendation(winner, gains.loc[winner]) + self._caution(winner)
        score = f"{self.metric} {self._mean(self.metric, BASELINE):.3f}"
        if self.metric not in TUNED_METRICS:
            reason = self._no_signal() or self._closest(gains)
            return f"Use no resampling ({score}): nothing clearly beats it.{reason}"
        reason = (
            self._no_signal()
            or self._moved_threshold()
            or self._closest(gains)
            or self._needless_tuning()
        )
        return f"Nothing clearly beats a tuned threshold without resampling ({score}).{reason}"

    def _recommendation(self, winner: str, gain: pd.Series) -> str:
        tuned = " with a tuned threshold" if self.metric in TUNED_METRICS else ""
        return (
            f"Use {_in_text(winner)}{tuned}: {self.metric} is "
            f"{self._mean(self.metric, winner):.3f} against {self._mean(self.metric, BASELINE):.3f}"
            f" without resampling, a gain of {gain['low']:.3f} to {gain['high']:.3f}."
        )

    def _caution(self, winner: str) -> str:
        """For a win at the default threshold that does not last once thresholds are tuned."""
        tuned = "f1_tuned" if self.metric == "f1" else "mcc_tuned"
        if (
            self.metric in TUNED_METRICS
            or any(part in self.metric.lower() for part in THRESHOLD_FREE)
            or tuned not in self.scores
            or not self._gains(tuned).loc[winner, "low"] <= ROUNDING
        ):
            return ""
        return (
            f" It may only move the threshold, since {tuned} shows no clear gain: "
            f"{self._mean(tuned, winner):.3f} against {self._mean(tuned, BASELINE):.3f}."
        )

    def _moved_threshold(self) -> str:
        """For a rise at the default threshold that tuning both sides takes away."""
        for plain in dict.fromkeys([self.metric.removesuffix("_tuned"), "f1", "g_mean"]):
            means = by_fold(self.scores, plain).mean()
            best = means.idxmax()
            rise = means[best] - means[BASELINE]
            if rise >= NOTABLE and not self._ranks_better(best):
                return (
                    f" The rise in {plain} from {means[BASELINE]:.3f} to {means[best]:.3f} with "
                    f"{_in_text(best)} only comes from moving the threshold."
                )
        return ""

    def _ranks_better(self, method: str) -> bool:
        """Tuned scores are noisy, so a lead there counts only if average precision agrees."""
        return all(
            self._mean(metric, method) - self._mean(metric, BASELINE) >= NOTABLE
            for metric in (self.metric, "average_precision")
        )

    def _closest(self, gains: pd.DataFrame) -> str:
        """For a method that is ahead, though not clearly."""
        best = gains["mean"].idxmax()
        mean, low, high = gains.loc[best]
        if mean < NOTABLE:
            return ""
        return (
            f" The lead of {mean:.3f} for {_in_text(best)} may be chance ({low:+.3f} to "
            f"{high:+.3f}); repeated folds would narrow that range."
        )

    def _needless_tuning(self) -> str:
        plain = self.metric.removesuffix("_tuned")
        if (untuned := self._mean(plain, BASELINE)) < self._mean(self.metric, BASELINE):
            return ""
        return f" The default threshold does as well ({plain} {untuned:.3f})."

    def _no_signal(self) -> str:
        """For labels that no method can predict, where any lead is noise."""
        above_chance = intervals(by_fold(self.scores, "roc_auc") - 0.5, self.test_to_train)
        is_guessing = (above_chance["low"] <= 0) & (above_chance["mean"] < WEAK_AUC - 0.5)
        return " No method does clearly better than guessing." if is_guessing.all() else ""

    def _gains(self, metric: str) -> pd.DataFrame:
        """The differences, signed so that more is better."""
        sign = -1 if metric in LOWER_IS_BETTER else 1
        signed = self.scores.assign(**{metric: sign * self.scores[metric]})
        return differences(signed, metric, self.test_to_train)

    def _mean(self, metric: str, method: str) -> float:
        return float(np.mean(by_fold(self.scores, metric)[method]))


def _in_text(method: str) -> str:
    return method.lower() if method == WEIGHTS else method
