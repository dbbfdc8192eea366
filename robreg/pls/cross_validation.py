"""The number of components: cross-validation, with replicates kept together, and a test."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from robreg.core.geometry import canonical_order, row_hash
from robreg.core.row_space import Centring, Span, high_median, robust_centring, span_of
from robreg.exceptions import DataError
from robreg.inference.parallel import replicate, run_all
from robreg.inference.rank import DimensionTest, first_accepted
from robreg.kernels import pls as kernels
from robreg.kernels.jit import Flags, Floats, Ints
from robreg.pls.simpls import EXACT, ROUNDING, Components, PLSFit, extract, outside, partial_sums

FOLDS = 10
# Work that grows with the square of the rows, or that few rows do as well, is done on so many.
MOST_ROWS = 1000
# Each rule takes the least K whose mean squared error is ...
RULES = {
    "near-minimum": "within a share 2/n of the least",
    "minimum": "the least",
    "one-se": "within a standard error of the least",
}

# Small samples are split several times, until about this many predictions have been made.
_PREDICTIONS, _MOST_SPLITS = 600, 5
# The search for K begins with so many, and doubles while the best is beyond this share of it.
_FIRST_SEARCH, _EDGE = 25, 0.8
# Inner products of rows lose half the digits, which only so many columns make worth while.
_FEWEST_COLUMNS = 100
# No row resembles one whose distance from so many components is so many times the median.
_RESEMBLING_COMPONENTS, _UNLIKE_ALL = 10, 10.0
# So many draws beyond the statistic give a large p-value to within about a fifth.
_FEWEST_EXCEEDING = 20

_USUAL_SCANS, _MOST_SCANS = 5, 32
# With more rows than this for each column, a fit is too stiff to remember single samples.
_ROWS_PER_COLUMN = 50
# Scans lie within this share of a typical row's length, and other rows so many times further.
_NEAR_IDENTICAL, _GAP = 0.1, 3.0


class Training(NamedTuple):
    """The rows that a fit kept, in canonical order and working units.

    Attributes
    ----------
    rows : ndarray of int, (m,)
        Their positions in the data, whose predictors have this `shape`.
    z : ndarray, (m, r)
    gram : ndarray, (m, m), or None
        ``z @ z.T``; None if the rows are enough to show every direction, as in a table.
    y : ndarray, (m, q)
        Centred, and divided by `y_scale`, (q,).
    weights : ndarray, (m,)
        The sampling weights, of mean 1.
    units : ndarray of int, (m,)
        0, 1, 2, ...: equal for the rows that share a fold.
    scale : bool
        Whether each fit standardises the predictors.
    """

    rows: Ints
    shape: tuple[int, ...]
    z: Floats
    gram: Floats | None
    y: Floats
    y_scale: Floats
    weights: Floats
    units: Ints
    scale: bool

    def split(self, folds: int, rng: np.random.Generator) -> Ints:
        """Return each row's fold in one or more random splits, (splits, m)."""
        if (count := self.units.max() + 1) < 2:
            raise DataError(
                "Cross-validation needs at least 2 groups, or distinct rows, and has 1."
            )
        splits = 1 if folds >= count else np.clip(_PREDICTIONS // len(self.y), 1, _MOST_SPLITS)
        return np.array([rng.permutation(count)[self.units] % folds for _ in range(splits)])

    def fit(self, weights: Floats | Flags, k: int) -> Components:
        """Fit `k` components under row `weights`, (m,), times the sampling weights."""
        return extract(self.z, self.y, (weights * self.weights)[None], k, self.scale).one(0)


def training_rows(
    fit: PLSFit, x: Floats, y: Floats, weights: Floats | None, groups: Ints | None
) -> Training:
    """Prepare the rows that `fit` kept, of those that have sampling `weights`, (n,)."""
    weights = np.ones(len(x)) if weights is None else weights
    kept, scale = weights > 0, fit.scale is not None
    if (screening := fit.screening) is not None:
        kept &= screening.weights > 0
        if fit.published:  # these weights are the regression's, blind to the x model
            name = "orthogonal_distance"
            kept &= screening.diagnostics[name] <= screening.cutoffs[name]
    centring = robust_centring(x, fit.scale)
    order, ranks = canonical_order(centring.lengths, x, y)
    rows, ranks = order[kept[order]], ranks[kept[order]]
    # Fits that standardise need the columns themselves, however many.
    passes = 0 if scale else FOLDS * _FIRST_SEARCH
    z = coordinates(x, rows, centring.center, centring.factor, passes).coordinates
    gram = z @ z.T if len(z) <= 2 * z.shape[1] else None
    y_scale = np.ones(y.shape[1]) if fit.y_scale is None else fit.y_scale
    responses = (y[rows] - y[rows[0]]) / y_scale
    responses -= responses.mean(axis=0)
    units = fold_units(z, y[rows], ranks, None if groups is None else groups[rows], gram)
    weights = weights[rows] / weights[rows].mean()
    return Training(rows, x.shape, z, gram, responses, y_scale, weights, units, scale)


def coordinates(x: Floats, rows: Ints, center: Floats, factor: Floats, passes: int) -> Span:
    """Return `rows` of ``(x - center) * factor``, for work that takes so many `passes` over them.

    Wide rows get coordinates in their own span, if that saves more than it costs.
    """
    centring = Centring(center=center, factor=factor, radius=1.0, lengths=np.zeros(len(x)))
    n, p = len(rows), len(center)
    if 2 * passes * (p - n) > n * p:
        return span_of(centring, x, rows)
    return Span(centring.gather(x, rows), p)


def cross_validate(
    data: Training,
    rule: str,
    rng: np.random.Generator,
    *,
    max_components: int | None = None,
    clip: bool = False,
    at_least: int = 1,
    robust: bool = False,
    folds: int = FOLDS,
    n_jobs: int | None = None,
) -> DimensionTest:
    """Cross-validate SIMPLS for each K up to `max_components`, or up to `at_least` if it is None.

    With `clip`, `max_components` may be more than the data allow. Several responses count equally:
    each one's error is taken over its own least. If `robust`, a spectrum that no other resembles is
    not scored. No K predicts it, so its error would drown out the rest and choose K by chance.
    """
    splits = data.split(folds, rng)
    m, q = data.y.shape
    n_units = data.units.max() + 1
    fewest = m - max(np.bincount(split).max() for split in splits)
    limit = int(max(min(fewest - 1, data.shape[1]), 1))
    asked = min(max_components, limit) if max_components and clip else max_components
    most = _most_components(asked, limit, at_least)
    scored = np.ones(m, dtype=bool)
    if robust and data.gram is not None and (k := min(_RESEMBLING_COMPONENTS, m // 3)):
        varying = data.y[:, data.y.any(axis=0).argmax()]
        squares = _by_products(data.gram, varying, np.ones(m), np.arange(m) % FOLDS, k)[1]
        scored = squares <= _UNLIKE_ALL**2 * max(high_median(squares), ROUNDING**2)
    shares = data.weights * scored / (data.weights @ scored)
    while True:
        total = sum(_held_out_residuals(data, split, most, n_jobs) ** 2 for split in splits)
        squares = total * (data.y_scale**2 / len(splits))
        each = shares @ squares
        factors = _equal_say(each)
        loss = each @ factors
        deviations = (squares @ factors - loss[:, None]) * shares
        totals = np.array([np.bincount(data.units, it) for it in deviations])
        error = np.sqrt((totals**2).sum(axis=1) * n_units / (n_units - 1))
        best = loss.argmin()
        margins = np.array([2 / n_units * loss[best], 0, error[best]]) + EXACT**2 * loss[0]
        firsts = np.argmax(loss <= loss[best] + margins[:, None], axis=1)
        chosen = max(int(firsts[list(RULES).index(rule)]), 1)
        if asked or most == limit or max(chosen, firsts[0]) <= _EDGE * most:
            break
        most = min(2 * most, limit)
    columns = {"rmse": np.sqrt(loss), "std_err": np.sqrt(loss + error) - np.sqrt(loss)}
    if q > 1:
        columns |= {f"rmse_{j}": np.sqrt(it) for j, it in enumerate(each.T, start=1)}
    lone = m - np.count_nonzero(scored)
    remarks = f", as {n_units} groups that share a fold" if n_units < m else ""
    remarks += f"; no other row resembles {lone} more, fitted but not scored" if lone else ""
    return DimensionTest(
        method=f"{splits.max() + 1}-fold cross-validation",
        hypothesis=f"Out-of-sample error of SIMPLS, not capped, over {m - lone} of the "
        f"{data.shape[0]} rows{remarks}. K is the first whose squared error is {RULES[rule]}.",
        columns=columns | {"pvalue": np.full(most + 1, np.nan)},
        n_components=chosen,
        alpha=np.nan,
    )


def _most_components(asked: int | None, limit: int, at_least: int) -> int:
    if asked is not None and asked > limit:
        raise DataError(
            f"max_components={asked} is too many components for these data; use at most {limit}."
        )
    return asked or min(max(at_least, _FIRST_SEARCH), limit)


def _equal_say(errors: Floats) -> Floats:
    """Return the responses' weights, (q,), that make their least `errors`, (K + 1, q), equal."""
    # A response that is fitted exactly may not drown out the others.
    least = np.maximum(errors.min(axis=0), ROUNDING * errors[0])
    factors = np.zeros(errors.shape[1])
    if (varying := least > 0).any():
        factors[varying] = np.exp(np.log(least[varying]).mean()) / least[varying] / varying.sum()
    return factors


def _held_out_residuals(data: Training, folds: Ints, k: int, n_jobs: int | None) -> Floats:
    """Return the residuals by 0 to `k` components, (k + 1, m, q), of the fits to other folds."""
    m, r = data.z.shape
    q = data.y.shape[1]
    is_wide = r >= _FEWEST_COLUMNS or m <= r + 1
    if data.gram is not None and is_wide and q == 1 and not data.scale:
        return _by_products(data.gram, data.y[:, 0], data.weights, folds, k)[0][..., None]
    predict = partial(_predict_fold, data, folds, k)
    each = run_all(predict, range(folds.max() + 1), n_jobs, "cross-validation")
    places = folds.argsort(kind="stable").argsort()
    return data.y - np.hstack(each).take(places, axis=1)


def _predict_fold(data: Training, folds: Ints, k: int, fold: int) -> Floats:
    fit = data.fit(folds != fold, k)
    scores = (data.z[folds == fold] - fit.x_mean) @ fit.rotations.T
    return partial_sums(fit.y_mean, scores, fit.y_loadings)


def _by_products(
    gram: Floats, y: Floats, weights: Floats, folds: Ints, k: int
) -> tuple[Floats, Floats]:
    """Cross-validate one response from the rows' inner products, which all folds share.

    Returns the residuals, (k + 1, m), and the squared distances from the weight vectors' span.
    """
    shares = outside(folds, weights, folds.max() + 1)
    shares /= shares.sum(axis=1, keepdims=True)
    paths = np.empty((k + 1, len(y)))
    along = np.zeros(len(y))
    kernels.held_out_paths(gram, shares, folds, y - (shares @ y)[:, None], paths, along)
    with_mean = shares @ gram
    of_mean = (with_mean * shares).sum(axis=1)
    return paths, gram.diagonal() - 2 * with_mean[folds, np.arange(len(y))] + of_mean[folds] - along


def randomization_test(
    data: Training,
    alpha: float,
    reps: int,
    rng: np.random.Generator,
    *,
    max_components: int | None = None,
    at_least: int = 1,
    n_jobs: int | None = None,
) -> DimensionTest:
    """Test, for K = 0, 1, ..., whether component K + 1 explains more than noise would.

    The statistic is the share of the residual variance that it explains. Its null distribution
    comes from refits to the K-component fit plus residuals with random signs, one sign for each
    unit. Without `max_components`, the table ends once it has passed both K = `at_least` and a null
    that is accepted.
    """
    m = len(data.y)
    most = _most_components(max_components, max(min(m - 2, data.shape[1]), 1), at_least + 1)
    fit = data.fit(np.ones(m), most)
    statistics = []
    pvalues = []
    scores = (data.z - fit.x_mean) @ fit.rotations.T
    for k in range(most):
        draw = partial(_randomised, data, scores[:, :k] @ fit.y_loadings[:k], k)
        draws = partial(
            replicate, draw, cells=data.z.size, rng=rng, n_jobs=n_jobs, label=f"K = {k}"
        )
        statistics.append(_explained_share(fit, k))
        pvalues.append(sequential_pvalue(statistics[-1], draws, reps, alpha))
        if max_components is None and k >= at_least and max(pvalues) > alpha:
            break
    return DimensionTest(
        method="a randomisation test",
        hypothesis="K components are enough: the next explains no more than noise would",
        columns={"statistic": np.array(statistics), "pvalue": np.array(pvalues)},
        n_components=first_accepted(np.array(pvalues), alpha),
        alpha=alpha,
    )


def sequential_pvalue(
    observed: Floats, draws: Callable[[int], Floats], reps: int, alpha: float
) -> float:
    """Return a Monte Carlo p-value from at most `reps` `draws` of the statistic under the null.

    Drawing ends once so many have reached the `observed` one that p must exceed `alpha`. Their
    share of the draws up to then is an exact p-value (Besag and Clifford, 1991).
    """
    enough = max(int(alpha * (reps + 1)) + 1, _FEWEST_EXCEEDING)
    null = np.empty(0)
    while len(null) < reps:
        null = np.append(null, draws(min(max(len(null), enough), reps - len(null))))
        if len(beyond := np.flatnonzero(null >= observed * (1 - EXACT))) >= enough:
            return float(enough / (beyond[enough - 1] + 1))
    return (1 + len(beyond)) / (1 + reps)


def _explained_share(fit: Components, k: int) -> Floats:
    """Return the share of what `k` components leave of y that the next one explains."""
    explained = (fit.y_loadings**2).sum(axis=-1)
    total = fit.y_variance.sum(axis=-1)
    left = total - explained[..., :k].sum(axis=-1)
    return explained[..., k] / np.where(left > 1e-13 * total, left, np.inf)


def _randomised(
    data: Training, fitted: Floats, k: int, rng: np.random.Generator, numbers: range
) -> Floats:
    # Residuals are smaller than errors, which would make the refits' signal too clear.
    residuals = (data.y - fitted) * np.sqrt(len(fitted) / (len(fitted) - k - 1))
    signs = rng.choice([-1.0, 1.0], (len(numbers), data.units.max() + 1))[:, data.units, None]
    weights = np.tile(data.weights, (len(numbers), 1))
    fits = extract(data.z, fitted + signs * residuals, weights, k + 1, data.scale)
    return _explained_share(fits, k)


def fold_units(
    z: Floats, y: Floats, ranks: Ints, groups: Ints | None, gram: Floats | None = None
) -> Ints:
    """Return 0, 1, 2, ... for rows `z` in canonical order, equal for those that share a fold.

    They are the `groups` if there are any. Otherwise they are identical rows, which have equal
    `ranks`, and replicate scans of one sample, each of which would predict the others too well.
    """
    n, r = z.shape
    labels = ranks if groups is None else groups
    if groups is None and n <= _ROWS_PER_COLUMN * r:
        values = np.unique(row_hash(y), return_inverse=True)[1]
        are_classes = ((y == y.min(axis=0)) | (y == y.max(axis=0))).all()
        references = np.arange(n) if are_classes else values
        pairs = []
        # The canonical order is by length, so replicates are near each other in it.
        for rows in np.array_split(np.arange(n), -(-n // MOST_ROWS)):
            block = slice(rows[0], rows[-1] + 1)
            products = z[block] @ z[block].T if gram is None else gram[block, block]
            pairs.append(rows[_replicate_pairs(products, references[block])])
        labels = _joined(ranks, np.hstack(pairs))
        if are_classes:  # a class that is mostly in one fold could not be learnt from the others
            whole = 2 * np.bincount(labels)[labels] > np.bincount(values)[values]
            labels = np.where(whole, ranks, labels)
    _, first, units = np.unique(labels, return_index=True, return_inverse=True)
    return first.argsort().argsort()[units]


def _replicate_pairs(gram: Floats, values: Ints) -> Ints:
    """Return pairs of rows, (2, m), that are near-identical, or neighbours of equal `values`."""
    n, lengths = len(gram), gram.diagonal().copy()
    most = min(_MOST_SCANS, n // 4 + 1)
    # Real scans differ more, but they share one reference value. One that more rows have than a
    # fold holds is a level of a design, and no sample's own.
    rare = np.bincount(values)[values] <= min(most, max(n / FOLDS, _USUAL_SCANS))
    squares = -2 * gram
    squares += lengths
    squares += lengths[:, None]
    with np.errstate(over="ignore"):  # in single precision, rounding cannot part discrete ties
        squares = squares.astype(np.float32)
    np.fill_diagonal(squares, np.inf)
    # For most rows, the nearest neighbour is enough to show that there is no replicate.
    repeated = rare & (values[squares.argmin(axis=1)] == values)
    rows = np.flatnonzero(repeated | (squares.min(axis=1) < _NEAR_IDENTICAL**2))
    squares = squares[rows]
    nearest = np.sort(squares)[:, :most]
    inner = np.maximum(nearest[:, :-1], ROUNDING**2)
    outer = nearest[:, 1:]
    gaps = (inner < _NEAR_IDENTICAL**2) & (outer > _GAP**2 * inner)
    radius = inner.max(axis=1, where=gaps, initial=-1, keepdims=True)
    other = np.where(values == values[rows, None], np.inf, squares).min(axis=1, keepdims=True)
    at, partners = np.nonzero((squares <= radius) | ((squares < other) & rare[rows, None]))
    return np.array([rows[at], partners])


def _joined(labels: Ints, pairs: Ints) -> Ints:
    """Return `labels`, (n,), merged until both rows of each of the `pairs`, (2, m), have one."""
    ends = labels[pairs]
    merged = np.arange(labels.max() + 1)
    while (merged[ends[0]] != merged[ends[1]]).any():
        least = merged[ends].min(axis=0)
        for end in ends:
            np.minimum.at(merged, end, least)
    return merged[labels]
