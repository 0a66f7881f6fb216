"""SMOTE-NC."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone

from fsdr_gpu._fitting.dataset import RareClass
from fsdr_gpu._fitting.parameters import Encoder
from fsdr_gpu._fitting.row_maker import ClassFit
from fsdr_gpu._fitting.state import FitState
from fsdr_gpu._neighbors.metric import median_spread
from fsdr_gpu._samplers.base import ABSENT
from fsdr_gpu._samplers.smote import BaseSMOTE
from fsdr_gpu._tables.table import Table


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

    sampling_strategy: Any = "auto"
    categorical_features: Any = field(kw_only=False)
    categorical_encoder: Encoder = None

    @property
    def categorical_encoder_(self) -> Any:
        """A copy of `categorical_encoder`, or imbalanced-learn's default. It is not fitted."""
        from sklearn.preprocessing import OneHotEncoder

        encoder = self._last_fit().parameters["categorical_encoder"]
        return OneHotEncoder(handle_unknown="ignore") if encoder is None else clone(encoder)

    def _plain_attributes(self, table: Table, state: FitState) -> dict[str, Any]:
        own = {
            "n_features_": table.n_columns,
            "median_std_": {label: spread for label, (_, spread) in state.learned.items()},
            "categorical_features_": ABSENT,
            "continuous_features_": ABSENT,
        }
        if state.learned:
            is_coded, _ = next(iter(state.learned.values()))
            own["categorical_features_"] = np.flatnonzero(is_coded)
            own["continuous_features_"] = np.flatnonzero(~is_coded)
        return super()._plain_attributes(table, state) | own

    def _learn(self, rare: RareClass) -> ClassFit:
        is_coded, named = rare.is_coded, self.categorical_features
        if is_coded.all():
            msg = "SMOTENC needs a numeric column, but all are categorical. Use SMOTEN."
            raise ValueError(msg)
        if not is_coded.any() and (named is None or isinstance(named, str)):
            msg = (
                f"categorical_features={named!r} finds no categorical column, since all of X is "
                "numeric. Name the columns that hold category codes, or use SMOTE."
            )
            raise ValueError(msg)
        fit = super()._learn(rare)
        fit.learned = is_coded, median_spread(rare.geometry.filled())
        return fit
