"""The default τ-SIR's search for its indices, one after another, under the rule for outliers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import lapack

from robreg.estimators.core import geometry
from robreg.estimators.core.cutoffs import chi2_quantile
from robreg.estimators.outliers import gaps, rule
from robreg.estimators.outliers.constants import RULE
from robreg.estimators.outliers.loss import Loss
from robreg.estimators.outliers.rule import Candidate
from robreg.estimators.outliers.spread import Spread, noisy_rows, with_spread
from robreg.estimators.outliers.starts import remoteness, safe_trust
from robreg.estimators.regression.weighted import Data, Weighted
from robreg.estimators.sir.forward import Forward
from robreg.estimators.sir.slicing import centred_ranks
from robreg.kernels.jit import Flags, Floats
from robreg.kernels.linalg import add_moments

Finished = tuple[Candidate[Forward], Spread | None]

_FINISHING = (1e-4, 50)


@dataclass(frozen=True)
class Search:
    """A fit of K indices with no sampling weights, and what it takes to go on from it."""

    best: Candidate[Forward]
    apart: gaps.Apart
    loss: Loss

    def with_directions(self, k: int) -> Search:
        """Return the search carried on to `k` indices, or taken back to none."""
        search = self
        if k == 0:
            z, none = self.best.fitted.z, self.best.fitted.model.directions[:0]
            search = replace(
                self, best=_fit_along(z, none, self.best.allowed, self.best.weights, self.loss)
            )
        while len(search.best.fitted.model.axes) < k:
            search = search._grown()
        return search

    def _grown(self) -> Search:
        best, fitted = self.best, self.best.fitted
        z, known = fitted.z, fitted.model.directions
        scores = fitted.residuals.clip(-2 * best.scale**0.5, 2 * best.scale**0.5)
        allowed = best.allowed & ~self.apart.leveraged
        trust = best.weights * allowed
        gentle = _gentle(_remoteness(z, self.apart, self.loss))
        new = _telling_directions(z[:-1], scores, gentle * (trust > 0), known)[1:]
        grown = _fit_along(z, np.vstack([known, new]), allowed, trust, self.loss)
        if (allowed != best.allowed).any():
            grown = _readmit(grown, self.apart, self.loss)
        return replace(self, best=grown)

    def finish(self, sample_weight: Floats | None) -> Finished:
        """Return the final fit, in which the errors' size may vary."""
        best = replace(self.best, sample_weight=sample_weight)
        best, spread = _with_spread(best, self.apart, self.loss)
        # A penalty that is still being chosen can swing between two values for ever.
        best = replace(best, fitted=replace(best.fitted, penalty_fixed=True))
        return rule.settle(best, self.loss, _FINISHING), spread


def first_index(z: Floats, fences: gaps.Fences, loss: Loss) -> Search:
    """Choose the rows and fit one index. `z`, (p + 1, n), has the predictors above the response."""
    apart = gaps.find_apart(z[:-1], z[-1:], fences)
    fits = (_fit_along(z, way, apart.others, trust, loss) for way, trust in _starts(z, apart, loss))
    best = rule.best_of(fits, loss, np.log(z.shape[1]))
    return Search(best if apart.others.all() else _readmit(best, apart, loss), apart, loss)


def _starts(z: Floats, apart: gaps.Apart, loss: Loss) -> list[tuple[Floats, Floats | Flags]]:
    """Return a direction from the central rows and one from all, each with its rows' trust."""
    x, others, none = z[:-1], apart.others, z[:0, :0]
    remote, ranks = _remoteness(z, apart, loss), centred_ranks(z[-1])
    safe = safe_trust(remote) * others
    return [
        (_telling_directions(x, ranks, safe, none)[:1], safe),
        (_telling_directions(x, ranks, _gentle(remote) * others, none)[1:], others),
    ]


def _remoteness(z: Floats, apart: gaps.Apart, loss: Loss) -> Floats:
    return remoteness(z[:-1], apart.others, apart.fences.blur, loss.breakdown)


def _gentle(remote: Floats) -> Floats:
    """Return weights that keep remote rows from ruling a second moment."""
    return 1 / np.maximum(remote / 2, 1.0)


def _with_spread(best: Candidate[Forward], apart: gaps.Apart, loss: Loss) -> Finished:
    noisy = noisy_rows(best.fitted.residuals, apart.others & (best.weights == 0))
    return with_spread(best, Forward.features, loss, noisy)


def _fit_along(
    z: Floats, directions: Floats, allowed: Flags, trust: Floats | Flags, loss: Loss
) -> Candidate[Forward]:
    first = Forward.along(z, directions, trust / np.maximum(np.abs(z[-1]), 1.0))
    return rule.settle(rule.start_from(first, allowed, trust, loss), loss)


def _telling_directions(x: Floats, scores: Floats, weights: Floats, known: Floats) -> Floats:
    """Return two directions, (2, p), along which `scores`, (n,), vary, beside the `known`, (K, p).

    The first is that of their slope. The second allows for curvature too (Li's principal Hessian
    directions), and so finds a link that is symmetric.
    """
    factor, transform = geometry.factorise(geometry.moments_of(x, weights))
    centred = weights * (scores - weights @ scores / weights.sum())
    sums = np.zeros(factor.shape)
    add_moments(x, centred, sums)
    trends = (transform @ sums @ transform.T)[1:]
    trends[:, 1:] *= 0.5**0.5
    outside = np.eye(len(x))
    if len(known):
        outside = np.linalg.qr(factor[1:, 1:].T @ known.T, mode="complete")[0][:, len(known) :]
    trends = outside.T @ trends
    leading = lapack.dsyev(trends @ trends.T)[1][:, -1]  # NumPy's wrapper costs as much again
    return np.array([trends[:, 0], leading]) @ outside.T @ transform[1:, 1:]


def _readmit(best: Candidate[Forward], apart: gaps.Apart, loss: Loss) -> Candidate[Forward]:
    """Let rows return. A link can bend to fit any far row, so a plane must vouch for those."""
    # The far end of a skewed table is often its noisiest, and must be judged as such.
    best = _with_spread(best, apart, loss)[0]
    z = best.fitted.z
    x, y = z[:-1], z[-1]
    barred = apart.wild | apart.leveraged & (best.squares > loss.chance * best.scale)
    if barred.any():
        barred &= _refused_by_plane(best, apart, loss)

    def begin(trust: Floats) -> Forward:
        # The other rows' direction may be far off where only the new rows tell.
        slope = _telling_directions(x, y, trust, x[:0, :0])[:1]
        known = best.fitted.model.directions
        fits = (Forward.along(z, it, trust) for it in (known, np.vstack([slope, known[1:]])))
        stepped, n = (fit.refit(trust) for fit in fits), len(y)
        return min(stepped, key=lambda fit: trust @ fit.squares * n ** (fit.df / n))  # the BIC

    waiting = replace(
        apart, clusters=[it & ~barred for it in apart.clusters if barred[it].mean() < 0.5]
    )
    # Without an index, a group of responses is itself the signal.
    welcome = ~apart.leveraged & (bool(waiting.clusters) and not _shows_an_index(best, loss))

    def judged(it: Candidate[Forward]) -> Floats:
        return np.where(welcome, 0.0, np.where(barred, np.inf, rule.linear_misses(it, x)))

    best = rule.readmit(best, waiting, begin, judged, loss)
    unsettled = best.allowed & ~apart.others & (best.weights == 0)
    if not (best.squares[unsettled] < loss.chance * best.scale).any():
        return best
    # Part of a cluster agrees after all. With that part in, the rest may cost less than it did.
    best = rule.settle(best, loss)
    rest = unsettled & (best.weights == 0)
    waiting = replace(apart, clusters=[rest] * int(rest.any()))
    return rule.readmit(replace(best, allowed=best.allowed & ~rest), waiting, begin, judged, loss)


def _refused_by_plane(best: Candidate[Forward], apart: gaps.Apart, loss: Loss) -> Flags:
    x = (z := best.fitted.z)[:-1]
    plane = partial(Weighted.under, Data(z=z, p=len(x), overall=x))

    def flat() -> Candidate[Weighted]:  # a variable would hold its memory to the end
        first = Candidate(plane(best.weights * best.population), best.allowed, best.weights, 0.0)
        return rule.settle(first.under(best.spread, loss), loss)

    return rule.readmit(flat(), apart, plane, partial(rule.linear_misses, x=x), loss).weights == 0


def _shows_an_index(best: Candidate[Forward], loss: Loss) -> bool:
    y, kept = best.fitted.z[-1], best.weights > 0
    level = loss.total((y - np.median(y[kept])) ** 2, best.scale, kept)
    gain = (level - loss.total(best.fitted.squares, best.scale, kept)) / loss.unit
    return gain > chi2_quantile(RULE.level, best.fitted.df)
