"""The estimator interface that all samplers share."""
