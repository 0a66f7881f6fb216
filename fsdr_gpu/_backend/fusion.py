"""`@fused` runs a function of array API calls as one kernel on CuPy, and as it is elsewhere.

A GPU call is mostly bound by its number of launches. Fusing keeps that number low while each rule
of the algorithm is still written once, in Python.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, is_dataclass
from functools import cache, wraps
from typing import Any, TypeVar, cast

import numpy as np
from array_api_compat import is_cupy_array

from fsdr_gpu._backend.budgets import MAX_FUSED_LOOP, SECTOR_BYTES
from fsdr_gpu._backend.tracing import Code, Index, Traced, TracedStream, lift

Function = TypeVar("Function", bound=Callable[..., Any])


def fused(function: Function) -> Function:
    """Decorate a function whose first argument is an array, or a dataclass that starts with one.

    Arguments are positional: arrays, numbers, a random stream, and tuples or dataclasses of those.
    The function may branch on any other argument, such as a bool or None, and on dtypes. It may
    use what `tracing.NAMESPACE` lists and `take`. Its results must all have one shape.
    """

    @wraps(function)
    def run(*arguments: Any) -> Any:
        if type(lead := arguments[0]) is np.ndarray or "cupy" not in sys.modules:
            return function(*arguments)
        if is_dataclass(lead) and not isinstance(lead, Traced):
            lead = next(iter(vars(lead).values()))
        return launch(function, arguments) if is_cupy_array(lead) else function(*arguments)

    return cast(Function, run)


def launch(function: Callable[..., Any], arguments: tuple[Any, ...], out: Any = None) -> Any:
    """Run `function` as one CuPy kernel. A matrix result can be cast into `out`."""
    import cupy

    values: list[Any] = []
    outs = [] if out is None else _stripes(out)
    kernel = _compile(function, _flatten(arguments, values), tuple(part.dtype for part in outs))
    if any(_resolve(length, values) > MAX_FUSED_LOOP for length in kernel.loop_lengths):
        return function(*arguments)  # CuPy's own reductions share so long a run among threads
    shape = [_resolve(length, values) for length in kernel.shape]
    outs = outs or [cupy.empty(shape, dtype) for dtype in kernel.dtypes]
    kernel.run(*values, *outs)
    return _rebuild(kernel.layout, iter(outs), lambda kind, value: value)


def _stripes(out: Any) -> list[Any]:
    """Equal runs of columns. A thread writes a cell of each, and reads its row once."""
    width = out.shape[1]
    fitting = (n for n in (4, 3, 2) if width % n == 0 and width // n * out.itemsize >= SECTOR_BYTES)
    step = width // next(fitting, 1)
    return [out[:, start : start + step] for start in range(0, width, step)]


@dataclass(frozen=True)
class _Kernel:
    run: Any
    shape: Sequence[Any]
    dtypes: Sequence[Any]
    layout: Any  # of the function's result
    loop_lengths: Sequence[Traced]


def _resolve(length: Any, values: Sequence[Any]) -> int:
    return length.length(values) if isinstance(length, Traced) and length.length else 1


def _flatten(item: Any, values: list[Any]) -> Any:
    """A hashable layout of `item`. What can change without a new kernel goes to `values`."""
    if isinstance(item, Traced) or is_cupy_array(item):
        values.append(item)
        return "array", item.dtype, tuple(type(n) is int and n == 1 for n in item.shape)
    if type(item) in (int, float):
        values.append(item)
        return "number", np.result_type(type(item))
    if hasattr(item, "next_key"):
        values.append(item.next_key())
        return "stream", np.dtype(np.uint64)
    if isinstance(item, tuple):
        return tuple, *(_flatten(part, values) for part in item)
    if is_dataclass(item):
        return type(item), *(_flatten(part, values) for part in vars(item).values())
    return "constant", item


def _rebuild(layout: Any, values: Iterator[Any], make: Callable[[Any, Any], Any]) -> Any:
    """The item that `layout` describes, with `make(layout, value)` for each of its values."""
    kind, *parts = layout
    if isinstance(kind, str):
        return parts[0] if kind == "constant" else make(layout, next(values))
    rebuilt = [_rebuild(part, values, make) for part in parts]
    return tuple(rebuilt) if kind is tuple else kind(*rebuilt)


@cache
def _compile(function: Callable[..., Any], layout: Any, stripes: tuple[Any, ...]) -> _Kernel:
    import cupy

    parameters: list[str] = []

    def parameter(leaf: Any, number: int) -> Any:
        kind, dtype, *is_single = leaf
        parameters.append(f"{'raw ' * (kind == 'array')}{dtype.name} in{number}")
        if kind == "array":
            return _array(dtype, is_single[0], number)
        traced = Traced(dtype, (), lambda *_: f"in{number}", True, lambda values: values[number])
        return TracedStream(traced) if kind == "stream" else traced

    results: list[Traced] = []
    returned = _flatten(function(*_rebuild(layout, iter(range(1000)), parameter)), results)
    shape = max(results, key=lambda result: sum(isinstance(n, Traced) for n in result.shape)).shape
    code, index = Code(), tuple(f"_ind.get()[{axis}]" for axis in range(len(shape)))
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
    body = "\n".join(code.lines)
    run = cupy.ElementwiseKernel(", ".join(parameters), outputs, body, name, reduce_dims=False)
    return _Kernel(run, shape, dtypes, returned, code.loop_lengths)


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

    return Traced(dtype, tuple(1 if one else length(n) for n, one in enumerate(is_single)), write)
