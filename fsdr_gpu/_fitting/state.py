"""A sampler's fitted state: its classes, and where each row of its output came from."""

import copy
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from fsdr_gpu._array.budgets import refuse_oversized_output
from fsdr_gpu._array.devices import Array, Device, active_device, arange, move, namespace
from fsdr_gpu._array.indexing import all_but, concat, move_fields, take
from fsdr_gpu._array.locks import cached_property
from fsdr_gpu._array.random import Seed, WorkerKey, worker_apart_from, worker_key
from fsdr_gpu._fitting.row_maker import RowMaker, new_rows_alone
from fsdr_gpu._rows.writer import NewRows

MAX_NAMED_CLASSES = 5


@dataclass(frozen=True)
class Provenance:
    """The parents of each new row, in output order, as arrays of the library of `X`.

    Attributes
    ----------
    anchor : array of shape (n_new,)
        The input row that the new row starts from. Its copied cells are this row's, except that
        a cell from `SMOTEN` may be that of one of its `neighbor_indices`.
    partner : array of shape (n_new,)
        The input row that it moves toward. The anchor itself for a copy, and for `SMOTEN`.
    cluster : array of shape (n_new,)
        For `FSDRSMOTE`, the row of the class's `cluster_centers` that is the third parent.
        Otherwise -1.
    second_partner : array of shape (n_new,)
        For `RandomSMOTE`, and `RandomOverSampler` with `shrinkage`, the input row that is the third
        parent. Otherwise -1.
    weights : array of shape (n_new, 3)
        The shares of the anchor, the partner and the third parent. They sum to 1.
    """

    anchor: Array
    partner: Array
    cluster: Array
    second_partner: Array
    weights: Array


@dataclass
class Lineage:
    """What an output is made of: the input rows and then `additions`, less the `removed` rows.

    The parents of its rows are worked out again from the seeds when they are first asked for.
    """

    n_input: int
    work_device: Device
    user_device: Device
    additions: list[tuple[RowMaker, NewRows]] = field(default_factory=list)
    removed: list[Array] = field(default_factory=list)

    @property
    def n_rows(self) -> int:
        """How many rows there are before any is removed."""
        return self.n_input + sum(rows.n_rows for _, rows in self.additions)

    def survivors(self) -> Array | None:
        """The rows that are not removed; None if that is all."""
        removed = [rows for rows in self.removed if rows.shape[0]]
        return all_but(self.n_rows, concat(removed)) if removed else None

    def without(self, rows: Array) -> "Lineage":
        """This output without some more of its rows."""
        survivors = self.survivors()
        removed = rows if survivors is None else take(survivors, rows)
        return replace(self, removed=[*self.removed, removed])

    @cached_property
    def sample_indices(self) -> Array:
        """For each output row, the input row that it is, or its anchor."""
        indices = [arange(self.n_input, self.work_device)]
        for maker, rows in self.additions:
            indices.append(maker.input_rows(rows.anchors()))
        joined, survivors = concat(indices), self.survivors()
        return move(joined if survivors is None else take(joined, survivors), self.user_device)

    @cached_property
    def provenance(self) -> Provenance:
        """The parents of the new rows that are in the output."""
        parts: Sequence[Sequence[Array]] = [
            _parents(maker, rows, piece)
            for maker, rows in self.additions
            for piece in rows.pieces()
        ]
        if not parts:
            weights = namespace(self.work_device).empty((0, 3), device=self.work_device.device)
            parts = [[arange(0, self.work_device)] * 4 + [weights]]
        fields = [concat(column) for column in zip(*parts, strict=True)]
        if (survivors := self.survivors()) is not None:
            new = survivors[survivors >= self.n_input] - self.n_input
            fields = [take(array, new) for array in fields]
        return move_fields(Provenance(*fields), self.user_device)


def _parents(maker: RowMaker, rows: NewRows, piece: slice) -> list[Array]:
    """The fields of `Provenance` for one piece."""
    plan, _ = rows.plan(piece)
    xp = namespace(plan.anchor)
    partner, *third = [target for target, _ in plan.steps] or [plan.anchor]
    cluster = second_partner = xp.full_like(plan.anchor, -1)
    weights = plan.weights()
    if not third:
        weights += [xp.zeros_like(weights[0])] * (3 - len(weights))
    elif maker.fit.centres is None:
        second_partner = maker.input_rows(third[0])
    else:
        cluster = third[0] - rows.parents.n_rows
    anchor, partner = maker.input_rows(plan.anchor), maker.input_rows(partner)
    return [anchor, partner, cluster, second_partner, xp.stack(weights, axis=1)]


@dataclass
class FitState:
    """The fitted classes, and the rows that they can make on demand.

    A sampler replaces its state as a whole, so a failed fit leaves the last one as it was.
    """

    counts: dict[Hashable, int]  # how many new rows each selected class gets
    makers: Mapping[Hashable, RowMaker]  # for the classes whose count is not 0
    learned: dict[Hashable, Any]  # for those classes, the data behind a sampler's own attributes
    warnings: list[str]
    made_output: bool = False  # whether the call was `fit_resample`, and not `fit`
    lineage: Lineage | None = None  # of that output, if it was made in memory
    first_step: Any = None  # for a combined sampler, the fitted sampler that added the rows
    parameters: dict[str, Any] = field(default_factory=dict)  # as they were at the fit
    home: WorkerKey = field(default_factory=worker_key)  # the process that fitted

    def estimator(self, attribute: str) -> Any:
        """The estimator that was fitted on the whole table. `attribute` is its public name."""
        if not self.learned:
            msg = f"{attribute} exists only if some class gets new rows, and it is never saved."
            raise AttributeError(msg)
        return next(iter(self.learned.values()))

    def must_stay_unsaved(self) -> bool:
        """A saved pipeline must hold no rows, and no saved sampler may hold other classes' rows."""
        return self.made_output or any(m.fit.foreign_rows is not None for m in self.makers.values())

    def without_other_classes(self) -> "FitState":
        """A fit that makes the same rows, and stores no value that only other classes hold."""
        state = replace(self, learned={}, warnings=[])
        tables = [maker.rare.table for maker in self.makers.values()]
        tables += filter(None, (maker.fit.stand_ins for maker in self.makers.values()))
        if not tables or (stripped := tables[0].stripped(tables)) is tables:
            return state
        # Several objects refer to each table. deepcopy's memo replaces it in all of them.
        return copy.deepcopy(state, dict(zip(map(id, tables), stripped, strict=True)))

    @cached_property
    def class_models(self) -> dict[Hashable, Any]:
        """What each class's fit reports, in the user's library."""
        models = {}
        for label, maker in self.makers.items():
            with active_device(maker.device):
                model = maker.fit.report(maker.input_rows)
                models[label] = move_fields(model, maker.rare.table.user_device)
        return models

    def batches(
        self, sizes: Iterable[dict[Hashable, int]], seed: Seed | None
    ) -> Iterator[tuple[Any, Any]]:
        """An (X, y) for each dict of row counts, from `seed`'s stream or the sampler's own."""
        seeded = cache(lambda maker: maker.seeded_cursor(seed.entropy)) if seed else None

        def batch(counts: dict[Hashable, int]) -> tuple[Any, Any]:
            first, worker = self.makers[next(iter(counts))], worker_apart_from(self.home)
            wanted = {self.makers[label]: n_rows for label, n_rows in counts.items() if n_rows}
            parts = [(n_rows, maker.rare.row_bytes) for maker, n_rows in wanted.items()]
            refuse_oversized_output(parts, first.device)
            additions = [
                (maker, maker.new_rows(n_rows, seeded(maker) if seeded else maker.cursor(worker)))
                for maker, n_rows in wanted.items()
            ]
            with active_device(first.device):
                return new_rows_alone(first.rare, additions)

        return map(batch, sizes)

    def batch_counts(self, batch_size: int) -> Iterator[dict[Hashable, int]]:
        """Split all new rows into batches, each in proportion to what is left."""
        left = {label: self.counts[label] for label in self.makers}
        while n_left := sum(left.values()):
            size, running, given, batch = min(batch_size, n_left), 0, 0, {}
            for label, count in left.items():
                running += count
                batch[label] = running * size // n_left - given
                given += batch[label]
            left = {label: count - batch[label] for label, count in left.items()}
            yield batch


def merged_warnings(by_class: Mapping[Hashable, Mapping[str, str]]) -> list[str]:
    """One warning of each kind. It is the first class's text, followed by a list of the classes."""
    by_kind: dict[str, dict[Hashable, str]] = {}
    for label, warnings in by_class.items():
        for kind, text in warnings.items():
            by_kind.setdefault(kind, {})[label] = text
    merged = []
    for texts in by_kind.values():
        warning, labels = next(iter(texts.values())), list(texts)
        if len(labels) > 1:
            named = ", ".join(map(repr, labels[:MAX_NAMED_CLASSES]))
            if len(labels) > MAX_NAMED_CLASSES:
                named += f" and {len(labels) - MAX_NAMED_CLASSES:,} more"
            warning += f" This warning applies to {len(labels):,} classes: {named}."
        merged.append(warning)
    return merged
