"""Polars frames."""

from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import get_polars

from fsdr_gpu._backend.devices import HostArray
from fsdr_gpu._containers.frames import FrameTable
from fsdr_gpu._containers.levels import object_codes


class PolarsTable(FrameTable):
    """A frame that is worked on under plain names. Polars takes "*" and "^a.*$" for patterns."""

    def __init__(self, frame: Any) -> None:
        plain = _renamed(frame, list(map(str, range(frame.width))))
        super().__init__(nw.from_native(plain), frame.columns)

    def native(self) -> Any:
        return _renamed(self.frame.to_native(), self.names)

    def _copied_bytes(self) -> float:
        pl, columns = get_polars(), map(self.frame.to_native().to_series, self._copied)
        # A text cell is a view of 16 bytes, and its copies share the characters.
        widths = {pl.String: 16, pl.Binary: 16, pl.Object: 8}
        return sum(
            widths.get(type(column.dtype)) or column.estimated_size() / max(self.n_rows, 1)
            for column in columns
        )

    def _copied_codes(self, column: nw.Series[Any]) -> HostArray:
        pl, cells = get_polars(), column.to_native()
        if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Null):
            return object_codes(cells.to_list())
        if cells.dtype in (pl.Categorical, pl.Enum):  # these would sort by their levels' places
            cells = cells.cast(pl.String)
        levels = cells.unique().drop_nulls().sort()
        if levels.is_empty():
            return np.zeros(len(cells), np.int32)
        codes = cells.replace_strict(levels, np.arange(len(levels)), default=len(levels))
        return codes.to_numpy().astype(np.int32)


def _renamed(frame: Any, names: Any) -> Any:
    frame = frame.clone()
    frame.columns = names
    return frame
