"""The renderer makes the rows that a plan describes, for any sampler and any dense container."""

from collections.abc import Sequence

import numpy as np

from fsdr_gpu._algorithm.plan import Plan
from fsdr_gpu._backend.cells import blend_pieces
from fsdr_gpu._backend.devices import Array, Device
from fsdr_gpu._backend.indexing import take
from fsdr_gpu._containers.table import Block
from fsdr_gpu._features.geometry import ClassGeometry
from fsdr_gpu._render.interpolator import Interpolator
from fsdr_gpu._render.points import Points


class BlockRenderer:
    """One class's rows, ready to be blended. A cell that is not interpolated is the anchor's."""

    def __init__(
        self, blocks: Sequence[Block], geometry: ClassGeometry, points: Points, device: Device
    ) -> None:
        self._blocks = blocks
        self._interpolators: list[list[Interpolator]] = [[] for _ in blocks]
        for group, kinds in zip(geometry.columns, geometry.kinds, strict=True):
            if np.count_nonzero(kinds.is_blended):
                interpolator = Interpolator.of(group, kinds, blocks[group.block], points, device)
                self._interpolators[group.block].append(interpolator)
        self._cell_bytes = 4 if geometry.is_single else 8

    def write(self, plan: Plan, draws: Array | None, outs: Sequence[Array]) -> None:
        """Write each block's columns into its own matrix of `outs`. `draws` are for rounding."""
        for block, interpolators, out in zip(self._blocks, self._interpolators, outs, strict=True):
            allocates = not interpolators or interpolators[0].allocates
            pieces = blend_pieces(out.shape[0], self._cell_bytes * out.shape[1], out, allocates)
            for rows in pieces:
                part, cells = (plan, out) if len(pieces) == 1 else (plan.part(rows), out[rows, :])
                if not interpolators or interpolators[0].chosen is not None:
                    cells[...] = take(block.cells, part.anchor)
                for interpolator in interpolators:
                    interpolator.write(part, None if draws is None else draws[rows], cells)
