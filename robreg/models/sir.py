"""Sliced inverse regression: Li's estimator and the τ-estimator."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from robreg import options
from robreg.data.basis import read_basis
from robreg.data.sample import Needs
from robreg.estimators.sir.classical import SIRFit, fit_sir
from robreg.estimators.sir.slicing import Response
from robreg.estimators.sir.tau_sir import fit_tau_sir
from robreg.exceptions import DataError
from robreg.inference.dimension import DimensionTest
from robreg.inference.plan import Memo, Plan
from robreg.inference.refits.sir import choose_sir, choose_tau_sir
from robreg.inference.resampling import Scheme
from robreg.models.base import SupervisedModel
from robreg.models.normalize import check_anchors, find_anchors
from robreg.models.sir_results import SIRResults
from robreg.results.base import naming_columns


class _InverseModel(SupervisedModel):
    _results = SIRResults

    def _fitted(
        self,
        fit_with: Callable[..., SIRFit],
        choose: Callable[..., tuple[SIRFit, DimensionTest]],
        own: dict[str, Any],
        plan: Plan,
        n_components: int | None,
        n_slices: int | None,
        basis: Any,
        normalize: Any,
    ) -> SIRResults:
        rows = self._rows
        n_components = options.optional_count("n_components", n_components, 0)
        n_slices = options.optional_count("n_slices", n_slices, 2)
        anchors = () if normalize is None else find_anchors(normalize, self.exog_names)
        classes = rows.classes
        if basis is not None and n_slices is not None:
            raise ValueError("Give n_slices or basis, not both: a basis stands in for the slices.")
        if classes is not None and n_slices not in (None, len(classes)):
            raise DataError(
                f"n_slices={n_slices} does not apply to a categorical response, whose "
                f"{len(classes)} classes are the slices. Leave it out."
            )
        matrix, function = (None, None) if basis is None else read_basis(basis, rows)
        response = Response(rows.y[:, 0], classes is not None, n_slices, matrix, n_components or 0)
        random = {"rng": plan.generator()} if own else {}
        with naming_columns(rows):
            if n_components is None:
                scheme = Scheme(rows.nobs, plan.groups)
                fit, choice = choose(rows.x, response, **own, **random, scheme=scheme)
            else:
                fit, choice = fit_with(rows.x, response, n_components, **own, **random), None
        check_anchors(fit.directions, fit.scale, anchors)
        settings = {"n_slices": n_slices, "basis": function, "normalize": anchors, **own}
        return SIRResults(self, fit, settings, plan, Memo(choice=choice, basis=matrix))


class SIR(_InverseModel):
    """Sliced inverse regression: the few linear indices of x on which y depends.

    It is not robust; `TauSIR` is.

    Parameters
    ----------
    endog : array_like, (n,)
        Numbers; or text, booleans or categories, which are taken as classes.
    exog : array_like, (n, p)
        Without a constant. Text and categorical columns of a DataFrame become dummies.
    missing : {"raise", "drop"}
        What to do with rows that have a missing value.
    """

    _needs = Needs("SIR", inverse=True)

    @options.spellchecked
    def fit(
        self,
        *,
        n_components: int | None = None,
        n_slices: int | None = None,
        basis: Any = None,
        normalize: Any = None,
        rng: options.Seed = None,
        cov_type: str = "bootstrap",
        cov_kwds: Mapping[str, Any] | None = None,
    ) -> SIRResults:
        """Fit the model.

        Parameters
        ----------
        n_components : int, optional
            The number of directions, K. By default, chosen by Li's test.
        n_slices : int, optional
            By default 10, or fewer for a small sample. Equal responses share a slice.
        basis : array_like, (n, r), or callable, optional
            Functions of y in place of slices, or a function that computes them from y.
        normalize : str or list of str, optional
            A predictor whose coefficient is fixed at 1 in every direction; or K predictors,
            whose coefficients are fixed at the identity matrix.
        rng : int or Generator, optional
            For the bootstrap. By default, a fixed seed.
        cov_type : {"bootstrap", "cluster"}
        cov_kwds : dict, optional
            ``{"groups": labels or a column's name}``, with ``cov_type="cluster"``.
        """
        plan = self._plan(rng, cov_type, cov_kwds)
        return self._fitted(fit_sir, choose_sir, {}, plan, n_components, n_slices, basis, normalize)


class TauSIR(_InverseModel):
    """Sliced inverse regression by the τ-estimator, which outliers cannot mislead.

    Parameters
    ----------
    endog : array_like, (n,)
        Numbers; or text, booleans or categories, which are taken as classes.
    exog : array_like, (n, p)
        Without a constant. Text and categorical columns of a DataFrame become dummies.
    missing : {"raise", "drop"}
        What to do with rows that have a missing value.
    """

    _needs = Needs("TauSIR", inverse=True)

    @options.spellchecked
    def fit(
        self,
        *,
        n_components: int | None = None,
        n_slices: int | None = None,
        basis: Any = None,
        normalize: Any = None,
        efficiency: float = 0.95,
        breakdown: float = 0.5,
        screen: bool = True,
        rng: options.Seed = None,
        cov_type: str = "bootstrap",
        cov_kwds: Mapping[str, Any] | None = None,
    ) -> SIRResults:
        """Fit the model.

        Parameters
        ----------
        n_components : int, optional
            The number of directions, K. By default, chosen by a robust χ² test.
        n_slices, basis, normalize
            As in `SIR.fit`.
        efficiency : float
            At normal predictors, relative to SIR; below 1.
        breakdown : float
            The share of outliers that the scale can stand; at most 0.5.
        screen : bool
            Set aside rows that are far out in x before slicing, so that they cannot fill a
            slice. False gives the published estimator.
        rng : int or Generator, optional
            By default, a fixed seed.
        cov_type : {"bootstrap", "cluster"}
        cov_kwds : dict, optional
            ``{"groups": labels or a column's name}``, with ``cov_type="cluster"``.
        """
        own = options.tuning(efficiency, breakdown) | {"screen": options.flag("screen", screen)}
        plan = self._plan(rng, cov_type, cov_kwds)
        results = self._fitted(
            fit_tau_sir, choose_tau_sir, own, plan, n_components, n_slices, basis, normalize
        )
        return results._announced()
