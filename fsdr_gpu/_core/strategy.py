"""`sampling_strategy`, in every form of imbalanced-learn, worked out from the class counts."""

from collections.abc import Hashable, Mapping
from typing import Any

from fsdr_gpu._backend.devices import as_scalar
from fsdr_gpu._core.parameters import is_number

NAMES = ("auto", "minority", "not minority", "not majority", "all")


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
    if is_number(strategy) and 0 < strategy <= 1:
        others = (item for item in counts.items() if item[0] != majority)
        return {label: max(int(largest * strategy - count), 0) for label, count in others}
    if not (isinstance(strategy, str) and strategy in NAMES):
        msg = (
            f"sampling_strategy must be one of {NAMES}, a ratio in (0, 1], a dict of final counts "
            f"or a callable that returns one, not {strategy!r}."
        )
        raise ValueError(msg)
    if strategy == "minority":
        return {minority: largest - counts[minority]}
    spared = {"all": [], "not minority": [minority]}.get(strategy, [majority])
    return {label: largest - count for label, count in counts.items() if label not in spared}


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
