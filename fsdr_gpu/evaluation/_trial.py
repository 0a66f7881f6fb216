"""Fitting and scoring one method on one fold."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from fsdr_gpu._backend.devices import Array, HostArray, active_device, move
from fsdr_gpu._classifier.containers import count_rows, take_rows
from fsdr_gpu._containers.reading import read_table
from fsdr_gpu.evaluation._folds import Fold, Split
from fsdr_gpu.evaluation._metrics import TUNED_METRICS, score
from fsdr_gpu.evaluation._predictions import Predictions, can_rank
from fsdr_gpu.evaluation._scoring import Scoring
from fsdr_gpu.evaluation._thresholds import best_thresholds, scores_at


@dataclass(frozen=True)
class Outcome:
    """What one method did on one fold."""

    scores: dict[str, float]
    requested: list[str]  # the columns that `scoring` asked for, in its order
    why_untuned: str | None


@dataclass(frozen=True)
class Trial:
    """What all fits of a comparison share."""

    X: Any
    y: HostArray
    labels: HostArray  # the values of `y`, by class number
    rare: Any  # the rarer of two labels; None if there are more
    y_like: Array  # an empty array where the classifier wants its labels
    params: Mapping[str, Any]
    scoring: Scoring

    def run(self, name: str, model: Any, fold: Fold, tuning: list[Split]) -> Outcome:
        """Fit on the fold's training rows, and score on its test rows."""
        try:
            with active_device(read_table(self.X).work_device):
                return self._run(model, fold, tuning)
        except Exception as error:
            error.add_note(f"This happened for the method {name!r}, in fold {fold.number}.")
            raise

    def _run(self, model: Any, fold: Fold, tuning: list[Split]) -> Outcome:
        predictions, seconds = self._fit_and_predict(model, fold.train, fold.test)
        y = self.y[fold.test]
        scored = self.labels[fold.classes].tolist() if self.rare is None else [self.rare]
        scores, why_untuned = score(predictions, y, scored), None
        if self.rare is not None:
            scores |= dict.fromkeys([*TUNED_METRICS, "threshold"], np.nan)
        if self.rare is not None and can_rank(predictions):
            try:
                thresholds = self._tune(model, tuning)
            except (ValueError, RuntimeError) as error:
                # A sampler that just coped with the training rows may refuse a part of them.
                why_untuned = str(error)
                scores |= {"mcc_tuned": scores["mcc"], "f1_tuned": scores["f1"]}
            else:
                scores |= scores_at(thresholds, y == self.rare, predictions.confidence(self.rare))
                scores["threshold"] = thresholds["mcc_tuned"]
        lacks_a_class = len(fold.classes) < len(self.labels)
        requested = self.scoring.score(
            predictions, y, move(y, self.y_like), scores, lacks_a_class=lacks_a_class
        )
        return Outcome(scores | requested | {"seconds": seconds}, list(requested), why_untuned)

    def _tune(self, model: Any, splits: list[Split]) -> dict[str, float]:
        """Thresholds from real training rows, each judged by a model that did not see it."""
        if not splits:
            msg = "Too few training rows or groups hold each class."
            raise ValueError(msg)
        confidence = [
            self._fit_and_predict(model, *split)[0].confidence(self.rare) for split in splits
        ]
        held_out = np.concatenate([rows for _, rows in splits])
        return best_thresholds(self.y[held_out] == self.rare, np.concatenate(confidence))

    def _fit_and_predict(
        self, model: Any, train: HostArray, test: HostArray
    ) -> tuple[Predictions, float]:
        """The predictions for `test`, and the seconds that fitting took."""
        table, model = read_table(self.X), clone(model)
        X, y = table.take(train).native(), move(self.y[train], self.y_like)
        params = {name: _rows_of(value, train, len(self.y)) for name, value in self.params.items()}
        start = time.perf_counter()
        model.fit(X, y, **params)
        seconds = time.perf_counter() - start
        return Predictions(model, table.take(test).native()), seconds


def _rows_of(value: Any, rows: HostArray, n_rows: int) -> Any:
    """Some rows of a fit parameter that has one value per row. Any other is returned whole."""
    return take_rows(value, rows) if count_rows(value) == n_rows else value
