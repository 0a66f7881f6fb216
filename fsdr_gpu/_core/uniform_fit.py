"""The fit of samplers for which every row of the class is an equally likely anchor."""

from collections.abc import Callable
from dataclasses import dataclass

from fsdr_gpu._algorithm.plan import Planner
from fsdr_gpu._backend.devices import Array, namespace
from fsdr_gpu._backend.random import Seed
from fsdr_gpu._containers.table import Table
from fsdr_gpu._core.neighborhoods import shares
from fsdr_gpu._core.rare_class import ClassFit
from fsdr_gpu._core.reports import NeighborModel


@dataclass
class UniformFit(ClassFit):
    """One planner, which serves any number of rows."""

    rows: Array  # every row number of the class
    only_planner: Planner
    neighbors: Array | None = None
    extrapolates: bool = False
    means_to_copy: bool = False
    stand_ins: Table | None = None

    def planner(self, n_rows: int, seed: Seed) -> Planner:
        return self.only_planner

    def report(self, input_rows: Callable[[Array], Array]) -> NeighborModel:
        weights = shares(namespace(self.rows).ones_like(self.rows))
        neighbors = None if self.neighbors is None else input_rows(self.neighbors)
        return NeighborModel(input_rows(self.rows), weights, neighbors)
