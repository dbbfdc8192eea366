"""Parameters with their errors, intervals and tests, all read from one set of draws."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from robreg import options
from robreg.base.constraints import Constraints, read_constraints
from robreg.base.labels import Labelled, Matrix, Vector, labelled, spaced
from robreg.data.sample import Sample
from robreg.exceptions import DataError, SizeLimitError, listing
from robreg.inference.intervals import INTERVALS, Draws, ratio
from robreg.kernels.jit import Floats, Ints
from robreg.options import locate
from robreg.report import exporters

if TYPE_CHECKING:
    from statsmodels.stats.contrast import WaldTestResults

    from robreg.base.contrasts import ContrastResults

MOST_COVARIANCE_PARAMETERS = 10_000


class Estimates(ABC):
    """The statsmodels interface to a fit's parameters.

    The parameters form one or more equations with the same regressors. Everything but `params`
    runs the bootstrap on first use, once.
    """

    use_t = True

    _first_name = ""  # of a parameter that precedes the predictors' in each equation

    def __init__(self, sample: Sample, interval: str, robust: bool) -> None:
        self._design, self._labelled = sample.exog, sample.labelled
        self._interval, self._robust = interval, robust
        self._leading = int(bool(self._first_name) and sample.intercept)

    @property
    @abstractmethod
    def equation_names(self) -> list[str]:
        """The names of the equations: the responses, directions or components."""

    @property
    @abstractmethod
    def _estimate(self) -> Floats:
        """The parameters, (equations, regressors)."""

    @property
    @abstractmethod
    def _draws(self) -> Draws: ...

    @property
    def _regressors(self) -> list[str]:
        return [self._first_name] * self._leading + self._design.names

    @property
    def _all_regressors(self) -> list[str]:
        """The regressors, with those that are not estimable in their places."""
        return [self._first_name] * self._leading + list(map(str, self._design.all_labels.tolist()))

    @property
    def _terms(self) -> dict[str, list[int]]:
        terms, shift = self._design.terms, self._leading
        shifted = {name: [at + shift for at in columns] for name, columns in terms.items()}
        return {self._first_name: [0]} | shifted if shift else shifted

    @cached_property
    def _places(self) -> Ints:
        """The places in `params` of the estimable parameters, which alone have draws."""
        starts = len(self._all_regressors) * np.arange(len(self.equation_names))
        estimable = np.r_[: self._leading, self._leading + self._design.estimable]
        return np.add.outer(starts, estimable).ravel()

    @cached_property
    def _names(self) -> list[str]:
        names, equations = self._all_regressors, self.equation_names
        if len(equations) != 1:
            names = [f"{equation}_{name}" for equation in equations for name in names]
        seen: Counter[str] = Counter()
        unique = []
        for name in names:
            unique.append(f"{name}.{seen[name]}" if seen[name] else name)
            seen[name] += 1
        return unique

    @property
    def param_names(self) -> list[str]:
        """The names of `params`. With several equations each starts with its equation's."""
        return list(self._names)

    def _flat(self, values: Floats) -> Labelled:
        """Return values of the estimable parameters as `params` is, with NaN for the others."""
        values = spaced(values, self._places, len(self._names))
        return labelled(values, pd.Index(self._names)) if self._labelled else values

    @property
    def params(self) -> Vector:
        """The estimates, in one dimension: equation by equation, any intercept first.

        One that is not estimable, as other columns determine its own, is NaN.
        """
        return self._flat(self._estimate.ravel())

    @property
    def _errors(self) -> Floats:
        return self._draws.standard_errors() if self._estimate.size else np.empty(0)

    @property
    def _fixed(self) -> Ints:
        """The flat parameters that a normalisation fixes."""
        return np.empty(0, dtype=np.int64)

    def _unless_fixed(self, values: Floats) -> Floats:
        values = values.copy()
        values[self._fixed] = np.nan
        return values

    @property
    def bse(self) -> Vector:
        """The bootstrap standard errors of `params`."""
        return self._flat(self._unless_fixed(self._errors))

    @property
    def tvalues(self) -> Vector:
        """`params` over `bse`."""
        return self._flat(ratio(self._estimate.ravel(), self._errors))

    @property
    def pvalues(self) -> Vector:
        """Two-sided p-values for zero. One is below alpha when `conf_int` leaves out zero."""
        return self._flat(self._draws.pvalues(self._interval) if self._errors.size else np.empty(0))

    def conf_int(self, alpha: float = 0.05, *, interval: str | None = None) -> Matrix:
        """Return confidence intervals for `params`.

        Parameters
        ----------
        alpha : float
            One less the level.
        interval : {"normal", "percentile", "bca"}, optional
            Another kind of interval from the same draws. By default the kind that
            ``bootstrap(interval=...)`` set, with which `pvalues` agree.

        Returns
        -------
        DataFrame or ndarray, (parameters, 2)
        """
        alpha = options.fraction("alpha", alpha)
        interval = options.choice("interval", interval or self._interval, INTERVALS)
        if not self._estimate.size:
            return self._flat(np.empty((0, 2)))
        return self._flat(self._unless_fixed(self._draws.conf_int(alpha, interval)))

    def cov_params(self, r_matrix: Any = None, column: Any = None) -> Matrix:
        """Return the bootstrap covariance matrix of `params`.

        Parameters
        ----------
        r_matrix : array_like, (k, parameters), optional
            Gives the covariance of ``r_matrix @ params``. Names are taken as `column`.
        column : name, position, or list of either, optional
            The parameters wanted. By default all, of which there may be at most 10,000.

        Returns
        -------
        DataFrame or ndarray
        """
        if r_matrix is not None:
            if column is not None:
                raise ValueError("Give r_matrix or column, not both.")
            if np.ndim(r_matrix) and np.asarray(r_matrix).dtype.kind not in "UO":
                return self._constrained(np.asarray(r_matrix))[1].covariance()
            column = r_matrix
        size = len(self.param_names)
        positions = np.arange(size) if column is None else self._positions(column)
        if len(positions) > MOST_COVARIANCE_PARAMETERS:
            raise SizeLimitError(
                f"The covariance matrix of {len(positions):,} parameters would take "
                f"{8 * len(positions) ** 2 / 1e9:.1f} GB; the limit is "
                f"{MOST_COVARIANCE_PARAMETERS:,} parameters. Use bse, or cov_params(column=[...])."
            )
        known = np.flatnonzero(np.isin(positions, self._places))
        matrix = np.empty((0, 0))
        if len(known):
            matrix = self._draws.take(self._places.searchsorted(positions[known])).covariance()
        if len(known) < len(positions):
            matrix = spaced(spaced(matrix, known, len(positions)).T, known, len(positions))
        if not self._labelled:
            return matrix
        names = pd.Index(self.param_names)[positions]
        return pd.DataFrame(matrix, index=names, columns=names.copy(), copy=False)

    def _positions(self, column: Any) -> Ints:
        wanted = [column] if np.isscalar(column) else list(column)
        names = self.param_names
        places = {name: position for position, name in enumerate(names)}
        return np.array([locate("column", item, names, places) for item in wanted], dtype=np.int64)

    def _require_parameters(self) -> None:
        if not self._estimate.size:
            raise DataError("This fit has no parameters to test. Give n_components to get some.")

    def _constrained(self, given: Any) -> tuple[Constraints, Draws]:
        self._require_parameters()
        constraints = read_constraints(given, self.param_names, self._all_regressors)
        constraints = constraints.on_estimable(self._places, self.param_names)
        return constraints, self._draws.take(constraints.positions).within(constraints.matrix)

    def t_test(self, r_matrix: Any) -> ContrastResults:
        """Test linear constraints on `params`, one at a time.

        Parameters
        ----------
        r_matrix : str, list of str, dict, array or (array, values)
            As ``"x1 = x2, fat_x3 = 0.5"``, ``{"x1": 1}``, or a matrix R for ``R @ params = 0``.
            With several equations, a constraint in the regressors' plain names holds in each.

        Returns
        -------
        ContrastResults
        """
        from robreg.base.contrasts import TTest

        constraints, draws = self._constrained(r_matrix)
        return TTest(draws, constraints.values, constraints.names, self._interval)

    def nonlinear_test(
        self,
        function: Callable[[Any], Any],
        value: ArrayLike = 0.0,
        *,
        interval: str = "percentile",
    ) -> ContrastResults:
        """Estimate any function of `params`, with an interval and a test, from the stored draws.

        Parameters
        ----------
        function : callable
            From `params` to a number, several numbers, or a dict of named ones. A turning point
            is ``lambda b: -b["x"] / (2 * b["I(x ** 2)"])``.
        value : float or array_like
            What the function is under the null hypothesis.
        interval : {"percentile", "bca", "normal"}
            The default stays right for a ratio, whose standard error can be erratic.

        Returns
        -------
        ContrastResults
            As from `t_test`: see its ``effect``, ``conf_int()`` and ``pvalue``.
        """
        from robreg.base.contrasts import TTest

        def numbers(params: Floats) -> Floats:
            found = function(self._flat(params))
            found = list(found.values()) if isinstance(found, Mapping) else found
            return np.asarray(found, dtype=np.float64).ravel()

        def of_each(points: Floats) -> Floats:
            return np.array([numbers(point.ravel()) for point in points])[:, None]

        options.choice("interval", interval, INTERVALS)
        self._require_parameters()
        with np.errstate(all="ignore"):
            first = function(self.params)
            draws = self._draws.mapped(of_each)
        # Leaving out the draws beyond the function's domain would cut off one tail.
        if not (np.isfinite(draws.deviations).all() and np.isfinite(draws.influence).all()):
            raise ValueError(
                "The function is not finite at the estimate, or at some of its bootstrap draws. "
                "Use one that is defined for all values that the parameters may well have."
            )
        keys = first.keys() if hasattr(first, "keys") else (f"c{at}" for at in range(draws.width))
        null = np.broadcast_to(np.asarray(value, dtype=np.float64), draws.width)
        return TTest(draws, null, list(map(str, keys)), interval)

    def wald_test(self, r_matrix: Any, *, scalar: bool = True) -> ContrastResults:
        """Test linear constraints on `params` jointly, by an F statistic.

        Parameters
        ----------
        r_matrix : str, list of str, dict, array or (array, values)
            As for `t_test`.
        scalar : bool
            Taken as in statsmodels. The statistic is always a scalar.

        Returns
        -------
        ContrastResults
        """
        from robreg.base.contrasts import FTest

        constraints, draws = self._constrained(r_matrix)
        return FTest(draws, constraints.values, ", ".join(constraints.names))

    f_test = wald_test

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Sequence[tuple[str, Any]] = (),
        combine_terms: Sequence[str] = (),
        *,
        scalar: bool = True,
    ) -> WaldTestResults:
        """Test each term: that all its coefficients are zero, in all equations.

        Parameters
        ----------
        skip_single : bool
            Leave out the terms that have one column.
        extra_constraints : list of (name, constraints)
            Further rows, each as for `wald_test`.
        combine_terms : list of str
            Further rows, each for all the terms that contain this text.
        scalar : bool
            Taken as in statsmodels. The statistics are always scalars.

        Returns
        -------
        statsmodels.stats.contrast.WaldTestResults
        """
        from robreg.base.contrasts import terms_table

        equations, width = self._estimate.shape
        self._require_parameters()
        terms = self._terms
        tested = {name: at for name, at in terms.items() if len(at) > 1 or not skip_single}
        for text in combine_terms:
            tested[text] = [at for name, columns in terms.items() if text in name for at in columns]
            if not tested[text]:
                raise ValueError(
                    f"No term contains {text!r}. The terms are {listing(list(terms))}."
                )
        draws = self._draws
        squares = ratio(self._estimate.ravel(), self._errors) ** 2
        rows = {}
        for name, columns in tested.items():
            if equations == len(columns) == 1:
                rows[name] = (squares[columns[0]], int(self._errors[columns[0]] > 0))
            else:
                positions = np.add.outer(width * np.arange(equations), columns).ravel()
                rows[name] = draws.take(positions).wald()[:2]
        for name, given in extra_constraints:
            constraints, combined = self._constrained(given)
            rows[name] = combined.wald(constraints.values)[:2]
        return terms_table(rows, draws.df)

    def _coefficients(
        self, alpha: float, positions: Ints, names: Any, *, tested: bool = True
    ) -> pd.DataFrame:
        """Return the table of some flat parameters. A test of zero means nothing for some."""
        estimate = self._estimate.ravel()[positions]
        errors = self._errors[positions]
        draws = self._draws.take(positions)
        columns = {"coef" if tested else "estimate": estimate, "std err": errors}
        if tested:
            columns |= {"t": ratio(estimate, errors), "P>|t|": draws.pvalues(self._interval)}
        table = np.column_stack([*columns.values(), draws.conf_int(alpha, self._interval)])
        table[np.isin(positions, self._fixed), 1:] = np.nan
        return pd.DataFrame(table, names, [*columns, f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"])

    @property
    def default_model_infos(self) -> dict[str, Callable[[Any], str]]:
        """The rows that statsmodels' ``summary_col`` adds: it is told that R² is robust."""
        robust = hasattr(self, "rsquared") and self._robust
        return {"Kind of R-squared": lambda _: "robust"} if robust else {}


exporters.register(Estimates)
