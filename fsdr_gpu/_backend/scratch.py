"""Buffers that each thread reuses for the rows that it is blending.

A fresh array for each piece would cost page faults wherever malloc hands freed memory straight back
to the system, as it does in Dask's workers.
"""

import threading

import numpy as np

from fsdr_gpu._backend.budgets import HOST, SMALL_OPERAND_CELLS
from fsdr_gpu._backend.devices import Array, HostArray
from fsdr_gpu._backend.indexing import take


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.buffers: dict[int, HostArray] = {}


_this_thread = _ThisThread()


def take_briefly(matrix: Array, rows: Array, slot: int) -> Array:
    """`take`, whose result lasts only until this thread next uses the same `slot`."""
    if isinstance(matrix, np.ndarray) and matrix.flags.c_contiguous:
        n_cells = len(rows) * matrix.shape[1]
        if SMALL_OPERAND_CELLS < n_cells <= HOST.blend_bytes // matrix.itemsize:
            if slot not in (buffers := _this_thread.buffers):
                buffers[slot] = np.empty(HOST.blend_bytes, np.uint8)
            out = buffers[slot].view(matrix.dtype)[:n_cells].reshape(len(rows), -1)
            return matrix.take(rows, 0, out, mode="clip")  # the default mode would copy `out`
    return take(matrix, rows)
