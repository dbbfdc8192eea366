"""What all results share: the lazy bootstrap, the summary and saving."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np

from robreg import options
from robreg.base.citation import citation
from robreg.base.labels import Labelled, labelled, spaced
from robreg.base.planning import regrouped
from robreg.base.refits import Refit, Refits, half_samples, refit_all
from robreg.base.summary import Summarised
from robreg.data.design import Rows
from robreg.data.sample import Needs, Sample
from robreg.exceptions import ColumnError, DataError, ResamplingError
from robreg.inference import resampling
from robreg.inference.intervals import INTERVALS, Draws
from robreg.inference.parallel import blas_threads_for
from robreg.inference.plan import DEFAULT_REPS, Memo, Plan
from robreg.inference.subsets import Subsets, combined
from robreg.kernels.jit import Flags, Floats
from robreg.saving import archive, saved_model
from robreg.saving.saved_model import load, restore

_Results = TypeVar("_Results", bound="Results[Any]")

_BOOTSTRAP_STREAM, _SUBSET_STREAM = 1, 4
_FEWEST_REPS = 10
_COMMONEST = 3
# What more than this share of the refits agree on is not reported as unstable.
STEADY = 0.75


class _Source(Protocol):
    """What results ask of the model that made them."""

    _needs: ClassVar[Needs]
    _results: ClassVar[Any]
    _sample: Sample
    data: SimpleNamespace

    @property
    def _rows(self) -> Sample: ...

    @classmethod
    def _of(cls: type[ModelT], rows: Sample) -> ModelT: ...


ModelT = TypeVar("ModelT", bound=_Source)


@contextmanager
def naming_columns(rows: Sample) -> Iterator[None]:
    """Put the columns' names into the errors of estimators, which know only positions."""
    try:
        yield
    except ColumnError as error:
        design = rows.endog if error.role == "endog" else rows.exog
        raise DataError(error.named(design.index.tolist())) from None


class Results(Summarised, Generic[ModelT]):
    """The base of all results. They come from a model's ``fit``."""

    def __init__(
        self,
        model: ModelT,
        fit: Any,
        settings: dict[str, Any],
        plan: Plan,
        memo: Memo | None = None,
    ) -> None:
        super().__init__(model._sample, plan.interval, fit.screening is not None)
        self._model, self._sample, self._needs = model, model._sample, model._needs
        self._fit = fit
        self._settings = settings
        self._plan = plan
        self._memo = memo or Memo(basis=None)

    @property
    def model(self) -> ModelT:
        """The model, with its data."""
        # The names depend on the fit, so each fit gets a model of its own over the same rows.
        model = self._model._of(self._sample)
        model.data = SimpleNamespace(param_names=self.param_names)
        return model

    @property
    def _rows(self) -> Sample:
        return self._model._rows

    @property
    def nobs(self) -> int:
        """The number of rows used, outliers included."""
        return self._sample.nobs

    @property
    def n_dropped(self) -> int:
        """The number of rows left out because a value was missing."""
        return self._sample.dropped

    @property
    def cov_type(self) -> str:
        """The kind of standard errors: "bootstrap", "cluster", "block", or "HC0" to "HC3"."""
        if self._plan.block_length is not None:
            return "block"
        return "cluster" if self._plan.clustered else self._plan.sandwich or "bootstrap"

    def _label(self, values: np.ndarray, index: Any, columns: Any = None) -> Labelled:
        """Return a copy of values: with labels if the data had any. `index` may be a function."""
        if not self._labelled:
            return values.copy()
        return labelled(values, index() if callable(index) else index, columns)

    def _by_column(self, values: np.ndarray, columns: Any = None) -> Labelled:
        return self._label(values, lambda: self._sample.exog.index, columns)

    def _by_predictor(self, values: np.ndarray, columns: Any = None) -> Labelled:
        """Do as `_by_column`, with a row of NaN for each column that is not estimable."""
        labels, places = self._sample.exog.all_labels, self._sample.exog.estimable
        return self._label(spaced(values, places, len(labels)), labels, columns)

    def _by_row(self, values: np.ndarray, columns: Any = None) -> Labelled:
        return self._label(values, lambda: self._rows.row_labels, columns)

    def _read(self, exog: Any) -> Rows:
        """Return new rows, or the training rows for None."""
        if exog is not None:
            return self._sample.exog.read(exog, "the new data")
        rows = self._rows
        index = rows.row_labels if rows.labelled else None
        return Rows(values=rows.x, complete=None, index=index, effect_codes=rows.effect_codes)

    def _scheme(self, plan: Plan | None = None) -> resampling.Scheme:
        return (plan or self._plan).scheme(self._rows.nobs)

    def _replanned(self, groups: Any, block_length: int | None, rng: options.Seed) -> Plan:
        """Return this fit's plan with what the caller gave instead."""
        plan = replace(self._plan, seed=options.seed(rng, self._plan.seed))
        if groups is None and block_length is None:
            return plan
        return regrouped(plan, self._rows, groups, block_length)

    @abstractmethod
    def _linearisation(self) -> resampling.Linearisation:
        """Return the estimate with its influence function."""

    def _fit_options(self) -> dict[str, Any]:
        """Return the options with which ``fit`` repeats this estimator on other rows."""
        return dict(self._settings)

    def _comparable(self, other: Any, rows: Flags) -> Floats:
        """Return the estimate of the results for some `rows`, in the form of this one."""
        return np.asarray(other._estimate)

    def _subsets(self, rng: np.random.Generator) -> Subsets:
        return half_samples(self, rng)

    @property
    def _n_fitted(self) -> int:
        """The number of parameters that the rows of a subset must determine at once."""
        return self._sample.exog.width + 1

    def _refits(self, n_jobs: int | None = None) -> Refits:
        if self._memo.refits is None:
            _ = self._rows  # raises if they are gone
            subsets = self._subsets(self._plan.generator(_SUBSET_STREAM))
            self._memo.refits = refit_all(self, subsets, n_jobs)
        return self._memo.refits

    def _instability(self, refits: list[Refit]) -> list[str]:
        """Return the summary's notes on what comes and goes between the refits."""
        own = getattr(self._fit, "n_components", None)
        if own is None:
            return []
        values, counts = np.unique([it.fit.n_components for it in refits], return_counts=True)
        if counts[values == own].sum() > STEADY * len(refits):
            return []
        order = np.argsort(-counts, kind="stable")[:_COMMONEST]
        first, *others = (f"K = {values[at]} in {counts[at]}" for at in order)
        found = ", ".join([f"{first} of {len(refits)} refits", *others])
        return [f"K varies with the rows: {found}{', ...' * (len(values) > _COMMONEST)}."]

    def _as_params(self, draws: Draws) -> Draws:
        """Return a refit's draws as those of `params`, if these are a function of its own."""
        return draws

    def _linear_draws(self, linear: resampling.Linearisation, rng: np.random.Generator) -> Draws:
        plan, weights = self._plan, self._rows.sample_weight
        return resampling.bootstrap(
            linear,
            self._scheme(),
            reps=plan.reps,
            rng=rng,
            sample_weights=weights,
            sandwich=plan.sandwich,
        )

    def _resample(
        self,
        linear: resampling.Linearisation | None = None,
        statistic: Callable[[Any], Floats] | None = None,
        n_jobs: int | None = None,
    ) -> Draws:
        """Return the draws of the parameters, or of another `statistic` of results.

        `linear` has that statistic's value for these results, and its influence function.
        """

        def of_refit(refit: Refit) -> Floats:
            return refit.estimate if statistic is None else statistic(refit.results(self))

        rng = self._plan.generator(_BOOTSTRAP_STREAM)
        with naming_columns(self._rows), blas_threads_for(self._rows.x.size):
            linear = (linear or self._linearisation()).held()
            draws = self._linear_draws(linear, rng)
            if self._plan.sandwich is not None and linear.complete:
                return draws
            refits = self._refits(n_jobs)
            if not refits.succeeded and not linear.complete:
                raise ResamplingError(
                    "The model could not be fitted with any rows left out, so it has no standard "
                    "errors. Use fewer predictors or components, or more rows."
                )
            differences = refits.differences(of_refit, linear.estimate)
            return combined(draws, linear, refits.subsets, differences, rng)

    def _draw(self, n_jobs: int | None = None) -> Draws:
        memo = self._memo
        memo.draws = self._as_params(self._resample(n_jobs=n_jobs))
        if memo.draws.refits > memo.draws.failed:
            memo.instability = self._instability(self._refits().succeeded)
        return memo.draws

    @property
    def _draws(self) -> Draws:
        return self._memo.draws or self._draw()

    def _error_notes(self) -> list[str]:
        if not self._estimate.size:
            return []
        draws, older = self._draws, self._plan.older
        if older and not draws.refits:
            return ["An earlier release stored these errors, with the rows and K held fixed."]
        notes = [
            "An earlier release made this fit. The errors include its gap to a new one."
        ] * older
        if not draws.refits:
            notes.append("A sandwich estimator takes the fit's choice of rows as given.")
        return [*(self._memo.instability or []), *notes]

    @options.spellchecked
    def bootstrap(
        self: _Results,
        reps: int = DEFAULT_REPS,
        *,
        groups: Any = None,
        block_length: int | None = None,
        interval: str = "normal",
        refits: int | None = None,
        rng: options.Seed = None,
        n_jobs: int | None = None,
    ) -> _Results:
        """Return new results with the same fit and another bootstrap.

        Without `groups` or `block_length`, rows are grouped as they are in these results.

        Parameters
        ----------
        reps : int
            The number of draws.
        groups : array_like, str or list of either, optional
            Each row's cluster, or the name of a column that holds it. Rows that the model
            dropped may be included. Several, as ``["firm", "year"]``, cluster in each way.
        block_length : int, optional
            The length of blocks of consecutive rows, for time series.
        interval : {"normal", "percentile", "bca"}
            The kind of confidence intervals, and of the p-values that agree with them.
        refits : int, optional
            The number of refits to subsets of the rows. By default 16, or 10 for PLS; from 10,000
            rows, 8. More make the errors less noisy, and the intervals a little shorter.
        rng : int or Generator, optional
            By default, the seed of the fit.
        n_jobs : int, optional
            The number of workers for the refits, as in joblib. It does not affect the draws.

        Returns
        -------
        Results
            Of the same class.
        """
        plan = replace(
            self._replanned(groups, block_length, rng),
            reps=options.count("reps", reps, _FEWEST_REPS),
            interval=options.choice("interval", interval, INTERVALS),
            refits=options.optional_count("refits", refits, 2) or self._plan.refits,
        )
        memo, n_jobs = (
            replace(self._memo, draws=None, noise=None, instability=None),
            options.workers(n_jobs),
        )
        regroups = groups is not None or block_length is not None
        if regroups or (plan.seed, plan.refits) != (self._plan.seed, self._plan.refits):
            memo.refits = memo.validation = None
        if regroups:
            memo.dimension = memo.losses = None
        results = type(self)(self._model, self._fit, self._settings, plan, memo)
        results._scheme()  # checks the groups, even if there turns out to be nothing to draw
        if self._estimate.size:
            results._draw(n_jobs)
        return results

    def cite(self, format: str = "text") -> str:
        """Describe the method for a paper, with its sources. The first call runs the refits.

        The paragraph gives the estimator and its settings, the rows left out, and how K and the
        errors were found. It says which parts are published and which are robreg's own.

        Parameters
        ----------
        format : {"text", "bibtex"}
            The paragraph and its list of references, or the same references for BibTeX.

        Returns
        -------
        str
        """
        return citation(self, options.choice("format", format, ("text", "bibtex")) == "bibtex")

    def _remember(self) -> None:
        """Compute all that needs the rows and is wanted after they are gone."""
        if self._memo.keep is not None:
            self._memo.n_vouched = int(self._memo.keep.sum())
        self._row_counts()
        self._facts()
        self._notes()
        self._tables(None)
        if self._estimate.size:
            _ = self._draws

    def _stripped(self: _Results) -> _Results:
        if self._sample.x is not None:
            with suppress(ResamplingError):  # predictions do not depend on the bootstrap
                self._remember()
        rows, fit, plan, memo = saved_model.without_rows(
            (self._sample, self._fit, self._plan, self._memo)
        )
        return type(self)(self._model._of(rows), fit, self._settings, plan, memo)

    def remove_data(self) -> None:
        """Drop the training rows, and all that has a value for each of them.

        The bootstrap is run first, so ``summary``, ``predict``, ``diagnose`` and the tests of
        coefficients go on working. The model that made these results keeps its data.
        """
        vars(self).update(vars(self._stripped()))

    def save(self, fname: archive.File, remove_data: bool = False) -> None:
        """Save the results to a file that ``robreg.load`` reads.

        Parameters
        ----------
        fname : path or binary file
            If saving fails, a file that was there before is left whole.
        remove_data : bool
            Leave the training rows out of the file. These results keep them.
        """
        results = self._stripped() if options.flag("remove_data", remove_data) else self
        archive.write(results._state(), fname)

    @classmethod
    def load(
        cls: type[_Results], fname: archive.File, context: Mapping[str, Any] | None = None
    ) -> _Results:
        """Load results of this class.

        Parameters
        ----------
        fname : path or binary file
        context : mapping, optional
            As in `robreg.load`.

        Returns
        -------
        Results
        """
        results = load(fname, context)
        if not isinstance(results, cls):
            raise TypeError(
                f"The file holds {type(results).__name__}, not {cls.__name__}. Use robreg.load."
            )
        return results

    def _state(self) -> archive.State:
        return saved_model.of_results(
            self._needs.name, self._sample, self._fit, self._settings, self._plan, self._memo
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (self._state(),)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {repr(self._model)[1:]}"
