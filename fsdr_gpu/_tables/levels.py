"""Numbering the distinct values of a column, its *levels*, in the same way for every container.

The numbers are called *codes*. They run 0, 1, 2, ... in the sorted order of the levels, and all
missing cells share one more code, the last.
"""

import numbers
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Set
from contextlib import suppress
from itertools import count
from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas

from fsdr_gpu._array.devices import Array, HostArray, dtype_kind, float_bits, namespace
from fsdr_gpu._array.indexing import concat


def vector_codes(cells: Array, missing: Array | None = None) -> Array:
    """The int32 codes of a vector of any library. NaN, NaT and `missing` mark missing cells."""
    xp, kind = namespace(cells), dtype_kind(cells)
    if kind in "OT":
        return object_codes(cells.tolist())
    if kind in "fcmM":
        missing = cells != cells if missing is None else missing | (cells != cells)
    cells = _sortable(cells, kind)
    observed = cells if missing is None else cells[~missing]
    if kind in "SU":  # hashing text first is faster than sorting all of it
        observed = np.unique(observed)
    ordered = xp.sort(observed, stable=False) if kind in "biuf" else np.sort(observed)
    if ordered.shape[0] == 0:
        return xp.zeros_like(cells, dtype=xp.int32)
    levels = concat([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
    codes = xp.astype(xp.searchsorted(levels, cells), xp.int32)
    return codes if missing is None else xp.where(missing, levels.shape[0], codes)


def _sortable(cells: Array, kind: str) -> Array:
    """Contiguous values in the same order, of a dtype that every library can sort."""
    xp = namespace(cells)
    if kind == "u":  # flipping the top bit keeps the order of uint64 values
        return xp.astype(cells, xp.int64) ^ -(2**63)
    if kind == "b":
        return xp.astype(cells, xp.int32)
    is_half = kind == "f" and float_bits(cells) < 32
    return xp.astype(cells, xp.float32 if is_half else cells.dtype)


def object_codes(cells: list[Any]) -> HostArray:
    """The codes of Python objects. Levels that cannot be sorted are numbered as they appear."""
    try:
        numbered, seen = _numbered_as_seen(cells)
    except TypeError:
        numbered, seen = _numbered_as_seen(map(_hashable, cells))
    levels = [cell for cell in seen if not is_missing(cell)]
    with suppress(TypeError):
        levels = sorted(levels)
    codes = np.full(len(seen), len(levels), np.int32)
    codes[[seen[level] for level in levels]] = np.arange(len(levels))
    return codes[numbered]


def _numbered_as_seen(keys: Iterable[Any]) -> tuple[HostArray, dict[Any, int]]:
    seen: dict[Any, int] = defaultdict(count().__next__)  # gives each new key the next number
    return np.fromiter(map(seen.__getitem__, keys), np.intp), seen


def hide_unused(levels: Iterable[Any], used: Set[Any]) -> list[Any]:
    """`levels` with the unused ones replaced by placeholders, so that no level changes place."""
    return [level if level in used else f"<level {code}>" for code, level in enumerate(levels)]


def is_missing(cell: Any) -> bool:
    """Whether an object is None, NaN, NaT or pandas' NA."""
    if isinstance(cell, str):
        return False
    if isinstance(cell, numbers.Number | np.generic):
        return bool(cell != cell)
    pd = get_pandas()
    return cell is None or (pd is not None and (cell is pd.NA or cell is pd.NaT))


def _hashable(cell: Any) -> Hashable:
    """A key that is equal for equal cells. Lists become tuples that sort missing items last."""
    if isinstance(cell, np.ndarray):
        return _hashable(cell.tolist())
    if isinstance(cell, Mapping):
        return _hashable(sorted(cell.items(), key=lambda item: repr(item[0])))
    if isinstance(cell, list | tuple):
        return tuple((True,) if is_missing(item) else (False, _hashable(item)) for item in cell)
    if isinstance(cell, Set):
        return frozenset(cell)
    if isinstance(cell, bytearray):
        return bytes(cell)
    return cell if isinstance(cell, Hashable) else _Compared(cell)


class _Compared:
    """A dictionary key for an unhashable object. All objects of one type share a hash."""

    def __init__(self, cell: Any) -> None:
        self.cell = cell

    def __hash__(self) -> int:
        return hash(type(self.cell))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Compared) and bool(self.cell == other.cell)
