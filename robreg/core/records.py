"""What the records of all estimators share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from robreg.kernels.jit import Flags, Floats, Ints

# Why a row has no weight. A code is a position here, so the saved format fixes the order.
REASONS = ("kept", "residual", "cluster", "wild cell", "distance")
KEPT, RESIDUAL, CLUSTER, WILD_CELL, DISTANCE = range(len(REASONS))


def per_row() -> Any:
    """Declare a field that describes the training rows, and so goes with ``remove_data``."""
    return field(repr=False, metadata={"per_row": True})


@dataclass(frozen=True, kw_only=True)
class Screening:
    """A fit's weights and diagnostics of its rows, and the cutoffs by which it flags any row.

    Attributes
    ----------
    cutoffs : dict of float
        The limit of each diagnostic, fixed at fit time.
    decisive : tuple of str
        The diagnostics that make a row an outlier when it passes their limit.
    diagnostics : dict of ndarray, each (n,)
        The training rows' distances, with the keys of `cutoffs`.
    weights : ndarray, (n,)
        Each training row's weight in the fit, from 0 to 1.
    reasons : ndarray of int, (n,), or None
        Positions in `REASONS`. None if all rows without weight are simply too distant.
    """

    cutoffs: dict[str, float]
    decisive: tuple[str, ...]
    diagnostics: dict[str, Floats] = per_row()
    weights: Floats = per_row()
    reasons: Ints | None = field(default=None, repr=False, metadata={"per_row": True})

    @property
    def outliers(self) -> Flags:
        """Which training rows are outliers, (n,)."""
        return self.flag(self.diagnostics)

    def flag(self, diagnostics: Mapping[str, Floats]) -> Flags:
        """Return which rows are outliers: by the decisive diagnostics given, or else by all."""
        names = [name for name in self.decisive if name in diagnostics] or list(diagnostics)
        return reduce(np.logical_or, [diagnostics[name] > self.cutoffs[name] for name in names])


@dataclass(frozen=True, kw_only=True)
class ExactFit:
    """The hyperplanes on which most rows lie exactly: ``normals @ row == offsets``.

    Attributes
    ----------
    normals : ndarray, (r, p)
        Of unit length. In a regression the predictors come first, then the responses.
    offsets : ndarray, (r,)
    rows : ndarray of bool, (n,)
        Which rows lie on all of them.
    """

    normals: Floats
    offsets: Floats
    rows: Flags = per_row()
