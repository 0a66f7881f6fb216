"""A classifier that resamples its training rows, and only those."""

from fsdr_gpu._classifier.classifier import ResampledClassifier
from fsdr_gpu._classifier.leaks import refuse_leaky_estimator

__all__ = ["ResampledClassifier", "refuse_leaky_estimator"]
