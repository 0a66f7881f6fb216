"""One fitted class: its own copy of its rows, its model, and its random stream."""

from collections.abc import Callable, Hashable
from typing import Any

from fsdr_gpu._algorithm.plan import Planner
from fsdr_gpu._backend.devices import Array, HostArray, move, move_fields, on_host, placeholder
from fsdr_gpu._backend.indexing import concat, take
from fsdr_gpu._backend.random import Seed
from fsdr_gpu._samplers.model import ClassInput, Model
from fsdr_gpu._tables.columns import read_columns
from fsdr_gpu._tables.dataset import Dataset
from fsdr_gpu._tables.geometry import ClassGeometry, refuse_unusable_values
from fsdr_gpu._tables.render import NewRows, Renderer
from fsdr_gpu._tables.table import Block, Table

# A class this small is fitted faster on the host than the kernels for it can be launched.
MAX_HOST_FIT_CELLS = 2**16
MAX_HOST_FIT_ROWS = 2000
# Branches of a class's seed.
FIT, SEARCH, DRAW, CLEAN = range(4)


class RareClass:
    """Everything needed to make new rows of one class, with no reference to the whole table."""

    def __init__(
        self,
        label: Hashable,
        parents: Table,
        indices: Array,
        is_categorical: HostArray,
        root: Seed,
        learn: Callable[[ClassInput], Model],
        *,
        copy_binary: bool,
        dataset: Dataset | None = None,
    ) -> None:
        self.label, self.parents, self.indices = label, parents, indices
        # Keyed by its first row, a stream depends neither on how labels sort nor on the strategy.
        self.seed = root.child(int(indices[0]))
        blocks = parents.blocks()
        readable = [_on_host(block) for block in blocks] if _suits_host(parents) else blocks
        self._model_like = placeholder(readable[0].cells) if blocks else parents.like
        columns = read_columns(readable, is_categorical)
        refuse_unusable_values(columns, parents, label, indices)
        geometry = ClassGeometry.of(columns, parents.n_rows, self._model_like)

        class_input = ClassInput(label, indices, geometry, self.seed.child(FIT), dataset)
        self.model = learn(class_input)
        self.renderer = Renderer(
            parents,
            blocks,
            geometry,
            self.model.extra_points,
            copy_binary=copy_binary,
            extrapolates=self.model.extrapolates,
        )
        self.warnings = self._why_copies() or class_input.warnings
        self._planner: Planner | None = None
        self._n_planned = self._n_calls = 0

    def new_rows(self, n_rows: int) -> NewRows:
        """The next `n_rows` of this class's stream."""
        call = self._n_calls = self._n_calls + 1
        if self._planner is None or self._n_planned + n_rows > self._planner.capacity:
            self._planner, self._n_planned = self.planner(n_rows, call), 0
        self._n_planned += n_rows
        return self.rows_from(self._planner, n_rows, call)

    def planner(self, n_rows: int, *branch: int) -> Planner:
        """A planner for `n_rows` on the table's device, fixed by `branch`."""
        stream = self.seed.child(SEARCH, *branch).stream(self._model_like)
        return move_fields(self.model.planner(n_rows, stream), self.parents.like)

    def rows_from(self, planner: Planner, n_rows: int, *branch: int) -> NewRows:
        """New rows that are fixed by `planner` and `branch`."""
        return NewRows(self.renderer, planner, self.seed.child(DRAW, *branch), n_rows)

    def input_rows(self, points: Array) -> Array:
        """The input rows that some of the model's points are, on the table's device."""
        extra = self.model.extra_rows
        rows = [self.indices] if extra is None else [self.indices, move(extra, self.indices)]
        return take(concat(rows), move(points, self.indices))

    def dropped_rows(self) -> Array | None:
        """The input rows that the model leaves out of the output."""
        return None if self.model.dropped is None else self.input_rows(self.model.dropped)

    def report(self) -> Any:
        """The class's entry of `class_models_`."""

        def export(array: Array) -> Array:
            return move(array, self.parents.home)

        return self.model.report(
            lambda points: export(self.input_rows(points)), export, self.parents.n_columns
        )

    def _why_copies(self) -> list[str]:
        if self.parents.n_rows == 1:
            return [f"Class {self.label!r} has only one row, so its new rows are copies of it."]
        if self.renderer.only_copies:
            return [
                f"Class {self.label!r} has nothing to interpolate: each of its columns is "
                "categorical, constant or holds only 0 and 1. Its new rows are copies."
            ]
        return []


def _suits_host(parents: Table) -> bool:
    is_small = parents.n_rows <= min(MAX_HOST_FIT_ROWS, MAX_HOST_FIT_CELLS // parents.n_columns)
    return is_small and not on_host(parents.like)


def _on_host(block: Block) -> Block:
    return move_fields(block, block.positions)
