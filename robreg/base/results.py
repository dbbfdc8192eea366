"""What all results share: errors at first use, the summary, saving, and optional parts."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from types import MethodType, SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

import numpy as np
import pandas as pd

from robreg import options
from robreg.base import summary
from robreg.base.citation import citation
from robreg.base.estimates import Estimates
from robreg.base.labels import Labelled, Vector, labelled, spaced
from robreg.base.model import Model, naming_columns
from robreg.base.refits import Refit, Refits, half_samples, instability, refit_all
from robreg.base.summary import Facts
from robreg.core.records import Screening
from robreg.data.design import Rows
from robreg.data.sample import Sample
from robreg.exceptions import ResamplingError
from robreg.inference import resampling
from robreg.inference.intervals import INTERVALS, Draws, ratio
from robreg.inference.parallel import blas_threads_for, started
from robreg.inference.plan import DEFAULT_REPS, Memo, Plan
from robreg.inference.subsets import Subsets, combined
from robreg.kernels.jit import Flags, Floats
from robreg.options import Options
from robreg.saving import archive, saved_model
from robreg.saving.saved_model import load, restore

if TYPE_CHECKING:  # these import statsmodels, which is slow
    from robreg.report.tables import Summary, Summary2

_Results = TypeVar("_Results", bound="Results")
_Value = TypeVar("_Value")

_BOOTSTRAP_STREAM, _SUBSET_STREAM = 1, 4
_FEWEST_REPS = 10


def remembered(compute: Callable[[Any], _Value]) -> _Value:
    """Make a property that is computed once and kept in the memo, so that it outlives the rows."""
    name = compute.__name__.lstrip("_")

    def get(self: Any) -> _Value:
        if getattr(self._memo, name) is None:
            setattr(self._memo, name, compute(self))
        return getattr(self._memo, name)

    return cast(_Value, property(get, doc=compute.__doc__))


class Part:
    """Members that only some results have. Each public one is an attribute of those results."""

    _why_absent: ClassVar[str]

    def __init__(self, results: Any) -> None:
        self._results, self._sample, self._memo = results, results._sample, results._memo

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as the results do, so that a method holds no more of the data than they."""
        return type(self), (self._results,)

    @property
    def _fit(self) -> Any:
        return self._results._fit

    @staticmethod
    def _plot(function: Callable[..., Any]) -> Any:
        """Return a member that draws one of `robreg.plots` for the results."""
        return property(lambda part: MethodType(function, part._results), doc=function.__doc__)

    def _counts(self) -> Facts:
        """Return the summary's counts of rows or cells."""
        return []

    def _notes(self) -> list[str]:
        """Return the sentences under the summary's tables."""
        return []

    def _remember(self) -> None:
        """Compute all that needs the rows and is wanted after they are gone."""


class Results(Estimates):
    """The base of all results. They come from a model's ``fit``.

    Where they apply to the fit, results also have the members of `Outliers`, `Diagnostics`,
    `Cells`, `ClassicalTwin` and `RankTests`.
    """

    # The commonest members of the parts, declared for editors and type checkers.
    outliers: Vector
    weights: Vector
    diagnostics: pd.DataFrame
    diagnose: Callable[..., pd.DataFrame]

    def __init__(self, model: Model, fit: Any, options: Options, plan: Plan, memo: Memo) -> None:
        super().__init__(model._sample, plan.interval, fit.screening is not None)
        self._model, self._sample, self._needs = model, model._sample, model._needs
        self._fit, self._options, self._plan, self._memo = fit, options, plan, memo

    @property
    @abstractmethod
    def _parts(self) -> list[type[Part]]:
        """The parts that apply to this fit."""

    @property
    def _each_part(self) -> list[Part]:
        return [part(self) for part in self._parts]

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and not hasattr(type(self), name):
            for part in self._parts:
                if hasattr(part, name):
                    return getattr(part(self), name)
            if why := self._why_absent(name):
                raise AttributeError(f"This {self._needs.name} fit has no {name}. {why}")
        return object.__getattribute__(self, name)

    def _why_absent(self, name: str) -> str | None:
        """Return why these results lack a member, if others have it."""
        return next((it._why_absent for it in Part.__subclasses__() if hasattr(it, name)), None)

    def __dir__(self) -> list[str]:
        of_parts = {name for part in self._parts for name in dir(part) if name[0] != "_"}
        return [*super().__dir__(), *of_parts]

    @property
    def model(self) -> Model:
        """The model, with its data."""
        # The names depend on the fit, so each fit gets a model of its own over the same rows.
        model = self._model._of(self._sample)
        model.data = SimpleNamespace(param_names=self.param_names)
        return model

    @property
    def estimator(self) -> str:
        """The estimator that was run, in words."""
        return self._memo.older_estimator or self._estimator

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

    def _clean(self, x: Floats) -> tuple[Floats, Flags | None]:
        """Return rows with their spikes and gaps replaced, and the cells changed or else None."""
        cleaner = getattr(self._fit, "cleaner", None)
        return (x, None) if cleaner is None else cleaner.clean(x)

    @cached_property
    def _rows(self) -> Sample:
        """The training rows as the estimator saw them. Raises if they are gone."""
        rows = self._model._rows
        x = self._clean(rows.x)[0]
        return rows if x is rows.x else replace(rows, x=x)

    def _read(self, exog: Any) -> Rows:
        """Return new rows, or the training rows for None, with their cells cleaned."""
        if exog is None:
            sample = self._rows
            index = sample.row_labels if sample.labelled else None
            return Rows(
                values=sample.x, complete=None, index=index, effect_codes=sample.effect_codes
            )
        rows = self._sample.exog.read(exog, "the new data")
        values = self._clean(rows.values)[0]
        return rows if values is rows.values else replace(rows, values=values)

    @property
    def _screening(self) -> Screening:
        """The weights and distances of a robust fit's training rows. Raises if they are gone."""
        _ = self._model._rows
        return self._fit.screening

    def _distances(self, rows: Rows, y: Floats | None) -> dict[str, Floats]:
        """Return the diagnostics of cleaned rows. NaN means that one cannot be told."""
        return dict(self._fit.diagnose(rows.values, y))

    def _scheme(self, plan: Plan | None = None) -> resampling.Scheme:
        return (plan or self._plan).scheme(self._rows.nobs)

    def _replanned(self, groups: Any, block_length: int | None, rng: options.Seed) -> Plan:
        """Return this fit's plan with what the caller gave instead."""
        plan = replace(self._plan, seed=options.seed(rng, self._plan.seed))
        if options.optional_count("block_length", block_length) is None:
            return plan if groups is None else plan.regrouped(self._rows.cluster_ways(groups))
        if groups is not None:
            raise ValueError("Give groups or block_length, not both.")
        unclustered = replace(plan, groups=None, crossed=None, clustered=False, sandwich=None)
        return replace(unclustered, block_length=options.count("block_length", block_length))

    @abstractmethod
    def _linearisation(self) -> resampling.Linearisation:
        """Return the estimate with its influence function."""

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
        statistic: Callable[[Refit], Floats] = lambda refit: refit.estimate,
        n_jobs: int | None = None,
    ) -> Draws:
        """Return the draws of the parameters, or of another `statistic` of each refit.

        `linear` has that statistic's value for these results, and its influence function.
        """
        rng = self._plan.generator(_BOOTSTRAP_STREAM)

        def linear_part() -> tuple[resampling.Linearisation, Draws]:
            fit = (linear or self._linearisation()).held()
            return fit, self._linear_draws(fit, rng)

        with naming_columns(self._rows), blas_threads_for(self._rows.x.size):
            with started(linear_part, n_jobs) as outcome:
                if self._plan.sandwich is None:
                    self._refits(n_jobs)
                fit, draws = outcome()
            if self._plan.sandwich is not None and fit.complete:
                return draws
            refits = self._refits(n_jobs)
            if not refits.succeeded and not fit.complete:
                raise ResamplingError(
                    "The model could not be fitted with any rows left out, so it has no standard "
                    "errors. Use fewer predictors or components, or more rows."
                )
            differences = refits.differences(statistic, fit.estimate)
            return combined(draws, fit, refits.subsets, differences, rng)

    def _draw(self, n_jobs: int | None = None) -> Draws:
        memo = self._memo
        memo.draws = self._as_params(self._resample(n_jobs=n_jobs))
        if memo.draws.refits > memo.draws.failed:
            memo.instability = instability(self._fit, self._refits())
        return memo.draws

    @property
    def _draws(self) -> Draws:
        return self._memo.draws or self._draw()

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
        memo = replace(self._memo, draws=None, noise=None, instability=None)
        n_jobs = options.workers(n_jobs)
        regroups = groups is not None or block_length is not None
        if regroups or (plan.seed, plan.refits) != (self._plan.seed, self._plan.refits):
            memo.refits = memo.validation = None
        if regroups:
            memo.dimension = memo.losses = None
        results = type(self)(self._model, self._fit, self._options, plan, memo)
        results._scheme()  # checks the groups, even if there turns out to be nothing to draw
        if self._estimate.size:
            results._draw(n_jobs)
        return results

    @property
    @abstractmethod
    def _estimator(self) -> str:
        """The name of the estimator, which is also its key in `citation`."""

    @property
    def _options_used(self) -> Sequence[str]:
        """The names of the options that the summary shows."""
        return ()

    def _facts(self) -> Facts:
        """Return this family's entries in the summary's header."""
        return []

    def _component_facts(self) -> Facts:
        choice = self._memo.choice
        how = "given" if choice is None else f"chosen by {choice.method}"
        return [("Components (K)", f"{self._fit.n_components}, {how}")]

    def _tables(self, shown: np.ndarray | None) -> list[tuple[str, pd.DataFrame]]:
        """Return the titles and tables that follow the coefficients."""
        return []

    def _notes(self) -> list[str]:
        """Return the sentences under the tables."""
        return []

    def _importance(self) -> tuple[Floats, str]:
        """Return each predictor's importance, (p,), and what that is."""
        statistics = np.abs(ratio(self._estimate.ravel(), self._errors)).reshape(
            self._estimate.shape
        )
        return np.nan_to_num(statistics, nan=np.inf).max(axis=0)[self._leading :], "|t|"

    def _blocks(
        self, alpha: float, shown: np.ndarray | None, equations: Sequence[int]
    ) -> list[tuple[str, pd.DataFrame]]:
        """Return the title and coefficient table of some equations, for the predictors shown."""
        names = np.array(self._regressors, dtype=object)
        leading = np.arange(self._leading)
        kept = np.arange(len(names)) if shown is None else np.r_[leading, shown + self._leading]
        blocks = []
        for equation in equations:
            table = self._coefficients(alpha, equation * len(names) + kept, names[kept])
            several = len(self._estimate) > 1
            blocks.append((self.equation_names[equation] if several else "", table))
        return blocks

    def summary(self, alpha: float = 0.05, *, top: int | str | None = None) -> Summary:
        """Summarise the fit. The first call runs the refits.

        Parameters
        ----------
        alpha : float
            One less the level of the confidence intervals.
        top : int or "all", optional
            How many predictors to show, taking the most important. By default all of them, or
            20 if there are 100 or more.

        Returns
        -------
        Summary
            Prints as text, and has ``as_html``, ``as_latex`` and ``as_csv``.
        """
        return summary.summary(self, alpha, top, range(len(self._estimate)))

    def summary2(self, alpha: float = 0.05) -> Summary2:
        """Summarise the fit in DataFrames: ``tables[1]`` has a row for every parameter.

        Parameters
        ----------
        alpha : float
            One less the level of the confidence intervals.

        Returns
        -------
        Summary2
        """
        return summary.summary2(self, alpha, self)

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
        for part in self._each_part:
            part._remember()
        self._facts()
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
        return type(self)(self._model._of(rows), fit, self._options, plan, memo)

    def remove_data(self) -> None:
        """Drop the training rows, and all that has a value for each of them.

        The bootstrap is run first, so ``summary``, ``predict``, ``diagnose`` and the tests of
        coefficients go on working. The model that made these results keeps its data.
        """
        self.__dict__ = vars(self._stripped())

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
            self._needs.name, self._sample, self._fit, self._options, self._plan, self._memo
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (self._state(),)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {repr(self._model)[1:]}"
