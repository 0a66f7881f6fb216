"""Where each output row came from, worked out again from the seeds when first asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from fsdr_gpu._backend.devices import Array, Device, arange, move, namespace
from fsdr_gpu._backend.indexing import all_but, concat, take
from fsdr_gpu._backend.locks import cached_property
from fsdr_gpu._backend.transfers import move_fields
from fsdr_gpu._containers.table import Table
from fsdr_gpu._core.reports import Provenance
from fsdr_gpu._core.row_maker import RowMaker
from fsdr_gpu._render.new_rows import NewRows


@dataclass
class Lineage:
    """An output: the input rows, then `additions`, and all of that without the `removed` rows."""

    n_input: int
    work_device: Device
    user_device: Device
    additions: list[tuple[RowMaker, NewRows]] = field(default_factory=list)
    removed: list[Array] = field(default_factory=list)

    @classmethod
    def of(cls, table: Table) -> "Lineage":
        """An output that is just `table`, so far."""
        return cls(table.n_rows, table.work_device, table.user_device)

    @property
    def n_rows(self) -> int:
        """How many rows there are before any is removed."""
        return self.n_input + sum(rows.n_rows for _, rows in self.additions)

    def survivors(self) -> Array | None:
        """The rows that are not removed; None if that is all."""
        removed = [rows for rows in self.removed if rows.shape[0]]
        return all_but(self.n_rows, concat(removed)) if removed else None

    def without(self, rows: Array) -> "Lineage":
        """This output without some more of its rows."""
        survivors = self.survivors()
        removed = rows if survivors is None else take(survivors, rows)
        return replace(self, removed=[*self.removed, removed])

    @cached_property
    def sample_indices(self) -> Array:
        """For each output row, the input row that it is, or its anchor."""
        indices = [arange(self.n_input, self.work_device)]
        for maker, rows in self.additions:
            indices.append(maker.input_rows(rows.anchors()))
        joined, survivors = concat(indices), self.survivors()
        return move(joined if survivors is None else take(joined, survivors), self.user_device)

    @cached_property
    def provenance(self) -> Provenance:
        """The parents of the new rows that are in the output."""
        parts: Sequence[Sequence[Array]] = [
            _parents(maker, rows, piece)
            for maker, rows in self.additions
            for piece in rows.pieces()
        ]
        if not parts:
            xp = namespace(self.work_device)
            parts = [
                [arange(0, self.work_device)] * 4
                + [xp.empty((0, 3), device=self.work_device.device)]
            ]
        fields = [concat(column) for column in zip(*parts, strict=True)]
        if (survivors := self.survivors()) is not None:
            new = survivors[survivors >= self.n_input] - self.n_input
            fields = [take(array, new) for array in fields]
        return move_fields(Provenance(*fields), self.user_device)


def _parents(maker: RowMaker, rows: NewRows, piece: slice) -> list[Array]:
    """The fields of `Provenance` for one piece."""
    plan, _ = rows.plan(piece)
    xp = namespace(plan.anchor)
    partner, *third = [target for target, _ in plan.steps] or [plan.anchor]
    cluster = second_partner = xp.full_like(plan.anchor, -1)
    weights = plan.weights()
    if not third:
        weights += [xp.zeros_like(weights[0])] * (3 - len(weights))
    elif maker.fit.extra_points is None:
        second_partner = maker.input_rows(third[0])
    else:
        cluster = third[0] - rows.parents.n_rows
    anchor, partner = maker.input_rows(plan.anchor), maker.input_rows(partner)
    return [anchor, partner, cluster, second_partner, xp.stack(weights, axis=1)]
