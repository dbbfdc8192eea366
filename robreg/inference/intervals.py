"""Standard errors, intervals and p-values, all read from one set of bootstrap draws."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from robreg.core.geometry import row_blocks
from robreg.kernels.jit import Floats, Ints

INTERVALS = ("normal", "percentile", "bca")


@dataclass(frozen=True, kw_only=True)
class Draws:
    """Bootstrap draws of a fit's parameters.

    Flat parameters run equation by equation. With many parameters a draw less the estimate is
    kept in factors, as ``deviations @ basis + multipliers @ refit_vectors``, and no array of
    replicates by parameters is ever formed.

    Attributes
    ----------
    center : ndarray, (equations, m)
        The estimate.
    deviations : ndarray, (B, equations, r)
    influence : ndarray, (J, equations, r)
        Jackknife influence values, up to a factor.
    basis : ndarray, (r, m), or None
        None is the identity.
    multipliers : ndarray, (B, b), or None
    refit_vectors : ndarray, (b, equations, m), or None
    df : float
        The degrees of freedom of normal-theory intervals and tests.
    scheme : str
        The kind of bootstrap, in words.
    refits, failed : int
        How many refits to subsets were run for them, and how many of those failed.
    rests_on_refits : bool
        Whether some combinations of the parameters vary only through the refits.
    """

    center: Floats
    deviations: Floats
    influence: Floats
    basis: Floats | None
    multipliers: Floats | None = None
    refit_vectors: Floats | None = None
    df: float
    scheme: str
    refits: int = 0
    failed: int = 0
    rests_on_refits: bool = False

    @property
    def reps(self) -> int:
        """The number of draws."""
        return len(self.deviations)

    @property
    def width(self) -> int:
        """The number of parameters in an equation."""
        return int(self.center.shape[1])

    @property
    def estimate(self) -> Floats:
        """The flat parameters."""
        return self.center.ravel()

    def plus(self, multipliers: Floats, vectors: Floats) -> Draws:
        """Return the draws plus `multipliers`, (B, b), times `vectors`, (b, equations, m)."""
        if self.basis is None or self.multipliers is not None:
            deviations = self._values() + np.tensordot(multipliers, vectors, 1)
            return self._dense(self.center, deviations, self._expand(self.influence))
        return replace(self, multipliers=multipliers, refit_vectors=vectors)

    def equation(self, index: int) -> Draws:
        """Return the draws of one equation."""
        one = slice(index, index + 1)
        return replace(
            self,
            center=self.center[one],
            deviations=self.deviations[:, one],
            influence=self.influence[:, one],
            refit_vectors=None if self.refit_vectors is None else self.refit_vectors[:, one],
        )

    def within(self, combinations: Floats) -> Draws:
        """Return the draws of combinations (k, m) taken in each equation, such as predictions."""
        matrix = combinations.T
        return replace(
            self,
            center=self.center @ matrix,
            basis=matrix if self.basis is None else self.basis @ matrix,
            refit_vectors=None if self.refit_vectors is None else self.refit_vectors @ matrix,
        )

    def take(self, positions: Ints) -> Draws:
        """Return the draws of the flat parameters at `positions`, as one equation."""
        equations, columns = np.divmod(positions, self.width)
        deviations = np.empty((self.reps, 1, len(positions)))
        influence = np.empty((len(self.influence), 1, len(positions)))
        for index in np.unique(equations):
            one = self.equation(index)
            its = equations == index
            deviations[..., its] = one._values(columns[its])
            influence[..., its] = one._expand(one.influence, columns[its])
        return self._dense(self.estimate[None, positions], deviations, influence)

    def mapped(self, function: Callable[[Floats], Floats]) -> Draws:
        """Return the draws of a function, which maps parameters (b, equations, m) to three axes."""
        center = function(self.center[None])[0]
        # Influence is a derivative, so take it from steps far shorter than a standard error.
        values = self._values()
        influence = self._expand(self.influence)
        short = 0.01 * np.linalg.norm(self._errors) / (np.linalg.norm(influence) or 1)
        moves = (function(self.center + steps) - center for steps in (values, short * influence))
        return self._dense(center, *moves)

    def standard_errors(self) -> Floats:
        """Return the flat standard errors."""
        return self._errors.copy()

    @cached_property
    def _errors(self) -> Floats:
        return np.concatenate([self.equation(at)._own_errors() for at in range(len(self.center))])

    def _own_errors(self) -> Floats:
        """Return the standard errors of draws that have one equation."""
        root, basis = self.deviations[:, 0], self.basis
        if basis is None:
            return np.linalg.norm(_centred(root), axis=0)
        if self.multipliers is not None and self.refit_vectors is not None:
            root, basis = np.c_[root, self.multipliers], np.r_[basis, self.refit_vectors[:, 0]]
        root = _centred(root)
        if self.width > 2 * len(basis):  # the triangular factor has the same variances
            root = np.asarray(np.linalg.qr(root, mode="r"))
        parts = row_blocks(self.width, len(root), at_least=len(basis))
        return np.concatenate([np.linalg.norm(root @ basis[:, it], axis=0) for it in parts])

    def squared_lengths(self) -> Floats:
        """Return those of the estimate and then of the deviations, (1 + B, equations)."""
        parts = (np.sum(self._values(it) ** 2, axis=2) for it in self._chunks())
        return np.vstack([np.sum(self.center**2, axis=1), sum(parts)])

    def covariance(self) -> Floats:
        """Return the covariance matrix of the flat parameters."""
        root = _centred(self._values().reshape(self.reps, -1))
        return root.T @ root

    def conf_int(self, alpha: float = 0.05, interval: str = "normal") -> Floats:
        """Return lower and upper limits, (parameters, 2)."""
        if interval == "normal":
            margin = special.stdtrit(self.df, 1 - alpha / 2) * self.standard_errors()
            return self.estimate[:, None] + np.outer(margin, [-1, 1])
        count = self.reps + 1
        if count * alpha / 2 < 1:
            raise ValueError(
                f"A {interval} interval at alpha={alpha} needs at least "
                f"{int(np.ceil(2 / alpha)) - 1} replicates; raise reps."
            )
        limits = []
        for tails in self._tails(interval):
            for deviations, bias, acceleration in tails:
                shifted = bias + special.stdtrit(self._percentile_df, alpha / 2)
                level = special.ndtr(bias + _accelerate(shifted, -acceleration))
                rank = np.clip(np.floor(count * level + 1e-9), 1, count - 1).astype(int)
                limits.append(np.take_along_axis(np.sort(deviations, 0), rank[None] - 1, 0)[0])
        below, above = (np.concatenate(limits[side::2], axis=1).ravel() for side in (0, 1))
        return self.estimate[:, None] + np.column_stack([below, -above])

    def pvalues(self, interval: str = "normal", null: Floats | float = 0.0) -> Floats:
        """Return two-sided p-values: the least alpha at which `conf_int` leaves out `null`.

        A parameter that does not vary between replicates gets NaN.
        """
        gap = null - self.estimate
        errors = self.standard_errors()
        if interval == "normal":
            ratio = np.divide(np.abs(gap), errors, out=np.full_like(gap, np.nan), where=errors > 0)
            return np.asarray(2 * special.stdtr(self.df, -ratio))
        count = self.reps + 1
        gap = gap.reshape(self.center.shape)
        parts = []
        for part, tails in zip(self._chunks(), self._tails(interval), strict=True):
            sides = []
            for sign, (deviations, bias, acceleration) in zip((1, -1), tails, strict=True):
                beyond = (deviations <= sign * gap[:, part]).sum(axis=0)
                shifted = special.ndtri(np.minimum(beyond + 1, count - 0.5) / count) - bias
                tail = special.stdtr(self._percentile_df, _accelerate(shifted, acceleration) - bias)
                sides.append(np.where(beyond == 0, np.minimum(tail, 1 / count), tail))
            parts.append(np.minimum(2 * np.minimum(*sides), 1.0))
        return np.where(errors > 0, np.concatenate(parts, axis=1).ravel(), np.nan)

    def wald(self, null: Floats | float = 0.0) -> tuple[float, int, float]:
        """Test that all parameters equal `null`.

        Returns
        -------
        statistic : float
            The F statistic, on `rank` and `df` degrees of freedom.
        rank : int
            The number of independent restrictions.
        pvalue : float
        """
        errors = self.standard_errors()
        varying = np.flatnonzero(errors > 0)
        if not len(varying):
            return np.nan, 0, np.nan
        root = _centred(self.take(varying).deviations[:, 0]) / errors[varying]
        _, sizes, axes = np.linalg.svd(root, full_matrices=False)
        rank = int((sizes > 1e-7 * sizes[0]).sum())
        count, option = len(root), "reps"
        if self.rests_on_refits and self.df + 1 < count:
            count = max(round(self.df) + 1, 4)
            option = "refits"
        if 2 * rank > count:
            raise ValueError(
                f"A joint test of {len(varying)} restrictions needs at least twice as many "
                f"independent replicates, and there are {count}. Test fewer, or call "
                f"bootstrap({option}={4 * len(varying)}) first."
            )
        gap = (self.estimate - null)[varying] / errors[varying]
        # The inverse of an estimated covariance is too large, the more so the higher its rank.
        unbiased = (count - rank - 2) / max(count - 3, 1)
        statistic = float(((axes[:rank] @ gap / sizes[:rank]) ** 2).mean() * unbiased)
        return statistic, rank, float(special.fdtrc(rank, self.df, statistic))

    @property
    def _percentile_df(self) -> float:
        """Few refits measure a variance roughly, so percentiles move out as those of t do."""
        return self.df if self.refits else 1e15

    def _dense(self, center: Floats, deviations: Floats, influence: Floats) -> Draws:
        dense = replace(self, basis=None, multipliers=None, refit_vectors=None)
        return replace(dense, center=center, deviations=deviations, influence=influence)

    def _expand(self, coordinates: Floats, columns: slice | Ints = slice(None)) -> Floats:
        if self.basis is None:
            return coordinates[..., columns]
        return np.tensordot(coordinates, self.basis[:, columns], 1)

    def _values(self, columns: slice | Ints = slice(None)) -> Floats:
        """Return some columns of each draw less the estimate, (B, equations, k)."""
        values = self._expand(self.deviations, columns)
        if self.multipliers is not None and self.refit_vectors is not None:
            values += np.tensordot(self.multipliers, self.refit_vectors[..., columns], 1)
        return values

    def _chunks(self) -> list[slice]:
        return list(row_blocks(self.width, self.deviations[..., 0].size))

    def _tails(self, interval: str) -> Iterator[list[tuple[Floats, Floats, Floats]]]:
        """Yield each chunk's deviations, bias and acceleration; then the same, mirrored."""
        for part in self._chunks():
            deviations = self._values(part)
            bias = acceleration = np.zeros(deviations.shape[1:])
            if interval == "bca":
                below = (1 - np.sign(deviations)).sum(axis=0) / 2
                bias = special.ndtri((below + 0.5) / (len(deviations) + 1))
                influence = self._expand(self.influence, part)
                size = np.linalg.norm(influence, axis=0)
                acceleration = ((influence / np.where(size > 0, size, 1)) ** 3).sum(axis=0) / 6
            yield [(deviations, bias, acceleration), (-deviations, -bias, -acceleration)]


def ratio(estimate: Floats, errors: Floats) -> Floats:
    """Return t statistics, with NaN for what does not vary between replicates."""
    return np.divide(estimate, errors, out=np.full(len(errors), np.nan), where=errors > 0)


def _centred(draws: Floats) -> Floats:
    """Return the matrix, (B, k), whose cross-products are the covariance of the draws."""
    return (draws - draws.mean(axis=0)) / (len(draws) - 1) ** 0.5


def _accelerate(z: Floats, acceleration: Floats) -> Floats:
    return z / np.maximum(1 + acceleration * z, 1e-12)
