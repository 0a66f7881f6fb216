"""Rows of any table as points in a plane."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fsdr_gpu._backend.devices import HostArray, to_host
from fsdr_gpu._containers.table import Table
from fsdr_gpu._features.table_geometry import TableGeometry


class Projection:
    """The numeric columns of `table` if it has at most two, or else its principal components."""

    def __init__(self, table: Table, is_categorical: HostArray, *, standardize: bool) -> None:
        geometry = TableGeometry.of(table, is_categorical)
        self._positions = geometry.positions
        if len(self._positions) == 0:
            msg = "X has no numeric column, so its rows cannot be placed in a picture."
            raise ValueError(msg)
        self._pca = None
        if len(self._positions) <= 2:
            names = [
                f"column {i}" if table.names is None else table.names[i] for i in self._positions
            ]
            self.axis_names = [*map(str, names), ""][:2]
            return
        values = _host_floats(geometry)
        # PCA's own centring loses the digits of rows that lie far from the origin.
        scaler = StandardScaler(with_mean=not scipy.sparse.issparse(values), with_std=standardize)
        self._pca = make_pipeline(scaler, PCA(2, random_state=0)).fit(values)
        self.axis_names = ["first principal component", "second principal component"]

    def of_rows(self, table: Table) -> HostArray:
        """A point for each row that has no infinite value."""
        # Other rows of an object column may look numeric where the first ones did not.
        is_left_out = np.isin(np.arange(table.n_columns), self._positions, invert=True)
        return self._project(_host_floats(TableGeometry.of(table, is_left_out)))

    def of_centres(self, centres: HostArray) -> HostArray:
        """A point for each row of a matrix that is as wide as the table."""
        # A sparse class's centres have no value in the columns that it leaves empty.
        return self._project(np.nan_to_num(centres[:, self._positions].astype(np.float64)))

    def _project(self, values: Any) -> HostArray:
        if values.shape[0] == 0:
            return np.empty((0, 2))
        if self._pca is not None:
            return self._pca.transform(values)
        values = values.toarray() if scipy.sparse.issparse(values) else values
        return np.pad(values, ((0, 0), (0, 2 - values.shape[1])))


def _host_floats(geometry: TableGeometry) -> Any:
    values = geometry.in_input_units()
    return values if scipy.sparse.issparse(values) else to_host(values).astype(np.float64)
