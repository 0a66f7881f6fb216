"""How much work is done at once: cache-sized pieces on the host, large ones on a GPU.

Pieces follow from these sizes and the data's shape alone, so no result depends on the thread count.
"""

from dataclasses import dataclass

from fsdr_gpu._backend.devices import Device, on_host

# A class this small is fitted on the host in less time than its kernels take to launch.
MAX_HOST_FIT_CELLS = 2**16
MAX_HOST_FIT_ROWS = 2000
# One GPU thread reduces at most this many cells.
MAX_FUSED_LOOP = 1024
# One kernel joins at most this many arrays, with this many cells in all.
MAX_FUSED_JOIN = (8, 2**20)
# Without threads, as on a Dask worker, a blend's temporary is small enough for malloc to reuse.
SERIAL_BLEND_BYTES = 100_000
# Fitting a class holds about this many copies of its rows: in all, and dense ones of sparse rows.
COPIES_IN_A_FIT, DENSE_COPIES = 8, 4
# The least and most bytes in a Dask partition of new rows.
PARTITION_BYTES = (2**16, 2**27)


@dataclass(frozen=True)
class Budget:
    """The sizes for one kind of device."""

    temporary_cells: int  # in any one intermediate array
    copied_cells: int  # in one job that copies input rows
    blend_bytes: int  # in the temporary of a blend of rows
    rendered_cells: int  # in one piece of new rows,
    rendered_rows: tuple[int, int]  # which has at least and at most this many rows
    partner_window: int  # candidates that an anchor is tested against at first
    distance_cells: int  # in one tile of distances,
    distance_width: int  # which spans at most this many rows
    search_jobs: int  # the least that a neighbour search of several tiles is cut into


HOST = Budget(2**18, 2**20, 2**20, 2**19, (64, 2**15), 64, 2**21, 2**14, 4)
DEVICE = Budget(2**26, 2**62, 2**25, 2**27, (1, 2**22), 256, 2**28, 2**16, 1)


def budget(device: Device) -> Budget:
    """The sizes that suit `device`."""
    return HOST if on_host(device) else DEVICE


def is_fitted_on_host(n_rows: int, n_columns: int) -> bool:
    """Whether a class of this shape is fitted on the host, wherever its table is."""
    return n_rows <= min(MAX_HOST_FIT_ROWS, MAX_HOST_FIT_CELLS // n_columns)


def slices(n: int, step: int) -> list[slice]:
    """Consecutive slices of `step` items (at least one) that cover `n`."""
    step = max(step, 1)
    return [slice(start, min(start + step, n)) for start in range(0, n, step)]


def row_pieces(n_rows: int, row_cells: int, device: Device) -> list[slice]:
    """Runs of rows whose temporaries, of `row_cells` cells a row, suit `device`."""
    return slices(n_rows, budget(device).temporary_cells // max(row_cells, 1))
