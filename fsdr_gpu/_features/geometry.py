"""One class as the float matrix in which the algorithm measures distances."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from fsdr_gpu._algorithm.moments import Moments
from fsdr_gpu._backend.devices import (
    Array,
    Device,
    DType,
    HostArray,
    move,
    namespace,
    to_host,
    widest_float,
)
from fsdr_gpu._backend.indexing import put_columns, take_columns
from fsdr_gpu._containers.table import Table
from fsdr_gpu._features.columns import Columns, side_by_side

# Spreads whose squares, summed over any realistic table, neither overflow nor vanish.
FLOAT32_SPREADS = (1e-12, 1e12)
FLOAT64_SPREADS = (1e-140, 1e140)


@dataclass(frozen=True)
class ClassGeometry:
    """One class's numeric columns that vary. Constant ones add nothing to any distance."""

    values: Array  # (n_rows, n_varying), NaN where missing
    positions: HostArray  # of those columns in the table
    columns: Sequence[Columns]  # all numeric columns, constant ones included
    has_missing: bool

    @classmethod
    def of(cls, columns: Sequence[Columns], n_rows: int, device: Device) -> "ClassGeometry":
        """Gather the varying columns."""
        varying = [(group, (group.high > group.low).nonzero()[0]) for group in columns]
        varying = [(group, places) for group, places in varying if len(places)]
        parts = [(group.positions[at], take_columns(group.values, at)) for group, at in varying]
        dtype = distance_dtype([group for group, _ in varying], device)
        positions, values = side_by_side(parts, n_rows, dtype, device)
        return cls(values, positions, columns, any(group.has_missing for group in columns))

    def filled(self) -> Array:
        """`values` with the column's mean in each missing cell."""
        return with_means(self.values) if self.has_missing else self.values

    def in_input_units(self, points: Array) -> tuple[HostArray, Array]:
        """The positions of all numeric columns, and `points` with a value in each of them."""
        xp = namespace(points)
        positions, origin = origins(self.columns)
        constant = np.zeros(len(positions))
        for group in self.columns:
            constant[positions.searchsorted(group.positions)] = np.nan_to_num(group.low)
        dtype = widest_float(points) if origin.any() else points.dtype
        full = xp.empty((points.shape[0], len(positions)), dtype=dtype, device=points.device)
        full[...] = xp.astype(move(constant, points), dtype)
        if len(self.positions):
            put_columns(full, positions.searchsorted(self.positions), xp.astype(points, dtype))
        return positions, full + xp.astype(move(origin, points), dtype)


def refuse_unusable_values(
    columns: Sequence[Columns], table: Table, label: Hashable, indices: Array
) -> None:
    """Raise for values that a class cannot be interpolated with. `indices` are its input rows."""
    for group in columns:
        has_float64 = widest_float(group.values) == namespace(group.values).float64
        spreads = FLOAT64_SPREADS if has_float64 else FLOAT32_SPREADS
        if not (unusable := out_of(spreads, group)).any():
            continue
        place = int(unusable.argmax())
        column = table.describe_column(group.positions[place])
        infinite = np.isinf(to_host(group.values[:, place]))
        if infinite.any():
            row = int(indices[int(infinite.argmax())])
            msg = (
                f"Class {label!r} has an infinite value in row {row}, column {column}. "
                "Replace it with a finite value or NaN, or drop the row."
            )
        else:
            msg = (
                f"In class {label!r}, column {column} runs from {group.low[place]:g} to "
                f"{group.high[place]:g}. Distances need values within {spreads[1]:g} and a "
                f"spread of {spreads[0]:g} or more: rescale the column, or list it in "
                "categorical_features to have it copied."
            )
        raise ValueError(msg)


def distance_dtype(columns: Sequence[Columns], device: Device) -> DType:
    """float32 if all columns are float32 and their squares fit it, or else the widest float."""
    single = namespace(device).float32
    fits = (g.values.dtype == single and not out_of(FLOAT32_SPREADS, g).any() for g in columns)
    return single if all(fits) else widest_float(device)


def out_of(spreads: tuple[float, float], group: Columns) -> HostArray:
    """Which columns vary by less than `spreads[0]`, or hold a value beyond `spreads[1]`."""
    is_narrow = (group.high > group.low) & (group.high < group.low + spreads[0])
    return is_narrow | (np.maximum(group.high, -group.low) > spreads[1])


def origins(columns: Sequence[Columns]) -> tuple[HostArray, HostArray]:
    """The ascending positions of `columns`, and their origins."""
    parts = [(group.positions, group.origin_as_floats()[None, :]) for group in columns]
    positions, origin = side_by_side(parts, 1, np.float64, np.empty(0))
    return positions, origin[0]


def with_means(values: Array) -> Array:
    """`values` with the column's mean in each missing cell."""
    return Moments(values, has_missing=True).filled(values)
