"""Sliced inverse regression: Li's estimator and the τ-estimator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from robreg import options
from robreg.base.model import SupervisedModel
from robreg.data.sample import Needs
from robreg.exceptions import DataError
from robreg.inference.plan import Memo, Plan
from robreg.inference.rank import ALPHA
from robreg.kernels.jit import Floats
from robreg.options import Options
from robreg.sir.basis import read_basis
from robreg.sir.classical import InverseRegression, Response, SIRFit
from robreg.sir.default import ForwardPath, fit_classes
from robreg.sir.inference import test_directions
from robreg.sir.published import fit_published_sir
from robreg.sir.results import SIRResults, response_of


class _InverseModel(SupervisedModel):
    _results = SIRResults

    def _estimator(self, options: Options, plan: Plan, memo: Memo) -> SIRFit:
        x = self._rows.x
        response = response_of(self._rows, options, memo)
        k, tuning = options.n_components, (options.efficiency, options.breakdown)
        scheme = plan.scheme(len(x))
        if options.screen is False:
            fit, memo.choice = fit_published_sir(x, response, k, *tuning, scheme)
        elif options.screen and not response.grouped:
            path = ForwardPath(x, response, *tuning)
            if k is None:
                memo.choice = path.test(ALPHA, scheme)
                k = memo.choice.n_components
            fit = path.fit(k, refine=bool(options.refine))
        else:
            if options.screen:
                fit_with = fit_classes(x, response, options.breakdown)
            else:
                fit_with = InverseRegression(x, response).fit
            if k is None:
                memo.choice = test_directions(fit_with(0), x, response, "asymptotic", ALPHA, scheme)
                k = memo.choice.n_components
            fit = fit_with(k)
        if options.normalize and fit.n_components:
            _check_anchors(fit.directions * fit.scale[:, None], options.normalize)
        return fit

    def _options(
        self, n_components: int | None, n_slices: int | None, basis: Any, normalize: Any
    ) -> tuple[Options, Floats | None]:
        """Return the checked options that both models have, and any basis of the rows, (n, r)."""
        rows = self._rows
        n_components = options.optional_count("n_components", n_components, 0)
        n_slices = options.optional_count("n_slices", n_slices, 2)
        anchors = () if normalize is None else _find_anchors(normalize, self.exog_names)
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
        efficiency: float | None = None,
        breakdown: float = 0.5,
        screen: bool = True,
        refine: bool | None = None,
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
        efficiency : float, optional
            At the normal, relative to the same fit with no protection; below 1, and by default
            0.95. The default fit of classes has none.
        breakdown : float
            The share of outliers that the scale can stand; at most 0.5.
        screen : bool
            Choose the rows by how well their response is fitted. False gives the published
            τ-estimator, with no forward step.
        refine : bool, optional
            End with the forward step, which fits the directions and the link together, as the
            default does. False gives SIR on the same rows. Classes have no forward step.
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
            refine=refine is None or options.flag("refine", refine),
            **options.tuning(checked.efficiency if efficiency is None else efficiency, breakdown),
        )
        if not screen:
            why = "Only the default fit uses it. Leave out screen=False."
            options.refuse(why, keep=keep, refine=refine or None)
        elif Response(self._rows.y[:, 0], self._rows.classes is not None).grouped:
            why = "Classes, and a response with two values, have no forward step."
            options.refuse(why, efficiency=efficiency, refine=refine or None)
        return self._fitted(checked, self._plan(rng, cov_type, cov_kwds), keep, matrix)


def _find_anchors(normalize: Any, names: Sequence[str]) -> tuple[int, ...]:
    """Return the positions of the predictors that ``normalize`` names."""
    if isinstance(normalize, bool):
        raise ValueError(f"normalize must name a predictor, or be None; got {normalize}.")
    wanted = [normalize] if np.isscalar(normalize) else list(normalize)
    anchors = tuple(options.locate("normalize", name, names) for name in wanted)
    if len(set(anchors)) < len(anchors):
        raise ValueError(f"normalize names a predictor twice: {normalize!r}.")
    return anchors


def _check_anchors(standardised: Floats, anchors: Sequence[int]) -> None:
    """Raise unless directions, (p, K), in standardised predictors can be normalised so."""
    k = standardised.shape[1]
    if len(anchors) not in (1, k):
        raise DataError(
            f"normalize names {len(anchors)} predictors, and K is {k}. Name one, or one for "
            "each direction with n_components to match."
        )
    block = standardised[list(anchors)] / np.abs(standardised).max(axis=0)
    least = np.abs(block).min() if len(anchors) == 1 else np.linalg.svd(block)[1].min()
    if not least > 1e-10:
        raise DataError("normalize names a predictor whose coefficient is 0. Name another.")
