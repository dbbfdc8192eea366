"""Partial least squares: SIMPLS and its robust twin."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from robreg import options
from robreg.base.model import SupervisedModel, naming_columns
from robreg.core.columns import require_components
from robreg.data.sample import Needs, Sample
from robreg.exceptions import DataError
from robreg.inference.dimension import DimensionTest
from robreg.inference.parallel import blas_threads_for
from robreg.inference.plan import Memo, Plan
from robreg.kernels.jit import Flags
from robreg.options import Options
from robreg.pls import cross_validation
from robreg.pls.class_results import PLSClassResults
from robreg.pls.classes import dummies
from robreg.pls.published import fit_published
from robreg.pls.results import FOLD_STREAM, PLSResults, fold_groups
from robreg.pls.rsimpls import fit_selected, select_rows
from robreg.pls.separate import SeparateFits
from robreg.pls.separate_results import SeparatePLSResults
from robreg.pls.simpls import PLSFit, fit_simpls
from robreg.robust.cells import fit_cleaner

_MOST_RESPONSES_OF_ONE_PREDICTOR = 10


def _shared_options(
    n_components: Any, max_components: Any, rule: Any, groups: Any, scale: Any
) -> Options:
    """Return the checked options that SIMPLS and RSIMPLS share."""
    return Options(
        n_components=options.optional_count("n_components", n_components),
        max_components=options.optional_count("max_components", max_components),
        rule=options.choice("rule", rule, list(cross_validation.RULES)),
        grouped=groups is not None,
        scale=options.flag("scale", scale),
    )


class _PLSModel(SupervisedModel):
    def _results(self, model: SupervisedModel, *state: Any) -> Any:  # type: ignore[override]
        if self._sample.classes is not None:
            return PLSClassResults(model, *state)
        return (SeparatePLSResults if self._sample.endog.keeps_gaps else PLSResults)(model, *state)

    def _grouped(self, plan: Plan, groups: Any) -> Plan:
        if groups is None:
            return plan
        if plan.clustered or plan.block_length is not None:
            raise ValueError("Give groups or cov_kwds, not both: each says which rows go together.")
        return plan.regrouped(self._rows.cluster_ways(groups))

    def _estimator(self, options: Options, plan: Plan, memo: Memo) -> PLSFit:
        rows = self._rows
        _require_response_first(rows)
        with blas_threads_for(rows.x.size):
            cleaner, x = fit_cleaner(rows.x, replaces=options.despike, fills=rows.exog.keeps_gaps)
            rows = rows if x is rows.x else replace(rows, x=x)
            method = _fit_each if rows.endog.keeps_gaps else _fit_and_choice
            method = method if rows.classes is None else _fit_classes
            fit, memo.choice = method(rows, options, plan, memo.keep)
        memo.dimension = memo.choice
        return fit if cleaner is None else replace(fit, cleaner=cleaner)


def _require_response_first(rows: Sample) -> None:
    (n, p), q = rows.x.shape, rows.y.shape[1]
    if q > max(n, p) or (p == 1 and q > _MOST_RESPONSES_OF_ONE_PREDICTOR):
        raise DataError(
            f"There are {q} responses and only {p} predictor{'s' * (p > 1)}. The response comes "
            "first, as in statsmodels: (y, X), and not scikit-learn's (X, y)."
        )


def _folding(plan: Plan) -> np.random.Generator:
    """Return the generator of the folds that choose K. It is fixed, so that no seed changes K."""
    return replace(plan, seed=options.DEFAULT_SEED).generator(FOLD_STREAM)


def _fit_classes(
    rows: Sample, options: Options, plan: Plan, keep: Flags | None
) -> tuple[PLSFit, DimensionTest | None]:
    if options.refine is False:
        raise ValueError("The published RSIMPLS takes no labels. Leave out refine=False.")
    fit, choice = _fit_and_choice(replace(rows, y=dummies(rows.y)), options, plan, keep)
    own = rows.sample_weight, fold_groups(plan, rows.nobs), _folding(plan)
    return cross_validation.classifier_of(fit, rows.x, rows.y, *own), choice


def _fit_each(rows: Sample, options: Options, plan: Plan, keep: Flags | None) -> tuple[Any, None]:
    """Fit each response to the rows that have it."""
    found = []
    for j, present in enumerate(~np.isnan(rows.y.T)):
        own, own_keep = rows.with_response(j).only(present), None if keep is None else keep[present]
        try:
            with naming_columns(own):
                found.append(
                    (*_fit_and_choice(own, options, plan.only(present), own_keep), own.nobs)
                )
        except DataError as error:
            where = f"In the {own.nobs} rows that have {own.endog.names[0]!r}"
            raise DataError(f"{where}: {error}") from None
    fits, choices, counts = zip(*found, strict=True)
    return SeparateFits(fits=fits, choices=choices, counts=counts).screened(rows.x, rows.y), None


def _fit_and_choice(
    rows: Sample, options: Options, plan: Plan, keep: Flags | None
) -> tuple[PLSFit, DimensionTest | None]:
    """Return the fit and, if K was not given, the cross-validation that chose it."""
    x, y, weights, labelled = rows.x, rows.y, rows.sample_weight, rows.classes is not None
    k, scale, groups = options.n_components, options.scale, fold_groups(plan, len(x))
    validate = partial(
        cross_validation.cross_validate,
        x=x,
        y=y,
        max_components=options.max_components,
        rule=options.rule,
        clip=True,
        groups=groups,
    )
    fit_with: Callable[[int], PLSFit]
    y_scale = y.std(axis=0) if labelled else None  # a small class has equal say
    fit_with = partial(fit_simpls, x, y, scale=scale, weights=weights, y_scale=y_scale)
    if options.refine:
        require_components(k or 1, min(x.shape[1], len(x) - y.shape[1] - 2), x)
        declared = groups if options.grouped else None  # cov_type may not change the estimate
        chosen = select_rows(x, y, scale, options.support, declared, keep, labelled)
        fit_with = partial(fit_selected, x, y, chosen, scale=scale, sample_weight=weights)
        weights = chosen.weights(weights)
        y_scale = chosen.y_scale(y, weights)
        validate = partial(validate, refined=True)
    elif options.refine is not None:

        def fit_with(k: int) -> PLSFit:
            own = scale, options.support, options.regression, plan.generator()
            return fit_published(x, y, k, *own, weights)

        if k is None:
            judge, shape = partial(validate, weights=weights), (*x.shape, y.shape[1])
            fit, choice = cross_validation.choose_in_turn(fit_with, judge, shape, _folding(plan))
            return fit, replace(choice, n_components=fit.n_components)
    if k is not None:
        return fit_with(k), None
    pilot = fit_simpls(x, y, 1, scale, weights, y_scale)
    choice = validate(pilot, weights=weights, rng=_folding(plan))
    fit = fit_with(choice.n_components)
    return fit, replace(choice, n_components=fit.n_components)


class SIMPLS(_PLSModel):
    """Partial least squares by de Jong's SIMPLS. It is not robust; `RSIMPLS` is.

    Parameters
    ----------
    endog : array_like, (n,) or (n, q)
        Numbers; or one column of text or categories, which gives `PLSClassResults`.
    exog : array_like, (n, p)
        There may be more columns than rows. Text and categorical columns of a DataFrame
        become dummies.
    missing : {"raise", "drop", "impute"}
        What to do with rows that have a missing value. "impute" fills a missing predictor, also
        in new rows. If some rows lack a response, each is fitted to the rows that have it: see
        `SeparatePLSResults`.
    sample_weight : array_like, (n,), or str, optional
        Sampling weights, or the name of their column in `exog`.

    References
    ----------
    de Jong, S. (1993). SIMPLS: an alternative approach to partial least squares regression.
    Chemometrics and Intelligent Laboratory Systems, 18, 251-263.

    Examples
    --------
    >>> import robreg as rr
    >>> sample = rr.datasets.make_spectra(n=60, p=50)
    >>> results = rr.SIMPLS(sample.endog, sample.exog).fit(n_components=3)
    >>> results.scores.shape
    (60, 3)
    """

    _needs = Needs("SIMPLS", imputes=True, classes=True)

    @options.spellchecked
    def fit(
        self,
        *,
        n_components: int | None = None,
        max_components: int | None = None,
        rule: str = "near-minimum",
        groups: Any = None,
        scale: bool = False,
        rng: options.Seed = None,
        cov_type: str = "bootstrap",
        cov_kwds: Mapping[str, Any] | None = None,
    ) -> PLSResults:
        """Fit the model.

        Parameters
        ----------
        n_components : int, optional
            By default, chosen by cross-validation.
        max_components : int, optional
            The largest K to try. By default the search widens while the best K is at its edge.
        rule : {"near-minimum", "minimum", "one-se"}
            K is the least whose cross-validated squared error is within a share 2/n of the
            minimum, is the minimum, or is within a standard error of it.
        groups : array_like or str, optional
            Each row's sample or batch. Its rows share a fold, and a weight in the bootstrap.
            By default, near-identical rows share a fold.
        scale : bool
            Divide each predictor by its standard deviation first. `coef` is in the units of
            the data either way.
        rng : int or Generator, optional
            For the standard errors. By default, a fixed seed.
        cov_type : {"bootstrap", "cluster", "HAC"}
        cov_kwds : dict, optional
            ``{"groups": labels or a column's name}`` with "cluster", whose rows also share a
            fold in choosing K; ``{"maxlags": lags}`` with "HAC".

        Returns
        -------
        PLSResults
            Or `PLSClassResults` or `SeparatePLSResults`, as `endog` requires.
        """
        checked = _shared_options(n_components, max_components, rule, groups, scale)
        return self._fitted(checked, self._grouped(self._plan(rng, cov_type, cov_kwds), groups))


class RSIMPLS(_PLSModel):
    """Partial least squares that outliers in the predictors or the responses cannot mislead.

    Parameters
    ----------
    endog : array_like, (n,) or (n, q)
        Numbers; or one column of text or categories, which gives `PLSClassResults`.
    exog : array_like, (n, p)
        There may be more columns than rows. Text and categorical columns of a DataFrame
        become dummies.
    missing : {"raise", "drop", "impute"}
        What to do with rows that have a missing value. "impute" fills a missing predictor, also
        in new rows. If some rows lack a response, each is fitted to the rows that have it: see
        `SeparatePLSResults`.
    sample_weight : array_like, (n,), or str, optional
        Sampling weights, or the name of their column in `exog`.

    Notes
    -----
    The default is robreg's own procedure. ``fit(refine=False)`` gives the published estimator.

    References
    ----------
    de Jong, S. (1993). SIMPLS: an alternative approach to partial least squares regression.
    Chemometrics and Intelligent Laboratory Systems, 18, 251-263.

    Hubert, M. and Vanden Branden, K. (2003). Robust methods for partial least squares regression.
    Journal of Chemometrics, 17, 537-549.

    Vanden Branden, K. and Hubert, M. (n.d.). A robustified version of the SIMPLS algorithm.
    Abstract.

    Examples
    --------
    >>> import robreg as rr
    >>> sample = rr.datasets.make_spectra(n=60, p=50, contamination=0.1)
    >>> results = rr.RSIMPLS(sample.endog, sample.exog).fit(n_components=3)
    >>> bool(results.outliers[sample.outliers].all())  # the planted outliers are found
    True
    """

    _needs = Needs("RSIMPLS", imputes=True, classes=True)

    @options.spellchecked
    def fit(
        self,
        *,
        n_components: int | None = None,
        max_components: int | None = None,
        rule: str = "near-minimum",
        groups: Any = None,
        scale: bool = False,
        support: float = 0.75,
        regression: str = "mcd",
        refine: bool = True,
        despike: bool | None = None,
        keep: Any = None,
        rng: options.Seed = None,
        cov_type: str = "bootstrap",
        cov_kwds: Mapping[str, Any] | None = None,
    ) -> PLSResults:
        """Fit the model.

        Parameters
        ----------
        n_components : int, optional
            By default, chosen by cross-validation.
        max_components : int, optional
            The largest K to try. By default the search widens while the best K is at its edge.
        rule : {"near-minimum", "minimum", "one-se"}
            K is the least whose cross-validated squared error is within a share 2/n of the
            minimum, is the minimum, or is within a standard error of it.
        groups : array_like or str, optional
            Each row's sample or batch. Its rows share a fold, and a weight in the bootstrap.
            By default, near-identical rows share a fold.
        scale : bool
            Divide each predictor by its standard deviation in the rows kept. `coef` is in the
            units of the data either way.
        support : float or int
            The share of rows, from 0.5 to 1, taken to be regular; or their number. By default
            the search starts from so many, and excludes at most twice the rest, and under half.
        regression : {"mcd", "robpca"}
            With ``refine=False``, how the responses are regressed on the scores: by MCD
            regression, or by least squares on ROBPCA's regular rows.
        refine : bool
            Fit SIMPLS to the rows whose responses are likelier sound than wrong. False gives the
            published estimator.
        despike : bool, optional
            Replace spikes in spectra, also in new rows. By default, unless ``refine=False``.
        keep : array_like, optional
            A mask, or the labels, of rows that you know to be sound. They get weight 1.
        rng : int or Generator, optional
            For the standard errors, and for the published estimator. By default, a fixed seed.
        cov_type : {"bootstrap", "cluster", "HAC"}
        cov_kwds : dict, optional
            ``{"groups": labels or a column's name}`` with "cluster", whose rows also share a
            fold in choosing K; ``{"maxlags": lags}`` with "HAC".

        Returns
        -------
        PLSResults
            Or `PLSClassResults` or `SeparatePLSResults`, as `endog` requires.
        """
        checked = replace(
            _shared_options(n_components, max_components, rule, groups, scale),
            support=options.support(support),
            regression=options.choice("regression", regression, ("mcd", "robpca")),
            refine=options.flag("refine", refine),
            despike=options.flag("despike", refine if despike is None else despike),
        )
        if keep is not None and not refine:
            raise ValueError("The published RSIMPLS takes no keep=. Leave out refine=False.")
        plan = self._grouped(self._plan(rng, cov_type, cov_kwds), groups)
        return self._fitted(checked, plan, keep)
