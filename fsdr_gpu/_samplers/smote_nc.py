"""SMOTE-NC."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone

from fsdr_gpu._backend.devices import HostArray, active_device
from fsdr_gpu._core.parameters import Encoder
from fsdr_gpu._core.rare_class import ClassFit, RareClass
from fsdr_gpu._features.space import median_spread
from fsdr_gpu._samplers.smote import BaseSMOTE


@dataclass(kw_only=True, repr=False, eq=False)
class SMOTENC(BaseSMOTE):
    """`SMOTE` for a table of numbers and categories, with imbalanced-learn's signature.

    In the search for neighbours, each category that differs counts as much as the median standard
    deviation of the class's numeric columns. A new row has its anchor's categories, which keeps
    their shares and their combinations.

    The parameters not listed here are as for `FSDRSMOTE`.

    Parameters
    ----------
    categorical_features : "auto", names, positions or mask
        Numeric columns that hold category codes. Columns of other dtypes are categorical anyway,
        and "auto" means only those.
    categorical_encoder : estimator, default=None
        Has no effect: categories are compared without being encoded.
    k_neighbors : int or estimator, default=5
        As for `SMOTE`.

    Examples
    --------
    >>> import pandas as pd
    >>> from fsdr_gpu import SMOTENC
    >>> X = pd.DataFrame({"age": range(20, 60), "plan": ["basic", "plus"] * 20})
    >>> sampler = SMOTENC("auto", random_state=0)
    >>> X_res, y_res = sampler.fit_resample(X, X["age"] < 30)
    >>> X_res.shape, sampler.categorical_features_.tolist()
    ((60, 2), [1])
    """

    _reported = ("k_neighbors", "categorical_encoder")

    sampling_strategy: Any = "auto"
    categorical_features: Any = field(kw_only=False)
    categorical_encoder: Encoder = None

    @property
    def categorical_encoder_(self) -> Any:
        """A copy of `categorical_encoder`, or imbalanced-learn's default. It is not fitted."""
        from sklearn.preprocessing import OneHotEncoder

        encoder = self._last_fit().parameters["categorical_encoder"]
        return OneHotEncoder(handle_unknown="ignore") if encoder is None else clone(encoder)

    @property
    def categorical_features_(self) -> HostArray:
        """The positions of the categorical columns."""
        return np.flatnonzero(self._last_fit().learned("categorical_features_"))

    @property
    def continuous_features_(self) -> HostArray:
        """The positions of the other columns."""
        return np.flatnonzero(~self._last_fit().learned("categorical_features_"))

    @property
    def n_features_(self) -> int:
        """The same as `n_features_in_`."""
        return self.n_features_in_

    @property
    def median_std_(self) -> dict[Hashable, float]:
        """For each class, the median standard deviation of its numeric columns that vary."""
        spreads = {}
        for label, maker in self._last_fit().makers.items():
            with active_device(maker.rare.table.work_device):
                spreads[label] = median_spread(maker.rare.geometry.filled())
        return spreads

    def _learn_class(self, rare: RareClass) -> ClassFit:
        is_category, named = rare.category_mask(), self.categorical_features
        if is_category.all():
            msg = "SMOTENC needs a numeric column, but all are categorical. Use SMOTEN."
            raise ValueError(msg)
        if not is_category.any() and (named is None or isinstance(named, str)):
            msg = (
                f"categorical_features={named!r} finds no categorical column, since all of X is "
                "numeric. Name the columns that hold category codes, or use SMOTE."
            )
            raise ValueError(msg)
        fit = super()._learn_class(rare)
        fit.learned = {"categorical_features_": is_category}
        return fit
