"""What a sampler hands to the renderer: each new row's parents, and how far it goes to each."""

from dataclasses import dataclass
from typing import Protocol

from fsdr_gpu._backend.devices import Array, DType, namespace, widest_float
from fsdr_gpu._backend.random import Stream


@dataclass
class Plan:
    """New rows as walks between *points*: a class's rows, followed by extra points such as centres.

    Row i starts at point `anchor[i]`. Each step (target, fraction) then takes it `fraction[i]` of
    the way to point `target[i]`. A fraction is below 1, and negative only to extrapolate.
    With no steps, a new row is a copy of its anchor.
    """

    anchor: Array
    steps: tuple[tuple[Array, Array], ...]

    def part(self, rows: slice) -> "Plan":
        """The plan of some of the rows."""
        return Plan(self.anchor[rows], tuple((to[rows], share[rows]) for to, share in self.steps))

    def weights(self) -> list[Array]:
        """The share of the anchor, then of each target, in the new rows."""
        xp = namespace(self.anchor)
        dtype = self.steps[0][1].dtype if self.steps else widest_float(self.anchor)
        weights = [xp.ones_like(self.anchor, dtype=dtype)]
        for _, fraction in self.steps:
            weights = [weight * (1 - fraction) for weight in weights] + [fraction]
        return weights


class Planner(Protocol):
    """Picks the parents and weights of new rows. It is a dataclass, so that it can be moved."""

    @property
    def capacity(self) -> float:
        """How many rows it can plan before a fresh planner would add variety."""

    def plan(self, n_rows: int, stream: Stream, dtype: DType) -> Plan:
        """Plan `n_rows` new rows, with fractions of the given dtype."""
