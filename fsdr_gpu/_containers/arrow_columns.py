"""Single Arrow columns, of a PyArrow table or a pandas frame. Imported only once one is seen."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fsdr_gpu._backend.devices import HostArray
from fsdr_gpu._containers.levels import object_codes, vector_codes


def arrow_cell_bytes(column: Any) -> float:
    """The mean memory of a cell. Copies of a dictionary column share its dictionary."""
    with suppress(ValueError):  # raised by types of variable width
        return column.type.bit_width / 8
    return column.nbytes / len(column) if len(column) else 4


def arrow_codes(column: Any) -> HostArray:
    """The codes of an Arrow column, as `levels` defines them."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_floating(column.type):
        return vector_codes(column.to_numpy(zero_copy_only=False))
    if not pa.types.is_nested(column.type):
        with suppress(NotImplementedError, TypeError):  # Arrow cannot hash or sort every type
            levels = pc.unique(column).drop_null().sort()
            return np.asarray(pc.index_in(column, levels).fill_null(len(levels)))
    return object_codes(column.to_pylist())


def refuse_unindexable(arrow_type: Any, name: Any) -> None:
    """Raise for a column type that Arrow cannot pick rows of, such as a run-end encoded one."""
    try:
        pa.nulls(1, arrow_type).take([0])
    except NotImplementedError as error:
        msg = (
            f"Column {name!r} has the type {arrow_type}, whose rows PyArrow cannot pick. Convert "
            "it to a plain type first, with a cast or pyarrow.compute.run_end_decode."
        )
        raise TypeError(msg) from error
