"""Where each output row came from, worked out again from the seeds when first asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from fsdr_gpu._backend.devices import Array, arange, move, move_fields, namespace
from fsdr_gpu._backend.indexing import all_but, concat, take
from fsdr_gpu._samplers.rare_class import RareClass
from fsdr_gpu._tables.render import NewRows


@dataclass(frozen=True)
class Provenance:
    """The parents of each new row, in output order, as arrays of the library of `X`.

    Attributes
    ----------
    anchor : array of shape (n_new,)
        The input row that the new row starts from. Its copied cells are this row's.
    partner : array of shape (n_new,)
        The input row that it moves toward.
    cluster : array of shape (n_new,)
        For `FSDRSMOTE`, the row of the class's `cluster_centers` that is the third parent.
        Otherwise -1.
    second_partner : array of shape (n_new,)
        For `RandomSMOTE`, the input row that is the third parent. Otherwise -1.
    weights : array of shape (n_new, 3)
        The shares of the anchor, the partner and the third parent. They sum to 1.
    """

    anchor: Array
    partner: Array
    cluster: Array
    second_partner: Array
    weights: Array


@dataclass
class Recipe:
    """An output: the input rows, then `additions`, and all of that without the `removed` rows."""

    n_input: int
    like: Array
    home: Array
    additions: list[tuple[RareClass, NewRows]] = field(default_factory=list)
    removed: list[Array] = field(default_factory=list)

    @property
    def n_rows(self) -> int:
        """How many rows there are before any is removed."""
        return self.n_input + sum(rows.n_rows for _, rows in self.additions)

    def survivors(self) -> Array | None:
        """The rows that are not removed; None if that is all."""
        removed = [rows for rows in self.removed if rows.shape[0]]
        return all_but(self.n_rows, concat(removed)) if removed else None

    @cached_property
    def sample_indices(self) -> Array:
        """For each output row, the input row that it is, or its anchor."""
        indices = [arange(self.n_input, self.like)]
        for rare, rows in self.additions:
            indices.append(rare.input_rows(rows.anchors()))
        joined, survivors = concat(indices), self.survivors()
        return move(joined if survivors is None else take(joined, survivors), self.home)

    @cached_property
    def provenance(self) -> Provenance:
        """The parents of the new rows that are in the output."""
        parts: Sequence[Sequence[Array]] = [
            _parents(rare, rows, piece) for rare, rows in self.additions for piece in rows.pieces()
        ]
        if not parts:
            xp = namespace(self.like)
            parts = [[arange(0, self.like)] * 4 + [xp.empty((0, 3), device=self.like.device)]]
        fields = [concat(column) for column in zip(*parts, strict=True)]
        if (survivors := self.survivors()) is not None:
            new = survivors[survivors >= self.n_input] - self.n_input
            fields = [take(array, new) for array in fields]
        return move_fields(Provenance(*fields), self.home)


def _parents(rare: RareClass, rows: NewRows, piece: slice) -> list[Array]:
    """The fields of `Provenance` for one piece."""
    plan, _ = rows.plan(piece)
    xp = namespace(plan.anchor)
    partner, *third = (target for target, _ in plan.steps)
    cluster = second_partner = xp.full_like(plan.anchor, -1)
    weights = plan.weights()
    if not third:
        weights.append(xp.zeros_like(weights[0]))
    elif rare.model.extra_points is None:
        second_partner = rare.input_rows(third[0])
    else:
        cluster = third[0] - rare.parents.n_rows
    anchor, partner = rare.input_rows(plan.anchor), rare.input_rows(partner)
    return [anchor, partner, cluster, second_partner, xp.stack(weights, axis=1)]
