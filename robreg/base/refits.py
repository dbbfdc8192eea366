"""Fitting again, by the whole estimator, to subsets of the rows. This knows no model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from robreg.data.sample import Sample
from robreg.exceptions import DataError, unannounced
from robreg.inference.parallel import run_all
from robreg.inference.plan import Memo, Plan, renumbered
from robreg.inference.subsets import Subsets
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.options import Options
from robreg.regression.identification import Levels, find_relations, not_singletons

# Half-samples come in complementary pairs. Many rows make refits dear, and their part small.
_REFITS, _REFITS_OF_MANY_ROWS, _MANY_ROWS = 16, 8, 10_000
_ROWS_PER_PARAMETER = 5
_GROSS = 2.0  # times the cutoff
# What more than this share of the refits agree on is not reported as unstable.
_STEADY = 0.75
_COMMONEST = 3


@dataclass(frozen=True)
class Refit:
    """A fit to some `rows`, (n,), without its copy of them.

    Attributes
    ----------
    state : tuple
        The record, options, plan and memo of its results.
    estimate : ndarray
        Its parameters, in the form of the full fit's.
    """

    rows: Flags
    state: tuple[Any, Options, Plan, Memo]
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

    def stability(self) -> Floats:
        """Return each row's share of the refits that held it in which it had weight, (n,)."""
        held, weighted = np.zeros((2, self.subsets.held.shape[1]))
        for refit in self.succeeded:
            held[refit.rows] += 1
            weighted[refit.rows] += refit.fit.screening.weights > 0
        return weighted / np.where(held > 0, held, np.nan)

    def differences(self, statistic: Callable[[Refit], Floats], of_all_rows: Floats) -> Floats:
        """Return each refit's `statistic` less the full fit's, (b, ...), or NaN."""
        center = of_all_rows
        if self.origin is not None:
            # The gap to today's estimate is error too, but does not shrink as subsets grow.
            today = statistic(self.origin)
            center = today + (of_all_rows - today) / np.sqrt(self.subsets.folds - 1)
        return np.array([statistic(it) - center if it else center * np.nan for it in self.each])


def instability(fit: Any, refits: Refits) -> list[str]:
    """Return the summary's notes on the K and the rows that come and go between the refits."""
    notes, total = [], len(refits.succeeded)
    if hasattr(fit, "n_components"):
        counts = Counter(sorted(it.fit.n_components for it in refits.succeeded))
        if counts[fit.n_components] <= _STEADY * total:
            first, *others = (f"K = {k} in {count}" for k, count in counts.most_common(_COMMONEST))
            found = ", ".join([f"{first} of {total} refits", *others])
            notes.append(f"K varies with the rows: {found}{', ...' * (len(counts) > _COMMONEST)}.")
    if fit.screening and (count := np.sum(abs(refits.stability() - 0.5) <= _STEADY - 0.5)):
        notes.append(
            f"Rows that come and go: {count}, with weight in {1 - _STEADY:.0%} to {_STEADY:.0%} "
            "of their refits. See stability."
        )
    return notes


def refit_count(results: Any, usual: int) -> int:
    """Return the number of refits that the user asked for, or else the default."""
    return results._plan.refits or (usual if results.nobs < _MANY_ROWS else _REFITS_OF_MANY_ROWS)


def half_samples(results: Any, rng: np.random.Generator, folds: int = 2) -> Subsets:
    """Return the sample without each of so many `folds`, or of more if too few rows would be left.

    Clusters and blocks stay whole; of several ways, that with the most clusters. So do the levels
    of an absorbed effect that has many, as half of a level has little variation left within it.
    Gross outliers are dealt evenly, lest a half have more of them than the estimator can stand.
    """
    sample, plan, screening = results._sample, results._plan, results._fit.screening
    n = sample.nobs
    scheme = plan.scheme(sample.nobs)
    count = refit_count(results, _REFITS)
    folds = min(folds, count)
    units = scheme.units if scheme.crossed is None else scheme.crossed[:, -1]
    codes = sample.effect_codes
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
        state = _only_weights(other._fit), other._options, other._plan, other._memo
        return Refit(rows, state, results._comparable(other, rows))
    except DataError:
        return None


def _only_weights(fit: Any) -> Any:
    """Return a record with nothing for each row but its weight, as all refits are held at once."""
    changes: dict[str, Any] = {it.name: None for it in fields(fit) if it.metadata.get("per_row")}
    if fit.screening is not None:
        changes["screening"] = replace(fit.screening, diagnostics={}, reasons=None)
    return replace(fit, **changes)


def fit_again(results: Any, sample: Sample, rows: Flags, **changes: Any) -> Any:
    """Fit `sample`, which stands for these `rows`, with the options that made `results`."""
    options = replace(results._options, normalize=(), **changes)
    scheme = results._scheme()
    if isinstance(options.support, int):  # a number of rows
        options = replace(options, support=max(options.support / results.nobs, 0.5))
    plan = Plan(seed=results._plan.seed)
    if scheme.dependent and np.ptp(units := scheme.units[rows]):
        plan = plan.regrouped(renumbered(units[:, None]))
    basis, keep = (
        None if it is None else it[rows] for it in (results._memo.basis, results._memo.keep)
    )
    with unannounced():
        return results._model._of(sample)._run(options, plan, Memo(basis=basis, keep=keep))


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
    levels = Levels.number(codes)
    units = _finest_levels(codes)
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
    if sample.exog.keeps_gaps and (empty := np.isnan(some.x).all(axis=0)).any():
        # A column that these rows lack cannot be imputed. As a constant it counts for nothing.
        some.x[:, empty] = np.nan_to_num(np.fmax.reduce(sample.x[:, empty]))
    if sample.classes is not None:
        some = replace(some, y=renumbered(some.y).astype(np.float64))
    if sample.effect_codes is not None:
        some = replace(some, effect_codes=renumbered(sample.effect_codes[rows]))
    return some
