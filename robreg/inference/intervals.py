"""Standard errors, intervals and p-values, all read from one set of bootstrap draws."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from robreg.kernels.jit import Floats, Ints

INTERVALS = ("normal", "percentile", "bca")

_CELLS_PER_CHUNK = 500_000


@dataclass(frozen=True, kw_only=True)
class Draws:
    """Bootstrap draws of a fit's parameters.

    Flat parameters run equation by equation. With a basis, no array of replicates by
    parameters is ever formed.

    Attributes
    ----------
    coordinates : ndarray, (equations, r)
        The estimate.
    deviations : ndarray, (B, equations, r)
        Each draw less the estimate.
    influence : ndarray, (J, equations, r)
        Jackknife influence values, up to a factor.
    basis : ndarray, (r, m), or None
        Turns an equation's coordinates into its m parameters. None is the identity.
    df : float
        The degrees of freedom of normal-theory intervals and tests.
    scheme : str
        The kind of bootstrap, in words.
    reps : int
        The number of draws.
    refits, failed : int
        How many refits to subsets were run for them, and how many of those failed.
    rests_on_refits : bool
        Whether some combinations of the parameters vary only through the refits.
    """

    coordinates: Floats
    deviations: Floats
    influence: Floats
    basis: Floats | None
    df: float
    scheme: str
    reps: int
    failed: int
    refits: int = 0
    rests_on_refits: bool = False

    @classmethod
    def around(
        cls,
        estimate: Floats,
        deviations: Floats,
        influence: Floats,
        basis: Floats | None,
        *,
        df: float,
        scheme: str,
    ) -> Draws:
        """Return draws about an `estimate`, (equations, m), that the `basis` need not span."""
        if basis is not None:
            count = len(estimate)
            estimate, basis = np.eye(count, count + len(basis)), np.vstack([estimate, basis])
            deviations, influence = (_padded(it, count, 0) for it in (deviations, influence))
        return cls(
            coordinates=estimate,
            deviations=deviations,
            influence=influence,
            basis=basis,
            df=df,
            scheme=scheme,
            reps=len(deviations),
            failed=0,
        )

    def plus(self, multipliers: Floats, vectors: Floats) -> Draws:
        """Return the draws plus `multipliers`, (B, b), times `vectors`, (b, equations, m)."""
        count, equations, width = vectors.shape
        extra = count * equations
        if self.basis is None or len(self.basis) + extra >= width:
            coordinates, deviations, influence = (
                self._expand(it, slice(None))
                for it in (self.coordinates, self.deviations, self.influence)
            )
            deviations, basis = deviations + np.tensordot(multipliers, vectors, 1), None
        else:
            coordinates, influence = (
                _padded(it, 0, extra) for it in (self.coordinates, self.influence)
            )
            deviations = np.dstack(
                [self.deviations, np.kron(multipliers[:, None], np.eye(equations))]
            )
            basis = np.vstack([self.basis, vectors.reshape(extra, width)])
        return replace(
            self, coordinates=coordinates, deviations=deviations, influence=influence, basis=basis
        )

    @property
    def width(self) -> int:
        """The number of parameters in an equation."""
        return int((self.coordinates if self.basis is None else self.basis).shape[1])

    @property
    def estimate(self) -> Floats:
        """The flat parameters."""
        return self._expand(self.coordinates, slice(None)).ravel()

    def equation(self, index: int) -> Draws:
        """Return the draws of one equation."""
        one = slice(index, index + 1)
        return replace(
            self,
            coordinates=self.coordinates[one],
            deviations=self.deviations[:, one],
            influence=self.influence[:, one],
        )

    def within(self, combinations: Floats) -> Draws:
        """Return the draws of combinations (k, m) taken in each equation, such as predictions."""
        basis = combinations.T if self.basis is None else self.basis @ combinations.T
        return replace(self, basis=basis)

    def across(self, combinations: Floats) -> Draws:
        """Return the draws of combinations (k, equations * m) of the flat parameters."""
        stacked = combinations.reshape(len(combinations), len(self.coordinates), self.width)
        if self.basis is not None:
            stacked = stacked @ self.basis.T
        matrix = stacked.reshape(len(combinations), -1).T
        return replace(
            self,
            coordinates=self.coordinates.reshape(1, -1) @ matrix,
            deviations=(self.deviations.reshape(len(self.deviations), -1) @ matrix)[:, None],
            influence=(self.influence.reshape(len(self.influence), -1) @ matrix)[:, None],
            basis=None,
        )

    def take(self, positions: Ints) -> Draws:
        """Return the draws of the flat parameters at `positions`."""
        equations, columns = np.divmod(positions, self.width)
        pick = (..., equations, np.arange(len(positions)))
        return replace(
            self,
            coordinates=self._expand(self.coordinates, columns)[pick][None],
            deviations=self._expand(self.deviations, columns)[pick][:, None],
            influence=self._expand(self.influence, columns)[pick][:, None],
            basis=None,
        )

    def mapped(self, function: Callable[[Floats], Floats]) -> Draws:
        """Return the draws of a function from the flat parameters to a vector."""

        def moves(steps: Floats) -> Floats:
            points = (self._expand(self.coordinates + step, slice(None)) for step in steps)
            return np.array([function(point.ravel()) for point in points])[:, None]

        estimate = moves(np.zeros((1, 1, 1)))[0]
        # Influence is a derivative, so take it from steps far shorter than a standard error.
        short = 0.01 * np.linalg.norm(self._centred()) / (np.linalg.norm(self.influence) or 1)
        return replace(
            self,
            coordinates=estimate,
            deviations=moves(self.deviations) - estimate,
            influence=moves(short * self.influence) - estimate,
            basis=None,
        )

    def standard_errors(self) -> Floats:
        """Return the flat standard errors."""
        root = self._centred().transpose(1, 0, 2)
        if self.basis is not None and self.width > root.shape[1] > root.shape[2]:
            root = np.asarray(np.linalg.qr(root, mode="r"))  # the same variances from fewer rows
        errors = [np.linalg.norm(self._expand(root, part), axis=1) for part in self._chunks()]
        return np.concatenate(errors, axis=1).ravel()

    def covariance(self) -> Floats:
        """Return the covariance matrix of the flat parameters."""
        root = self._expand(self._centred(), slice(None)).reshape(len(self.deviations), -1)
        return root.T @ root

    def conf_int(self, alpha: float = 0.05, interval: str = "normal") -> Floats:
        """Return lower and upper limits, (parameters, 2)."""
        if interval == "normal":
            margin = special.stdtrit(self.df, 1 - alpha / 2) * self.standard_errors()
            return self.estimate[:, None] + np.outer(margin, [-1, 1])
        count = len(self.deviations) + 1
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
        count = len(self.deviations) + 1
        gap = gap.reshape(len(self.coordinates), -1)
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
        root = self.take(varying)._centred()[:, 0] / errors[varying]
        _, spread, axes = np.linalg.svd(root, full_matrices=False)
        rank = int((spread > 1e-7 * spread[0]).sum())
        count, option = len(root), "reps"
        if self.rests_on_refits and self.df + 1 < count:
            count, option = max(round(self.df) + 1, 4), "refits"
        if 2 * rank > count:
            raise ValueError(
                f"A joint test of {len(varying)} restrictions needs at least twice as many "
                f"independent replicates, and there are {count}. Test fewer, or call "
                f"bootstrap({option}={4 * len(varying)}) first."
            )
        gap = (self.estimate - null)[varying] / errors[varying]
        # The inverse of an estimated covariance is too large, the more so the higher its rank.
        unbiased = (count - rank - 2) / max(count - 3, 1)
        statistic = float(((axes[:rank] @ gap / spread[:rank]) ** 2).mean() * unbiased)
        return statistic, rank, float(special.fdtrc(rank, self.df, statistic))

    @property
    def _percentile_df(self) -> float:
        """Few refits measure a variance roughly, so percentiles move out as those of t do."""
        return self.df if self.refits else 1e15

    def _expand(self, coordinates: Floats, columns: slice | Ints) -> Floats:
        if self.basis is None:
            return coordinates[..., columns]
        return np.tensordot(coordinates, self.basis[:, columns], 1)

    def _centred(self) -> Floats:
        return (self.deviations - self.deviations.mean(axis=0)) / (len(self.deviations) - 1) ** 0.5

    def _chunks(self) -> list[slice]:
        size = max(_CELLS_PER_CHUNK // (len(self.deviations) * len(self.coordinates)), 1)
        return [slice(start, start + size) for start in range(0, self.width, size)]

    def _tails(self, interval: str) -> Iterator[list[tuple[Floats, Floats, Floats]]]:
        """Yield each chunk's deviations, bias and acceleration; then the same, mirrored."""
        if interval not in INTERVALS:
            raise ValueError(f"interval must be one of {INTERVALS}; got {interval!r}.")
        for part in self._chunks():
            deviations = self._expand(self.deviations, part)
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


def _padded(values: Floats, before: int, after: int) -> Floats:
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(before, after)])


def _accelerate(z: Floats, acceleration: Floats) -> Floats:
    return z / np.maximum(1 + acceleration * z, 1e-12)
