"""What SMOTETomek and SMOTEENN share: another sampler adds rows, and a rule then removes some."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone

from fsdr_gpu._array.devices import (
    Array,
    HostArray,
    active_device,
    as_scalar,
    move,
    namespace,
    to_host,
)
from fsdr_gpu._array.indexing import all_but, flatnonzero, take
from fsdr_gpu._array.threads import run_on
from fsdr_gpu._fitting.dataset import Dataset
from fsdr_gpu._fitting.parameters import (
    NEIGHBORS,
    Constraint,
    Jobs,
    Neighbors,
    check,
    check_parameters,
    is_instance_with,
    one_of,
)
from fsdr_gpu._fitting.state import FitState
from fsdr_gpu._neighbors.categories import majority_rows
from fsdr_gpu._neighbors.search import nearest_neighbors
from fsdr_gpu._samplers.base import Sampler
from fsdr_gpu._samplers.neighborhoods import table_neighbors
from fsdr_gpu._samplers.smote import SMOTE

STRATEGY = one_of("auto", "all", "majority", "not minority", "not majority") | Constraint(
    lambda value: isinstance(value, list), "a list of classes"
)
RULES = {"sampling_strategy": STRATEGY, "n_neighbors": NEIGHBORS, "kind_sel": one_of("all", "mode")}
# The parameters that are meant for the first step.
PASSED_ON = [field.name for field in fields(SMOTE)]


@dataclass(frozen=True, kw_only=True)
class Cleaning(ABC):
    """The parameters of one of imbalanced-learn's cleaners, applied by our own search."""

    parameter: ClassVar[str]  # of the combined sampler
    namesake: ClassVar[str]

    sampling_strategy: Any = "all"
    n_jobs: int | None = None

    @classmethod
    def like(cls, cleaner: Any, n_jobs: int | None) -> Self:
        """The rule that `cleaner` describes, or the default one for None."""
        if cleaner is None:
            return cls(n_jobs=n_jobs)
        # Only its parameters are read, so a subclass's own behaviour would be lost.
        if type(cleaner).__name__ != cls.namesake:
            msg = (
                f"{cls.parameter} must be None or an instance of imbalanced-learn's "
                f"{cls.namesake}, not {cleaner!r}. Put any other cleaner after SMOTE in a Pipeline."
            )
            raise TypeError(msg)
        given = cleaner.get_params(deep=False)
        if unknown := sorted(given.keys() - {field.name for field in fields(cls)}):
            msg = f"{cls.parameter} has parameters that cannot be honoured: {', '.join(unknown)}."
            raise ValueError(msg)
        for name in given.keys() & RULES.keys():
            check(f"{cls.parameter}.{name}", given[name], RULES[name])
        return cls(**given)

    def unwanted_rows(self, dataset: Dataset) -> tuple[Array, list[str]]:
        """The rows to remove, and warnings. No class is removed as a whole."""
        rows, classes, counts = dataset.geometry.rows, dataset.class_numbers, dataset.classes.counts
        xp, is_cleaned = namespace(classes), self._cleaned_classes(counts)
        if dataset.space.is_blank or not is_cleaned.any():
            return rows[:0], []
        found = self._find(dataset, is_cleaned)
        their_classes = take(classes, found)
        bounds = move(np.arange(len(counts) + 1), classes)
        n_found = np.diff(to_host(xp.searchsorted(xp.sort(their_classes), bounds)))
        is_emptied = n_found == list(counts.values())
        notes = [
            f"{self.namesake} would remove every row of class {label!r}, so the class is kept."
            for label, emptied in zip(counts, is_emptied, strict=True)
            if emptied
        ]
        is_removed = take(move(is_cleaned & ~is_emptied, classes), their_classes)
        return take(rows, found[is_removed]), notes

    @abstractmethod
    def _find(self, dataset: Dataset, is_cleaned: HostArray) -> Array:
        """Distinct rows of `dataset.geometry` that break the rule, in the cleaned classes."""

    def _cleaned_classes(self, counts: dict[Any, int]) -> HostArray:
        strategy, sizes = self.sampling_strategy, np.array(list(counts.values()))
        if isinstance(strategy, list):
            wanted = list(map(as_scalar, strategy))
            if unknown := [label for label in wanted if label not in counts]:
                msg = (
                    f"{self.parameter}.sampling_strategy names the classes {unknown}, but y has "
                    f"only {list(counts)}."
                )
                raise ValueError(msg)
            return np.array([label in wanted for label in counts])
        places = np.arange(len(sizes))
        others = {"all": -1, "not majority": sizes.argmax()}.get(strategy, sizes.argmin())
        return places == sizes.argmax() if strategy == "majority" else places != others


class TomekRule(Cleaning):
    """Remove rows of different classes that are each other's nearest neighbour."""

    parameter, namesake = "tomek", "TomekLinks"

    def _find(self, dataset: Dataset, is_cleaned: HostArray) -> Array:
        space, classes = dataset.space, dataset.class_numbers
        xp, counts = namespace(classes), list(dataset.classes.counts.values())
        # Every link has an end outside the largest class, so that class need not be searched from.
        starts = flatnonzero(classes != counts.index(max(counts)))
        ends = nearest_neighbors(space, starts, 1, _sides(dataset))[:, 0]
        crosses = take(classes, ends) != take(classes, starts)
        starts, ends = starts[crosses], ends[crosses]
        is_mutual = nearest_neighbors(space, ends, 1)[:, 0] == starts
        linked = xp.unique_values(xp.concat([starts[is_mutual], ends[is_mutual]]))
        return linked[take(move(is_cleaned, classes), take(classes, linked))]


@dataclass(frozen=True, kw_only=True)
class EditingRule(Cleaning):
    """Remove a row unless all of its neighbours, or the most, are of its class."""

    parameter, namesake = "enn", "EditedNearestNeighbours"

    n_neighbors: Any = 3
    kind_sel: str = "all"

    def _find(self, dataset: Dataset, is_cleaned: HostArray) -> Array:
        classes = dataset.class_numbers
        xp, judged = namespace(classes), flatnonzero(take(move(is_cleaned, classes), classes))
        neighbors = table_neighbors(dataset, judged, self.n_neighbors, _sides(dataset))
        if self.kind_sel == "mode" and judged.shape[0]:
            neighbors = majority_rows(classes[:, None], neighbors)
        return judged[xp.any(take(classes, neighbors) != take(classes, judged)[:, None], axis=1)]


def _sides(dataset: Dataset) -> Array | None:
    """The classes, as the `sides` that let a search stop early, if there are only two.

    Neither rule needs a row's exact neighbours if they are all of its own class. To use that, the
    search gives each class its own regions. With more classes that costs more than it saves.
    """
    return dataset.class_numbers if len(dataset.classes.counts) == 2 else None


@dataclass(kw_only=True, repr=False, eq=False)
class CombinedSampler(Sampler, ABC):
    """A sampler of two steps."""

    _cleans_output = True

    k_neighbors: Neighbors = 5
    smote: Any = None
    n_jobs: Jobs = None

    @abstractmethod
    def _cleaning(self) -> Cleaning:
        """The second step."""

    @property
    def smote_(self) -> Sampler:
        """The fitted first step. Its `sample_indices_` describe the rows before cleaning."""
        return self._last_fit().first_step

    def _first_step(self) -> Sampler:
        """A copy of `smote`. Each parameter that it leaves at its default gets our value."""
        smote = SMOTE() if self.smote is None else clone(self.smote)
        for name in PASSED_ON:
            if _is_default(self, name):
                continue
            if not hasattr(smote, name):
                msg = f"{name} is set, but smote={smote!r} has no such parameter. Leave it out."
                raise ValueError(msg)
            if _is_default(smote, name):
                setattr(smote, name, getattr(self, name))
        return smote

    def _steps(self) -> list[Any]:
        check_parameters(self)
        if self.smote is not None and not isinstance(self.smote, Sampler):
            library = type(self.smote).__module__.partition(".")[0]
            given = f"{library}'s " if is_instance_with(self.smote, "fit_resample") else ""
            msg = (
                f"smote must be None or an instance of a fsdr_gpu sampler, not {given}"
                f"{self.smote!r}. Pass fsdr_gpu.SMOTE(...), which takes the same parameters as "
                "imbalanced-learn's."
            )
            raise ValueError(msg)
        steps = [*self._first_step()._steps(), self]
        self._cleaning()  # which checks its own parameters
        return steps

    def _clean(self, output: Dataset, state: FitState) -> tuple[Dataset, FitState]:
        """The output without the rows that break the rule, and the state that describes it."""
        device = output.table.work_device
        unwanted, warnings = run_on(device, self._cleaning().unwanted_rows, output)
        state = replace(state, warnings=state.warnings + warnings)
        if unwanted.shape[0] == 0:
            return output, state
        assert state.lineage is not None
        with active_device(device):
            state.lineage = state.lineage.without(unwanted)
            return output.thinned(all_but(output.table.n_rows, unwanted)), state


def _is_default(sampler: Sampler, name: str) -> bool:
    value, default = getattr(sampler, name), sampler.__dataclass_fields__[name].default
    return type(value) is type(default) and value == default
