"""`@fused` runs a function of array API calls as one kernel on CuPy, and as it is elsewhere.

A GPU call is mostly bound by its number of launches. Fusing keeps that number low while each rule
of the algorithm is still written once, in Python.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, is_dataclass
from functools import cache, wraps
from itertools import count
from operator import itemgetter
from typing import Any, TypeVar, cast

import numpy as np
from array_api_compat import is_cupy_array

from fsdr_gpu._array.budgets import MAX_FUSED_LOOP, SECTOR_BYTES
from fsdr_gpu._array.tracing import (
    C_FUNCTIONS,
    Arguments,
    ChangesSharedCells,
    Code,
    Index,
    Traced,
    TracedStream,
    broadcast,
    lift,
)

Function = TypeVar("Function", bound=Callable[..., Any])


def fused(function: Function) -> Function:
    """Decorate a function whose first argument is an array, or a dataclass that starts with one.

    Arguments are positional: arrays, numbers, a random stream, and tuples or dataclasses of those.
    The function may branch on any other argument, such as a bool or None, and on dtypes. It may
    use what `tracing.NAMESPACE` lists and `take`. Its results are arrays of one shape.

    In three cases CuPy runs the function call by call, because one kernel would be wrong or slow:
    it changes an argument or a view in place (see `reusable`); it combines axes of different
    lengths; or it reduces a long axis, which CuPy's own reductions share among threads.
    """

    @wraps(function)
    def run(*arguments: Any) -> Any:
        if type(lead := arguments[0]) is np.ndarray or "cupy" not in sys.modules:
            return function(*arguments)
        if is_dataclass(lead) and not isinstance(lead, Traced):
            lead = next(iter(vars(lead).values()))
        if not is_cupy_array(lead):
            return function(*arguments)
        values: list[Any] = []
        kernel = _compile(function, _flatten(arguments, values), ())
        if kernel.is_right_for(values) and not kernel.has_long_loop(values):
            return kernel.run(values, [])
        return function(*arguments)

    return cast(Function, run)


def reusable(array: Any) -> Any:
    """Mark an argument that the caller no longer needs, so that it may be changed in place.

    NumPy then needs no temporary array, and the kernel does not write the changed cells back.
    """
    if isinstance(array, Traced):
        array.is_callers = False
    return array


def launch(function: Callable[..., Any], arguments: tuple[Any, ...], out: Any = None) -> Any:
    """Run `function` as one CuPy kernel, or raise. A matrix result can be cast into `out`."""
    values: list[Any] = []
    outs = [] if out is None else _stripes(out)
    kernel = _compile(function, _flatten(arguments, values), tuple(part.dtype for part in outs))
    if not kernel.is_right_for(values):
        msg = (
            f"{function.__name__} cannot run as one kernel: it changes an argument or a view in "
            "place, its arrays' lengths differ, or a number does not fit an array's dtype."
        )
        raise ValueError(msg)
    return kernel.run(values, outs)


def _stripes(out: Any) -> list[Any]:
    """`out` cut into equal runs of columns.

    Each thread writes one cell of every run, so it reads its row's plan once for all of them.
    """
    width = out.shape[1]
    fitting = (n for n in (4, 3, 2) if width % n == 0 and width // n * out.itemsize >= SECTOR_BYTES)
    step = width // next(fitting, 1)
    return [out[:, start : start + step] for start in range(0, width, step)]


@dataclass(frozen=True)
class _Kernel:
    code: Code
    elementwise: Any = None  # None if the function cannot run as one kernel
    shape: Sequence[Traced] = ()
    dtypes: Sequence[Any] = ()
    layout: Any = None  # of the function's result

    def is_right_for(self, values: Arguments) -> bool:
        assumptions = self.code.assumptions.values()
        return self.elementwise is not None and all(holds(values) for holds in assumptions)

    def has_long_loop(self, values: Arguments) -> bool:
        return any(length.value(values) > MAX_FUSED_LOOP for length in self.code.loop_lengths)

    def run(self, values: Arguments, outs: list[Any]) -> Any:
        import cupy

        shape = [length.value(values) for length in self.shape]
        outs = outs or [cupy.empty(shape, dtype) for dtype in self.dtypes]
        numbers = [number.dtype.type(number.value(values)) for number in self.code.numbers]
        self.elementwise(*values, *numbers, *outs)
        return _rebuild(self.layout, iter(outs), lambda kind, value: value)


def _flatten(item: Any, values: list[Any]) -> Any:
    """A hashable layout of `item`, which selects a kernel. Arrays and numbers go to `values`."""
    if isinstance(item, Traced) or is_cupy_array(item):
        values.append(item)
        return "array", item.dtype, tuple(type(n) is int and n == 1 for n in item.shape)
    if type(item) in (int, float) or isinstance(item, np.number):
        values.append(item)
        return "scalar" if isinstance(item, np.number) else "number", np.result_type(item)
    if hasattr(item, "next_key"):
        values.append(item.next_key())
        return "stream", np.dtype(np.uint64)
    if isinstance(item, tuple):
        return tuple, *(_flatten(part, values) for part in item)
    if is_dataclass(item):
        return type(item), *(_flatten(part, values) for part in vars(item).values())
    return "constant", item


def _rebuild(layout: Any, values: Iterator[Any], make: Callable[[Any, Any], Any]) -> Any:
    """The reverse of `_flatten`. Each array or number is `make(its layout, the next value)`."""
    kind, *parts = layout
    if isinstance(kind, str):
        return parts[0] if kind == "constant" else make(layout, next(values))
    rebuilt = [_rebuild(part, values, make) for part in parts]
    return tuple(rebuilt) if kind is tuple else kind(*rebuilt)


@cache
def _compile(function: Callable[..., Any], layout: Any, stripes: tuple[Any, ...]) -> _Kernel:
    """Trace `function` for arguments of `layout`. `stripes` has the dtypes of given outputs."""
    import cupy

    parameters: list[str] = []

    def parameter(leaf: Any, number: int) -> Any:
        kind, dtype, *is_single = leaf
        parameters.append(f"{'raw ' * (kind == 'array')}{dtype.name} in{number}")
        if kind == "array":
            return _array(dtype, is_single[0], number)
        name, is_weak = f"in{number}", kind == "number"
        traced = Traced(dtype, (), lambda *_: name, is_weak, itemgetter(number))
        return TracedStream(traced) if kind == "stream" else traced

    results: list[Any] = []
    try:
        returned = _flatten(function(*_rebuild(layout, count(), parameter)), results)
    except ChangesSharedCells:
        return _Kernel(Code())
    if not all(isinstance(result, Traced) and not result.value for result in results) or (
        len({result.ndim for result in results}) != 1
    ):
        msg = f"The results of {function.__name__} must be arrays of one shape to be fused."
        raise TypeError(msg)
    shape = broadcast(results)
    code, index = Code(), tuple(f"_ind.get()[{axis}]" for axis in range(len(shape)))
    for result in results:
        for own, common in zip(result.shape, shape, strict=True):
            code.assume_equal(own, common)
    cells = [(result, index) for result in results]
    if stripes:
        step = f"({lift(shape[1]).at(code, ())} / {len(stripes)})"
        cells = [
            (results[0], (index[0], f"{index[1]} + {n} * {step}")) for n in range(len(stripes))
        ]
    # All cells are read before any is written, so that the loads can overlap.
    names = [result.at(code, place) for result, place in cells]
    code.lines += [f"out{number} = {name};" for number, name in enumerate(names)]
    dtypes = stripes or [result.dtype for result in results]
    outputs = ", ".join(f"{dtype.name} out{number}" for number, dtype in enumerate(dtypes))
    name = "fsdr_" + function.__name__.strip("_<>")
    parameters += [f"{traced.dtype.name} number{n}" for n, traced in enumerate(code.numbers)]
    inputs, body = ", ".join(parameters), "\n".join(code.lines)
    elementwise = cupy.ElementwiseKernel(
        inputs, outputs, body, name, reduce_dims=False, preamble=C_FUNCTIONS
    )
    return _Kernel(code, elementwise, [lift(length) for length in shape], dtypes, returned)


def _array(dtype: Any, is_single: tuple[bool, ...], number: int) -> Traced:
    """The array argument with this number. An axis of length 1 is broadcast."""

    def length(axis: int) -> Traced:
        text, int64 = f"in{number}.shape()[{axis}]", np.dtype(np.int64)
        return Traced(int64, (), lambda *_: text, True, lambda values: values[number].shape[axis])

    def write(code: Code, index: Index) -> str:
        if not index:
            return f"in{number}[0]"
        place = f"v{len(code.lines)}"
        indices = ", ".join(f"ptrdiff_t({i})" for i in index)
        code.lines.append(f"const ptrdiff_t {place}[] = {{{indices}}};")
        return f"in{number}[{place}]"

    shape = tuple(1 if one else length(axis) for axis, one in enumerate(is_single))
    return Traced(dtype, shape, write, is_callers=True)
