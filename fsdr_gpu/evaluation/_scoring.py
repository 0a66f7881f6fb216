"""The `scoring` parameter of `compare`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import check_scoring, get_scorer

from fsdr_gpu._backend.devices import HostArray
from fsdr_gpu._classifier.containers import host_array
from fsdr_gpu.evaluation._metrics import TITLES, TUNED_METRICS
from fsdr_gpu.evaluation._predictions import Predictions

# The columns of `Comparison.scores` that hold no metric.
OTHER_COLUMNS = ("method", "fold", "threshold", "seconds")
SCIKIT_LEARN_SCORER = type(get_scorer("accuracy"))


@dataclass(frozen=True)
class Scoring:
    """What the user asked for, in order: each is a scorer, or the name of one of our columns."""

    scorers: dict[str, Any]

    @classmethod
    def read(cls, scoring: Any, *, is_binary: bool) -> "Scoring":
        """Check every scorer before the first fit."""
        scorers = {}
        for name, scorer in _named(scoring).items():
            if not (isinstance(name, str) and (isinstance(scorer, str) or callable(scorer))):
                msg = f"scoring must map names to scorers or their names, not {name!r}: {scorer!r}."
                raise TypeError(msg)
            if scorer in list(TUNED_METRICS) and not is_binary:
                msg = f"scoring has {scorer!r}, but thresholds are tuned for two classes only."
                raise ValueError(msg)
            scorers[name] = scorer if scorer in list(TITLES) else check_scoring(scoring=scorer)
        return cls(scorers)

    def score(
        self,
        predictions: Predictions,
        y: HostArray,
        y_for_model: Any,
        built_in: dict[str, float],
        *,
        lacks_a_class: bool,
    ) -> dict[str, float]:
        """The requested columns, in order. `built_in` has the values of our own metrics."""
        scores = {}
        for name, scorer in self.scorers.items():
            if isinstance(scorer, str):
                # Our own name comes first, since the verdict knows that a low `brier` is good.
                scores[scorer] = built_in[scorer]
                scores[name if name == scorer else _free_name(name)] = built_in[scorer]
                continue
            try:
                if isinstance(scorer, SCIKIT_LEARN_SCORER):
                    found = scorer(predictions, predictions.X, y)
                else:
                    found = scorer(predictions.model, predictions.X, y_for_model)
            except ValueError:
                # Scorers such as the log loss refuse a fold that lacks a class.
                if not lacks_a_class:
                    raise
                found = np.nan
            for key, value in (found if isinstance(found, Mapping) else {name: found}).items():
                scores[_free_name(key)] = float(host_array(value))
        return scores


def _named(scoring: Any) -> Mapping[Any, Any]:
    if scoring is None:
        return {}
    if isinstance(scoring, str):
        return {scoring: scoring}
    if callable(scoring):
        return {"score": scoring}
    if isinstance(scoring, Mapping) and scoring:
        return scoring
    is_listing = isinstance(scoring, list | tuple | set) and len(scoring) > 0
    if is_listing and all(isinstance(name, str) for name in scoring):
        return {name: name for name in (sorted(scoring) if isinstance(scoring, set) else scoring)}
    msg = (
        "scoring must be a metric's name, a scorer, a list of names or a dict of scorers, "
        f"not {scoring!r}."
    )
    raise TypeError(msg)


def _free_name(name: str) -> str:
    """Our own columns keep their meaning, so a namesake gets `cross_validate`'s prefix."""
    return f"test_{name}" if name in TITLES or name in OTHER_COLUMNS else name
