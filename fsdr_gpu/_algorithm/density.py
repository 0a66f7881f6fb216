"""The rows that DBSCAN calls noise, found without its clusters and in linear memory."""

import math

import numpy as np

from fsdr_gpu._algorithm.neighbors import nearest_neighbors
from fsdr_gpu._algorithm.search.points import SearchPoints
from fsdr_gpu._backend.devices import Array, HostArray, arange, namespace, to_host
from fsdr_gpu._backend.indexing import take

# The radius is read off the distances of about this many rows.
RADIUS_SAMPLE = 2000


def dbscan_noise(rows: Array) -> Array:
    """Flag DBSCAN's noise among two or more rows, with `min_samples` of ln(rows).

    `eps` is the knee of the rows' sorted distances to that many neighbours.
    """
    points = SearchPoints.of(rows)
    xp, n_rows = namespace(points.dense), points.n_rows
    min_samples, every_row = max(round(math.log(n_rows)), 2), arange(n_rows, points.dense)
    neighbors = nearest_neighbors(rows, every_row, min_samples - 1)  # a row is its own sample too
    distances = points.distances(every_row, neighbors)
    reaches = np.sqrt(to_host(distances[:: max(n_rows // RADIUS_SAMPLE, 1), -1]))
    is_within = distances <= knee_radius(reaches) ** 2
    is_core = is_within[:, -1]
    # Any other row has so few rows within `eps` that all of them are among its neighbours.
    return ~(is_core | xp.any(is_within & take(is_core, neighbors), axis=1))


def knee_radius(reaches: HostArray) -> float:
    """Just above the point where the sorted `reaches` lie farthest below the line between the ends.

    Searching their upper half keeps a curve that has no knee from making most rows noise.
    """
    reaches, middle = np.sort(reaches), len(reaches) // 2
    sag = np.linspace(reaches[0], reaches[-1], len(reaches)) - reaches
    return float(reaches[middle + np.argmax(sag[middle:])]) * (1 + 1e-4)
