"""The base class of all samplers. `fit_resample` shows the whole path of a call."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import InputTags, Tags, TargetTags

from fsdr_gpu._array.budgets import refuse_oversized_output
from fsdr_gpu._array.devices import Array, active_device, as_scalar
from fsdr_gpu._array.locks import brief_lock
from fsdr_gpu._array.random import Seed
from fsdr_gpu._array.threads import run_on
from fsdr_gpu._fitting.dataset import Dataset, RareClass, measure
from fsdr_gpu._fitting.parameters import (
    COUNT,
    Constraint,
    Flag,
    check,
    check_parameters,
    is_count,
    is_instance_with,
    root_seed,
    rows_to_add,
    strategy_warnings,
    unfitted_clone,
)
from fsdr_gpu._fitting.row_maker import ClassFit, RowMaker, append
from fsdr_gpu._fitting.state import FitState, Lineage, Provenance, merged_warnings
from fsdr_gpu._neighbors.search import is_estimator
from fsdr_gpu._notices import warn
from fsdr_gpu._tables.reading import is_dask, text_warnings
from fsdr_gpu._tables.table import Table

# The methods that subclasses of imbalanced-learn's samplers override. Ours never call them.
FOREIGN_HOOKS = (
    "_fit_resample",
    "_make_samples",
    "_generate_samples",
    "_in_danger_noise",
    "_validate_estimator",
    "_check_X_y",
)
# Stands for a fitted attribute that this fit lacks, so that an earlier fit's value is removed.
ABSENT = object()


@dataclass(repr=False, eq=False)
class Sampler(OneToOneFeatureMixin, BaseEstimator):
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
    _cleans_output: ClassVar[bool] = False  # such a sampler needs its whole output in memory
    _searches_table: ClassVar[bool] = False  # such a sampler needs all classes' rows in memory

    sampling_strategy: Any = "auto"
    _: KW_ONLY
    categorical_features: Any = None
    copy_binary: Flag = True
    literal: Flag = False
    random_state: Any = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if hooks := [name for name in FOREIGN_HOOKS if hasattr(cls, name)]:
            msg = (
                f"{cls.__name__} defines {' and '.join(hooks)}, which imbalanced-learn's samplers "
                "call but fsdr_gpu's never do. Override fit_resample instead, and call "
                "super().fit_resample(X, y) in it, or subclass imbalanced-learn's sampler."
            )
            raise TypeError(msg)

    def fit(self, X: Any, y: Any) -> Self:
        """Learn a model of each class that gets new rows, and make no rows.

        A sampler that is pickled after `fit` holds those classes' rows, and can go on sampling.

        Parameters
        ----------
        X : array, data frame, sparse matrix or Dask collection of shape (n_rows, n_features)
            The table. It is not changed, and no reference to it is kept. An array may have more
            axes, as sequences and images do. The cells of a row, in C order, are then its columns.
        y : array, series, list or data frame of shape (n_rows,), (n_rows, 1) or one-hot
            The class of each row.
        """
        adder, *_ = steps = self._steps()
        if is_dask(X):
            self._fit_lazily(X, y, makes_output=False)
            return self
        dataset, classes = adder._read(X, y)
        state = run_on(dataset.table.work_device, adder._fit, dataset, classes)
        _finish(steps, [state] * len(steps), dataset.table)
        return self

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Fit, then return the input rows followed by the new rows, class by class.

        A sampler that is saved after `fit_resample` holds no rows, and cannot sample once loaded.

        Parameters
        ----------
        X, y
            As for `fit`.

        Returns
        -------
        X_resampled, y_resampled
            Of the same types, devices and dtypes as `X` and `y`.
        """
        adder, *cleaners = steps = self._steps()
        if is_dask(X):
            return self._fit_lazily(X, y, makes_output=True).resample()

        # Read the input, and copy out each class that gets new rows.
        dataset, classes = adder._read(X, y)
        table, targets, device = dataset.table, dataset.targets, dataset.table.work_device
        sizes = [(dataset.new_counts[rare.label], rare.row_bytes) for rare in classes]
        sizes.append((table.n_rows, table.row_bytes + targets.table.row_bytes))
        refuse_oversized_output(sizes, device)

        # Fit each of those classes, and plan its new rows.
        state = run_on(device, adder._fit, dataset, classes)
        lineage = Lineage(table.n_rows, device, table.user_device)
        run_on(device, adder._plan, dataset, state, lineage)
        states = [replace(state, lineage=lineage, made_output=True)]

        # Render the plans. This multiplies no matrices, so it leaves BLAS's threads alone.
        with active_device(device):
            grown = append(table, targets, lineage.additions)
            output = Dataset(*grown, dataset.is_categorical, n_real=table.n_rows)
            if (survivors := lineage.survivors()) is not None:
                output = output.thinned(survivors)

        # Clean the output, if this is a combined sampler.
        for cleaner in cleaners:
            output, state = cleaner._clean(output, states[-1])
            states.append(state)

        # Write back, in the user's own types.
        _finish(steps, states, table)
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
        if np.iterable(as_scalar(n)) and not isinstance(n, str):
            msg = (
                f"n must be a number of new rows, not the {type(n).__name__} given. To resample a "
                "table, call fit_resample(X, y)."
            )
            raise ValueError(msg)
        state = self._state_to_sample()
        classes, label = state.makers, as_scalar(label)
        check("n", n, Constraint(lambda n: is_count(n, 0), "an integer of at least 0"))
        if label is None and len(classes) == 1:
            (label,) = classes
        if label not in list(classes):
            msg = (
                f"label must be a class with a model, one of {list(classes)}, not {label!r}. "
                "Only classes that sampling_strategy adds rows to are modelled."
            )
            raise ValueError(msg)
        return next(state.batches([{label: int(n)}], _call_seed(random_state)))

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
        state = self._state_to_sample()
        check("batch_size", batch_size, COUNT)
        return state.batches(state.batch_counts(int(batch_size)), _call_seed(random_state))

    @property
    def class_models_(self) -> dict[Hashable, Any]:
        """For each class that gets new rows, its `ClassModel` or `NeighborModel`."""
        return self._last_fit().class_models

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
        inputs = SamplerInputTags(sparse=True, categorical=True, string=True, allow_nan=True)
        return SamplerTags("sampler", TargetTags(required=True), input_tags=inputs)

    def __getstate__(self) -> dict[str, Any]:
        """What pickle, joblib, skops and `copy` keep. Every later release must read it."""
        state = dict(super().__getstate__())
        if (fitted := state.pop("_fitted", None)) and not fitted.must_stay_unsaved():
            state["_fitted"] = fitted.without_other_classes()
        state |= _unfitted_parameters(self)
        # Dicts are saved as lists of pairs, because skops would load the key False as True.
        dicts = [name for name, value in state.items() if type(value) is dict]
        state["_dicts"] = {name: list(state.pop(name).items()) for name in dicts}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for name, pairs in self.__dict__.pop("_dicts", {}).items():
            setattr(self, name, dict(pairs))

    def _steps(self) -> list[Any]:
        """The sampler that adds rows, and then any that remove rows. The last step is `self`.

        Raises if a parameter of any of them is wrong.
        """
        check_parameters(self)
        return [self]

    def _read(self, X: Any, y: Any) -> tuple[Dataset, list[RareClass]]:
        """The input with its counts of new rows, and a copy of each class that gets any."""
        dataset = Dataset.read(X, y, self.categorical_features)
        dataset.new_counts = rows_to_add(self.sampling_strategy, dataset.classes.counts, y)
        root = root_seed(self.random_state)
        labels = [label for label, n_new in dataset.new_counts.items() if n_new]
        return dataset, [dataset.copy_class(label, root) for label in labels]

    def _fit(self, dataset: Dataset, classes: Sequence[RareClass]) -> FitState:
        makers = {m.rare.label: m for m in self._fit_classes(classes, dataset)} if classes else {}
        state = FitState(dict(dataset.new_counts), makers, learned={}, warnings=[])
        for label, maker in makers.items():
            state.counts[label] += 0 if maker.fit.dropped is None else maker.fit.dropped.shape[0]
            # An SVM or a clusterer describes other classes too, so it must not be saved in a maker.
            state.learned[label], maker.fit.learned = maker.fit.learned, None
        if not all(rare.is_only_copied for rare in classes):
            state.warnings += text_warnings(dataset.table, dataset.is_categorical)
        state.warnings += strategy_warnings(self.sampling_strategy, dataset.classes.counts)
        return state

    def _fit_classes(self, classes: Sequence[RareClass], dataset: Any = None) -> list[RowMaker]:
        """Measure and learn one or more classes. A worker of Dask has no `dataset`."""
        measure(classes, literal=bool(self.literal), copy_binary=bool(self.copy_binary))
        if self._searches_table:
            return list(map(RowMaker, classes, self._learn_together(classes, dataset)))
        return [RowMaker(rare, self._learn(rare)) for rare in classes]

    def _learn(self, rare: RareClass) -> ClassFit:
        """Learn a class from its own rows. A subclass writes this method or the next."""
        raise NotImplementedError

    def _learn_together(self, classes: Sequence[RareClass], dataset: Dataset) -> list[ClassFit]:
        """Learn all classes that get new rows, for a sampler that searches the whole table."""
        raise NotImplementedError

    def _plan(self, dataset: Dataset, state: FitState, lineage: Lineage) -> None:
        """Note in `lineage` the rows to add, and the rows to remove that are known already."""
        for label, maker in state.makers.items():
            lineage.additions.append((maker, maker.new_rows(state.counts[label])))
            if maker.fit.dropped is not None:
                lineage.removed.append(maker.input_rows(maker.fit.dropped))

    def _fit_lazily(self, X: Any, y: Any, *, makes_output: bool) -> Any:
        """The steps of `fit` as tasks on Dask's workers. The result can go on to resample."""
        if self._cleans_output or self._searches_table:
            need = "searches the whole table"
            if self._cleans_output:
                need = "cleans its output as a whole"
            msg = (
                f"{type(self).__name__} {need}, so it cannot take Dask collections. Use FSDRSMOTE, "
                "SMOTE, SMOTENC, RandomSMOTE or RandomOverSampler, or compute X and y first."
            )
            raise TypeError(msg)
        from fsdr_gpu._dask.lazy_fit import LazyFit

        lazy, root = LazyFit(X, y, self.categorical_features), root_seed(self.random_state)
        present = lazy.count_labels()
        counts = rows_to_add(self.sampling_strategy, present, y) if present else {}
        state = lazy.fit(counts, clone(self)._fit_classes, root)
        for text in [*state.warnings, *strategy_warnings(self.sampling_strategy, present)]:
            warn(text)
        self._remember(lazy.layout, replace(state, made_output=makes_output))
        return lazy

    def _plain_attributes(self, table: Table, state: FitState) -> dict[str, Any]:
        """The fitted attributes that are saved: plain values, with no cell of X among them."""
        is_named = table.names is not None and all(isinstance(name, str) for name in table.names)
        return {
            "sampling_strategy_": state.counts,
            "n_features_in_": table.n_columns,
            "feature_names_in_": np.array(table.names, dtype=object) if is_named else ABSENT,
        }

    def _remember(self, table: Table, state: FitState) -> None:
        """The last step of a fit, and the only one that changes the sampler."""
        state = replace(state, parameters=_unfitted_parameters(self))
        attributes = self._plain_attributes(table, state) | {"_fitted": state}
        with brief_lock():  # if several threads fit at once, their attributes must not mix
            for name, value in attributes.items():
                if value is ABSENT:
                    self.__dict__.pop(name, None)
                else:
                    setattr(self, name, value)

    def _last_fit(self) -> FitState:
        if "_fitted" in vars(self):
            return self._fitted
        if "sampling_strategy_" in vars(self):
            msg = (
                f"This {type(self).__name__} was saved or copied without its rows. Call fit(X, y) "
                "to give it rows again. They are saved only after fit, not after fit_resample, and "
                'never with kind="borderline-2", which needs rows of other classes.'
            )
        else:
            msg = f"This {type(self).__name__} is not fitted. Call fit or fit_resample first."
        raise NotFittedError(msg)

    def _state_to_sample(self) -> FitState:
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


def _finish(steps: Sequence[Sampler], states: Sequence[FitState], table: Table) -> None:
    """Give the warnings of a fit, and then leave each step with its state."""
    about_classes = {label: maker.warnings() for label, maker in states[-1].makers.items()}
    for text in [*states[-1].warnings, *merged_warnings(about_classes)]:
        warn(text)
    for step, state, previous in zip(steps, states, [None, *steps], strict=False):
        step._remember(table, replace(state, first_step=previous))


def _unfitted_parameters(sampler: Any) -> dict[str, Any]:
    """The parameters, with a clone of each estimator, since one that is fitted may hold rows."""
    given = {each.name: getattr(sampler, each.name) for each in fields(sampler)}
    return {
        name: unfitted_clone(value) if is_instance_with(value, "get_params") else value
        for name, value in given.items()
    }


def _call_seed(random_state: Any) -> Seed | None:
    return None if random_state is None else root_seed(random_state)


def search_attribute(parameter: str) -> Any:
    """A property such as `nn_k_`, for a parameter such as `k_neighbors`."""

    def describe(sampler: Any) -> Any:
        """An estimator that describes the search. It is not fitted, since it would then hold X."""
        from sklearn.neighbors import NearestNeighbors

        neighbors = sampler._last_fit().parameters[parameter]
        if is_estimator(neighbors):
            return clone(neighbors, safe=False)
        return NearestNeighbors(n_neighbors=int(neighbors) + 1)

    return property(describe)


# imbalanced-learn adds two fields to scikit-learn's tags.
@dataclass
class SamplerInputTags(InputTags):
    dataframe: bool = True


@dataclass
class IndexTags:
    sample_indices: bool = True


@dataclass
class SamplerTags(Tags):
    sampler_tags: IndexTags = field(default_factory=IndexTags)
