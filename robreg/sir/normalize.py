"""Directions scaled so that chosen coefficients are fixed, and their bootstrap draws."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from robreg.exceptions import DataError
from robreg.inference.intervals import Draws
from robreg.kernels.jit import Floats, Ints
from robreg.options import locate


def find_anchors(normalize: Any, names: Sequence[str]) -> tuple[int, ...]:
    """Return the positions of the predictors that ``normalize`` names."""
    if normalize is None:
        return ()
    if isinstance(normalize, bool):
        raise ValueError(f"normalize must name a predictor, or be None; got {normalize}.")
    wanted = [normalize] if np.isscalar(normalize) else list(normalize)
    anchors = tuple(locate("normalize", name, names) for name in wanted)
    if len(set(anchors)) < len(anchors):
        raise ValueError(f"normalize names a predictor twice: {normalize!r}.")
    return anchors


def check_anchors(directions: Floats, scale: Floats, anchors: Sequence[int]) -> None:
    """Raise unless directions, (p, K), of predictors with this scale can be normalised so."""
    k = directions.shape[1]
    if not anchors or not k:
        return
    if len(anchors) not in (1, k):
        raise DataError(
            f"normalize names {len(anchors)} predictors, and K is {k}. Name one, or one for "
            "each direction with n_components to match."
        )
    standard = directions * scale[:, None]
    block = standard[list(anchors)] / np.abs(standard).max(axis=0)
    least = np.abs(block).min() if len(anchors) == 1 else np.linalg.svd(block)[1].min()
    if not least > 1e-10:
        raise DataError("normalize names a predictor whose coefficient is 0. Name another.")


def change_of_basis(estimates: Floats, anchors: Sequence[int]) -> Floats:
    """Return the matrices, (..., K, K), that normalise estimates, (..., K, p), from the left.

    One anchor gets 1 in every direction. K anchors get the identity matrix.
    """
    identity = np.eye(estimates.shape[-2])
    if not anchors:
        return identity
    block = estimates[..., list(anchors)]
    return np.asarray(identity / block if len(anchors) == 1 else np.linalg.inv(block))


def fixed_parameters(shape: tuple[int, ...], anchors: Sequence[int]) -> Ints:
    """Return the flat positions of the anchors' coefficients in estimates of shape (K, p)."""
    return np.add.outer(shape[1] * np.arange(shape[0]), np.array(anchors, dtype=np.int64)).ravel()


def normalized_draws(draws: Draws, anchors: Sequence[int]) -> Draws:
    """Return the draws with every replicate normalised by itself."""

    def normalized(coordinates: Floats) -> Floats:
        estimates = coordinates if draws.basis is None else coordinates @ draws.basis
        estimates = change_of_basis(estimates, anchors) @ estimates
        estimates[..., list(anchors)] = estimates[..., list(anchors)].round()
        return estimates

    estimate = normalized(draws.coordinates)
    return replace(
        draws,
        coordinates=estimate,
        deviations=normalized(draws.coordinates + draws.deviations) - estimate,
        influence=estimate - normalized(draws.coordinates - draws.influence),
        basis=None,
    )
