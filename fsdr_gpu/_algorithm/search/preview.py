"""A first look at the rows of a search. On a GPU it costs one wait."""

import math
from dataclasses import dataclass

import numpy as np

from fsdr_gpu._algorithm.search.points import SearchPoints
from fsdr_gpu._backend.devices import HostArray, move, namespace
from fsdr_gpu._backend.random import Seed
from fsdr_gpu._backend.transfers import fetch

# Scaled cells stay below 2 to this power, so that float32 holds any sum of their squares.
SCALED_EXPONENT = 40
MAX_FLOAT32_EXPONENT = 120


@dataclass(frozen=True)
class Preview:
    """What a search needs to know before it starts."""

    sample: SearchPoints  # on the host
    centre: HostArray  # a typical value of each dense column, and one that it holds
    scale: float  # a power of two, so multiplying by it rounds nothing

    @classmethod
    def of(cls, points: SearchPoints) -> "Preview":
        """Look at the largest value, and at about twice the square root of the number of rows.

        So large a sample holds a repeated row if the pairs of equal rows outnumber the rows. Fewer
        cost the search little. Neither the sample nor its seed has a bearing on any result.
        """
        xp, n_rows = namespace(points.dense), points.n_rows
        chosen = Seed(0).generator().choice(n_rows, min(2 * math.isqrt(n_rows), n_rows), False)
        sample = points.take(move(chosen, points.dense))
        largest = points.penalty
        if points.sparse is not None:
            largest = max(largest, np.abs(points.sparse.data).max())
        extremes = (xp.min, xp.max) if points.dense.shape[1] else ()
        ends = [extreme(points.dense, keepdims=True) for extreme in extremes]
        coded = [] if sample.codes is None else [sample.codes]
        dense, *fetched = fetch(sample.dense, *ends, *coded)
        codes = fetched.pop() if coded else None
        largest = max([largest, *(abs(end.item()) for end in fetched)])
        return cls(
            sample=SearchPoints(dense, sample.sparse, codes, points.penalty),
            centre=np.sort(dense, axis=0)[len(dense) // 2],
            scale=2.0 ** min(SCALED_EXPONENT - math.frexp(largest)[1], MAX_FLOAT32_EXPONENT),
        )
