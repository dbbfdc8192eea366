"""What all models share: taking in data, reading the options for errors, and running a fit."""

from __future__ import annotations

import sys
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, ClassVar, TypeVar

import pandas as pd
from numpy.typing import ArrayLike

from robreg import options
from robreg.base.summary import exact_fit_note
from robreg.data import intake
from robreg.data.sample import Needs, Sample
from robreg.exceptions import ColumnError, DataError, ExactFitWarning, warn
from robreg.inference.plan import Memo, Plan
from robreg.inference.resampling import SANDWICHES
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.options import Options
from robreg.saving import saved_model
from robreg.saving.saved_model import MODELS, restore

_Model = TypeVar("_Model", bound="Model")

# statsmodels' names, and the entries of cov_kwds that each needs.
_KEYWORDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["bootstrap", *SANDWICHES], ()),
    "cluster": ("groups",),
    "HAC": ("maxlags",),
    "hac-groupsum": ("time", "maxlags"),
}
_EXAMPLES = {
    "groups": "labels or a column's name",
    "time": "periods or a column's name",
    "maxlags": "a number of lags",
}
_NEAREST = {
    "nonrobust": "the default, which does not need equal error variances",
    "hac-panel": "cov_type='cluster', cov_kwds={'groups': 'unit'}",
}


class Model:
    """The base of the models.

    Attributes
    ----------
    data : namespace
        On ``results.model`` only. Holds ``param_names``, where statsmodels' tools look for it.
    """

    _needs: ClassVar[Needs]
    _results: ClassVar[Any]

    _sample: Sample
    data: SimpleNamespace

    def __init_subclass__(cls) -> None:
        if "_needs" in vars(cls):
            MODELS[cls._needs.name] = cls

    @classmethod
    def from_formula(
        cls: type[_Model],
        formula: str,
        data: Any,
        *,
        missing: str = "drop",
        sample_weight: ArrayLike | str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> _Model:
        """Create the model from a formula and a table.

        Parameters
        ----------
        formula : str
            As ``"np.log(y) ~ x1 + C(g)"``, ``"y1 + y2 ~ ."`` or, for a model with no response,
            ``"~ x1 + x2"``. A name that is a number or holds spaces goes in backticks.
        data : DataFrame
            From pandas, polars or Arrow, or a dict of columns.
        missing : {"drop", "raise", "impute"}
            What to do with rows in which a variable of the formula is missing. Only PLS and
            `ROBPCA` impute.
        sample_weight : array_like, (n,), or str, optional
            Sampling weights, or the name of their column. Rows of weight 0 are left out.
        context : mapping, optional
            The functions and constants that the formula may use. By default, the caller's.

        Returns
        -------
        Model
        """
        if context is None:
            caller = sys._getframe(1)
            context = ChainMap(dict(caller.f_locals), caller.f_globals)
        rows = intake.from_formula(cls._needs, formula, data, context, missing, sample_weight)
        return cls._of(rows)

    @classmethod
    def _of(cls: type[_Model], rows: Sample) -> _Model:
        model = cls.__new__(cls)
        model._sample = rows
        return model

    def _take(self, endog: Any, exog: Any, missing: str, sample_weight: Any) -> None:
        if isinstance(endog if self._needs.response else exog, str):
            raise DataError(f"For a formula, call {self._needs.name}.from_formula(formula, data).")
        self._sample = intake.from_tables(self._needs, endog, exog, missing, sample_weight)

    @property
    def _rows(self) -> Sample:
        """The sample, which must still have its rows."""
        if self._sample.x is None:
            raise DataError(
                "This needs the training rows, which remove_data() has taken away. Ask for it "
                "before removing them, or fit again."
            )
        return self._sample

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._sample.nobs

    @property
    def n_dropped(self) -> int:
        """The number of rows left out because a value was missing."""
        return self._sample.dropped

    @property
    def sample_weight(self) -> Floats | None:
        """The sampling weights of the rows used, (n,), scaled to mean 1; or None. Read-only."""
        rows = self._rows
        weights = rows.mass
        return _read_only(weights) if rows.weighted else None

    @property
    def formula(self) -> str | None:
        """The formula, if the model was made from one."""
        return self._sample.formula

    @property
    def exog(self) -> Floats:
        """The predictors as numbers, (n, p), with no constant column. Read-only."""
        return _read_only(self._rows.x)

    @property
    def exog_names(self) -> list[str]:
        """The names of the columns of `exog`."""
        return self._sample.exog.names

    @property
    def exog_labels(self) -> pd.Index:
        """The labels of the columns of `exog`. Numbers, such as wavelengths, stay numbers."""
        return self._sample.exog.index.copy()

    @property
    def row_labels(self) -> pd.Index:
        """The labels of the rows used. For arrays, their positions in the input."""
        return self._rows.row_labels

    def _estimator(self, options: Options, plan: Plan, memo: Memo) -> Any:
        """Run the estimator on the rows, and return its record. What chose K goes into `memo`."""
        raise NotImplementedError

    def _run(self, options: Options, plan: Plan, memo: Memo) -> Any:
        """Return the results under checked options. Refits to subsets start here too."""
        with naming_columns(self._rows):
            fit = self._estimator(options, plan, memo)
        return self._results(self, fit, options, plan, memo)

    def _fitted(
        self, options: Options, plan: Plan, keep: Any = None, basis: Floats | None = None
    ) -> Any:
        """Return the results of a user's call, with a warning if the fit is exact."""
        mask: Flags | None = None if keep is None else self._rows.kept_by_user(keep)
        results = self._run(options, plan, Memo(keep=mask, basis=basis))
        if (exact := results._fit.exact_fit) is not None:
            note = exact_fit_note(exact, self._sample, exact.rows.sum())
            warn(note, ExactFitWarning, stacklevel=4)
        return results

    def _plan(self, rng: options.Seed, cov_type: str, cov_kwds: Any) -> Plan:
        """Return the plan for resampling that these options of ``fit`` ask for."""
        if isinstance(cov_type, str) and cov_type in _NEAREST:
            nearest = _NEAREST[cov_type]
            raise ValueError(f"There is no cov_type={cov_type!r}. The nearest is {nearest}.")
        keywords = _KEYWORDS[options.choice("cov_type", cov_type, list(_KEYWORDS))]
        rows, seed = self._rows, options.seed(rng)
        if not keywords:
            if cov_kwds:
                raise ValueError(
                    "cov_kwds goes with cov_type='cluster', 'HAC' or 'hac-groupsum'. Pass that too."
                )
            return Plan(seed=seed, sandwich=cov_type if cov_type in SANDWICHES else None)
        if not isinstance(cov_kwds, Mapping) or set(cov_kwds) != set(keywords):
            entries = ", ".join(f"{keyword!r}: {_EXAMPLES[keyword]}" for keyword in keywords)
            raise ValueError(
                f"cov_type={cov_type!r} needs cov_kwds={{{entries}}}, and no other key."
            )
        if "groups" in keywords:
            return Plan(seed=seed).regrouped(rows.cluster_ways(cov_kwds["groups"]))
        plan = Plan(seed=seed)
        length = rows.nobs
        what = "rows"
        if "time" in keywords:
            periods = _periods(rows, cov_kwds["time"])
            plan = plan.regrouped(periods)
            length = periods.max() + 1
            what = "periods"
        lags = options.count("maxlags", cov_kwds["maxlags"], 0)
        if lags >= length // 2:
            raise ValueError(f"maxlags must be below {length // 2}, half the {what}; got {lags}.")
        # Blocks from a random offset weight the lags as Bartlett's kernel does.
        return replace(plan, block_length=lags + 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (saved_model.of_model(self._needs.name, self._sample),)

    def __repr__(self) -> str:
        described = self.formula or f"{self._sample.exog.width} columns"
        return f"<{type(self).__name__}: {described}, {self.nobs} rows>"


class TableModel(Model):
    """The base of the models that have no response."""

    endog_names = ""  # tables of several fits head a column with it

    def __init__(
        self, data: Any, missing: str = "raise", *, sample_weight: ArrayLike | str | None = None
    ) -> None:
        self._take(None, data, missing, sample_weight)


class SupervisedModel(Model):
    """The base of the models that have a response."""

    def __init__(
        self,
        endog: Any,
        exog: Any,
        missing: str = "raise",
        *,
        sample_weight: ArrayLike | str | None = None,
    ) -> None:
        self._take(endog, exog, missing, sample_weight)

    @property
    def endog(self) -> Floats:
        """The response, (n,), or the responses, (n, q). Classes are codes. Read-only."""
        y = self._rows.y
        return _read_only(y[:, 0] if y.shape[1] == 1 else y)

    @property
    def endog_names(self) -> str | list[str]:
        """The name of the response, or a list if there are several."""
        names = self._sample.endog.names
        return names[0] if len(names) == 1 else names

    @property
    def classes(self) -> pd.Index | None:
        """The levels of a categorical response, in the order of their codes; else None."""
        return self._sample.classes


@contextmanager
def naming_columns(rows: Sample) -> Iterator[None]:
    """Put the columns' names into the errors of estimators, which know only positions."""
    try:
        yield
    except ColumnError as error:
        design = rows.endog if error.role == "endog" else rows.exog
        raise DataError(error.named(design.index.tolist())) from None


def _periods(sample: Sample, time: Any) -> Ints:
    """Return each row's place, (n, 1), among the sorted periods."""
    try:
        ways = sample.cluster_ways(time)
    except DataError as error:
        raise DataError(str(error).replace("groups", "time")) from None
    if ways.shape[1] > 1:
        raise DataError(f"time must be one column; got {ways.shape[1]}.")
    return ways


def _read_only(array: Floats) -> Floats:
    view = array.view()
    view.flags.writeable = False
    return view
