"""Resampling Dask collections: the steps of one call, as tasks on workers."""
