"""Primitives for a neighbour search: the smallest cells of each row, and counts of mismatches."""

import math
from functools import cache
from typing import Any

import numpy as np
from array_api_compat import is_cupy_array, is_torch_array

from fsdr_gpu._array.budgets import row_pieces
from fsdr_gpu._array.devices import Array, HostArray, arange, namespace, on_host
from fsdr_gpu._array.fusion import fused
from fsdr_gpu._array.indexing import take_along_rows
from fsdr_gpu._array.tracing import c_type

# NumPy's `argmin` is fastest on rows whose length is a multiple of this.
LANES = 64
# On the host, k passes of `argmin` are quicker than a sort if a row has enough cells for each pass,
# and if the passes are not too many.
CELLS_PER_PASS, MAX_PASSES = 4, 400
# The least and most GPU threads that share a row.
BLOCK_SIZES = (32, 256)


def smallest(matrix: Array, k: int, *, stable: bool = True) -> tuple[Array, Array]:
    """The values and columns of each row's `k` smallest cells, in ascending order: (n_rows, k).

    `matrix` holds floats, none of them NaN. Of equal cells the first column comes first. Without
    `stable` any of them may, which is faster.
    """
    if is_cupy_array(matrix):
        return _smallest_by_blocks(matrix, k)
    if is_torch_array(matrix):
        return _stable_topk(matrix, k) if stable else tuple(matrix.topk(k, largest=False))
    if on_host(matrix) and k <= min(matrix.shape[1] // CELLS_PER_PASS, MAX_PASSES):
        columns = _repeated_argmin(matrix, k)
    else:
        columns = namespace(matrix).argsort(matrix, axis=1, stable=True)[:, :k]
    return take_along_rows(matrix, columns), columns


def _repeated_argmin(matrix: HostArray, k: int) -> HostArray:
    n_rows, width = matrix.shape
    left = np.empty((n_rows, width + -width % LANES), matrix.dtype)
    left[:, :width], left[:, width:] = matrix, np.inf
    row_starts = np.arange(n_rows) * left.shape[1]
    columns = np.empty((k, n_rows), np.intp)
    for found in columns:
        last = left.take(cells := row_starts + left.argmin(axis=1, out=found))
        left.put(cells, np.inf)
    # Infinity marks a taken cell, so a row that runs out of finite cells has to be sorted.
    if (ran_out := last == np.inf).any():
        columns.T[ran_out] = matrix[ran_out].argsort(axis=1, kind="stable")[:, :k]
    return columns.T


def _stable_topk(matrix: Array, k: int) -> tuple[Array, Array]:
    """`topk` picks any of the cells that tie for last place. A second `topk` picks by column."""
    xp, width = namespace(matrix), matrix.shape[1]
    last = matrix.topk(k, largest=False).values[:, -1:]
    columns = xp.astype(arange(width, matrix), xp.int32)
    ranks = xp.where(matrix == last, columns, width).masked_fill_(matrix < last, -1)
    picked = xp.sort(ranks.topk(k, largest=False).indices, axis=1)
    values, order = matrix.gather(1, picked).sort(stable=True)
    return values, picked.gather(1, order)


def _smallest_by_blocks(matrix: Array, k: int) -> tuple[Array, Array]:
    """One launch, which reads the matrix about once and needs no memory besides its results."""
    import cupy

    n_rows, width = matrix.shape
    values, columns = cupy.empty((n_rows, k), matrix.dtype), cupy.empty((n_rows, k), np.int64)
    n_threads = int(np.clip(2 ** math.ceil(math.log2(width) / 2), *BLOCK_SIZES))
    if n_rows:
        arguments = cupy.ascontiguousarray(matrix), np.int64(width), np.int64(k), values, columns
        _kernel(c_type(matrix.dtype), n_threads)((n_rows,), (n_threads,), arguments)
    return values, columns


@cache
def _kernel(cell_type: str, n_threads: int) -> Any:
    import cupy

    settings = f"typedef {cell_type} T;\nconst int THREADS = {n_threads};\n"
    return cupy.RawKernel(settings + _SOURCE, "fsdr_smallest")


# A block of threads takes a row. Thread t owns the columns t, t + THREADS, ... and holds the
# smallest of its cells that is not taken yet. In each round the block takes the smallest held cell.
# Then all threads search that cell's owner's columns, to give the owner a new cell to hold.
_SOURCE = """
struct Cell { T value; int column; };  // column -1 stands for no cell

__device__ inline bool precedes(const Cell& a, const Cell& b) {
  if (a.column < 0 || b.column < 0) return a.column >= 0;
  return a.value < b.value || (a.value == b.value && a.column < b.column);
}

__device__ inline Cell best_after(
    const Cell& taken, const T* row, long long start, long long stop, long long step) {
  Cell best = {0, -1};
  for (long long column = start; column < stop; column += step) {
    Cell cell = {row[column], (int)column};
    if ((taken.column < 0 || precedes(taken, cell)) && precedes(cell, best)) best = cell;
  }
  return best;
}

__device__ inline Cell best_of_block(Cell own, Cell* shared) {
  const int thread = threadIdx.x;
  __syncthreads();
  shared[thread] = own;
  __syncthreads();
  for (int step = THREADS / 2; step > 0; step /= 2) {
    if (thread < step && precedes(shared[thread + step], own)) {
      shared[thread] = own = shared[thread + step];
    }
    __syncthreads();
  }
  return shared[0];
}

extern "C" __global__ void fsdr_smallest(
    const T* matrix, long long width, long long k, T* values, long long* columns) {
  __shared__ Cell shared[THREADS];
  const int thread = threadIdx.x;
  const T* row = matrix + blockIdx.x * width;
  Cell taken = {0, -1};
  Cell held = best_after(taken, row, thread, width, THREADS);
  for (long long place = 0; place < k; ++place) {
    taken = best_of_block(held, shared);
    if (thread == 0) {
      values[blockIdx.x * k + place] = taken.value;
      columns[blockIdx.x * k + place] = taken.column;
    }
    const int owner = taken.column % THREADS;
    Cell next = best_after(taken, row, owner + thread * THREADS, width, THREADS * THREADS);
    if (width > THREADS) next = best_of_block(next, shared);
    if (thread == owner) held = next;
  }
}
"""


def plus_mismatches(cells: Array, first: Array, second: Array, weight: float) -> Array:
    """Add `weight` to cell (t, i, j) for each place where `first[t, i]` and `second[t, j]` differ.

    `cells` may be overwritten.
    """
    if is_cupy_array(cells):
        return _plus_mismatches(cells, first, second, weight)
    xp, (n_matrices, height, width), n_places = namespace(cells), cells.shape, first.shape[2]
    first, second = first.mT, second.mT
    if on_host(cells):
        # A narrow dtype is compared faster. Codes may wrap around in it, but they stay distinct.
        spread = int(max(first.max(), second.max())) - int(min(first.min(), second.min()))
        first, second = (codes.astype(np.min_scalar_type(spread), "C") for codes in (first, second))
    count_dtype = xp.uint8 if n_places < 2**8 else xp.int32
    for part in row_pieces(height, n_matrices * width, cells):
        counts = xp.zeros_like(cells[:, part, :], dtype=count_dtype)
        for place in range(n_places):
            differs = first[:, place, part][:, :, None] != second[:, place, :][:, None, :]
            counts += differs.view(np.uint8) if on_host(cells) else xp.astype(differs, xp.uint8)
        added = xp.astype(counts, cells.dtype)
        added *= weight
        cells[:, part, :] += added
    return cells


@fused
def _plus_mismatches(cells: Array, first: Array, second: Array, weight: float) -> Array:
    xp = namespace(cells)
    counts = xp.sum(first[:, :, None, :] != second[:, None, :, :], axis=3)
    return cells + weight * xp.astype(counts, cells.dtype)
