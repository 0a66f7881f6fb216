"""A picture of what a sampler does to a dataset."""

from fsdr_gpu._notices import needs_extra

with needs_extra("plot", "fsdr_gpu.plot"):
    import matplotlib.pyplot  # noqa: F401

from fsdr_gpu.plot._resampling import plot_resampling

__all__ = ["plot_resampling"]
