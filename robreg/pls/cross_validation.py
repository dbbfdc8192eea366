"""Cross-validation of PLS, its randomisation test, and the default number of components."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np

from robreg.core.records import RESIDUAL
from robreg.exceptions import DataError
from robreg.inference.dimension import DimensionTest, first_accepted
from robreg.inference.parallel import replicate
from robreg.kernels.jit import Floats, Ints
from robreg.pls import classes
from robreg.pls.held_out import outside
from robreg.pls.simpls import EXACT, Components, PLSFit
from robreg.pls.training import FOLDS, Training, held_out_squares, split, training_of

# Each rule takes the least K whose mean squared error is ...
RULES = {
    "near-minimum": "within a share 2/n of the least",
    "minimum": "the least",
    "one-se": "within a standard error of the least",
}

_FIRST_SEARCH = 25
# The search doubles while the best K is beyond this share of it.
_EDGE = 0.8
_PILOT_COMPONENTS = 5
_ROUNDS = 3


def cross_validate(
    fit: PLSFit,
    x: Floats,
    y: Floats,
    *,
    max_components: int | None = None,
    folds: int = FOLDS,
    rule: str = "near-minimum",
    clip: bool = False,
    refined: bool = False,
    weights: Floats | None = None,
    groups: Ints | None = None,
    rng: np.random.Generator,
    n_jobs: int | None = None,
) -> DimensionTest:
    """Cross-validate SIMPLS on the rows that `fit` kept, for every K up to a maximum.

    Several responses count equally: each one's error is taken over its own least. Rows that
    share one of the `groups`, (n,), share a fold. With `clip`, `max_components` may be more than
    the data allow. The rows with `weights` are `refined` if the default RSIMPLS chose them.
    """
    data = training_of(fit, x, y, weights, groups, refined)
    splits = split(data, folds, rng)
    fewest = len(data.y) - max(int(np.bincount(labels).max()) for labels in splits)
    limit = max(min(fewest - 1, x.shape[1]), 1)
    asked = min(max_components, limit) if max_components and clip else max_components
    most = _most_components(asked, limit, max(_FIRST_SEARCH, fit.n_components))
    while True:
        loss, error, each = _losses(data, splits, most, rng, n_jobs)
        best = int(loss.argmin())
        margins = {"near-minimum": 2 / data.n_units * loss[best], "one-se": error[best]}
        enough = {name: loss[best] + margins.get(name, 0.0) + EXACT**2 * loss[0] for name in RULES}
        chosen = {name: max(int(np.argmax(loss <= enough[name])), 1) for name in RULES}
        if asked or most == limit or max(chosen[rule], chosen["near-minimum"]) <= _EDGE * most:
            break
        most = min(2 * most, limit)
    rmse = np.sqrt(loss)
    columns = {"rmse": rmse, "std_err": np.sqrt(loss + error) - rmse}
    if y.shape[1] > 1:
        columns |= {f"rmse_{j}": np.sqrt(it) for j, it in enumerate(each.T, start=1)}
    shared = f", as {data.n_units} groups that share a fold" * (data.n_units < len(data.y))
    lone = int(np.sum(~data.scored))
    shared += f"; no other row resembles {lone} more, fitted but not scored" * (lone > 0)
    return DimensionTest(
        method=f"{splits.max() + 1}-fold cross-validation",
        hypothesis=f"Out-of-sample error of SIMPLS, not capped, over {len(data.y) - lone} of "
        f"the {len(y)} rows{shared}. K is the first whose squared error is {RULES[rule]}.",
        columns=columns | {"pvalue": np.full(most + 1, np.nan)},
        n_components=chosen[rule],
        alpha=np.nan,
    )


def choose_in_turn(
    fit_with: Callable[[int], PLSFit],
    validate: Callable[..., DimensionTest],
    shape: tuple[int, int, int],
    rng: np.random.Generator,
) -> tuple[PLSFit, DimensionTest]:
    """Choose K for the published RSIMPLS, whose rows depend on K, by finding the two in turn.

    `validate` takes a fit and `rng`, and `shape` is (n, p, q).
    """
    n, p, q = shape
    k = max(min(_PILOT_COMPONENTS, p, n // 8), 1)
    fit = fit_with(k)
    for _ in range(_ROUNDS):
        table = validate(fit, rng=deepcopy(rng))
        chosen = min(table.n_components, max(n - q - 2, 1))
        if chosen == k:
            break
        k, fit = chosen, fit_with(chosen)
    return fit, table


def randomization_test(
    fit: PLSFit,
    x: Floats,
    y: Floats,
    *,
    max_components: int | None = None,
    alpha: float = 0.05,
    reps: int = 499,
    weights: Floats | None = None,
    groups: Ints | None = None,
    rng: np.random.Generator,
    n_jobs: int | None = None,
) -> DimensionTest:
    """Test, for K = 0, 1, ..., whether component K + 1 explains more than noise would.

    The statistic is the share of the residual variance that it explains. Its null distribution
    comes from refits to the K-component fit plus residuals with random signs, one sign for
    each of the `groups`, (n,). Unless `max_components` is given, the table ends once it has
    passed both the fit's K and a null that is accepted.
    """
    data = training_of(fit, x, y, weights, groups)
    m = len(data.y)
    limit = max(min(m - 2, x.shape[1]), 1)
    most = _most_components(max_components, limit, max(_FIRST_SEARCH, fit.n_components + 1))
    parts = data.fit(np.ones((1, m)), most)
    scores = parts.project(data.z, np.zeros(1, dtype=np.int64), np.ones(data.z.shape[1]))[0]
    statistics, pvalues = [], []
    for k in range(most):
        observed = float(_explained_share(parts, k)[0])
        fitted = scores[:, :k] @ parts.y_loadings[0, :k]
        # Residuals are smaller than errors, which would make the refits' signal too clear.
        residuals = (data.y - fitted) * (m / (m - k - 1)) ** 0.5
        draw = partial(_randomised, data, fitted, residuals, k)
        null = replicate(draw, reps, cells=data.z.size, rng=rng, n_jobs=n_jobs, label=f"K = {k}")
        statistics.append(observed)
        pvalues.append((1 + np.count_nonzero(null >= observed * (1 - 1e-9))) / (reps + 1))
        if max_components is None and k >= fit.n_components and max(pvalues) > alpha:
            break
    return DimensionTest(
        method="a randomisation test",
        hypothesis="K components are enough: the next explains no more than noise would",
        columns={"statistic": np.array(statistics), "pvalue": np.array(pvalues)},
        n_components=first_accepted(np.array(pvalues), alpha),
        alpha=alpha,
    )


def class_logs(data: Training, codes: Ints, folds: Ints, trust: Floats, k: int) -> Floats:
    """Return the classes' log densities out of sample, (1, m, H), by fits to rows with `trust`."""
    weights = outside(folds, trust)
    parts = data.fit(weights, max(k, 1))
    return classes.held_out_logs(parts, data.z, codes, folds, weights * data.weights, [k])


def classifier_of(
    fit: PLSFit,
    x: Floats,
    y: Floats,
    sample_weight: Floats | None,
    groups: Ints | None,
    rng: np.random.Generator,
) -> classes.ClassFit:
    """Turn a fit to the dummies of codes `y`, (n, 1), into a classifier that is not too sure."""
    mass = np.ones(len(x)) if sample_weight is None else sample_weight
    trust, counted, shares = np.ones(len(x)), mass, classes.WRONG_SHARES[:1]
    if fit.screening is not None:
        # The labels that were refused count too, or only the successes would be left.
        trust, shares = fit.screening.weights, classes.WRONG_SHARES
        counted = mass * ((trust > 0) | (fit.screening.reasons == RESIDUAL))
    data = training_of(replace(fit, screening=None), x, classes.dummies(y), counted, groups)
    codes, folds = y[data.rows, 0].astype(int), split(data, FOLDS, rng)[0]
    logs = class_logs(data, codes, folds, trust[data.rows], fit.n_components)
    share, sharpness, _ = classes.likeliest(logs, codes, data.weights, shares)
    found = classes.with_classes(fit, x, y, mass * trust, share, min(sharpness, 1.0))
    if found.screening is not None:  # a wrong label that was fitted shows only out of sample
        judged, own = classes.judged(logs[0], codes), logs[0, np.arange(len(codes)), codes]
        distances = found.screening.diagnostics["residual_distance"]
        distances[data.rows[judged]] = np.sqrt(-2 * found.sharpness * own[judged])
    return found


def _losses(
    data: Training, splits: Ints, most: int, rng: np.random.Generator, n_jobs: int | None
) -> tuple[Floats, Floats, Floats]:
    """Return each K's mean squared error, its standard error, and that of each response."""
    squares, shares = held_out_squares(data, splits, most, rng, n_jobs), data.shares
    each = np.tensordot(shares, squares, 1)
    # A response that is fitted exactly may not drown out the others.
    least, factors = np.maximum(each.min(axis=0), 1e-6 * each[0]), np.zeros(each.shape[1])
    varying = least > 0
    if varying.any():
        factors[varying] = np.exp(np.log(least[varying]).mean()) / least[varying] / varying.sum()
    loss, count = each @ factors, data.n_units
    steps = (squares @ factors - loss) * shares[:, None]
    totals = np.array([np.bincount(data.units, column) for column in steps.T])
    return loss, np.sqrt((totals**2).sum(axis=1) * count / (count - 1)), each


def _most_components(asked: int | None, limit: int, default: int) -> int:
    if asked is not None and asked > limit:
        raise DataError(
            f"max_components={asked} is too many components for these data; use at most {limit}."
        )
    return min(default, limit) if asked is None else asked


def _explained_share(parts: Components, k: int) -> Floats:
    """Return the share of what `k` components leave of y that the next one explains, (b,)."""
    explained, total = (parts.y_loadings**2).sum(axis=2), parts.y_variance.sum(axis=1)
    left = total - explained[:, :k].sum(axis=1)
    return np.divide(explained[:, k], left, out=np.zeros_like(left), where=left > 1e-13 * total)


def _randomised(
    data: Training,
    fitted: Floats,
    residuals: Floats,
    k: int,
    rng: np.random.Generator,
    numbers: range,
) -> Floats:
    signs = rng.choice([-1.0, 1.0], (len(numbers), data.n_units))[:, data.units]
    responses = fitted + signs[..., None] * residuals
    return _explained_share(data.fit(np.ones(signs.shape), k + 1, responses), k)
