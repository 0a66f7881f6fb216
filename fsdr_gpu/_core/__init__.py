"""The steps of one call: reading a dataset, fitting its classes, and making their rows."""
