"""The average derivatives of an index model's link."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from robreg import options
from robreg.inference.intervals import Draws
from robreg.kernels.jit import Floats
from robreg.results.hypotheses import Printed
from robreg.results.labels import Vector
from robreg.results.supervised import Derived, SupervisedResults

if TYPE_CHECKING:
    from robreg.report.tables import Summary


class MarginalEffects(Derived[Any], Printed):
    """Average derivatives, with `conf_int`, `pvalues` and tests as for any coefficients."""

    def __init__(self, results: SupervisedResults[Any], draws: Draws) -> None:
        super().__init__(results)
        self._own_draws = draws

    @property
    def equation_names(self) -> list[str]:
        """The name of the response, in a list."""
        return self._results._sample.endog.names

    @property
    def _estimate(self) -> Floats:
        return self._own_draws.coordinates

    @property
    def _draws(self) -> Draws:
        return self._own_draws

    @property
    def margeff(self) -> Vector:
        """The average derivatives, (p,)."""
        return self.params

    @property
    def margeff_se(self) -> Vector:
        """Their standard errors, (p,)."""
        return self.bse

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the derivatives with their errors, tests and intervals."""
        table = self._coefficients(options.fraction("alpha", alpha)).set_axis(self._regressors)
        return table.rename(columns={"coef": "dy/dx"})

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return `summary_frame` to print or export."""
        from robreg.report.tables import Summary, Table

        facts = [("Dep. Variable", self.equation_names[0]), ("Estimator", self._results.estimator)]
        notes = [f"Standard errors: {self._draws.scheme}."]
        return Summary("Average marginal effects", facts, [Table(self.summary_frame(alpha))], notes)
