"""Reading y: its classes, their counts and their rows."""

import numbers
from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np

from fsdr_gpu._backend.devices import Array, arange, move, namespace, signed_view, to_host
from fsdr_gpu._backend.indexing import flatnonzero, put, stable_order, take

SAMPLED_LABELS = 31


class Labels:
    """The classes of a vector `codes`. Code i stands for `names[i]`, or for itself without them.

    One comparison sets the commonest label aside, so only the other rows are ever sorted.
    """

    def __init__(self, codes: Array, names: list[Any] | None = None) -> None:
        xp = namespace(codes)
        self.codes = codes
        sample = to_host(codes[:: max(codes.shape[0] // SAMPLED_LABELS, 1)])
        self._common = Counter(sample.tolist()).most_common(1)[0][0]
        self._others = flatnonzero(codes != self._common)
        rest = take(codes, self._others)
        starts = [0] if rest.shape[0] else []
        if starts and not xp.all(rest == rest[0]):
            order = stable_order(signed_view(rest))
            self._others, rest = take(self._others, order), take(rest, order)
            starts += (to_host(flatnonzero(rest[1:] != rest[:-1])) + 1).tolist()
        found = to_host(take(rest, move(np.array(starts, np.int64), rest))).tolist()

        self._spans: dict[Hashable, slice | None] = {}
        counts = {}
        for code, start, stop in zip(found, starts, [*starts[1:], rest.shape[0]], strict=False):
            label = code if names is None else names[code]
            self._spans[label], counts[label] = slice(start, stop), stop - start
        label = self._common if names is None else names[self._common]
        self._spans[label], counts[label] = None, codes.shape[0] - rest.shape[0]
        self.counts: dict[Hashable, int] = sorted_counts(counts)

    def rows(self, label: Hashable) -> Array:
        """The rows of a class, ascending."""
        span = self._spans[label]
        if span is None:
            return flatnonzero(self.codes == self._common)
        return namespace(self._others).asarray(self._others[span], copy=True)

    def numbered(self) -> Array:
        """Each row's class, as its place among the sorted labels."""
        xp = namespace(self._others)
        places = {label: place for place, label in enumerate(self.counts)}
        common = next(label for label, span in self._spans.items() if span is None)
        numbered = xp.full_like(arange(self.codes.shape[0], self._others), places[common])
        others = [label for label in self._spans if label != common]
        runs = np.repeat([places[label] for label in others], [self.counts[key] for key in others])
        put(numbered, self._others, move(runs.astype(np.int64), numbered))
        return numbered


def sorted_counts(counts: dict[Any, int]) -> dict[Hashable, int]:
    """`counts` in order of label, after checking that the labels can be classes."""
    if any(label is None or label != label for label in counts):
        raise missing_label()
    for label in counts:
        if isinstance(label, numbers.Real) and not float(label).is_integer():
            msg = (
                f"Unknown label type: continuous. y holds {label!r}, but oversampling needs "
                "classes. Use whole numbers or strings as labels."
            )
            raise ValueError(msg)
    try:
        return dict(sorted(counts.items()))
    except TypeError as error:
        kinds = ", ".join(sorted({type(label).__name__ for label in counts}))
        msg = f"y mixes labels of types that cannot be ordered ({kinds}). Convert them to one type."
        raise TypeError(msg) from error


def missing_label() -> ValueError:
    """The error for rows without a class."""
    return ValueError("y has missing labels. Drop those rows, or give them a class of their own.")
