"""CuPy elementwise kernels behind the fast paths of the primitives. Each compiles on first use."""

from functools import cache
from typing import Any

# SplitMix64: the i-th draw is a hash of the key and i, so it is the same on every GPU model.
_RANDOM_BITS = """
    unsigned long long bits = key + (i + 1ULL) * 0x9E3779B97F4A7C15ULL;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
    bits ^= bits >> 31;
"""

# NaN must win in a minimum or maximum, as it does in the standard.
_COMBINE = {
    "sum": "total += value",
    "min": "if (value < total || value != value) total = value",
    "max": "if (value > total || value != value) total = value",
}


def _kernel(name: str, inputs: str, output: str, body: str) -> Any:
    import cupy

    return cupy.ElementwiseKernel(inputs, output, body, f"fsdr_{name}")


@cache
def uniform() -> Any:
    """Floats in [0, 1) with `digits` random bits."""
    body = "out = T(bits >> (64 - digits)) / T(1ULL << digits);"
    return _kernel("uniform", "uint64 key, int32 digits", "T out", _RANDOM_BITS + body)


@cache
def integers() -> Any:
    """Integers below `stop`."""
    body = "out = __umul64hi(bits, stop);"
    return _kernel("integers", "uint64 key, uint64 stop", "int64 out", _RANDOM_BITS + body)


@cache
def fold(operation: str) -> Any:
    """Reduce the middle axis of an (n, depth, width) array, with one thread per result."""
    body = f"""
        const T* cell = &cells[0] + (i / width) * outer + (i % width) * inner;
        T total = cell[0];
        for (int level = 1; level < depth; level++) {{
            T value = cell[level * middle];
            {_COMBINE[operation]};
        }}
        out = total;
    """
    inputs = "raw T cells, int32 depth, int64 width, int64 outer, int64 middle, int64 inner"
    return _kernel(f"fold_{operation}", inputs, "T out", body)


@cache
def interpolate(n_steps: int) -> Any:
    """Gather and blend in one pass over an output of fewer than 2**31 cells."""
    steps = range(n_steps)
    inputs = "raw T points, uint32 width, raw int64 start" + "".join(
        f", raw int64 target{step}, raw T fraction{step}" for step in steps
    )
    body = """
        unsigned int row = (unsigned int)i / width;
        const T* column = &points[0] + ((unsigned int)i - row * width);
        T value = column[start[row] * width];
    """
    for step in steps:
        target = f"column[target{step}[row] * width]"
        body += f"value += fraction{step}[row] * ({target} - value);"
    return _kernel(f"interpolate_{n_steps}", inputs, "T out", body + "out = value;")
