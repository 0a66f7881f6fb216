"""The primitive that counts the places in which rows of whole numbers differ."""

import numpy as np
from array_api_compat import is_cupy_array

from fsdr_gpu._backend.budgets import row_pieces
from fsdr_gpu._backend.devices import Array, namespace, on_host
from fsdr_gpu._backend.fusion import fused


def packed_columns(codes: Array) -> Array:
    """The transpose of `codes`, in the form in which `plus_mismatches` is fastest."""
    if on_host(codes):
        narrowest = np.min_scalar_type(int(codes.max()) - int(codes.min()))
        return codes.T.astype(narrowest, order="C")  # codes that wrap around stay distinct
    return codes.T


def plus_mismatches(cells: Array, first: Array, second: Array, weight: float) -> Array:
    """Add `weight` to cell (i, j) for each place where `first[:, i]` and `second[:, j]` differ.

    `cells` may be overwritten.
    """
    if is_cupy_array(cells):
        return _plus_mismatches(cells, first, second, weight)
    xp, n_places = namespace(cells), first.shape[0]
    count_dtype = xp.uint8 if n_places < 2**8 else xp.int32
    for part in row_pieces(cells.shape[0], cells.shape[1], cells):
        counts = xp.zeros_like(cells[part, :], dtype=count_dtype)
        for place in range(n_places):
            differs = first[place, part][:, None] != second[place, :]
            counts += differs.view(np.uint8) if on_host(cells) else xp.astype(differs, xp.uint8)
        added = xp.astype(counts, cells.dtype)
        added *= weight
        cells[part, :] += added
    return cells


@fused
def _plus_mismatches(cells: Array, first: Array, second: Array, weight: float) -> Array:
    xp = namespace(cells)
    counts = xp.sum(first[:, :, None] != second[:, None, :], axis=0)
    return cells + weight * xp.astype(counts, cells.dtype)
