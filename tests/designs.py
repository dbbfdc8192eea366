"""The Monte Carlo designs of the index models, shared by quick tests and full studies."""

import numpy as np
from scipy.linalg import subspace_angles, toeplitz


def index_model(
    rng, n, p, k, *, share=0.0, distance=0.0, where="xy", tight=False, correlated=False, tails=None
):
    """Return x, y, the true directions of unit variance, and the number of leading outliers.

    With k = 1, y = index + ε/2; with k = 2, y = x₁/(0.5 + (x₂ + 1.5)²) + ε/2; with k = 0, y is
    noise. Outliers in x move `distance` · √(p/10) in a random direction at right angles to the
    indices; each in its own if `where` is "scattered", and at 45° to the first index if it is
    "oblique", which leaves y alone. Outliers in y lie near 10.
    `tails` is "t3" for multivariate t predictors, or "dummies" to make the last four binary.
    """
    root = np.linalg.cholesky(toeplitz((0.5 * correlated) ** np.arange(p)))
    white = rng.normal(size=(n, p))
    if tails == "t3":
        white /= np.sqrt(rng.chisquare(3, (n, 1)) / 3)
    x = white @ root.T
    truth = np.eye(p, k)
    signal = [0.0, x[:, 0], x[:, 0] / (0.5 + (x[:, 1] + 1.5) ** 2)][k]
    if tails == "dummies":
        x[:, -4:] = x[:, -4:] > [1.0, 0.8, 0.5, 0.0]
        signal = signal + 0.5 * x[:, -1] * (k == 1)
        truth[-1] = 0.5 * (k == 1)
    y = signal + rng.normal(size=n) / 2
    m, spread = round(share * n), 0.1 if tight else 1.0
    if m and where != "y":
        shift = rng.normal(size=(m if where == "scattered" else 1, p)) * (np.arange(p) >= k)
        shift[:, 0] += np.linalg.norm(shift, axis=1) * (where == "oblique")
        shift *= distance * (p / 10) ** 0.5 / np.linalg.norm(shift, axis=1, keepdims=True)
        x[:m] = (spread * white[:m] + shift) @ root.T
    if where not in ("x", "oblique"):
        y[:m] = 10 + spread * rng.normal(size=m)
    return x, y, truth, m


def bad_leverage(rng, n, p, q, share, *, tight=False):
    """Return x, y, the true slopes and the number of leading rows 10 out in x and 30 in y."""
    x, errors, m = rng.normal(size=(n, p)), rng.normal(size=(n, q)), round(share * n)
    if tight:
        x[:m], errors[:m] = x[:m] / 10, errors[:m] / 10
    x[:m, 0] += 10
    errors[:m, 0] += 30
    slopes = np.ones((p, q))
    return x, x @ slopes + errors, slopes, m


def angle(first, second):
    """Return the largest angle between two spans, in degrees."""
    return float(np.degrees(subspace_angles(np.asarray(first), np.asarray(second)).max()))
