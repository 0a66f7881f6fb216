"""The one `fit_resample`, and one short module for each public sampler."""
