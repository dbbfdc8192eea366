"""Fitting again, by the model's public ``fit``, to subsets of the rows. This knows no model."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from robreg.data.sample import Sample
from robreg.exceptions import DataError, unannounced
from robreg.inference.parallel import run_all
from robreg.inference.plan import Memo, Plan
from robreg.inference.subsets import Subsets
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.regression.absorbed import Levels
from robreg.regression.identification import find_relations, not_singletons

# Half-samples come in complementary pairs. Many rows make refits dear, and their part small.
_REFITS, _REFITS_OF_MANY_ROWS, _MANY_ROWS = 16, 8, 10_000
_ROWS_PER_PARAMETER = 5
_GROSS = 2.0  # times the cutoff


@dataclass(frozen=True)
class Refit:
    """A fit to some `rows`, (n,), without its copy of them.

    Attributes
    ----------
    state : tuple
        The record, settings, plan and memo of its results.
    estimate : ndarray
        Its parameters, in the form of the full fit's.
    """

    rows: Flags
    state: tuple[Any, dict[str, Any], Plan, Memo]
    estimate: Floats

    @property
    def fit(self) -> Any:
        """The estimator's record."""
        return self.state[0]

    def results(self, whole: Any) -> Any:
        """Return its results, given those of all rows."""
        model = whole._model._of(_some_rows(whole._sample, self.rows))
        return model._results(model, *self.state)


@dataclass(frozen=True)
class Refits:
    """The refit to each of the `subsets`, or None where its rows could not support one.

    `origin` is today's fit to all rows, if an earlier release made the results.
    """

    subsets: Subsets
    each: list[Refit | None]
    origin: Refit | None

    @property
    def succeeded(self) -> list[Refit]:
        """The refits that there are."""
        return [refit for refit in self.each if refit is not None]

    def differences(self, statistic: Callable[[Refit], Floats], of_all_rows: Floats) -> Floats:
        """Return each refit's `statistic` less the full fit's, (b, ...), or NaN."""
        center = of_all_rows
        if self.origin is not None:
            # The gap to today's estimate is error too, but does not shrink as subsets grow.
            today = statistic(self.origin)
            center = today + (of_all_rows - today) / np.sqrt(self.subsets.folds - 1)
        return np.array([statistic(it) - center if it else center * np.nan for it in self.each])


def refit_count(results: Any, usual: int) -> int:
    """Return the number of refits that the user asked for, or else the default."""
    return results._plan.refits or (usual if results.nobs < _MANY_ROWS else _REFITS_OF_MANY_ROWS)


def half_samples(results: Any, rng: np.random.Generator) -> Subsets:
    """Return halves of the sample, or larger subsets if halves would have too few rows.

    Clusters and blocks stay whole; of several ways, that with the most clusters. So do the levels
    of an absorbed effect that has many, as half of a level has little variation left within it.
    Gross outliers are dealt evenly, lest a half have more of them than the estimator can stand.
    """
    sample, plan, screening = results._sample, results._plan, results._fit.screening
    n, folds, scheme = sample.nobs, 2, plan.scheme(sample.nobs)
    count = refit_count(results, _REFITS)
    units, codes = (
        scheme.units if scheme.crossed is None else scheme.crossed[:, -1],
        sample.effect_codes,
    )
    if not scheme.dependent and codes is not None and codes.max() >= _REFITS:
        units = _finest_levels(codes)
    while n - n / folds < _ROWS_PER_PARAMETER * results._n_fitted and 2 * folds <= count:
        folds *= 2
    if screening is None:
        return Subsets.draw(units, folds, count, rng)
    shrunk = {name: distances / _GROSS for name, distances in screening.diagnostics.items()}
    return Subsets.draw(units, folds, count, rng, screening.flag(shrunk) & (screening.weights == 0))


def refit_all(results: Any, subsets: Subsets, n_jobs: int | None) -> Refits:
    """Run the estimator that made `results` on each subset, on joblib's workers."""
    origin = _refit(results, np.ones(results.nobs, dtype=bool)) if results._plan.older else None
    each = run_all(partial(_refit, results), list(subsets.held), n_jobs, "refits")
    return Refits(subsets, each, origin)


def _refit(results: Any, held: Flags) -> Refit | None:
    rows = _estimable(results._sample, held) if results._needs.drops_collinear else held
    try:
        other = fit_again(results, _some_rows(results._sample, rows), rows)
        state = other._fit, other._settings, other._plan, other._memo
        return Refit(rows, state, results._comparable(other, rows))
    except DataError:
        return None


def fit_again(results: Any, sample: Sample, rows: Flags, **changes: Any) -> Any:
    """Fit `sample`, which stands for these `rows`, with the options that made `results`."""
    model, memo = results._model._of(sample), results._memo
    options = results._fit_options() | {"rng": results._plan.seed}
    if isinstance(options.get("support"), int):  # a number of rows
        options["support"] = max(options["support"] / results.nobs, 0.5)
    for name, values in {"basis": memo.basis, "keep": memo.keep}.items():
        options[name] = None if values is None else values[rows]
    scheme = results._scheme()
    if scheme.dependent and np.ptp(units := scheme.units[rows]):
        clustered = {"cov_type": "cluster", "cov_kwds": {"groups": units}}
        options |= {"groups": units} if options.get("grouped") else clustered
    known = inspect.signature(model.fit).parameters
    with unannounced():
        return model.fit(**{name: it for name, it in (options | changes).items() if name in known})


def _estimable(sample: Sample, held: Flags) -> Flags:
    """Return the rows `held`, with one more for each factor level or the like that they lack.

    Such a row is fitted exactly, and so leaves the other coefficients as they are. With absorbed
    effects it brings its level along, and rows that are alone in a level go.
    """
    rows, codes = held.copy(), sample.effect_codes
    if codes is None:
        while (relations := find_relations(sample.x[rows], sample.intercept)) is not None:
            breaks = relations.broken(sample.x) & ~rows[:, None]
            if not breaks.any():
                break
            rows[breaks.argmax(axis=0)[breaks.any(axis=0)]] = True
        return rows
    levels, units = Levels.number(codes), _finest_levels(codes)
    while (relations := find_relations(sample.x[rows], True, levels.of(rows))) is not None:
        within = levels.demean(relations.normals @ sample.x.T, np.ones(len(rows)))[0]
        lacking = ~rows & np.isin(units, units[np.argmax(np.abs(within) * ~rows, axis=1)])
        if not lacking.any():
            break
        rows |= lacking
    rows[np.flatnonzero(rows)] = not_singletons(codes[rows])
    return rows


def _finest_levels(effect_codes: Ints) -> Ints:
    """Return each row's level, (n,), of the absorbed effect that has the most."""
    return effect_codes[:, effect_codes.max(axis=0).argmax()]


def _some_rows(sample: Sample, rows: Flags) -> Sample:
    """Return the sample of these `rows`, with no gaps in the codes of classes and levels."""
    if not rows.any():
        raise DataError("No rows are left.")
    some = sample.only(rows)
    if sample.classes is not None:
        some = replace(some, y=_renumbered(some.y).astype(np.float64))
    if sample.effect_codes is not None:
        some = replace(some, effect_codes=_renumbered(sample.effect_codes[rows]))
    return some


def _renumbered(codes: Any) -> Ints:
    return np.column_stack([np.unique(way, return_inverse=True)[1] for way in codes.T])
