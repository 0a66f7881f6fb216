"""Random oversampling."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from fsdr_gpu._array.devices import as_scalar
from fsdr_gpu._fitting.dataset import RareClass
from fsdr_gpu._fitting.parameters import FACTOR, NONE, Constraint
from fsdr_gpu._fitting.row_maker import ClassFit, RowMaker
from fsdr_gpu._fitting.state import FitState
from fsdr_gpu._rows.plans import CopyPlanner, JitterPlanner
from fsdr_gpu._samplers.base import Sampler
from fsdr_gpu._samplers.neighborhoods import NeighborFit
from fsdr_gpu._tables.table import Table

FACTORS = Constraint(
    lambda value: (
        isinstance(value, Mapping)
        and all(FACTOR.allows(as_scalar(factor)) for factor in value.values())
    ),
    "a dict of such numbers",
)


@dataclass(kw_only=True, repr=False, eq=False)
class RandomOverSampler(Sampler):
    """Add copies of random rows of the class.

    Without `shrinkage` it looks at no value, so any table will do.

    The parameters not listed here are as for `FSDRSMOTE`.

    Parameters
    ----------
    shrinkage : float or dict, default=None
        Jitter the copies, with one factor or one for each label. A column's jitter has the standard
        deviation of the column in its class, times this, times Silverman's bandwidth. It follows
        the difference of two random rows, so columns keep their correlations. Values can leave the
        class's range.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from fsdr_gpu import RandomOverSampler
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> X_res, y_res = RandomOverSampler(random_state=0).fit_resample(X, y)
    >>> X_res.shape
    (714, 30)
    """

    shrinkage: Annotated[Any, NONE | FACTOR | FACTORS] = None

    def _plain_attributes(self, table: Table, state: FitState) -> dict[str, Any]:
        factors = self.shrinkage
        if isinstance(factors, Mapping):
            factors = dict(factors)
        elif factors is not None:
            factors = dict.fromkeys(state.counts, factors)
        return super()._plain_attributes(table, state) | {"shrinkage_": factors}

    def _fit_classes(self, classes: Sequence[RareClass], dataset: Any = None) -> list[RowMaker]:
        for rare in classes:
            rare.is_only_copied = self._factor(rare.label) == 0
        return super()._fit_classes(classes, dataset)

    def _learn(self, rare: RareClass) -> ClassFit:
        rows, factor, d = rare.every_row(), self._factor(rare.label), rare.table.n_columns
        if factor == 0 or rare.table.n_rows == 1:
            return NeighborFit(CopyPlanner(rows), rows)
        bandwidth = factor * (4 / ((d + 2) * rare.n_table_rows)) ** (1 / (d + 4))
        return NeighborFit(JitterPlanner.of(rows, bandwidth), rows, extrapolates=True)

    def _factor(self, label: Hashable) -> float:
        if not isinstance(self.shrinkage, Mapping):
            return 0.0 if self.shrinkage is None else float(self.shrinkage)
        factors = {as_scalar(key): factor for key, factor in self.shrinkage.items()}
        if label not in factors:
            msg = f"shrinkage has no factor for class {label!r}, which gets new rows. Add one."
            raise ValueError(msg)
        return float(factors[label])
