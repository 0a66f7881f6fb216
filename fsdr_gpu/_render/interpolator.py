"""New cells for columns of one numeric dtype."""

from dataclasses import dataclass

import numpy as np

from fsdr_gpu._algorithm.plan import Plan
from fsdr_gpu._backend.devices import Array, Device, DType, HostArray, dtype_kind, move, namespace
from fsdr_gpu._backend.indexing import concat, interpolate, put_columns, take, take_columns
from fsdr_gpu._backend.random import Stream
from fsdr_gpu._features.columns import Columns, wrapped
from fsdr_gpu._features.geometry import ClassGeometry


@dataclass(frozen=True)
class Interpolator:
    """Turns plans into the interpolated columns of a block."""

    places: tuple[int, ...]  # of those columns in the block
    points: Array  # the class's rows and the extra points, in those columns
    has_missing: bool
    is_bool: bool = False
    bounds: Array | None = None  # for integers: (2, n_columns), the least and greatest offset
    origin: Array | None = None  # for large integers: what the offsets are from

    @classmethod
    def of(
        cls,
        group: Columns,
        chosen: HostArray,
        geometry: ClassGeometry,
        extra_points: Array | None,
        device: Device,
        *,
        extrapolates: bool,
    ) -> "Interpolator":
        """An interpolator for the columns of `group` at the places `chosen`, on `device`."""
        xp = namespace(geometry.values)
        in_geometry = geometry.positions.searchsorted(group.positions[chosen])
        parts = [geometry.values] if extra_points is None else [geometry.values, extra_points]
        points = concat([take_columns(part, in_geometry) for part in parts])
        has_missing = group.has_missing or (extrapolates and bool(xp.any(xp.isnan(points))))
        points = move(points, device)  # this can narrow them, and the bounds follow their dtype
        places = tuple(group.places[chosen].tolist())
        if group.integer_limits is None:
            return cls(places, points, has_missing)
        origin = [0] * len(chosen) if group.origin is None else [group.origin[i] for i in chosen]
        dtype = np.float32 if points.dtype == namespace(points).float32 else np.float64
        bounds = _offset_bounds(group, chosen, origin, dtype, extrapolates)
        return cls(
            places,
            points,
            has_missing,
            is_bool=group.integer_limits == (0, 1),
            bounds=move(bounds, points),
            origin=move(wrapped(origin), points) if any(origin) else None,
        )

    def fills(self, out: Array) -> bool:
        """Whether the blended values are all of `out`, in its own dtype."""
        is_whole = len(self.places) == out.shape[1]
        return is_whole and not self.has_missing and self.points.dtype == out.dtype

    def write(self, plan: Plan, stream: Stream, out: Array) -> None:
        """Write into `out`, which holds the anchors' cells unless this interpolator `fills` it."""
        if self.fills(out):
            interpolate(self.points, plan.anchor, plan.steps, out)
            return
        xp = namespace(self.points)
        places = np.array(self.places)
        values = self._blend_observed(plan) if self.has_missing else self._blend(plan)
        missing = xp.isnan(values) if self.has_missing else None
        if self.bounds is not None:
            values = self._round(
                values if missing is None else xp.where(missing, 0, values), stream
            )
        values = _convert(values, out)
        if missing is not None:
            values = xp.where(missing, take_columns(out, places), values)
        put_columns(out, places, values)

    def _blend(self, plan: Plan) -> Array:
        xp, shape = namespace(self.points), (plan.anchor.shape[0], len(self.places))
        values = xp.empty(shape, dtype=self.points.dtype, device=self.points.device)
        interpolate(self.points, plan.anchor, plan.steps, values)
        return values

    def _blend_observed(self, plan: Plan) -> Array:
        """Blend with the anchor's value in each missing cell of another parent."""
        xp = namespace(self.points)
        values = anchors = take(self.points, plan.anchor)
        for target, fraction in plan.steps:
            ahead = take(self.points, target)
            values = values + fraction[:, None] * (
                xp.where(xp.isnan(ahead), anchors, ahead) - values
            )
        return values

    def _round(self, values: Array, stream: Stream) -> Array:
        """Round up with odds equal to the fractional part, which adds no bias."""
        assert self.bounds is not None
        xp = namespace(values)
        whole = xp.floor(values)
        values -= whole
        whole += xp.astype(
            stream.uniform(values.shape[0], xp.float32)[:, None] < values, whole.dtype
        )
        whole = xp.minimum(xp.maximum(whole, self.bounds[0, :]), self.bounds[1, :])
        integers = xp.astype(whole, xp.bool if self.is_bool else xp.int64)
        if self.origin is not None:
            integers += self.origin
        return integers


def _convert(values: Array, out: Array) -> Array:
    """`values` in the dtype of `out`; an extrapolated float saturates rather than overflows."""
    xp = namespace(values)
    if values.dtype == out.dtype:
        return values
    if dtype_kind(out) == "f" and xp.finfo(out.dtype).bits < xp.finfo(values.dtype).bits:
        largest = float(xp.finfo(out.dtype).max)
        values = xp.clip(values, -largest, largest)
    return xp.astype(values, out.dtype)


def _offset_bounds(
    group: Columns, chosen: HostArray, origin: list[int], dtype: DType, extrapolates: bool
) -> HostArray:
    """Floats that bound the offsets: by the class's range, or to extrapolate by the dtype's."""
    assert group.integer_limits is not None
    if extrapolates:
        exact = [[limit - start for start in origin] for limit in group.integer_limits]
        bounds = np.array(exact, dtype=np.float64).clip(-(2.0**63), 2.0**63).astype(dtype)
    else:
        bounds = np.array([group.low[chosen], group.high[chosen]], dtype=dtype)
    # Past the last exact integer a bound may have been rounded outward; its neighbour is inside.
    is_inexact = np.abs(bounds) >= 2 / np.finfo(dtype).eps
    return np.where(is_inexact, np.nextafter(bounds, 0), bounds)
