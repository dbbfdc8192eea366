"""Sliced inverse regression: Li's estimator and the τ-estimator."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from robreg import options
from robreg.base.model import SupervisedModel
from robreg.data.base_variables import base_variables
from robreg.data.basis import read_basis
from robreg.data.sample import Needs
from robreg.exceptions import DataError
from robreg.inference.dimension import DimensionTest
from robreg.inference.plan import Memo, Plan
from robreg.inference.resampling import Scheme
from robreg.kernels.jit import Floats
from robreg.options import Options
from robreg.sir import influence as inference
from robreg.sir.classical import SIRFit, classical_moments, solve_inverse
from robreg.sir.default import ForwardPath, fit_classes
from robreg.sir.normalize import check_anchors, find_anchors
from robreg.sir.published import fit_published_sir
from robreg.sir.results import SIRResults
from robreg.sir.slicing import Response

Chosen = tuple[SIRFit, DimensionTest | None]


def _by_slices(
    fit_with: Callable[[int], SIRFit], x: Floats, response: Response, k: int | None, scheme: Scheme
) -> Chosen:
    """Fit with `k` directions or, if that is None, as many as the χ² test on the slices finds."""
    test = None
    if k is None:
        test = inference.test_directions(fit_with(0), x, response, scheme=scheme)
        k = test.n_components
    return fit_with(k), test


def _fit_inverse(x: Floats, response: Response, options: Options, scheme: Scheme) -> Chosen:
    k, tuning = options.n_components, (options.efficiency, options.breakdown)
    if options.screen is None:
        fit_with = partial(solve_inverse, classical_moments(x, response))
        return _by_slices(fit_with, x, response, k, scheme)
    if not options.screen:
        if k is None:
            return inference.choose_published(x, response, *tuning, scheme)
        return fit_published_sir(x, response, k, *tuning), None
    if response.grouped:
        return _by_slices(fit_classes(x, response, options.breakdown), x, response, k, scheme)
    path, test = ForwardPath(x, response, *tuning), None
    if k is None:
        test = inference.forward_test(path, inference.ALPHA, scheme)
        k = test.n_components
    return path.fit(k, refine=bool(options.refine)), test


class _InverseModel(SupervisedModel):
    _results = SIRResults

    def _estimator(self, options: Options, plan: Plan, memo: Memo) -> SIRFit:
        rows = self._rows
        response = Response(
            rows.y[:, 0],
            rows.classes is not None,
            options.n_slices,
            memo.basis,
            options.n_components or 0,
            rows.sample_weight,
            base_variables(rows.exog, rows.x) if options.screen else None,
            memo.keep,
        )
        fit, memo.choice = _fit_inverse(rows.x, response, options, plan.scheme(rows.nobs))
        check_anchors(fit.directions, fit.scale, options.normalize)
        return fit

    def _options(
        self, n_components: int | None, n_slices: int | None, basis: Any, normalize: Any
    ) -> tuple[Options, Floats | None]:
        """Return the checked options that both models have, and any basis of the rows, (n, r)."""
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
        checked = Options(
            n_components=n_components, n_slices=n_slices, basis=function, normalize=anchors
        )
        return checked, matrix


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
    sample_weight : array_like, (n,), optional
        Sampling weights.

    References
    ----------
    Li, K. C. (1991). Sliced inverse regression for dimension reduction. Journal of the American
    Statistical Association, 86, 316-327.

    Examples
    --------
    >>> import robreg as rr
    >>> sample = rr.datasets.make_index_model(n=200, p=3)
    >>> results = rr.SIR.from_formula("y ~ x1 + x2 + x3", sample.data).fit()
    >>> results.n_components
    1
    """

    _needs = Needs("SIR", inverse=True, drops_collinear=True)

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
        cov_type : {"bootstrap", "cluster", "HAC"}
        cov_kwds : dict, optional
            ``{"groups": labels or a column's name}`` for "cluster"; ``{"maxlags": L}`` for "HAC".

        Returns
        -------
        SIRResults
        """
        checked, matrix = self._options(n_components, n_slices, basis, normalize)
        return self._fitted(checked, self._plan(rng, cov_type, cov_kwds), basis=matrix)


class TauSIR(_InverseModel):
    """The few linear indices of x on which y depends, estimated so that outliers cannot mislead.

    Parameters
    ----------
    endog : array_like, (n,)
        Numbers; or text, booleans or categories, which are taken as classes.
    exog : array_like, (n, p)
        Without a constant. Text and categorical columns of a DataFrame become dummies.
    missing : {"raise", "drop"}
        What to do with rows that have a missing value.
    sample_weight : array_like, (n,), optional
        Sampling weights.

    Notes
    -----
    The default is robreg's own procedure. ``fit(screen=False)`` gives the published estimator.

    References
    ----------
    Li, K. C. (1991). Sliced inverse regression for dimension reduction. Journal of the American
    Statistical Association, 86, 316-327.

    Yohai, V. J. and Szretter Noste, M. E. (n.d.). A robust proposal for sliced inverse regression.
    Abstract.

    Examples
    --------
    >>> import robreg as rr
    >>> sample = rr.datasets.make_index_model(n=200, p=3, contamination=0.1)
    >>> results = rr.TauSIR.from_formula("y ~ x1 + x2 + x3", sample.data).fit()
    >>> results.n_components
    1
    >>> bool(results.outliers[sample.outliers].all())  # the planted outliers are found
    True
    """

    _needs = Needs("TauSIR", inverse=True, drops_collinear=True)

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
        refine: bool = True,
        keep: Any = None,
        rng: options.Seed = None,
        cov_type: str = "bootstrap",
        cov_kwds: Mapping[str, Any] | None = None,
    ) -> SIRResults:
        """Fit the model.

        Parameters
        ----------
        n_components : int, optional
            The number of directions, K. By default, chosen by ``test_dimension()``.
        n_slices, basis, normalize
            As in `SIR.fit`. The forward step needs no slices, so by default they serve only the
            eigenvalues, the order of the directions and the tests that rest on slicing.
        efficiency : float
            At the normal, relative to the same fit with no protection; below 1.
        breakdown : float
            The share of outliers that the scale can stand; at most 0.5.
        screen : bool
            Choose the rows by how well their response is fitted. False gives the published
            τ-estimator, with no forward step.
        refine : bool
            End with the forward step, which fits the directions and the link together. False
            gives SIR on the same rows. Classes have no forward step.
        keep : array_like, optional
            A mask, or labels, of rows that you know to be sound. They get weight 1.
        rng : int or Generator, optional
            For the bootstrap. By default, a fixed seed.
        cov_type : {"bootstrap", "cluster", "HAC"}
        cov_kwds : dict, optional
            ``{"groups": labels or a column's name}`` for "cluster"; ``{"maxlags": L}`` for "HAC".

        Returns
        -------
        SIRResults
        """
        checked, matrix = self._options(n_components, n_slices, basis, normalize)
        checked = replace(
            checked,
            screen=options.flag("screen", screen),
            refine=options.flag("refine", refine),
            **options.tuning(efficiency, breakdown),
        )
        if keep is not None and not screen:
            raise ValueError("The published estimator has no keep=. Leave out screen=False.")
        return self._fitted(checked, self._plan(rng, cov_type, cov_kwds), keep, matrix)
