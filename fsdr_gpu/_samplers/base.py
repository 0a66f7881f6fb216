"""What all samplers share: reading the input, fitting each rare class, and making rows."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from fsdr_gpu._backend.devices import Array, HostArray, active_device, as_scalar, total_memory
from fsdr_gpu._backend.pieces import working_on
from fsdr_gpu._backend.random import Seed
from fsdr_gpu._samplers.lineage import Provenance, Recipe
from fsdr_gpu._samplers.model import ClassInput, Model
from fsdr_gpu._samplers.parameters import check_parameters, is_count, root_seed
from fsdr_gpu._samplers.rare_class import RareClass
from fsdr_gpu._samplers.strategy import rows_to_add
from fsdr_gpu._samplers.tags import sampler_tags
from fsdr_gpu._tables.dataset import Dataset
from fsdr_gpu._tables.reading import is_dask
from fsdr_gpu._tables.render import NewRows
from fsdr_gpu._tables.table import Table
from fsdr_gpu._tables.targets import Targets


class Sampler(OneToOneFeatureMixin, BaseEstimator, ABC):
    """The methods and fitted attributes of every sampler.

    Attributes
    ----------
    sampling_strategy_ : dict
        The number of new rows for each selected class.
    n_features_in_ : int
        The number of columns of `X`.
    feature_names_in_ : ndarray of str
        The column names, if `X` is a data frame and all of them are strings.
    """

    _sampling_type = "over-sampling"  # imbalanced-learn's ensembles ask for this
    _needs_other_classes: ClassVar[bool] = False
    _removes_new_rows: ClassVar[bool] = False

    sampling_strategy: Any
    categorical_features: Any
    copy_binary: bool
    random_state: Any
    _recipe: Recipe | None
    _reports: dict[Hashable, Any] | None

    @abstractmethod
    def _learn(self, rare: ClassInput) -> Model:
        """Model one class."""

    def fit(self, X: Any, y: Any) -> Self:
        """Learn a model of each class that gets new rows, and make no rows.

        Parameters
        ----------
        X : array, data frame, sparse matrix or Dask collection of shape (n_rows, n_features)
            The table. It is not changed, and no reference to it is kept.
        y : array, series, list or data frame of shape (n_rows,), (n_rows, 1) or one-hot
            The class of each row.
        """
        if is_dask(X):
            self._fit_lazy(X, y)
        else:
            dataset = self._read(X, y)
            with working_on(dataset.table.like):
                self._fit(dataset, rows_to_add(self.sampling_strategy, dataset.labels.counts, y))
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
        if is_dask(X):
            return self._fit_lazy(X, y).resample()
        dataset = self._read(X, y)
        additions = rows_to_add(self.sampling_strategy, dataset.labels.counts, y)
        _refuse_oversized(dataset.table, dataset.table.n_rows + sum(additions.values()))
        with working_on(dataset.table.like):
            self._fit(dataset, additions)
            recipe = self._write_recipe(dataset)
            table, targets = self._append(dataset.table, dataset.targets, recipe.additions)
            if (survivors := recipe.survivors()) is not None:
                table, targets = table.take(survivors), targets.take(survivors)
        self._recipe = recipe
        return table.native(), targets.native()

    def sample(self, n: int, label: Hashable | None = None) -> tuple[Any, Any]:
        """Make `n` new rows of one class. Each call continues the random stream.

        Parameters
        ----------
        n : int
            How many rows.
        label : optional
            Their class. It may be left out if only one class has a model.

        Returns
        -------
        X_new, y_new
            The new rows alone, in the types and on the device of the fitted data.
        """
        classes = self._classes_to_sample()
        n, label = as_scalar(n), as_scalar(label)
        if not is_count(n, 0):
            msg = f"n must be an integer of at least 0, not {n!r}."
            raise ValueError(msg)
        if label is None and len(classes) == 1:
            (label,) = classes
        if label not in list(classes):
            msg = (
                f"label must be a class with a model, one of {list(classes)}, not {label!r}. "
                "Only classes that sampling_strategy adds rows to are modelled."
            )
            raise ValueError(msg)
        return self._batch({label: int(n)})

    def iter_batches(self, batch_size: int) -> Iterator[tuple[Any, Any]]:
        """Make all the new rows of `sampling_strategy_`, one batch at a time.

        Parameters
        ----------
        batch_size : int
            The rows in each batch but the last. The classes share each batch in proportion.

        Yields
        ------
        X_new, y_new
            As from `sample`.
        """
        classes = self._classes_to_sample()
        if not is_count(as_scalar(batch_size)):
            msg = f"batch_size must be an integer of at least 1, not {batch_size!r}."
            raise ValueError(msg)
        totals = {label: self.sampling_strategy_[label] for label in classes}
        return map(self._batch, _share_out(totals, int(batch_size)))

    @property
    def class_models_(self) -> dict[Hashable, Any]:
        """For each class that gets new rows, its `ClassModel` or `NeighborModel`."""
        classes = self._fitted_classes()
        if self._reports is None:
            with active_device(self._like):
                self._reports = {label: rare.report() for label, rare in classes.items()}
        return self._reports

    @property
    def sample_indices_(self) -> Array:
        """For each row that `fit_resample` returned, the input row that it is, or its anchor."""
        recipe = self._last_recipe("sample_indices_")
        with active_device(recipe.like):
            return recipe.sample_indices

    @property
    def provenance_(self) -> Provenance:
        """The `Provenance` of the new rows that `fit_resample` returned."""
        recipe = self._last_recipe("provenance_")
        with active_device(recipe.like):
            return recipe.provenance

    def __sklearn_tags__(self) -> Tags:
        return sampler_tags()

    def _read(self, X: Any, y: Any) -> Dataset:
        check_parameters(vars(self))
        return Dataset.read(X, y, self.categorical_features)

    def _fit(self, dataset: Dataset, additions: dict[Hashable, int]) -> None:
        root = root_seed(self.random_state)
        classes, examples = {}, {}
        for label in (label for label, n_new in additions.items() if n_new):
            rows = dataset.rows(label)
            classes[label] = self._fit_class(
                label, dataset.table.take(rows), rows, dataset.is_categorical, root, dataset
            )
            examples[label] = dataset.targets.take(rows[:1])
            if (dropped := classes[label].model.dropped) is not None:
                additions[label] += dropped.shape[0]
        notes = (note for rare in classes.values() for note in rare.warnings)
        self._remember(dataset.table, additions, classes, examples, notes)

    def _fit_class(
        self,
        label: Hashable,
        parents: Table,
        indices: Array,
        is_categorical: HostArray,
        root: Seed,
        dataset: Dataset | None = None,
    ) -> RareClass:
        return RareClass(
            label,
            parents,
            indices,
            is_categorical,
            root,
            self._learn,
            copy_binary=self.copy_binary,
            dataset=dataset,
        )

    def _fit_lazy(self, X: Any, y: Any) -> Any:
        if self._needs_other_classes:
            msg = (
                f"{type(self).__name__} compares rows across the whole table, so it cannot take "
                "Dask collections. Use FSDRSMOTE, SMOTE or RandomSMOTE, or compute X and y first."
            )
            raise TypeError(msg)
        from fsdr_gpu._samplers.lazy import LazyFit

        check_parameters(vars(self))
        fit = LazyFit(
            X,
            y,
            self.sampling_strategy,
            self.categorical_features,
            root_seed(self.random_state),
            clone(self)._fit_class,
        )
        self._remember(fit.layout, fit.additions, fit.classes, fit.examples, fit.warnings)
        return fit

    def _remember(
        self,
        table: Table,
        additions: dict[Hashable, int],
        classes: Mapping[Hashable, RareClass],
        examples: Mapping[Hashable, Targets],
        notes: Iterable[str],
    ) -> None:
        """Replace the fitted state, all at once, so that a failed fit leaves the last one whole."""
        for note in notes:
            warnings.warn(note, UserWarning, stacklevel=4)
        self.sampling_strategy_ = additions
        self.n_features_in_ = table.n_columns
        self.__dict__.pop("feature_names_in_", None)
        if table.names is not None and all(isinstance(name, str) for name in table.names):
            self.feature_names_in_ = np.array(table.names, dtype=object)
        self._classes, self._examples, self._like = classes, examples, table.like
        self._reports = None
        self._recipe = None

    def _write_recipe(self, dataset: Dataset) -> Recipe:
        """Decide the output's rows. Samplers that remove rows extend this."""
        recipe = Recipe(dataset.table.n_rows, dataset.table.like, dataset.table.home)
        for label, rare in self._classes.items():
            recipe.additions.append((rare, rare.new_rows(self.sampling_strategy_[label])))
            if (dropped := rare.dropped_rows()) is not None:
                recipe.removed.append(dropped)
        return recipe

    def _append(
        self, table: Table, targets: Targets, additions: list[tuple[RareClass, NewRows]]
    ) -> tuple[Table, Targets]:
        repeats = [(self._examples[rare.label], rows.n_rows) for rare, rows in additions]
        return table.extended([rows for _, rows in additions]), targets.with_repeats(repeats)

    def _batch(self, counts: dict[Hashable, int]) -> tuple[Any, Any]:
        label, nothing = next(iter(counts)), np.empty(0, np.int64)
        parents = self._classes[label].parents
        _refuse_oversized(parents, sum(counts.values()))
        with working_on(parents.like):
            classes = [(self._classes[label], n) for label, n in counts.items() if n]
            table, targets = self._append(
                parents.take(nothing),
                self._examples[label].take(nothing),
                [(rare, rare.new_rows(n)) for rare, n in classes],
            )
        return table.native(), targets.native()

    def _fitted_classes(self) -> Mapping[Hashable, RareClass]:
        if "_classes" not in vars(self):
            msg = f"This {type(self).__name__} is not fitted. Call fit or fit_resample first."
            raise NotFittedError(msg)
        return self._classes

    def _classes_to_sample(self) -> Mapping[Hashable, RareClass]:
        if self._removes_new_rows:
            msg = (
                f"{type(self).__name__} cleans its output as a whole, so it cannot make rows on "
                "demand. Call fit_resample, or use SMOTE."
            )
            raise TypeError(msg)
        return self._fitted_classes()

    def _last_recipe(self, attribute: str) -> Recipe:
        self._fitted_classes()
        if self._recipe is None:
            msg = f"{attribute} exists only after fit_resample on data that is held in memory."
            raise AttributeError(msg)
        return self._recipe


def _refuse_oversized(table: Table, n_rows: int) -> None:
    needed, available = n_rows * table.row_bytes, total_memory(table.like)
    if needed > available:
        msg = (
            f"The output of {n_rows:,} rows needs {needed / 1e9:,.1f} GB, but the device has "
            f"{available / 1e9:,.1f} GB in all. Ask for fewer rows with sampling_strategy, or call "
            "fit and then iter_batches."
        )
        raise ValueError(msg)


def _share_out(totals: dict[Hashable, int], batch_size: int) -> Iterator[dict[Hashable, int]]:
    """Split the classes' totals into batches, each in proportion to what is left."""
    left = dict(totals)
    while n_left := sum(left.values()):
        size, running, given, batch = min(batch_size, n_left), 0, 0, {}
        for label, count in left.items():
            running += count
            batch[label] = running * size // n_left - given
            given += batch[label]
        left = {label: count - batch[label] for label, count in left.items()}
        yield batch
