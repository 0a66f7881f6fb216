"""Fitted attributes that imbalanced-learn documents, worked out from the last fit when read."""

from typing import Any

from sklearn.base import clone

from fsdr_gpu._features.space import is_estimator


def search_attribute(parameter: str) -> Any:
    """A property such as `nn_k_`, for a parameter that the sampler lists in `_reported`."""

    def describe(sampler: Any) -> Any:
        """An estimator that describes the search. It is not fitted, since it would then hold X."""
        from sklearn.neighbors import NearestNeighbors

        neighbors = sampler._last_fit().parameters[parameter]
        if is_estimator(neighbors):
            return clone(neighbors, safe=False)
        return NearestNeighbors(n_neighbors=int(neighbors) + 1)

    return property(describe)
