"""Partial least squares: SIMPLS and its robust twin."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from robreg import options
from robreg.base.model import SupervisedModel, naming_columns
from robreg.core.columns import require_components
from robreg.data.sample import Needs, Sample
from robreg.exceptions import DataError
from robreg.inference.parallel import blas_threads_for
from robreg.inference.plan import Memo, Plan
from robreg.kernels.jit import Flags
from robreg.options import Options
from robreg.pls.classes import dummies, with_classifier
from robreg.pls.components import FOLD_STREAM
from robreg.pls.cross_validation import RULES, cross_validate, training_rows
from robreg.pls.published import fit_published
from robreg.pls.results import PLSClassResults, PLSResults, SeparatePLSResults
from robreg.pls.rsimpls import fit_selected, select_rows
from robreg.pls.simpls import SeparateFits, fit_simpls
from robreg.pls.validation import fold_groups
from robreg.robust.cells import fit_cleaner

_MOST_RESPONSES_OF_ONE_PREDICTOR = 10
# The published RSIMPLS's rows and K are found in turn, so many times, from at most this K.
_ROUNDS, _PILOT_COMPONENTS = 3, 5


class _PLSModel(SupervisedModel):
    def _results(self, model: SupervisedModel, *state: Any) -> Any:  # type: ignore[override]
        if self._sample.classes is not None:
            return PLSClassResults(model, *state)
        return (SeparatePLSResults if self._sample.endog.keeps_gaps else PLSResults)(model, *state)

    def _checked(
        self, k: Any, most: Any, rule: Any, groups: Any, scale: Any, plan: Plan, **robust: Any
    ) -> tuple[Options, Plan]:
        """Check the options that SIMPLS and RSIMPLS share, and put any `groups` into the plan."""
        n, p = self._rows.x.shape
        q = self._rows.y.shape[1]
        if q > max(n, p) or (p == 1 and q > _MOST_RESPONSES_OF_ONE_PREDICTOR):
            raise DataError(
                f"There are {q} responses and only {p} predictor{'s' * (p > 1)}. The response "
                "comes first, as in statsmodels: (y, X), and not scikit-learn's (X, y)."
            )
        checked = Options(
            n_components=options.optional_count("n_components", k),
            max_components=options.optional_count("max_components", most),
            rule=options.choice("rule", Options.rule if rule is None else rule, list(RULES)),
            grouped=groups is not None,
            scale=options.flag("scale", scale),
            **robust,
        )
        if k is not None:
            why = "It helps to choose K: leave out n_components, or pass it to cross_validate()."
            options.refuse(why, max_components=most, rule=rule)
        if (classes := self._sample.classes) is not None:
            # Each class has an equation, and their draws may not far outweigh the data.
            plan = replace(plan, reps=int(np.clip(4 * plan.reps // len(classes), 99, plan.reps)))
        if groups is None:
            return checked, plan
        if plan.clustered or plan.block_length is not None:
            raise ValueError("Give groups or cov_kwds, not both: each says which rows go together.")
        return checked, plan.regrouped(self._rows.cluster_ways(groups))

    def _estimator(self, options: Options, plan: Plan, memo: Memo) -> Any:
        rows = self._rows
        with blas_threads_for(rows.x.size):
            cleaner, x = fit_cleaner(rows.x, replaces=options.despike, fills=rows.exog.keeps_gaps)
            rows = rows if x is rows.x else replace(rows, x=x)
            method = _fit_each if rows.endog.keeps_gaps and rows.classes is None else _fit_jointly
            fit, memo.choice = method(rows, options, plan, memo.keep)
            if rows.classes is not None:
                groups = fold_groups(plan, rows.nobs)
                fit = with_classifier(fit, x, rows.y, rows.mass, groups, _folding())
        memo.dimension = memo.choice
        return fit if cleaner is None else replace(fit, cleaner=cleaner)


def _folding() -> np.random.Generator:
    """Return the generator of the folds that choose K. It is fixed, so that no seed changes K."""
    return Plan(seed=options.DEFAULT_SEED).generator(FOLD_STREAM)


def _fit_each(rows: Sample, options: Options, plan: Plan, keep: Flags | None) -> tuple[Any, Any]:
    """Fit each response to the rows that have it."""
    found = []
    for j, present in enumerate(~np.isnan(rows.y.T)):
        own = rows.with_response(j).only(present)
        own_keep = None if keep is None else keep[present]
        try:
            with naming_columns(own):
                found.append((*_fit_jointly(own, options, plan.only(present), own_keep), own.nobs))
        except DataError as error:
            where = f"In the {own.nobs} rows that have {own.endog.names[0]!r}"
            raise DataError(f"{where}: {error}") from None
    fits, choices, counts = zip(*found, strict=True)
    return SeparateFits(fits=fits, choices=choices, counts=counts).screened(rows.x, rows.y), None


def _fit_jointly(rows: Sample, options: Options, plan: Plan, keep: Flags | None) -> tuple[Any, Any]:
    """Return the fit and, if K was not given, the cross-validation that chose it."""
    x, y, weights, y_scale = rows.x, rows.y, rows.sample_weight, None
    if has_classes := rows.classes is not None:
        y_scale = (y := dummies(y)).std(axis=0)  # a small class has equal say
    k = options.n_components
    scale = options.scale
    groups = fold_groups(plan, len(x))
    most_robust = len(x) - y.shape[1] - 2
    if options.refine:
        require_components(k or 1, min(x.shape[1], most_robust), x)
        declared = groups if options.grouped else None  # cov_type may not change the estimate
        chosen = select_rows(x, y, scale, options.support, rows.mass, declared, keep, has_classes)
        weights, y_scale = chosen.weights, chosen.y_scale

    def fit_with(k: int) -> Any:
        if options.refine is None:
            return fit_simpls(x, y, k, scale, weights, y_scale)
        if options.refine:
            return fit_selected(x, y, chosen, k, scale)
        own = scale, options.support, options.regression, plan.generator()
        return fit_published(x, y, k, *own, weights)

    def validate(fit: Any) -> Any:
        return cross_validate(
            training_rows(fit, x, y, weights, groups),
            options.rule,
            _folding(),
            max_components=options.max_components,
            clip=True,
            at_least=fit.n_components,
            robust=bool(options.refine),
        )

    if k is not None:
        return fit_with(k), None
    if options.refine is False:  # its rows depend on K
        fit = fit_with(k := max(min(_PILOT_COMPONENTS, x.shape[1], len(x) // 8), 1))
        for _ in range(_ROUNDS):
            choice, earlier = validate(fit), k
            if (k := min(choice.n_components, max(most_robust, 1))) == earlier:
                break
            fit = fit_with(k)
    else:
        choice = validate(fit_simpls(x, y, 1, scale, weights, y_scale))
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
        rule: str | None = None,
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
        rule : {"near-minimum", "minimum", "one-se"}, optional
            K is the least whose cross-validated squared error is within a share 2/n of the
            minimum (the default), is the minimum, or is within a standard error of it.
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
        plan = self._plan(rng, cov_type, cov_kwds)
        return self._fitted(*self._checked(n_components, max_components, rule, groups, scale, plan))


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
        rule: str | None = None,
        groups: Any = None,
        scale: bool = False,
        support: float = 0.75,
        regression: str | None = None,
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
        rule : {"near-minimum", "minimum", "one-se"}, optional
            K is the least whose cross-validated squared error is within a share 2/n of the
            minimum (the default), is the minimum, or is within a standard error of it.
        groups : array_like or str, optional
            Each row's sample or batch. Its rows share a fold, and a weight in the bootstrap.
            By default, near-identical rows share a fold.
        scale : bool
            Divide each predictor by its standard deviation in the rows kept. `coef` is in the
            units of the data either way.
        support : float or int
            The share of rows, from 0.5 to 1, taken to be regular; or their number. By default
            the search starts from so many, and excludes at most twice the rest, and under half.
        regression : {"mcd", "robpca"}, optional
            With ``refine=False``, how the responses are regressed on the scores: by MCD
            regression (the default), or by least squares on ROBPCA's regular rows.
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
        if options.flag("refine", refine):
            options.refuse(
                "Only the published RSIMPLS, refine=False, uses it.", regression=regression
            )
        elif keep is not None or self._sample.classes is not None:
            what = "labels" if keep is None else "keep="
            raise ValueError(f"The published RSIMPLS takes no {what}. Leave out refine=False.")
        checked, plan = self._checked(
            n_components,
            max_components,
            rule,
            groups,
            scale,
            self._plan(rng, cov_type, cov_kwds),
            support=options.support(support),
            regression=options.choice("regression", regression or "mcd", ("mcd", "robpca")),
            refine=bool(refine),
            despike=options.flag("despike", refine if despike is None else despike),
        )
        return self._fitted(checked, plan, keep)
