"""What SMOTETomek and SMOTEENN share: another sampler adds rows, and a rule then removes some."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any

from sklearn.base import clone

from fsdr_gpu._backend.devices import active_device
from fsdr_gpu._backend.indexing import all_but
from fsdr_gpu._backend.threads import run_on
from fsdr_gpu._base.sampler import Sampler
from fsdr_gpu._core.cleaning import Cleaning
from fsdr_gpu._core.dataset import Dataset
from fsdr_gpu._core.fitted import Fitted
from fsdr_gpu._core.parameters import NONE, Jobs, Neighbors, Rule
from fsdr_gpu._core.rare_class import ClassFit, RareClass
from fsdr_gpu._samplers.smote import SMOTE

OUR_SAMPLER = Rule(lambda value: isinstance(value, Sampler), "an instance of a fsdr_gpu sampler")
# The parameters that are meant for the first step.
PASSED_ON = [field.name for field in fields(SMOTE)]


@dataclass(kw_only=True, repr=False, eq=False)
class CombinedSampler(Sampler):
    """A sampler of two steps."""

    _cleans_output = True

    k_neighbors: Neighbors = 5
    smote: Annotated[Any, NONE | OUR_SAMPLER] = None
    n_jobs: Jobs = None

    @abstractmethod
    def _cleaning(self) -> Cleaning:
        """The second step."""

    @property
    def smote_(self) -> Sampler:
        """The fitted first step. Its `sample_indices_` describe the rows before cleaning."""
        return self._last_fit().parameters["smote"]

    def _first_step(self) -> Sampler:
        """A fresh sampler. Where `smote` has a parameter at its default, it takes ours."""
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

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._first_step()._check_parameters()
        self._cleaning()

    def _adding_step(self) -> Sampler:
        return self._first_step()._adding_step()

    def _learn(self, classes: Sequence[RareClass], dataset: Dataset) -> list[ClassFit]:
        return self._first_step()._learn(classes, dataset)

    def _fit_classes(self, dataset: Dataset, counts: dict[Hashable, int]) -> Fitted:
        smote = self._first_step()
        return self._around(smote, dataset, smote._fit_classes(dataset, counts))

    def _resample(self, dataset: Dataset, counts: dict[Hashable, int]) -> tuple[Fitted, Dataset]:
        smote, device = self._first_step(), dataset.table.work_device
        first, output = smote._resample(dataset, counts)
        fitted = self._around(smote, dataset, first)
        output = replace(output, n_real=dataset.table.n_rows)
        unwanted, notes = run_on(device, self._cleaning().unwanted_rows, output)
        fitted.notes = [*first.notes, *notes]
        if unwanted.shape[0] == 0:
            return fitted, output
        assert first.lineage is not None
        with active_device(device):
            fitted.lineage = first.lineage.without(unwanted)
            return fitted, output.thinned(all_but(output.table.n_rows, unwanted))

    def _warnings(self, dataset: Dataset, fitted: Fitted) -> list[str]:
        smote: Sampler = fitted.parameters["smote"]
        return smote._warnings(dataset, replace(smote._last_fit(), notes=fitted.notes))

    def _around(self, smote: Sampler, dataset: Dataset, first: Fitted) -> Fitted:
        """Our own fit, which holds the first step's."""
        smote._remember(dataset.table, first, [])
        steps = {"smote": smote, "cleaning": self._cleaning()}
        return replace(first, parameters=first.parameters | steps)


def _is_default(sampler: Sampler, name: str) -> bool:
    value, default = getattr(sampler, name), sampler.__dataclass_fields__[name].default
    return type(value) is type(default) and value == default
