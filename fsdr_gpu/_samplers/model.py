"""The contract between a sampler and the shared code: a class goes in, a model comes out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from fsdr_gpu._algorithm.plan import Planner
from fsdr_gpu._backend.devices import Array
from fsdr_gpu._backend.random import Seed, Stream
from fsdr_gpu._tables.dataset import Dataset
from fsdr_gpu._tables.geometry import ClassGeometry


@dataclass(frozen=True)
class ClassInput:
    """One class to be oversampled."""

    label: Hashable
    indices: Array  # its input rows, on the table's device
    geometry: ClassGeometry  # on the host if the class is small
    seed: Seed
    dataset: Dataset | None  # the whole table, unless that is lazy
    warnings: list[str] = field(default_factory=list)


class Model(ABC):
    """What a sampler has learned about a class. Row numbers count within the class."""

    extra_points: Array | None = None  # what plans may walk toward besides the class's rows
    extra_rows: Array | None = None  # the input rows that those are; None if they are centres
    dropped: Array | None = None  # rows to leave out of the output and make up for
    extrapolates: bool = False

    @abstractmethod
    def planner(self, n_rows: int, stream: Stream) -> Planner:
        """A planner with the capacity for `n_rows`."""

    @abstractmethod
    def report(
        self, input_rows: Callable[[Array], Array], export: Callable[[Array], Array], n_columns: int
    ) -> Any:
        """The entry of `class_models_`.

        `input_rows` turns points into input rows, and both it and `export` give the user's arrays.
        """
