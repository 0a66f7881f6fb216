"""Running any sampler so that weights and per-row fit parameters follow each row's anchor."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fsdr_gpu._backend.devices import HostArray
from fsdr_gpu._backend.random import Seed
from fsdr_gpu._classifier.rows import Rows
from fsdr_gpu._core.parameters import seeded_clone
from fsdr_gpu._samplers.fsdr_smote import FSDRSMOTE

PASSTHROUGH = "passthrough"


@dataclass(frozen=True)
class Resampled:
    """A sampler's output, the fitted sampler, and the input rows that it saw (None if all)."""

    rows: Rows
    sampler: Any
    sampler_rows: HostArray | None


def chosen_sampler(sampler: Any) -> Any:
    """What the `sampler` parameter stands for: a sampler, or the `PASSTHROUGH` object itself."""
    if sampler is None:
        return FSDRSMOTE()
    if isinstance(sampler, str) and sampler == PASSTHROUGH:
        return PASSTHROUGH
    if isinstance(sampler, type) or not hasattr(sampler, "fit_resample"):
        msg = (
            'sampler must be None, "passthrough" or an instance with fit_resample, '
            f"not {sampler!r}."
        )
        raise TypeError(msg)
    return sampler


def resample(rows: Rows, sampler: Any, seed: Seed) -> Resampled:
    """Fit a seeded copy of `sampler`, and make its rows."""
    if sampler is PASSTHROUGH:
        return Resampled(rows, sampler, rows.positions)
    fitted = seeded_clone(sampler, seed)
    X, y = fitted.fit_resample(rows.X, rows.y)
    if rows.weights is None and not rows.params:
        return Resampled(Rows(X, y, None, {}), fitted, rows.positions)
    if hasattr(fitted, "sample_indices_"):
        return Resampled(rows.with_anchors(X, y, fitted.sample_indices_), fitted, rows.positions)

    reason = f"{type(sampler).__name__} has no sample_indices_ to name the anchors of new rows"
    if rows.params:
        msg = f"{reason}, so {', '.join(rows.params)} cannot follow. Use a sampler of fsdr_gpu."
        raise ValueError(msg)
    # Only a fit shows whether a sampler names anchors, so this one has to run a second time.
    rows = rows.repeated_by_weight(reason)
    result = resample(replace(rows, weights=None), sampler, seed)
    # Every weight is 1 by now, so any row can stand in as the anchor.
    anchors = np.zeros(result.rows.n_rows, dtype=np.int64)
    return replace(result, rows=rows.with_anchors(result.rows.X, result.rows.y, anchors))
