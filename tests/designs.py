"""The Monte Carlo designs of the index models, shared by quick tests and full studies."""

import numpy as np
from scipy.linalg import subspace_angles, toeplitz
from scipy.signal import lfilter

LINKS = {
    "linear": lambda x: x[:, 0],
    "sinh": lambda x: np.sinh(1.5 * x[:, 0]),
    "tanh": lambda x: 2 * np.tanh(1.5 * x[:, 0]),
    "square": lambda x: x[:, 0] ** 2,
    "ratio": lambda x: x[:, 0] / (0.5 + (x[:, 1] + 1.5) ** 2),
    "square and line": lambda x: x[:, 0] ** 2 + x[:, 1],
}


def index_model(
    rng,
    n,
    p,
    k,
    *,
    share=0.0,
    distance=0.0,
    where="xy",
    tight=False,
    correlated=False,
    tails=None,
    link=None,
):
    """Return x, y, the true directions of unit variance, and the number of leading outliers.

    With k = 1, y = index + ε/2; with k = 2, y = x₁/(0.5 + (x₂ + 1.5)²) + ε/2; with k = 0, y is
    noise; `link` names another of `LINKS`.
    Outliers in x move `distance` · √(p/10) in a random direction at right angles to the
    indices; each in its own if `where` is "scattered", and at 45° to the first index if it is
    "oblique", which leaves y alone. Outliers in y lie near 10.
    `tails` is "t3" for multivariate t predictors, "lognormal", or "dummies"
    to make the last four binary.
    """
    root = np.linalg.cholesky(toeplitz((0.5 * correlated) ** np.arange(p)))
    white = rng.normal(size=(n, p))
    if tails == "t3":
        white /= np.sqrt(rng.chisquare(3, (n, 1)) / 3)
    x = white @ root.T
    if tails == "lognormal":
        x = np.exp(x) - 1
    truth = np.eye(p, k)
    signal = LINKS[link or ("linear", "ratio")[k - 1]](x) if k else 0.0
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


def simulated_response(rng, x, link):
    """Return a response of one random index of `x`, its direction, and the root of x's covariance.

    The index has unit variance and the error half that standard deviation.
    """
    root = np.linalg.cholesky(np.cov(x.T)).T
    truth = rng.normal(size=(x.shape[1], 1)) / x.std(axis=0)[:, None]
    truth /= np.linalg.norm(root @ truth)
    index = (x - np.median(x, axis=0)) @ truth
    signal = np.sinh(index[:, 0].clip(-4, 4)) if link == "sinh" else LINKS[link](index)
    return signal + rng.normal(size=len(x)) / 2, truth, root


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


def _with_outliers(rng, n, p):
    return rng.normal(size=(n, p)) + 10 * (rng.random((n, 1)) < 0.1) * np.eye(p)[0]


# Ways to draw n rows of p columns, from a generator, n and p.
CLOUDS = {
    "normal": lambda rng, n, p: rng.normal(size=(n, p)),
    "t₃": lambda rng, n, p: rng.normal(size=(n, p)) / np.sqrt(rng.chisquare(3, (n, 1)) / 3),
    "lognormal": lambda rng, n, p: rng.lognormal(0.4 * rng.normal(size=(n, 1)), 0.7, (n, p)),
    "10% outliers": _with_outliers,
    "counts": lambda rng, n, p: rng.poisson(6, (n, p)).astype(float),
}


PLACES = {"xy": "x and y", "x": "x", "oblique": "x (oblique)", "scattered": "x (scattered) and y"}
SHIFTS = [(0.1, 6, False), (0.2, 8, False), (0.3, 10, False), (0.1, 6, True), (0.2, 12, True)]


def cell(share, distance, where="xy", tight=False):
    name = f"{share:.0%} at {distance} in {PLACES[where]}" + ", tight" * tight
    return name, {"share": share, "distance": distance, "where": where, "tight": tight}


SCENARIOS = dict(
    [
        ("clean", {}),
        ("10% in y", {"share": 0.1, "where": "y"}),
        *(cell(share, far, where, tight) for where in ("x", "xy") for share, far, tight in SHIFTS),
        cell(0.1, 6, "oblique"),
        cell(0.3, 10, "oblique"),
        cell(0.2, 8, "scattered"),
        cell(0.2, 5),
        cell(0.2, 8, tight=True),
        cell(0.3, 10, tight=True),
    ]
)


def covered(results, truth, interval="normal"):
    limits = np.asarray(results.conf_int(interval=interval))
    return np.mean((limits[:, 0] <= truth) & (truth <= limits[:, 1]))


def aligned(truth, fit):
    """Return the true directions, flat, in the basis of their span that is nearest the fit's."""
    left, _, right = np.linalg.svd(truth.T @ fit.directions)
    return (truth @ left @ right).T.ravel()


def dependent(rng, scheme):
    """Return 500 rows of five predictors and an error, all of unit variance, and dependent."""
    if scheme == "clusters":
        return (
            rng.normal(size=(500, 6)) + np.repeat(rng.normal(size=(50, 6)), 10, axis=0)
        ) / 2**0.5
    return lfilter([0.75**0.5], [1, -0.5], rng.normal(size=(550, 6)), axis=0)[50:]
