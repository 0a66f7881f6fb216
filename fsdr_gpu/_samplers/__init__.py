"""One file for each public sampler."""
