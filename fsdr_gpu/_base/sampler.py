"""The base class of all samplers. `fit_resample` shows the whole path of a call."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from fsdr_gpu._backend.devices import Array, HostArray, active_device, as_scalar
from fsdr_gpu._backend.locks import brief_lock
from fsdr_gpu._backend.random import Seed
from fsdr_gpu._backend.threads import run_on
from fsdr_gpu._base.tags import sampler_tags
from fsdr_gpu._containers.reading import is_dask
from fsdr_gpu._containers.table import Table
from fsdr_gpu._core.dataset import Dataset
from fsdr_gpu._core.fitted import Fitted, refuse_oversized
from fsdr_gpu._core.lineage import Lineage
from fsdr_gpu._core.notes import merged
from fsdr_gpu._core.parameters import COUNT, Flag, Rule, check, is_count, root_seed, rules_of
from fsdr_gpu._core.rare_class import ClassFit, ClassRows, RareClass
from fsdr_gpu._core.reports import Provenance
from fsdr_gpu._core.row_maker import RowMaker, append
from fsdr_gpu._core.strategy import rows_to_add
from fsdr_gpu._features.kinds import Rules


@dataclass(repr=False, eq=False)
class Sampler(OneToOneFeatureMixin, BaseEstimator, ABC):
    """The methods and fitted attributes of every sampler.

    Attributes
    ----------
    sampling_strategy_ : dict
        The number of new rows for each selected class.
    n_features_in_ : int
        The number of columns of `X`, or of the cells in a row if it has more than two axes.
    feature_names_in_ : ndarray of str
        The column names, if `X` is a data frame and all of them are strings.
    """

    _sampling_type = "over-sampling"  # imbalanced-learn's ensembles ask for this
    _cleans_output: ClassVar[bool] = False  # then it needs the whole output, in memory
    _reported: ClassVar[tuple[str, ...]] = ()  # the parameters that fitted attributes depend on

    sampling_strategy: Any = "auto"
    _: KW_ONLY
    categorical_features: Any = None
    copy_binary: Flag = True
    literal: Flag = False
    random_state: Any = None

    @abstractmethod
    def _learn(self, classes: Sequence[RareClass], dataset: Dataset) -> list[ClassFit]:
        """Learn each class that gets new rows. There is at least one."""

    def fit(self, X: Any, y: Any) -> Self:
        """Learn a model of each class that gets new rows, and make no rows.

        Parameters
        ----------
        X : array, data frame, sparse matrix or Dask collection of shape (n_rows, n_features)
            The table. It is not changed, and no reference to it is kept. An array may have more
            axes, as sequences and images do. The cells of a row, in C order, are then its columns.
        y : array, series, list or data frame of shape (n_rows,), (n_rows, 1) or one-hot
            The class of each row.
        """
        self._check_parameters()
        if is_dask(X):
            lazy = self._fit_lazy(X, y)
            self._remember(lazy.layout, lazy.fitted, lazy.warnings)
            return self
        step = self._adding_step()
        dataset, counts = step._select(Dataset.read(X, y, step.categorical_features), y)
        fitted = run_on(dataset.table.work_device, self._fit_classes, dataset, counts)
        self._remember(dataset.table, fitted, self._warnings(dataset, fitted))
        return self

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Fit, then return the input rows followed by the new rows, class by class.

        Parameters
        ----------
        X, y
            As for `fit`.

        Returns
        -------
        X_resampled, y_resampled
            Of the same types, devices and dtypes as `X` and `y`.
        """
        self._check_parameters()
        if is_dask(X):
            lazy = self._fit_lazy(X, y)
            self._remember(lazy.layout, lazy.fitted, lazy.warnings)
            return lazy.resample()

        step = self._adding_step()
        dataset, counts = step._select(Dataset.read(X, y, step.categorical_features), y)
        refuse_oversized(dataset.table, dataset.table.n_rows + sum(counts.values()))
        fitted, output = self._resample(dataset, counts)
        self._remember(dataset.table, fitted, self._warnings(dataset, fitted))
        return output.table.native(), output.targets.native()

    def sample(
        self, n: int, label: Hashable | None = None, random_state: Any = None
    ) -> tuple[Any, Any]:
        """Make `n` new rows of one class. Each call continues the random stream.

        Threads may call it at once, and each worker process has a stream of its own.

        Parameters
        ----------
        n : int
            How many rows.
        label : optional
            Their class. It may be left out if only one class has a model.
        random_state : int, Generator, RandomState or None, default=None
            A seed for this call alone, which leaves the sampler's stream where it is. One fit and
            one integer give the same rows in any process, whatever was sampled before.

        Returns
        -------
        X_new, y_new
            The new rows alone, in the types and on the device of the fitted data.
        """
        fitted = self._fitted_to_sample()
        classes, label = fitted.makers, as_scalar(label)
        check("n", n, Rule(lambda n: is_count(n, 0), "an integer of at least 0"))
        if label is None and len(classes) == 1:
            (label,) = classes
        if label not in list(classes):
            msg = (
                f"label must be a class with a model, one of {list(classes)}, not {label!r}. "
                "Only classes that sampling_strategy adds rows to are modelled."
            )
            raise ValueError(msg)
        return next(fitted.batches([{label: int(n)}], _call_seed(random_state)))

    def iter_batches(self, batch_size: int, random_state: Any = None) -> Iterator[tuple[Any, Any]]:
        """Make all the new rows of `sampling_strategy_`, one batch at a time.

        Parameters
        ----------
        batch_size : int
            The rows in each batch but the last. The classes share each batch in proportion.
        random_state : int, Generator, RandomState or None, default=None
            As for `sample`: one seed for all the batches.

        Yields
        ------
        X_new, y_new
            As from `sample`.
        """
        fitted = self._fitted_to_sample()
        check("batch_size", batch_size, COUNT)
        return fitted.batches(fitted.batch_counts(int(batch_size)), _call_seed(random_state))

    @property
    def class_models_(self) -> dict[Hashable, Any]:
        """For each class that gets new rows, its `ClassModel` or `NeighborModel`."""
        return self._last_fit().reports

    @property
    def sample_indices_(self) -> Array:
        """For each row that `fit_resample` returned, the input row that it is, or its anchor."""
        lineage = self._last_lineage("sample_indices_")
        with active_device(lineage.work_device):
            return lineage.sample_indices

    @property
    def provenance_(self) -> Provenance:
        """The `Provenance` of the new rows that `fit_resample` returned."""
        lineage = self._last_lineage("provenance_")
        with active_device(lineage.work_device):
            return lineage.provenance

    def __sklearn_tags__(self) -> Tags:
        return sampler_tags()

    def _check_parameters(self) -> None:
        for name, rule in rules_of(type(self)):
            check(name, getattr(self, name), rule)

    def _adding_step(self) -> "Sampler":
        """The sampler whose parameters decide the new rows: another, for a combined sampler."""
        return self

    def _select(self, dataset: Dataset, y: Any) -> tuple[Dataset, dict[Hashable, int]]:
        """The dataset as this sampler sees it, and each class's count of new rows."""
        return dataset, rows_to_add(self.sampling_strategy, dataset.labels.counts, y)

    def _resample(self, dataset: Dataset, counts: dict[Hashable, int]) -> tuple[Fitted, Dataset]:
        """Fit, plan and render."""
        device = dataset.table.work_device
        fitted, lineage = run_on(device, self._fit_and_plan, dataset, counts)
        with active_device(device):  # rendering multiplies no matrices, so BLAS is left alone
            rendered = append(dataset.table, dataset.targets, lineage.additions)
            output = Dataset(*rendered, dataset.is_categorical)
            survivors = lineage.survivors()
            return fitted, output if survivors is None else output.thinned(survivors)

    def _fit_and_plan(
        self, dataset: Dataset, counts: dict[Hashable, int]
    ) -> tuple[Fitted, Lineage]:
        fitted = self._fit_classes(dataset, counts)
        fitted.lineage = self._plan(dataset, fitted)
        return fitted, fitted.lineage

    def _fit_classes(self, dataset: Dataset, counts: dict[Hashable, int]) -> Fitted:
        root, makers = root_seed(self.random_state), {}
        copies = [dataset.copy_class(label) for label, n_new in counts.items() if n_new]
        classes = self._read_classes(copies, dataset.is_categorical, root)
        fits = self._learn(classes, dataset) if classes else []
        for rare, fit in zip(classes, fits, strict=True):
            makers[rare.label] = RowMaker.of(rare, fit, dataset.targets.take(rare.indices[:1]))
            counts[rare.label] += 0 if fit.dropped is None else fit.dropped.shape[0]
        return Fitted(counts, makers)

    def _read_classes(
        self, copies: Sequence[ClassRows], is_categorical: HostArray, root: Seed
    ) -> list[RareClass]:
        rules = Rules(bool(self.literal), bool(self.copy_binary))
        return RareClass.read_all(copies, is_categorical, rules, root)

    def _plan(self, dataset: Dataset, fitted: Fitted) -> Lineage:
        """Decide the rows to add, and those to remove that are known before rendering."""
        lineage = Lineage.of(dataset.table)
        for label, maker in fitted.makers.items():
            lineage.additions.append((maker, maker.new_rows(fitted.counts[label])))
            lineage.removed.append(maker.dropped_rows())
        return lineage

    def _warnings(self, dataset: Dataset, fitted: Fitted) -> list[str]:
        notes = {label: maker.warnings() for label, maker in fitted.makers.items()}
        return [*dataset.warnings(), *merged(notes), *fitted.notes]

    def _fit_lazy(self, X: Any, y: Any) -> Any:
        need = "cleans its output as a whole" if self._cleans_output else "searches the whole table"
        msg = (
            f"{type(self).__name__} {need}, so it cannot take Dask collections. Use FSDRSMOTE, "
            "SMOTE, SMOTENC, RandomSMOTE or RandomOverSampler, or compute X and y first."
        )
        raise TypeError(msg)

    def _remember(self, table: Table, fitted: Fitted, notes: Iterable[str]) -> None:
        """The last step of a fit, and the only one that changes the sampler."""
        for note in notes:
            warnings.warn(note, UserWarning, stacklevel=3)
        for name in self._reported:
            fitted.parameters[name] = getattr(self, name)
        with brief_lock():  # of several threads' fits, one stays as a whole
            self._fitted, self.sampling_strategy_ = fitted, fitted.counts
            self.n_features_in_ = table.n_columns
            self.__dict__.pop("feature_names_in_", None)
            if table.names is not None and all(isinstance(name, str) for name in table.names):
                self.feature_names_in_ = np.array(table.names, dtype=object)

    def _last_fit(self) -> Fitted:
        if "_fitted" not in vars(self):
            msg = f"This {type(self).__name__} is not fitted. Call fit or fit_resample first."
            raise NotFittedError(msg)
        return self._fitted

    def _fitted_to_sample(self) -> Fitted:
        if self._cleans_output:
            msg = (
                f"{type(self).__name__} cleans its output as a whole, so it cannot make rows on "
                "demand. Call fit_resample, or use SMOTE."
            )
            raise TypeError(msg)
        return self._last_fit()

    def _last_lineage(self, attribute: str) -> Lineage:
        if (lineage := self._last_fit().lineage) is None:
            msg = f"{attribute} exists only after fit_resample on data that is held in memory."
            raise AttributeError(msg)
        return lineage


def _call_seed(random_state: Any) -> Seed | None:
    return None if random_state is None else root_seed(random_state)
