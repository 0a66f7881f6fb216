"""Constraints on parameters, and what `sampling_strategy` and `random_state` lead to."""

import math
import numbers
from collections.abc import Callable, Hashable, Mapping
from dataclasses import fields
from operator import itemgetter
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state

from fsdr_gpu._array.devices import as_scalar
from fsdr_gpu._array.random import Seed

NAMES = ("auto", "minority", "not minority", "not majority", "all", "sqrt")


def is_number(value: Any) -> bool:
    """Whether `value` is a real number and not a bool."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def is_count(value: Any, least: int = 1) -> bool:
    """Whether `value` is an integer of at least `least`."""
    return is_number(value) and isinstance(value, numbers.Integral) and int(value) >= least


def is_instance_with(value: Any, method: str) -> bool:
    """Whether `value` has `method` and is not a class."""
    return hasattr(value, method) and not isinstance(value, type)


class Constraint(NamedTuple):
    """What a parameter may be: a test, and the words that complete "must be"."""

    allows: Callable[[Any], bool]
    wording: str

    def __or__(self, other: "Constraint") -> "Constraint":
        return Constraint(
            lambda value: self.allows(value) or other.allows(value),
            f"{self.wording} or {other.wording}",
        )


NONE = Constraint(lambda value: value is None, "None")
FLAG = Constraint(lambda value: isinstance(value, bool | np.bool), "True or False")
COUNT = Constraint(is_count, "an integer of at least 1")
INFINITY = Constraint(lambda value: is_number(value) and value == math.inf, "inf")
FACTOR = Constraint(
    lambda value: is_number(value) and 0 <= value < math.inf, "a finite number >= 0"
)
FINITE = Constraint(lambda value: is_number(value) and math.isfinite(value), "a finite number")
NEIGHBORS = COUNT | Constraint(
    lambda value: (
        is_instance_with(value, "kneighbors") and is_count(getattr(value, "n_neighbors", None), 2)
    ),
    "an estimator instance with kneighbors and an n_neighbors of at least 2",
)
JOBS = NONE | Constraint(
    lambda value: is_number(value) and isinstance(value, numbers.Integral), "an integer"
)
# A sampler declares each parameter as a field whose annotation carries its constraint.
Flag = Annotated[bool, FLAG]
Count = Annotated[int, COUNT]
Factor = Annotated[float, FACTOR]
Neighbors = Annotated[Any, NEIGHBORS]
Jobs = Annotated[int | None, JOBS]


def one_of(*words: str) -> Constraint:
    """The constraint for a choice of words."""
    wording = " or ".join(f'"{word}"' for word in words)
    return Constraint(lambda value: isinstance(value, str) and value in words, wording)


def estimator_with(method: str) -> Constraint:
    """The constraint for an estimator that has `method`."""
    wording = f"an estimator instance with {method}"
    return Constraint(lambda value: is_instance_with(value, method), wording)


Encoder = Annotated[Any, NONE | estimator_with("fit_transform")]


def check(name: str, value: Any, constraint: Constraint) -> None:
    """Raise if `value` breaks its constraint."""
    if not constraint.allows(as_scalar(value)):
        msg = f"{name} must be {constraint.wording}, not {value!r}."
        raise ValueError(msg)


def check_parameters(sampler: Any) -> None:
    """Check each parameter whose annotation carries a constraint."""
    for field in fields(sampler):
        if get_origin(field.type) is Annotated:
            check(field.name, getattr(sampler, field.name), get_args(field.type)[1])


def root_seed(random_state: Any) -> Seed:
    """The seed of one fit. A generator advances; None draws on NumPy's global state."""
    if is_count(as_scalar(random_state), 0):
        return Seed(int(random_state))
    if isinstance(random_state, np.random.Generator):
        return Seed(int(random_state.integers(2**63)))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return Seed(int(check_random_state(random_state).randint(2**63, dtype=np.int64)))
    msg = (
        "random_state must be None, an integer >= 0, or a NumPy Generator or RandomState, "
        f"not {random_state!r}."
    )
    raise ValueError(msg)


def unfitted_clone(value: Any) -> Any:
    """scikit-learn's `clone(value, safe=False)`, which also takes CatBoost's estimators.

    Their `get_params` returns copies, so `clone` wrongly concludes that the constructor changed a
    list such as `cat_features`. Such an estimator, and each one around it, is built anew here.
    """
    try:
        return clone(value, safe=False)
    except RuntimeError:
        if isinstance(value, list | tuple):
            return type(value)(map(unfitted_clone, value))
        if not hasattr(value, "get_params"):
            raise
        given = {name: unfitted_clone(part) for name, part in value.get_params(deep=False).items()}
        rebuilt = type(value)(**given)
        first, second = rebuilt.get_params(deep=False), rebuilt.get_params(deep=False)
        # If two calls return the same object, `get_params` makes no copy of it. Then the
        # constructor really did change the parameter, and `clone` was right to refuse.
        if any(first[name] is second[name] is not given[name] for name in given):
            raise
        return rebuilt


def seeded_clone(estimator: Any, seed: Seed) -> Any:
    """A fresh copy of `estimator`, with a seed wherever it or a part of it has none."""
    estimator = unfitted_clone(estimator)
    params = estimator.get_params() if hasattr(estimator, "get_params") else {}
    seeds = {
        name: seed.as_integer()
        for name, value in params.items()
        if name.rpartition("__")[2] == "random_state" and value is None
    }
    return estimator.set_params(**seeds) if seeds else estimator


def rows_to_add(strategy: Any, counts: dict[Hashable, int], y: Any) -> dict[Hashable, int]:
    """How many rows each selected class gains. `counts` and the result are sorted by label."""
    if len(counts) < 2:
        msg = f"y has only one class, {next(iter(counts))!r}. Oversampling needs at least two."
        raise ValueError(msg)
    if callable(strategy):
        strategy = strategy(y)
        if not isinstance(strategy, Mapping):
            msg = f"A callable sampling_strategy must return a dict, not {strategy!r}."
            raise TypeError(msg)
    if isinstance(strategy, Mapping):
        wanted = {as_scalar(label): as_scalar(final) for label, final in strategy.items()}
        return _to_final_counts(wanted, counts)

    strategy = as_scalar(strategy)
    majority, minority = max(counts, key=counts.__getitem__), min(counts, key=counts.__getitem__)
    largest = counts[majority]
    others = {label: count for label, count in counts.items() if label != majority}
    if is_count(strategy, 2):
        return {label: max(int(strategy) - count, 0) for label, count in counts.items()}
    if is_number(strategy) and 0 < strategy <= 1:
        final = _share(largest, strategy)
        return {label: max(final - count, 0) for label, count in others.items()}
    if not (isinstance(strategy, str) and strategy in NAMES):
        msg = (
            f"sampling_strategy must be one of {NAMES}, a ratio in (0, 1], a least count as an "
            "integer of 2 or more, a dict of final counts or a callable that returns one, "
            f"not {strategy!r}."
        )
        raise ValueError(msg)
    if strategy == "sqrt":
        return {label: round(math.sqrt(largest * n)) - n for label, n in others.items()}
    if strategy == "minority":
        return {minority: largest - counts[minority]}
    spared = {"all": [], "not minority": [minority]}.get(strategy, [majority])
    return {label: largest - count for label, count in counts.items() if label not in spared}


def strategy_warnings(strategy: Any, counts: dict[Hashable, int]) -> list[str]:
    """Warn of an integer strategy that adds no row, since the user probably meant a factor."""
    least = as_scalar(strategy)
    if not is_count(least, 2) or least > min(counts.values()):
        return []
    label, count = min(counts.items(), key=itemgetter(1))
    return [
        f"sampling_strategy={least} adds no row: an integer is the least count for every class, "
        f"and the smallest class has {count:,} rows already. For 1 rare row to {least} of the "
        f"largest class, pass the ratio 1 / {least}. To multiply the smallest class by {least}, "
        f"pass its final count: {{{label!r}: {count * int(least)}}}."
    ]


def _share(count: int, ratio: Any) -> int:
    """`count * ratio` rounded down, forgiving float error: 100 * 0.29 is just below 29."""
    precision = np.finfo(ratio.dtype if isinstance(ratio, np.floating) else float).eps
    share = count * float(ratio)
    is_whole = math.isclose(share, round(share), rel_tol=2 * max(precision, math.ulp(1)))
    return round(share) if is_whole else math.floor(share)


def _to_final_counts(wanted: Mapping[Any, Any], counts: dict[Hashable, int]) -> dict[Hashable, int]:
    for label, final in wanted.items():
        if label not in counts:
            msg = f"sampling_strategy names the class {label!r}, but y has only {list(counts)}."
            raise ValueError(msg)
        if not (is_number(final) and float(final).is_integer() and final >= counts[label]):
            msg = (
                f"sampling_strategy asks for {final!r} rows of class {label!r}, which has "
                f"{counts[label]}. Give the final count: a whole number, at least the present one."
            )
            raise ValueError(msg)
    return {label: int(wanted[label]) - count for label, count in counts.items() if label in wanted}
