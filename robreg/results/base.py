"""What all results share: the lazy bootstrap, the summary and saving."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
import pandas as pd

from robreg import options
from robreg.data.design import Rows
from robreg.data.sample import Sample
from robreg.estimators.core.records import per_row
from robreg.estimators.sir.link import Link
from robreg.exceptions import ColumnError, ResamplingError
from robreg.inference import resampling
from robreg.inference.dimension import DimensionTest
from robreg.inference.intervals import INTERVALS, Draws
from robreg.inference.parallel import blas_threads_for
from robreg.kernels.jit import Floats
from robreg.results.estimates import Estimates
from robreg.results.model import DEFAULT_REPS, Model, Plan, load, restore
from robreg.saving import archive, codec

if TYPE_CHECKING:
    from robreg.report.tables import Summary
    from robreg.results.summary import Summary2

_Results = TypeVar("_Results", bound="Results")

Facts = list[tuple[str, object]]

_BOOTSTRAP_STREAM = 1
_FEWEST_REPS = 10


@dataclass(kw_only=True)
class Memo:
    """What is computed from the rows on first use, and outlives them.

    Attributes
    ----------
    choice : DimensionTest or None
        What chose K, if it was not given.
    dimension : DimensionTest or None
        The test for K, or the cross-validation, under the default options.
    noise : ndarray, (q,), or None
        The variance of a new response about its true mean.
    rsquared : ndarray, (q,), or None
    n_outliers, n_exact : int or None
        The rows flagged, and those on the hyperplanes of an exact fit.
    basis : ndarray, (n, r), or None
        The functions of y in an inverse regression.
    """

    choice: DimensionTest | None = None
    dimension: DimensionTest | None = None
    draws: Draws | None = None
    noise: Floats | None = None
    link: Link | None = None
    rsquared: Floats | None = None
    n_outliers: int | None = None
    n_exact: int | None = None
    basis: Floats | None = per_row()


@contextmanager
def naming_columns(rows: Sample) -> Iterator[None]:
    """Put the columns' names into the errors of estimators, which know only positions."""
    try:
        yield
    except ColumnError as error:
        raise rows.name_columns(error) from None


class Results(Estimates):
    """The base of all results. They come from a model's ``fit``."""

    _record: ClassVar[type]

    def __init__(
        self, model: Model, fit: Any, settings: dict[str, Any], plan: Plan, memo: Memo | None = None
    ) -> None:
        self._model = model
        self._fit = fit
        self._settings = settings
        self._plan = plan
        self._memo = memo or Memo(basis=None)
        self._cache = {}

    @property
    def model(self) -> Any:
        """The model, with its data."""
        return self._model_naming(self.param_names)

    def _model_naming(self, param_names: list[str]) -> Model:
        # The names depend on the fit, so each fit gets a model of its own over the same rows.
        model = self._model._of(self._sample)
        model.data = SimpleNamespace(param_names=param_names)
        return model

    @property
    def _sample(self) -> Sample:
        return self._model._sample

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
        """The kind of standard errors: "bootstrap", "cluster" or "block"."""
        if self._plan.clustered:
            return "cluster"
        return "bootstrap" if self._plan.block_length is None else "block"

    @property
    def _labelled(self) -> bool:
        return self._sample.labelled

    @property
    def _interval(self) -> str:
        return self._plan.interval

    def _label(self, values: np.ndarray, index: Any, columns: Any = None) -> Any:
        """Return a copy of values: with labels if the data had any. `index` may be a function."""
        if not self._labelled:
            return values.copy()
        return labelled(values, index() if callable(index) else index, columns)

    def _by_column(self, values: np.ndarray, columns: Any = None) -> Any:
        return self._label(values, lambda: self._sample.exog.index, columns)

    def _by_row(self, values: np.ndarray, columns: Any = None) -> Any:
        return self._label(values, lambda: self._rows.row_labels, columns)

    def _read(self, exog: Any) -> Rows:
        """Return new rows, or the training rows for None."""
        if exog is not None:
            return self._sample.exog.read(exog, "the new data")
        rows = self._rows
        return Rows(values=rows.x, complete=None, index=rows.row_labels if rows.labelled else None)

    def _scheme(self, plan: Plan | None = None) -> resampling.Scheme:
        plan = plan or self._plan
        return resampling.Scheme(self._rows.nobs, plan.groups, plan.block_length)

    def _replanned(self, groups: Any, block_length: int | None, rng: options.Seed) -> Plan:
        """Return this fit's plan with what the caller gave instead."""
        plan = replace(self._plan, seed=options.seed(rng, self._plan.seed))
        if groups is None and block_length is None:
            return plan
        return replace(
            plan,
            groups=None if groups is None else self._rows.clusters(groups),
            clustered=groups is not None,
            block_length=options.optional_count("block_length", block_length),
        )

    def _refit(self) -> resampling.Refit:
        raise NotImplementedError

    def _resample(self, n_jobs: int | None = None) -> Draws:
        rng = self._plan.generator(_BOOTSTRAP_STREAM)
        with naming_columns(self._rows), blas_threads_for(self._rows.x.size):
            return resampling.bootstrap(
                self._refit(), self._scheme(), reps=self._plan.reps, rng=rng, n_jobs=n_jobs
            )

    @property
    def _draws(self) -> Draws:
        if self._memo.draws is None:
            self._memo.draws = self._resample()
        return self._memo.draws

    @options.spellchecked
    def bootstrap(
        self: _Results,
        reps: int = DEFAULT_REPS,
        *,
        groups: Any = None,
        block_length: int | None = None,
        interval: str = "normal",
        rng: options.Seed = None,
        n_jobs: int | None = None,
    ) -> _Results:
        """Return new results with the same fit and another bootstrap.

        Without `groups` or `block_length`, rows are grouped as they are in these results.

        Parameters
        ----------
        reps : int
            The number of replicates.
        groups : array_like or str, optional
            Each row's cluster, or the name of a column that holds it. Rows that the model
            dropped may be included.
        block_length : int, optional
            The length of blocks of consecutive rows, for time series.
        interval : {"normal", "percentile", "bca"}
            The kind of confidence intervals, and of the p-values that agree with them.
        rng : int or Generator, optional
            By default, the seed of the fit.
        n_jobs : int, optional
            The number of workers, as in joblib. It does not affect the draws.
        """
        plan = replace(
            self._replanned(groups, block_length, rng),
            reps=options.count("reps", reps, _FEWEST_REPS),
            interval=options.choice("interval", interval, INTERVALS),
        )
        memo = replace(self._memo, draws=None, noise=None)
        if groups is not None or block_length is not None:
            memo.dimension = None
        results = type(self)(self._model, self._fit, self._settings, plan, memo)
        results._scheme()  # checks the groups, even if there turns out to be nothing to draw
        if self._estimate.size:
            memo.draws = results._resample(options.workers(n_jobs))
        return results

    def _facts(self) -> Facts:
        """Return this family's entries in the summary's header."""
        return []

    def _tables(self, shown: np.ndarray | None) -> list[tuple[str, pd.DataFrame]]:
        """Return the titles and tables that follow the coefficients."""
        return []

    def _notes(self) -> list[str]:
        return []

    @property
    def _leading(self) -> int:
        """The number of parameters that precede the predictors' in an equation."""
        return 0

    def _importance(self) -> tuple[Floats, str]:
        """Return each predictor's importance, (p,), and what that is."""
        statistics = np.abs(np.asarray(self.tvalues)).reshape(self._estimate.shape)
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
            table = self._coefficients(alpha, equation * len(names) + kept).set_axis(names[kept])
            several = len(self._estimate) > 1
            blocks.append((self.equation_names[equation] if several else "", table))
        return blocks

    def summary(self, alpha: float = 0.05, *, top: int | str | None = None) -> Summary:
        """Summarise the fit. The first call runs the bootstrap.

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
        from robreg.results.summary import summarise

        return summarise(self, alpha, top, range(len(self._estimate)))

    def summary2(self, alpha: float = 0.05) -> Summary2:
        """Summarise the fit in DataFrames: ``tables[1]`` has a row for every parameter."""
        from robreg.results.summary import Summary2

        return Summary2(self, alpha, range(len(self._estimate)), self.param_names)

    def _remember(self) -> None:
        """Compute all that needs the rows and is wanted after they are gone."""
        self._facts()
        self._notes()
        self._tables(None)
        if self._estimate.size:
            _ = self._draws

    def _stripped(self: _Results) -> _Results:
        if self._sample.x is not None:
            with suppress(ResamplingError):  # predictions do not depend on the bootstrap
                self._remember()
        rows, fit, plan, memo = codec.without_rows(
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
        """Load results of this class; see `robreg.load`."""
        results = load(fname, context)
        if not isinstance(results, cls):
            raise TypeError(
                f"The file holds {type(results).__name__}, not {cls.__name__}. Use robreg.load."
            )
        return results

    def _state(self) -> archive.State:
        settings = {name: self._sample.unless_data(it) for name, it in self._settings.items()}
        parts = {
            "fit": self._fit,
            "settings": settings,
            "plan": self._plan,
            "memo": self._memo,
        }
        return self._model._state() | {name: codec.encode(part) for name, part in parts.items()}

    @classmethod
    def _from_state(cls: type[_Results], model: Model, saved: archive.State) -> _Results:
        return cls(
            model,
            codec.decode(saved["fit"], cls._record),
            codec.decode(saved["settings"]),
            codec.decode(saved["plan"], Plan),
            codec.decode(saved["memo"], Memo),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (self._state(),)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {repr(self._model)[1:]}"


def labelled(values: np.ndarray, index: pd.Index, columns: Any = None) -> Any:
    """Return a copy of values as a Series, which `columns` names, or as a DataFrame."""
    if values.ndim == 1:
        return pd.Series(values, index=index.copy(), name=columns, copy=True)
    columns = columns.copy() if isinstance(columns, pd.Index) else columns
    return pd.DataFrame(values, index=index.copy(), columns=columns, copy=True)


def for_rows(rows: Rows, values: np.ndarray, columns: Any) -> Any:
    """Return results for complete rows in the place of all rows, labelled if those were."""
    values = rows.restore(values)
    return values if rows.index is None else labelled(values, rows.index, columns)
