"""The summary of a fit. Each family of results adds to it through the hooks of `Results`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from robreg import options
from robreg.core.records import ExactFit
from robreg.data.sample import Sample
from robreg.exceptions import MOST_NAMES_SHOWN
from robreg.kernels.jit import Floats

if TYPE_CHECKING:  # these import statsmodels, which is slow
    from robreg.report.tables import Summary, Summary2

Facts = list[tuple[str, object]]

_MANY_PREDICTORS = 100
_SHOWN_OF_MANY = 20
_MOST_PLANES_SHOWN = 3

_INTERVALS = {"normal": "normal (t)", "percentile": "percentile", "bca": "BCa"}


def summary(results: Any, alpha: float, top: int | str | None, equations: Sequence[int]) -> Summary:
    """Return the summary of some equations, with the `top` predictors."""
    from robreg.report.tables import Summary, Table

    alpha = options.fraction("alpha", alpha)
    width = results._sample.exog.width
    count = _count_shown(top, width)
    shown, notes = None, _notes(results)
    if count < width and equations:
        importance, measure = results._importance()
        shown = np.sort(np.argsort(-importance, kind="stable")[:count])
        notes.insert(
            0,
            f"Shown are the {count} of {width} columns with the largest {measure}. "
            "summary(top='all') shows all.",
        )
    frames = [*results._blocks(alpha, shown, equations), *results._tables(shown)]
    tables = [Table(frame, title) for title, frame in frames]
    return Summary(f"{results._needs.name} Results", _header(results), tables, notes)


def summary2(results: Any, alpha: float, of: Any) -> Summary2:
    """Return the summary in DataFrames, with the parameters `of` the results or an equation."""
    from robreg.report.tables import Summary2

    alpha = options.fraction("alpha", alpha)
    headings = ["Coef.", "Std.Err.", "t", "P>|t|", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
    columns = [of.params, of.bse, of.tvalues, of.pvalues, of.conf_int(alpha)]
    table = pd.DataFrame(np.column_stack(columns), of.param_names, headings)
    return Summary2(f"{results._needs.name} Results", _header(results), table, _notes(results))


def _header(results: Any) -> Facts:
    sample = results._sample
    responses = sample.endog.names
    if len(responses) > MOST_NAMES_SHOWN:
        responses = [f"{responses[0]}, ..., {responses[-1]} ({len(responses)})"]
    header: Facts = [("Dep. Variable", ", ".join(responses))] if responses else []
    occasional = {
        "Dropped as singletons": sample.singletons,
        "Dropped for sampling weight 0": sample.zero_weight,
        "Sampling weights": "yes" if sample.weighted else "",
        "Absorbed effects": ", ".join(
            f"{effect.name} ({len(effect.levels):,})" for effect in sample.exog.effects
        ),
    }
    header += [
        ("Model", results._needs.name),
        ("Estimator", results.estimator),
        ("No. Observations", sample.nobs),
        ("Dropped as missing", sample.dropped),
        *((label, value) for label, value in occasional.items() if value),
        *row_counts(results),
        *results._facts(),
        *(_option(name, value) for name, value in shown_options(results).items()),
    ]
    if results._estimate.size:
        draws = results._draws
        refits = f", {draws.refits} refits" if draws.refits else ""
        failed = f", {draws.failed} failed" if draws.failed else ""
        header += [
            ("Intervals", _INTERVALS[results._interval]),
            ("Df of t", round(draws.df)),
            ("Std. errors", f"{draws.scheme}, {draws.reps} replicates{refits}{failed}"),
        ]
    return header


def _notes(results: Any) -> list[str]:
    dropped, design = results._sample.dropped, results._sample.exog
    notes = [note for it in [*results._each_part, results] for note in it._notes()]
    notes += _error_notes(results)
    if design.not_estimable is not None:
        names = ", ".join(map(str, design.all_labels.delete(design.estimable)))
        notes = [f"Not estimable, as other columns determine them: {names}.", *notes]
    rows = "row with a missing value was" if dropped == 1 else "rows with missing values were"
    could_keep = results._needs.imputes and not design.keeps_gaps
    hint = " missing='impute' keeps such rows." if could_keep else ""
    return notes + ([f"{dropped} {rows} dropped.{hint}"] if dropped else [])


def row_counts(results: Any) -> Facts:
    """Return the header's counts of the rows without weight, and of the cells replaced."""
    return [count for part in results._each_part for count in part._counts()]


def shown_options(results: Any) -> dict[str, object]:
    """Return the options that took effect, by their names in ``fit``."""
    values = {name: getattr(results._options, name) for name in results._options_used}
    return {name: value for name, value in values.items() if value is not None}


def _error_notes(results: Any) -> list[str]:
    if not results._estimate.size:
        return []
    refits, older = results._draws.refits, results._plan.older
    if older and not refits:
        return ["An earlier release stored these errors, with the rows and K held fixed."]
    notes = list(results._memo.instability or [])
    if older:
        notes.append("An earlier release made this fit. The errors include its gap to a new one.")
    if not refits:
        notes.append("A sandwich estimator takes the fit's choice of rows as given.")
    return notes


def exact_fit_note(exact: ExactFit, sample: Sample, count: int) -> str:
    """Return the sentence on the hyperplanes that so many rows lie on."""
    planes = zip(exact.normals[:_MOST_PLANES_SHOWN], exact.offsets, strict=False)
    equations = [_equation(*plane, sample.exog.names + sample.endog.names) for plane in planes]
    hidden = len(exact.offsets) - len(equations)
    where = "; ".join(equations) + (f"; and {hidden} more" if hidden else "")
    what = f"satisfy {where}" if where else "lie exactly in the fitted subspace"
    return f"Exact fit: {count} of {sample.nobs} rows {what}. See exact_fit."


def _equation(normal: Floats, offset: float, names: list[str]) -> str:
    used = np.flatnonzero(np.abs(normal) > 1e-12 * np.abs(normal).max())
    unit = normal[used[-1]]
    terms = [
        f"{normal[at] / unit:.4g}*{names[at]}".removeprefix("1*") for at in used[:MOST_NAMES_SHOWN]
    ]
    left = " + ".join(terms + ["..."] * (len(used) > len(terms))).replace("+ -", "- ")
    return f"{left} = {offset / unit + 0.0:.4g}"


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
