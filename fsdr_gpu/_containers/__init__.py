"""Arrays, frames, sparse matrices and labels: into blocks of cells, and back."""
