"""Thrust, cuBLAS and cuRAND, done by NumPy on the device's memory."""

import ctypes
import importlib
import math
from functools import partial
from types import ModuleType

import numpy as np
from cupy_backends.cuda.api import runtime

from tests.cupy_on_host import _counters
from tests.cupy_on_host._errors import DeviceFault, refusal
from tests.cupy_on_host._runtime import require_device

LETTERS = {"s": np.float32, "d": np.float64, "c": np.complex64, "z": np.complex128}
CUDA_TYPES = {
    runtime.CUDA_R_16F: np.float16,
    runtime.CUDA_R_32F: np.float32,
    runtime.CUDA_R_64F: np.float64,
    runtime.CUDA_C_32F: np.complex64,
    runtime.CUDA_C_64F: np.complex128,
    runtime.CUDA_R_8I: np.int8,
    10: np.int32,  # CUDA_R_32I, which CuPy 14.0 does not name
}
CUBLAS_CONSTANTS = {
    **{"OP_N": 0, "OP_T": 1, "OP_C": 2, "DEFAULT_MATH": 0, "TENSOR_OP_MATH": 1},
    **{"GEMM_DEFAULT": -1, "GEMM_DEFAULT_TENSOR_OP": 99},
    **{"COMPUTE_32F": 68, "COMPUTE_32F_PEDANTIC": 69, "COMPUTE_32F_FAST_TF32": 77},
    **{"COMPUTE_64F": 70, "COMPUTE_64F_PEDANTIC": 71, "COMPUTE_32I": 72},
}


def replace(cupy):
    """Replace every function of the libraries that hold GPU code of their own."""
    _replace_module("cupy.cuda.thrust", sort=_sort, argsort=_argsort, lexsort=_lexsort)
    _replace_module("cupy.cuda.cub")
    libs = importlib.import_module("cupy_backends.cuda.libs")
    libs.cublas, libs.curand = _Library("cuBLAS", _cublas()), _Library("cuRAND", _curand())
    libs.cusolver, libs.cusparse = _Library("cuSOLVER"), _Library("cuSPARSE")
    cupy.cuda.cufft = _Library("cuFFT")
    for name in ("XORWOW", "MRG32k3a", "Philox4x3210"):
        setattr(cupy.random, name, refusal(f"cupy.random.{name}; use default_rng"))
    bit_generators = importlib.import_module("cupy.random._bit_generator")
    bit_generators.init_curand = refusal("CuPy's bit generators; use default_rng")
    cupy.random.default_rng = _Generator


def _replace_module(module_name, **functions):
    module = importlib.import_module(module_name)
    for name, value in list(vars(module).items()):
        is_function = callable(value) and not isinstance(value, type)
        if is_function and not name.startswith("_") and "version" not in name:
            setattr(module, name, refusal(f"{module_name}.{name}"))
    vars(module).update(functions)


class _Library(ModuleType):
    """Stands for a module that links to one of NVIDIA's libraries, and refuses what it lacks."""

    def __init__(self, name, members=()):
        super().__init__(name)
        vars(self).update(members)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        refusal(f"{self.__name__} ({name})")()


def _host_view(address, n, dtype):
    size = n * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype)


def _view(address, shape, dtype):
    n = math.prod(shape)
    require_device(address, n * np.dtype(dtype).itemsize, "library call")
    return _host_view(address, n, dtype).reshape(shape) if n else np.empty(shape, dtype)


# Thrust. Its sorts are stable, and put NaN last in both directions.


def _order(data, descending):
    if not descending:
        return np.argsort(data, kind="stable")
    flipped = -data if data.dtype.kind in "fc" else ~data
    return np.argsort(flipped, kind="stable")


def _record_sort(name, data, extra_bytes_per_item):
    import cupy

    if data.dtype.kind not in "biufc":
        raise NotImplementedError(f"Sorting arrays with dtype '{data.dtype}' is not supported")
    # Thrust borrows a second copy of what it sorts from CuPy's pool.
    size = data.size * (data.itemsize + extra_bytes_per_item)
    cupy.cuda.alloc(size)
    _counters.record("sort", name, bytes=2 * size, shape=data.shape, has_float64=data.dtype == "d")


def _sort(dtype, data_address, keys_address, shape, descending=False):
    data = _view(data_address, shape, dtype)
    _record_sort("thrust.sort", data, 8 * bool(keys_address))
    data[...] = np.take_along_axis(data, _order(data, descending), axis=-1)


def _argsort(dtype, order_address, data_address, keys_address, shape, descending=False):
    data = _view(data_address, shape, dtype)
    _record_sort("thrust.argsort", data, 8 + 8 * bool(keys_address))
    _view(order_address, shape, np.int64)[...] = _order(data, descending)


def _lexsort(dtype, order_address, keys_address, k, n):
    keys = _view(keys_address, (k, n), dtype)
    _record_sort("thrust.lexsort", keys, 8)
    _view(order_address, (n,), np.int64)[...] = np.lexsort(keys)


# cuBLAS. Its matrices are column-major, and its factors are on the host.


def _matrix(address, dtype, rows, columns, leading, operation=0):
    """The matrix that is (rows, columns) after `operation`: none, transpose or adjoint."""
    if operation:
        stored = _matrix(address, dtype, columns, rows, leading).T
        return stored.conj() if operation == 2 else stored
    if leading < max(rows, 1):
        raise DeviceFault(f"cuBLAS: a leading dimension of {leading} for {rows} rows.")
    if rows * columns == 0:
        return np.empty((rows, columns), dtype)
    cells = _view(address, ((columns - 1) * leading + rows,), dtype)
    strides = (cells.itemsize, leading * cells.itemsize)
    return np.lib.stride_tricks.as_strided(cells, (rows, columns), strides)


def _multiply(dtype, out_dtype, op_a, op_b, m, n, k, alpha, beta, leading, addresses):
    """C = alpha A B + beta C for each triple of addresses."""
    wide = np.float32 if out_dtype == np.float16 else out_dtype
    alpha, beta = (_host_view(factor, 1, wide)[0] for factor in (alpha, beta))
    lda, ldb, ldc = leading
    for a, b, c in addresses:
        left = _matrix(a, dtype, m, k, lda, op_a).astype(wide, copy=False)
        right = _matrix(b, dtype, k, n, ldb, op_b).astype(wide, copy=False)
        out = _matrix(c, out_dtype, m, n, ldc)
        with np.errstate(all="ignore"):
            product = (right.T @ left.T).T
            product *= alpha
            out[...] = product + beta * out if beta else product
    batch = len(addresses)
    _counters.record(
        "blas",
        "cublas.gemm",
        bytes=batch * (m * k + k * n + m * n) * np.dtype(dtype).itemsize,
        shape=(batch, n, k, m),
        flops=2 * batch * m * n * k,
        has_float64=dtype == np.float64,
    )


def _gemm(dtype, handle, op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
    _multiply(dtype, dtype, op_a, op_b, m, n, k, alpha, beta, (lda, ldb, ldc), [(a, b, c)])


def _gemm_ex(handle, op_a, op_b, m, n, k, alpha, a, ta, lda, b, tb, ldb, beta, c, tc, ldc, *how):
    types = CUDA_TYPES[ta], CUDA_TYPES[tc]
    _multiply(*types, op_a, op_b, m, n, k, alpha, beta, (lda, ldb, ldc), [(a, b, c)])


def _gemm_strided(dtype, handle, op_a, op_b, m, n, k, alpha, *rest):
    a, lda, step_a, b, ldb, step_b, beta, c, ldc, step_c, batch = rest
    offsets = np.arange(batch)[:, None] * [step_a, step_b, step_c] * np.dtype(dtype).itemsize
    addresses = (offsets + np.array([a, b, c])).tolist()
    _multiply(dtype, dtype, op_a, op_b, m, n, k, alpha, beta, (lda, ldb, ldc), addresses)


def _gemm_strided_ex(*arguments):
    if not arguments[8] == arguments[12] == arguments[17]:
        refusal("batched products of mixed types")()
    plain = (each for i, each in enumerate(arguments[:21]) if i not in (8, 12, 17))
    _gemm_strided(CUDA_TYPES[arguments[8]], *plain)


def _gemm_batched(dtype, handle, op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, batch):
    addresses = np.transpose([_view(table, (batch,), np.int64) for table in (a, b, c)]).tolist()
    _multiply(dtype, dtype, op_a, op_b, m, n, k, alpha, beta, (lda, ldb, ldc), addresses)


def _geam(dtype, handle, op_a, op_b, m, n, alpha, a, lda, beta, b, ldb, c, ldc):
    alpha, beta = (_host_view(factor, 1, dtype)[0] for factor in (alpha, beta))
    out = _matrix(c, dtype, m, n, ldc)
    with np.errstate(all="ignore"):
        first = alpha * _matrix(a, dtype, m, n, lda, op_a)
        out[...] = first + beta * _matrix(b, dtype, m, n, ldb, op_b) if beta else first
    _counters.record("blas", "cublas.geam", bytes=2 * out.nbytes, shape=(m, n))


def _cublas():
    typed = {
        "gemm": _gemm,
        "gemmStridedBatched": _gemm_strided,
        "gemmBatched": _gemm_batched,
        "geam": _geam,
    }
    return {
        letter + name: partial(function, dtype)
        for letter, dtype in LETTERS.items()
        for name, function in typed.items()
    } | {
        "gemmEx": _gemm_ex,
        "sgemmEx": _gemm_ex,
        "gemmStridedBatchedEx": _gemm_strided_ex,
        "create": lambda: 1,
        "destroy": lambda handle: None,
        "getVersion": lambda handle: 120900,
        "setMathMode": lambda handle, mode: None,
        "CUBLASError": type("CUBLASError", (RuntimeError,), {}),
        **{f"CUBLAS_{name}": value for name, value in CUBLAS_CONSTANTS.items()},
    }


# cuRAND. The distributions are right, but the numbers are not those of a GPU.


def _curand():
    generators = {}

    def create(kind):
        handle = max(generators, default=0) + 1
        generators[handle] = np.random.default_rng(0)
        return handle

    def seed(handle, value):
        generators[handle] = np.random.default_rng(int(value))

    def filler(dtype, draw):
        def fill(handle, address, n, *parameters):
            out = _view(address, (n,), dtype)
            out[...] = draw(generators[handle], n, dtype, *parameters)
            _counters.record("random", "curand", bytes=out.nbytes)

        return fill

    def bits(rng, n, dtype):
        return rng.integers(np.iinfo(dtype).max, size=n, dtype=dtype, endpoint=True)

    def uniform(rng, n, dtype):
        return 1 - rng.random(n, dtype)

    def normal(rng, n, dtype, mean, deviation):
        return rng.normal(mean, deviation, n)

    return {
        "CURAND_RNG_PSEUDO_DEFAULT": 100,
        "CURAND_RNG_PSEUDO_MTGP32": 141,
        "CURAND_RNG_PSEUDO_MT19937": 142,
        "createGenerator": create,
        "destroyGenerator": lambda handle: None,
        "setPseudoRandomGeneratorSeed": seed,
        "setGeneratorOffset": lambda handle, offset: generators[handle].bit_generator.advance(
            offset
        ),
        "generate": filler(np.uint32, bits),
        "generateLongLong": filler(np.uint64, bits),
        "generateUniform": filler(np.float32, uniform),
        "generateUniformDouble": filler(np.float64, uniform),
        "generateNormal": filler(np.float32, normal),
        "generateNormalDouble": filler(np.float64, normal),
    }


class _Generator:
    """Stands for `cupy.random.default_rng(seed)`, whose kernels exist only as GPU code."""

    def __init__(self, seed=None):
        self._host = np.random.default_rng(seed)

    def __getattr__(self, name):
        import cupy
        from cupy.random._generator_api import Generator

        if name.startswith("_") or not hasattr(Generator, name):
            raise AttributeError(f"'Generator' object has no attribute {name!r}")

        def draw(*args, **kwargs):
            values = np.asarray(getattr(self._host, name)(*args, **kwargs))
            out = cupy.empty(values.shape, values.dtype)
            _view(out.data.ptr, out.shape, out.dtype)[...] = values
            _counters.record("random", f"Generator.{name}", bytes=out.nbytes)
            return out

        return draw
