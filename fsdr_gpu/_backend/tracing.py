"""Stand-ins for arrays that record array API code as C, so that it can run as one CuPy kernel.

A `Traced` array holds no data. It knows how to write the C for any one of its cells, from the cells
of the arrays that it was computed from.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np

Index = tuple[str, ...]
C_TYPES = {"b": "bool", "f2": "float", "f4": "float", "f8": "double"}
C_TYPES |= {"i1": "signed char", "i2": "short", "i4": "int", "i8": "long long"}
C_TYPES |= {"u1": "unsigned char", "u2": "unsigned short", "u4": "unsigned", "u8": "size_t"}


def c_type(dtype: Any) -> str:
    """The C type in which cells of this dtype are computed."""
    dtype = np.dtype(dtype)
    return C_TYPES["b" if dtype.kind == "b" else f"{dtype.kind}{dtype.itemsize}"]


@dataclass
class Code:
    """The statements of a kernel so far. A cell that is needed twice is computed once."""

    lines: list[str] = field(default_factory=list)
    known: dict[tuple["Traced", Index], str] = field(default_factory=dict)
    loop_lengths: list["Traced"] = field(default_factory=list)

    def declare(self, type_name: str, value: str) -> str:
        """Add a variable, and return its name."""
        name = f"v{len(self.lines)}"
        self.lines.append(f"{type_name} {name} = {value};")
        return name

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        """A loop, whose variables are forgotten after it."""
        outer = dict(self.known)
        self.lines.append(head + " {")
        yield
        self.lines.append("}")
        self.known = outer


def _operator(ufunc: Any, template: str) -> tuple[Any, Any]:
    """The methods for `array op other` and `other op array`."""
    return (lambda a, b: _apply(ufunc, template, a, b)), lambda a, b: _apply(ufunc, template, b, a)


@dataclass(eq=False)
class Traced:
    """An array as a function from an index to C. Each length in `shape` is traced too, or is 1."""

    dtype: Any
    shape: tuple[Any, ...]
    write: Callable[[Code, Index], str]
    is_weak: bool = False  # a Python number, which takes the dtype of the other operand
    length: Callable[[Sequence[Any]], int] | None = None  # its value, from a call's arguments
    device = None

    def at(self, code: Code, index: Index) -> str:
        """The variable that holds one cell. `index` is broadcast as in NumPy."""
        own = index[len(index) - self.ndim :]
        own = tuple(
            i if isinstance(n, Traced) else "0" for i, n in zip(own, self.shape, strict=True)
        )
        if (self, own) not in code.known:
            code.known[self, own] = code.declare(c_type(self.dtype), self.write(code, own))
        return code.known[self, own]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return NAMESPACE

    def __getitem__(self, key: Any) -> "Traced":
        """Integers that are not negative, `:` and `None`, after any index arrays."""
        key = key if isinstance(key, tuple) else (key,)
        key += (slice(None),) * (self.ndim - sum(item is not None for item in key))
        front = _broadcast([item for item in key if isinstance(item, Traced)])
        shape, lengths = list(front), iter(self.shape)
        sources: list[Any] = []  # for each of our axes: an axis of the result, or traced indices
        for item in key:
            length = 1 if item is None else next(lengths)
            if item is not None:
                sources.append(len(shape) if isinstance(item, slice) else lift(item))
            if item is None or isinstance(item, slice):
                shape.append(length)

        def write(code: Code, index: Index) -> str:
            lead = index[: len(front)]
            own = (index[at] if isinstance(at, int) else at.at(code, lead) for at in sources)
            return self.at(code, tuple(own))

        return Traced(self.dtype, tuple(shape), write)

    def __bool__(self) -> bool:
        msg = "A fused function cannot branch on a number or an array."
        raise TypeError(msg)

    def __neg__(self) -> "Traced":
        return _apply(np.negative, "-{}", self)

    def __invert__(self) -> "Traced":
        return _apply(np.logical_not, "!{}", self)

    __add__, __radd__ = _operator(np.add, "{} + {}")
    __sub__, __rsub__ = _operator(np.subtract, "{} - {}")
    __mul__, __rmul__ = _operator(np.multiply, "{} * {}")
    __truediv__, __rtruediv__ = _operator(np.divide, "{} / {}")
    __pow__, __rpow__ = _operator(np.power, "pow({}, {})")
    # These two agree with Python's for operands that are not negative.
    __floordiv__, __rfloordiv__ = _operator(np.floor_divide, "{} / {}")
    __mod__, __rmod__ = _operator(np.remainder, "{} % {}")
    __and__, __rand__ = _operator(np.bitwise_and, "{} & {}")
    __or__, __ror__ = _operator(np.bitwise_or, "{} | {}")
    __lt__, __gt__ = _operator(np.less, "{} < {}")
    __le__, __ge__ = _operator(np.less_equal, "{} <= {}")
    __eq__, __ne__ = _operator(np.equal, "{} == {}")[0], _operator(np.not_equal, "{} != {}")[0]
    __hash__ = object.__hash__


def lift(value: Any) -> Traced:
    """A Python number as a constant in the kernel. A traced value is returned as it is."""
    if isinstance(value, Traced):
        return value
    special = {"inf": "(1.0f / 0.0f)", "-inf": "(-1.0f / 0.0f)", "nan": "(0.0f / 0.0f)"}
    text = special.get(repr(value), repr(value).lower())
    return Traced(np.result_type(value), (), lambda code, index: text, is_weak=True)


def _broadcast(arrays: Sequence[Traced]) -> tuple[Any, ...]:
    ndim = max((array.ndim for array in arrays), default=0)
    padded = [(1,) * (ndim - array.ndim) + array.shape for array in arrays]
    axes = zip(*padded, strict=True)
    return tuple(next((n for n in axis if isinstance(n, Traced)), 1) for axis in axes)


def _examples(arrays: Sequence[Traced]) -> list[Any]:
    """Values that NumPy promotes as it would the real ones."""
    return [np.ones((), a.dtype).item() if a.is_weak else np.ones(1, a.dtype) for a in arrays]


def _apply(ufunc: Any, template: str, *operands: Any) -> Traced:
    arrays = [lift(operand) for operand in operands]
    examples = _examples(arrays)
    dtype = np.asarray(ufunc(*examples)).dtype
    common = c_type(np.result_type(*examples) if dtype.kind == "b" else dtype)

    def write(code: Code, index: Index) -> str:
        return template.format(*(f"({common}){array.at(code, index)}" for array in arrays))

    return Traced(dtype, _broadcast(arrays), write, all(array.is_weak for array in arrays))


def _where(*operands: Any) -> Traced:
    arrays = [lift(operand) for operand in operands]
    dtype = np.result_type(*_examples(arrays[1:]))
    template = f"{{}} ? ({c_type(dtype)}){{}} : ({c_type(dtype)}){{}}"

    def write(code: Code, index: Index) -> str:
        return template.format(*(array.at(code, index) for array in arrays))

    return Traced(dtype, _broadcast(arrays), write)


def _astype(array: Traced, dtype: Any, *, copy: bool = True) -> Traced:
    return Traced(np.dtype(dtype), array.shape, array.at)


def _arange(stop: Any, *, device: None = None) -> Traced:
    return Traced(np.dtype(np.int64), (stop,), lambda code, index: index[0])


def _searchsorted(ordered: Traced, values: Traced, *, side: str = "left") -> Traced:
    def write(code: Code, index: Index) -> str:
        value, low = values.at(code, index), code.declare("long long", "0")
        high = code.declare("long long", lift(ordered.shape[0]).at(code, ()))
        with code.block(f"while ({low} < {high})"):
            middle = code.declare("long long", f"({low} + {high}) / 2")
            is_before = f"{ordered.at(code, (middle,))} {'<' if side == 'left' else '<='} {value}"
            code.lines.append(f"if ({is_before}) {low} = {middle} + 1; else {high} = {middle};")
        return low

    return Traced(np.dtype(np.int64), values.shape, write)


# For each reduction: its first total, and how a cell updates it. NaN wins, as in the standard.
_STEPS = {
    "sum": ("0", "{total} += {cell};"),
    "any": ("false", "{total} |= {cell};"),
    "min": (None, "if ({cell} < {total} || {cell} != {cell}) {total} = {cell};"),
    "max": (None, "if ({cell} > {total} || {cell} != {cell}) {total} = {cell};"),
    "argmax": (None, "if ({cell} > {total}) {{ {total} = {cell}; {place} = {step}; }}"),
}


def reduce_runs(
    operation: str, array: Traced, shape: tuple[Any, ...], run: Callable[[Code, Index], Any]
) -> Traced:
    """An array of `shape` in which each cell reduces a run of cells of `array`, in one thread.

    `run` gives, for a cell, the run's start, stop and stride, and the index of the cell at a step.
    """
    is_count = operation == "sum" and array.dtype.kind != "f"
    total_dtype = np.dtype(np.int64) if is_count else array.dtype
    first, update = _STEPS[operation]

    def write(code: Code, index: Index) -> str:
        start, stop, stride, locate = run(code, index)
        total = code.declare(c_type(total_dtype), first or array.at(code, locate(start)))
        place, step = code.declare("long long", start), code.declare("long long", start)
        with code.block(f"for (; {step} < {stop}; {step} += {stride})"):
            cell = array.at(code, locate(step))
            code.lines.append(update.format(total=total, cell=cell, place=place, step=step))
        return place if operation == "argmax" else total

    return Traced(np.dtype(np.int64) if operation == "argmax" else total_dtype, shape, write)


def _reduction(operation: str) -> Callable[..., Traced]:
    def reduce(array: Traced, *, axis: int) -> Traced:
        axis %= array.ndim

        def run(code: Code, index: Index) -> Any:
            code.loop_lengths.append(length := lift(array.shape[axis]))
            return "0", length.at(code, ()), "1", lambda at: (*index[:axis], at, *index[axis:])

        return reduce_runs(operation, array, array.shape[:axis] + array.shape[axis + 1 :], run)

    return reduce


def _function(ufunc: Any, template: str) -> Callable[..., Traced]:
    return lambda *operands: _apply(ufunc, template, *operands)


NAMESPACE = SimpleNamespace(
    **{name: getattr(np, name) for name in ("bool", "int32", "int64", "float32", "float64")},
    **{name: _reduction(name) for name in _STEPS},
    inf=math.inf,
    nan=math.nan,
    finfo=np.finfo,
    where=_where,
    astype=_astype,
    arange=_arange,
    searchsorted=_searchsorted,
    abs=_function(operator.abs, "fabs({})"),
    sqrt=_function(np.sqrt, "sqrt({})"),
    floor=_function(np.floor, "floor({})"),
    isnan=_function(np.isnan, "{0} != {0}"),
    minimum=_function(np.minimum, "{0} < {1} || {0} != {0} ? {0} : {1}"),
    maximum=_function(np.maximum, "{0} > {1} || {0} != {0} ? {0} : {1}"),
)


class TracedStream:
    """Random draws inside a kernel. A draw is a SplitMix64 hash, the same on every GPU model."""

    def __init__(self, key: Traced) -> None:
        self._key, self._n_calls = key, 0

    def uniform(self, n: Any, dtype: Any) -> Traced:
        digits = np.finfo(dtype).nmant + 1
        return self._draws(n, dtype, f"({c_type(dtype)})({{}} >> {64 - digits}) / {2**digits}LL")

    def integers(self, stop: Any, n: Any) -> Traced:
        return self._draws(n, np.int64, "__umul64hi({}, {})", lift(stop))

    def _draws(self, n: Any, dtype: Any, template: str, *operands: Traced) -> Traced:
        self._n_calls += 1
        first = self._n_calls << 48

        def write(code: Code, index: Index) -> str:
            count = f"({first}ULL + {index[0]}) * 0x9E3779B97F4A7C15ULL"
            bits = code.declare("size_t", f"{self._key.at(code, ())} + {count}")
            code.lines.append(f"{bits} = ({bits} ^ ({bits} >> 30)) * 0xBF58476D1CE4E5B9ULL;")
            code.lines.append(f"{bits} = ({bits} ^ ({bits} >> 27)) * 0x94D049BB133111EBULL;")
            code.lines.append(f"{bits} ^= {bits} >> 31;")
            return template.format(bits, *(operand.at(code, index) for operand in operands))

        return Traced(np.dtype(dtype), (n,), write)
