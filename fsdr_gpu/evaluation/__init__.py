"""Measure whether resampling helps a classifier, and what it does to the data."""

from fsdr_gpu._notices import needs_extra

with needs_extra("evaluation", "fsdr_gpu.evaluation"):
    import pandas  # noqa: F401

from fsdr_gpu.evaluation._audit import audit
from fsdr_gpu.evaluation._compare import compare
from fsdr_gpu.evaluation._reports import Audit, Comparison

__all__ = ["Audit", "Comparison", "audit", "compare"]
