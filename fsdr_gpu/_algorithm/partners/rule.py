"""The partner test, and what a search for partners returns.

With rows centred on their cluster, dist(x, y) < dist(x, c) reads x . y > |y|^2 / 2, so one matrix
product tests many anchors x against many candidates y.
"""

from dataclasses import dataclass

from fsdr_gpu._backend.devices import Array, namespace

# A row exactly as far away as the centre is no partner; rounding must not decide.
ROUNDING_ULPS = 64


def least_products(squared_norms: Array) -> Array:
    """For each candidate, the product that an anchor must exceed."""
    rounding = ROUNDING_ULPS * float(namespace(squared_norms).finfo(squared_norms.dtype).eps)
    return squared_norms * ((1 + rounding) / 2)


@dataclass
class Partners:
    """Anchor i has the partners `pool[start[i] : start[i] + count[i]]`, as rows of the class."""

    pool: Array  # starts with the kept rows, where an anchor without partners finds itself
    start: Array
    count: Array
    capacity: float  # how many draws they serve; inf if they are all the valid ones
