"""Arrays, data frames and sparse matrices: into float matrices, and back as new rows."""
