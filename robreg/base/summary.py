"""What goes into a summary, and the hooks through which each family adds to it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from robreg import options
from robreg.base.estimates import Estimates
from robreg.data.sample import Needs, Sample
from robreg.inference.intervals import ratio
from robreg.kernels.jit import Floats

if TYPE_CHECKING:  # these import statsmodels, which is slow
    from robreg.report.summary2 import Summary2
    from robreg.report.tables import Summary

Facts = list[tuple[str, object]]

_MANY_PREDICTORS = 100
_SHOWN_OF_MANY = 20
_MOST_RESPONSES_NAMED = 6

_INTERVALS = {"normal": "normal (t)", "percentile": "percentile", "bca": "BCa"}


class Summarised(Estimates):
    """Estimates with a summary of the fit that they come from."""

    _sample: Sample
    _needs: Needs

    @property
    @abstractmethod
    def estimator(self) -> str:
        """The estimator that was run, in words."""

    @abstractmethod
    def _options(self) -> dict[str, object]:
        """Return the options that took effect, by their names in ``fit``."""

    def _row_counts(self) -> Facts:
        """Return the header's entries on the rows that were used but set apart."""
        return []

    def _facts(self) -> Facts:
        """Return this family's entries in the summary's header."""
        return []

    def _tables(self, shown: np.ndarray | None) -> list[tuple[str, pd.DataFrame]]:
        """Return the titles and tables that follow the coefficients."""
        return []

    def _notes(self) -> list[str]:
        """Return the sentences under the tables."""
        return []

    @abstractmethod
    def _error_notes(self) -> list[str]:
        """Return the sentences on the standard errors, and on what the refits show."""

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
            table = self._coefficients(alpha, equation * len(names) + kept).set_axis(names[kept])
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
        return self._summary(alpha, top, range(len(self._estimate)))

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
        return self._summary2(alpha, self)

    def _summary(self, alpha: float, top: int | str | None, equations: Sequence[int]) -> Summary:
        from robreg.report.tables import Summary, Table

        alpha = options.fraction("alpha", alpha)
        width = self._sample.exog.width
        count = _count_shown(top, width)
        shown, notes = None, self._all_notes()
        if count < width and equations:
            importance, measure = self._importance()
            shown = np.sort(np.argsort(-importance, kind="stable")[:count])
            notes.insert(
                0,
                f"Shown are the {count} of {width} columns with the largest {measure}. "
                "summary(top='all') shows all.",
            )
        frames = [*self._blocks(alpha, shown, equations), *self._tables(shown)]
        tables = [Table(frame, title) for title, frame in frames]
        return Summary(f"{self._needs.name} Results", self._header(), tables, notes)

    def _summary2(self, alpha: float, of: Estimates) -> Summary2:
        from robreg.report.summary2 import Summary2

        alpha = options.fraction("alpha", alpha)
        headings = ["Coef.", "Std.Err.", "t", "P>|t|", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
        columns = [of.params, of.bse, of.tvalues, of.pvalues, of.conf_int(alpha)]
        table = pd.DataFrame(np.column_stack(columns), of.param_names, headings)
        return Summary2(f"{self._needs.name} Results", self._header(), table, self._all_notes())

    def _header(self) -> Facts:
        sample = self._sample
        responses = sample.endog.names
        if len(responses) > _MOST_RESPONSES_NAMED:
            responses = [f"{responses[0]}, ..., {responses[-1]} ({len(responses)})"]
        header: Facts = [("Dep. Variable", ", ".join(responses))] if responses else []
        occasional = {
            "Dropped as singletons": sample.singletons,
            "Dropped for sampling weight 0": sample.zero_weight,
            "Sampling weights": "yes" * sample.weighted,
            "Absorbed effects": ", ".join(
                f"{effect.name} ({len(effect.levels):,})" for effect in sample.exog.effects
            ),
        }
        header += [
            ("Model", self._needs.name),
            ("Estimator", self.estimator),
            ("No. Observations", sample.nobs),
            ("Dropped as missing", sample.dropped),
            *((label, value) for label, value in occasional.items() if value),
            *self._row_counts(),
            *self._facts(),
            *(_option(name, value) for name, value in self._options().items()),
        ]
        if self._estimate.size:
            draws = self._draws
            refits = f", {draws.refits} refits" * bool(draws.refits)
            failed = f", {draws.failed} failed" * bool(draws.failed)
            header += [
                ("Intervals", _INTERVALS[self._interval]),
                ("Df of t", round(draws.df)),
                ("Std. errors", f"{draws.scheme}, {draws.reps} replicates{refits}{failed}"),
            ]
        return header

    def _all_notes(self) -> list[str]:
        dropped, design = self._sample.dropped, self._sample.exog
        notes = [*self._notes(), *self._error_notes()]
        if design.not_estimable is not None:
            names = ", ".join(map(str, design.all_labels[design.not_estimable.positions]))
            notes = [f"Not estimable, as other columns determine them: {names}.", *notes]
        rows = "row with a missing value was" if dropped == 1 else "rows with missing values were"
        could_keep = self._needs.imputes and not design.keeps_gaps
        hint = " missing='impute' keeps such rows." * could_keep
        return notes + ([f"{dropped} {rows} dropped.{hint}"] if dropped else [])


def _option(name: str, value: object) -> tuple[str, str]:
    shown = ("yes" if value else "no") if isinstance(value, bool) else str(value)
    return name.replace("_", " ").capitalize(), shown


def _count_shown(top: int | str | None, width: int) -> int:
    if top is None:
        return width if width < _MANY_PREDICTORS else _SHOWN_OF_MANY
    if isinstance(top, str):
        options.choice("top", top, ["all"])
        return width
    return options.count("top", top)
