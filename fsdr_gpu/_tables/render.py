"""The one renderer: it makes the rows that a plan describes, for any sampler and container."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from fsdr_gpu._algorithm.plan import Plan, Planner
from fsdr_gpu._backend.devices import Array, DType, namespace, on_host, widest_float
from fsdr_gpu._backend.indexing import concat, take
from fsdr_gpu._backend.pieces import slices
from fsdr_gpu._backend.random import Seed, Stream
from fsdr_gpu._tables.geometry import ClassGeometry
from fsdr_gpu._tables.interpolator import Interpolator
from fsdr_gpu._tables.table import Block, Table

# Cells in a piece of new rows, and the least and most rows in one.
HOST_PIECE = (2**19, 64, 2**15)
DEVICE_PIECE = (2**27, 1, 2**22)


class Renderer:
    """One class's rows, ready to be blended. A cell that is not interpolated is the anchor's."""

    def __init__(
        self,
        parents: Table,
        blocks: Sequence[Block],
        geometry: ClassGeometry,
        extra_points: Array | None,
        *,
        copy_binary: bool,
        extrapolates: bool,
    ) -> None:
        self.parents = parents
        self.blocks = blocks
        self.interpolators: list[list[Interpolator]] = [[] for _ in blocks]
        for group in geometry.columns:
            is_chosen = group.high > group.low
            if copy_binary:
                is_chosen &= ~group.is_binary()
            if is_chosen.any():
                chosen = is_chosen.nonzero()[0]
                interpolator = Interpolator.of(
                    group, chosen, geometry, extra_points, parents.like, extrapolates=extrapolates
                )
                self.interpolators[group.block].append(interpolator)
        self.dtype: DType = _same_float(geometry.values, parents.like)
        # Containers that hold the same numbers get the same pieces, and so the same draws.
        cells, least, most = HOST_PIECE if on_host(parents.like) else DEVICE_PIECE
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


@dataclass(frozen=True)
class NewRows:
    """Rows of one class that are fixed by a seed, and made piece by piece when asked for.

    Plans are drawn again rather than stored: on a narrow table they are as large as the rows.
    """

    renderer: Renderer
    planner: Planner
    seed: Seed
    n_rows: int

    def pieces(self) -> list[slice]:
        """The runs of rows that are made together."""
        return slices(self.n_rows, self.renderer.piece_rows)

    def plan(self, piece: slice) -> tuple[Plan, Stream]:
        """A piece's plan, and the rest of its random stream."""
        stream = self.seed.child(piece.start).stream(self.renderer.parents.like)
        return self.planner.plan(piece.stop - piece.start, stream, self.renderer.dtype), stream

    def anchors(self) -> Array:
        """Every row's anchor, as a row of its class."""
        return concat([self.plan(piece)[0].anchor for piece in self.pieces()])

    def write(self, piece: slice, outs: Sequence[Array], anchors: Array | None = None) -> None:
        """Make a piece in `outs`, and note its anchors if asked to."""
        plan, stream = self.plan(piece)
        self.renderer.write(plan, stream, outs)
        if anchors is not None:
            anchors[...] = plan.anchor


def writing_jobs(
    additions: Sequence[NewRows], outs: Sequence[Array], anchors: Array | None = None
) -> list[Callable[[], None]]:
    """Independent jobs that together fill `outs`, one matrix per block, with all the new rows."""
    jobs: list[Callable[[], None]] = []
    done = 0
    for addition in additions:
        for piece in addition.pieces():
            rows = slice(done + piece.start, done + piece.stop)
            noted = None if anchors is None else anchors[rows]
            jobs.append(partial(addition.write, piece, [out[rows, :] for out in outs], noted))
        done += addition.n_rows
    return jobs


def _same_float(values: Array, like: Array) -> DType:
    """The dtype of `values` in the library of `like`."""
    xp = namespace(like)
    return xp.float32 if values.dtype == namespace(values).float32 else widest_float(like)
