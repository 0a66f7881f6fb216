"""Dask arrays and data frames as lists of lazy in-memory tables, and back."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any
from uuid import uuid4

import numpy as np

from fsdr_gpu._array.devices import is_cudf, namespace, refuse_device_sparse
from fsdr_gpu._array.indexing import concat
from fsdr_gpu._array.locks import cached_property
from fsdr_gpu._notices import needs_extra
from fsdr_gpu._tables.reading import is_dask

with needs_extra("dask", "Dask input"):
    import dask
    import dask.array as da
    import dask.dataframe as dd
    import distributed
    import pandas as pd

    from fsdr_gpu._array.dask_transport import enable_transport

Lazy = Any  # a dask.Delayed
Call = tuple[Any, ...]  # a function, followed by its arguments, which may be lazy
# By default Dask turns object columns into text, which would change the user's data.
KEEP_OBJECTS = {"dataframe.convert-string": False}


class Partitions:
    """The row partitions of a collection. In-memory labels count as one partition.

    Their graph is not optimised, so X and y go on sharing the tasks that they come from. Optimised
    apart, each would repeat a join or shuffle, and get its rows in an order of its own.
    """

    def __init__(self, data: Any, name: str) -> None:
        if isinstance(data, da.Array):
            refuse_device_sparse(da.utils.meta_from_array(data), f"Each chunk of {name}")
        if is_cudf(data):
            data = data.to_pandas()
        if isinstance(data, pd.Series | pd.DataFrame):
            with dask.config.set(KEEP_OBJECTS):
                data = dd.from_pandas(data, npartitions=1, sort=False)
        elif not is_dask(data):
            data = da.from_array(data if hasattr(data, "device") else np.asarray(data), chunks=-1)
        if isinstance(data, da.Array) and data.ndim > 2:  # a partition holds whole rows
            data = data.rechunk(dict.fromkeys(range(2, data.ndim), -1))
        self._data, self.is_frame = data, isinstance(data, dd.DataFrame | dd.Series)
        if self.is_frame:
            self.parts, self.empty = data.to_delayed(optimize_graph=False), dd.utils.make_meta(data)
        elif isinstance(data, da.Array) and hasattr(da.utils.meta_from_array(data), "device"):
            blocks = data.to_delayed(optimize_graph=False).reshape(data.numblocks[0], -1)
            self.parts = list(map(_side_by_side, blocks))
            self.empty = da.utils.meta_from_array(data)
            enable_transport(self.empty)
        else:
            msg = (
                f"{name} must be a Dask data frame or a dense Dask array, not {data!r}. For a "
                f"wrapper such as xarray's DataArray, pass {name}.data."
            )
            raise TypeError(msg)
        if is_cudf(self.empty):
            msg = (
                f"{name} has cuDF partitions, which are not supported. Pass {name}.to_dask_array() "
                f'to keep numbers on the GPU, or {name}.to_backend("pandas") for other columns.'
            )
            raise TypeError(msg)

    def unpaired(self) -> list[Lazy]:
        """Optimised partitions, which read only the needed columns but may not pair with others."""
        return self._data.to_delayed() if self.is_frame else self.parts

    def lengths(self) -> list[Any]:
        """Each partition's rows, lazy where that is not known."""
        if self.is_frame or np.isnan(self._data.shape[0]):
            return list(map(dask.delayed(len), self.parts))
        return list(self._data.chunks[0])

    @cached_property
    def row_shape(self) -> tuple[int, ...]:
        """The shape without its first axis."""
        shape = (self.empty if self.is_frame else self._data).shape[1:]
        return self.parts[0].shape.compute()[1:] if np.isnan(shape).any() else shape

    def without_rows(self) -> Any:
        """An in-memory table with these columns and no rows."""
        if self.is_frame:
            return self.empty
        return namespace(self.empty).empty((0, *self.row_shape), dtype=self.empty.dtype)

    def recut(self, lengths: Sequence[int], wanted: Sequence[int]) -> list[Lazy]:
        """The rows, now in partitions of `lengths`, in partitions of the `wanted` lengths."""
        starts = np.array([0, *accumulate(lengths)])
        parts = []
        for start, stop in pairwise([0, *accumulate(wanted)]):
            first = min(int(starts.searchsorted(start, side="right")) - 1, len(lengths) - 1)
            last = max(int(starts.searchsorted(stop)), first + 1)
            spans = [(i, max(start - starts[i], 0), stop - starts[i]) for i in range(first, last)]
            pieces = [dask.delayed(rows_of)(self.parts[i], slice(a, b)) for i, a, b in spans]
            parts.append(dask.delayed(stack)(pieces))
        return parts

    def collection(self, parts: Sequence[Lazy], lengths: Sequence[int]) -> Any:
        """A collection of this kind from other partitions."""
        if self.is_frame:
            return _frame(parts, self.empty)
        return da.concatenate(
            [
                da.from_delayed(part, (n_rows, *self.row_shape), meta=self.empty)
                for part, n_rows in zip(parts, lengths, strict=True)
            ]
        )


def aligned_frames(pairs: Sequence[Call], X: Partitions, y: Partitions) -> tuple[Any, Any]:
    """Frames X and y from calls that give (X, y) partitions, as views of one collection.

    Dask takes any other two frames for unaligned, and `X.assign(label=y)` would shuffle them.
    """
    features, own = list(X.empty.columns), list(pd.DataFrame(y.empty).columns)
    # Labels keep their own names where they can, which spares each partition a task.
    is_named = y.empty.ndim == 2 or y.empty.name is not None
    is_free = all(isinstance(name, str) for name in features + own) and not {*own} & {*features}
    labels = own if is_named and is_free else [f"fsdr_gpu label {n}" for n in range(len(own))]
    # Dask limits how many row-making tasks run ahead only if their names set them apart from the
    # tasks that read input.
    names = (f"{function.__name__}-{uuid4()}" for function, *_ in pairs)
    task = dask.delayed(_joined_call)
    parts = [task(labels, *call, dask_key_name=next(names)) for call in pairs]
    joined = _frame(parts, _joined(labels, X.empty, y.empty))
    if y.empty.ndim == 2:
        return joined[features], joined[labels].rename(columns=dict(zip(labels, own, strict=True)))
    column = joined[labels[0]]
    return joined[features], column if labels is own else column.rename(y.empty.name)


def rows_of(part: Any, rows: Any) -> Any:
    """Some rows of a partition, by position."""
    return getattr(part, "iloc", part)[rows]


def stack(parts: Sequence[Any]) -> Any:
    """Partitions one below the other. Categories that differ between them are united."""
    parts = [part for part in parts if len(part)] or list(parts[:1])
    is_pandas = isinstance(parts[0], pd.Series | pd.DataFrame)
    return dd.dispatch.concat(parts, uniform=True) if is_pandas else concat(parts)


def index_hash_difference(X: Any, y: Any) -> int:
    """The sum of hashes of a partition's index in X, less that in y, modulo 2**64."""
    if not (hasattr(X, "iloc") and hasattr(y, "iloc")) or X.index.equals(y.index):
        return 0
    in_X, in_y = (int(pd.util.hash_pandas_object(part.index).sum()) for part in (X, y))
    return (in_X - in_y) % 2**64


def is_on_cluster(persisted: Lazy) -> bool:
    """Whether a persisted value is held by a cluster's worker, and not by this process."""
    return bool(distributed.futures_of(persisted))


def worker_memory() -> int | None:
    """The least memory limit among a cluster's workers. None if there is no such limit."""
    try:
        client = distributed.default_client()
    except ValueError:
        return None
    # Some releases list only five workers unless they are asked for all.
    workers = client.scheduler_info(n_workers=-1)["workers"]
    limits = [worker["memory_limit"] for worker in workers.values()]
    return min(limits) if limits and all(limits) else None


def _frame(parts: Sequence[Lazy], empty: Any) -> Any:
    with dask.config.set(KEEP_OBJECTS):
        return dd.from_delayed(parts, meta=empty, verify_meta=False)


def _joined_call(labels: list[str], function: Callable[..., Any], *arguments: Any) -> Any:
    return _joined(labels, *function(*arguments))


def _joined(labels: list[str], X: Any, y: Any) -> Any:
    y = pd.DataFrame(y)
    y.index, y.columns = X.index, labels
    return pd.concat([X, y], axis=1)


def _side_by_side(blocks: Sequence[Lazy]) -> Lazy:
    return blocks[0] if len(blocks) == 1 else dask.delayed(concat)(list(blocks), axis=1)
