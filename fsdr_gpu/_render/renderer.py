"""The one renderer: it makes the rows that a plan describes, for any sampler and container."""

from collections.abc import Sequence

from fsdr_gpu._algorithm.plan import Plan, Planner
from fsdr_gpu._backend.budgets import budget, slices
from fsdr_gpu._backend.devices import Array, DType, namespace, widest_float
from fsdr_gpu._backend.indexing import concat, take
from fsdr_gpu._backend.random import Seed, Stream
from fsdr_gpu._containers.table import Addition, Block, Table
from fsdr_gpu._features.geometry import ClassGeometry
from fsdr_gpu._render.interpolator import Interpolator


class Renderer:
    """One class's rows, ready to be blended. A cell that is not interpolated is the anchor's."""

    def __init__(
        self,
        parents: Table,
        blocks: Sequence[Block],
        geometry: ClassGeometry,
        extra_points: Array | None,
        extrapolates: bool,
        copy_binary: bool,
    ) -> None:
        self.parents, self.blocks, device = parents, blocks, parents.work_device
        self.interpolators: list[list[Interpolator]] = [[] for _ in blocks]
        for group in geometry.columns:
            is_chosen = group.high > group.low
            if copy_binary:
                is_chosen &= ~group.is_binary()
            if is_chosen.any():
                chosen = is_chosen.nonzero()[0]
                interpolator = Interpolator.of(
                    group, chosen, geometry, extra_points, device, extrapolates=extrapolates
                )
                self.interpolators[group.block].append(interpolator)
        is_single = geometry.values.dtype == namespace(geometry.values).float32
        self.dtype: DType = namespace(device).float32 if is_single else widest_float(device)
        # Containers that hold the same numbers get the same pieces, and so the same draws.
        sizes = budget(device)
        cells, (least, most) = sizes.rendered_cells, sizes.rendered_rows
        self.piece_rows = min(max(cells // max(len(geometry.positions), 1), least), most)

    @property
    def only_copies(self) -> bool:
        """Whether there is nothing to interpolate."""
        return not any(self.interpolators)

    def write(self, plan: Plan, stream: Stream, outs: Sequence[Array]) -> None:
        """Write the planned rows: each block's columns into its own matrix of `outs`."""
        for block, interpolators, out in zip(self.blocks, self.interpolators, outs, strict=True):
            if not (interpolators and interpolators[0].fills(out)):
                out[...] = take(block.cells, plan.anchor)
            for interpolator in interpolators:
                interpolator.write(plan, stream, out)


class NewRows(Addition):
    """Rows of one class, made piece by piece when asked for. One seed gives the same rows again.

    Plans are drawn again rather than stored: on a narrow table they are as large as the rows.
    """

    def __init__(self, renderer: Renderer, planner: Planner, seed: Seed, n_rows: int) -> None:
        self.renderer, self.planner, self.seed, self.n_rows = renderer, planner, seed, n_rows
        self.parents, self.blocks = renderer.parents, renderer.blocks

    def pieces(self) -> list[slice]:
        return slices(self.n_rows, self.renderer.piece_rows)

    def plan(self, piece: slice) -> tuple[Plan, Stream]:
        """A piece's plan, and the rest of its random stream."""
        stream = self.seed.child(piece.start).stream(self.parents.work_device)
        return self.planner.plan(piece.stop - piece.start, stream, self.renderer.dtype), stream

    def anchors(self) -> Array:
        """Every row's anchor, as a row of its class."""
        return concat([self.plan(piece)[0].anchor for piece in self.pieces()])

    def write(self, piece: slice, outs: Sequence[Array]) -> Array:
        plan, stream = self.plan(piece)
        self.renderer.write(plan, stream, outs)
        return plan.anchor
