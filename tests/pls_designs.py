"""Data for the tests and studies of PLS and ROBPCA."""

from dataclasses import dataclass

import numpy as np
from scipy.signal import savgol_filter

from robreg.pls.published import fit_published
from robreg.pls.rsimpls import fit_selected, select_rows
from tests.real_data import load

ANALYTES = {
    "corn": ["oil"],
    "cookie": ["fat", "sucrose", "dry_flour", "water"],
    "meats": ["fat", "water", "protein"],
    "mash": ["Glucose", "Ethanol"],
    "soil": ["Ciso", "Nt", "CEC"],
    "gasoline": ["octane"],
    "octane": ["y"],
    "tablet": ["assay", "weight", "hardness"],
    "pac": ["y"],
}
# X-ray spectra, NMR relaxation curves and a table of oxides.
OTHER_KINDS = {"glass": ["Na2O", "PbO"], "potato": ["mealy"], "ash": ["SOT"]}
ALCOHOL = [24, 25, 35, 36, 37, 38]  # the rows of octane that hold it


def robust_fit(x, y, k, scale=False, support=0.75, regression="mcd", refine=True):
    """Return the record of RSIMPLS with `k` components."""
    x, y, rng = np.ascontiguousarray(x), np.ascontiguousarray(y), np.random.default_rng(0)
    if not refine:
        return fit_published(x, y, k, scale, support, regression, rng)
    return fit_selected(x, y, select_rows(x, y, scale, support), k, scale)


def arrays(frame, responses, unused=()):
    """Return x, (n, p), and y, (n, q), as the estimators take them."""
    tables = frame.drop(columns=[*responses, *unused]), frame[responses]
    return [np.array(table, dtype=float, order="C") for table in tables]


def calibration(name, responses, derivative=False, loader=load):
    """Return x and y of the rows that have these `ANALYTES`; raw, or as derivatives after SNV."""
    frame = loader(name).dropna(subset=responses).drop(columns=["set", "type"], errors="ignore")
    x, y = arrays(frame, responses, set((ANALYTES | OTHER_KINDS)[name]) - set(responses))
    return derivatives(x) if derivative else x, y


def derivatives(x):
    return savgol_filter((x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True), 11, 2, deriv=1)


def spoil(x, y, m, fault, rng):
    """Return copies of x and y with a fault in the first `m` rows."""
    center, mean, deviation = x.mean(axis=0), y.mean(axis=0), y.std(axis=0)
    x, y = x.copy(), y.copy()
    if fault in ("3 s.d.", "10 s.d."):
        y[:m] += int(fault.split()[0]) * deviation
    elif fault == "swapped":
        y[:m] = np.roll(y[:m], 1, axis=0)
    elif fault == "spectra":
        x[:m] += x.std(axis=0).mean() * np.array([artefact(x.shape[1], rng) for _ in range(m)])
    elif fault == "leverage":
        x[:m] = center + rng.uniform(3, 6, (m, 1)) * (x[:m] - center)
        y[:m] = mean - 2 * (y[:m] - mean)
    elif fault == "clusters":
        for rows, sign in ((slice(m // 2), 1), (slice(m // 2, m), -1)):
            x[rows] = center + 4 * (x[rng.integers(m, len(x))] - center) + (x[rows] - center) / 5
            y[rows] = mean + sign * 3 * deviation + (y[rows] - mean) / 5
    elif fault == "gain":
        x[:m] *= 1000
    elif m:
        raise ValueError(fault)
    return x, y


def artefact(p, rng):
    """Return a spike, a sloping baseline, a false peak or noise, in mean column deviations."""
    position = np.linspace(0, 1, p)
    return [
        rng.uniform(10, 30) * (np.arange(p) == rng.integers(p)),
        rng.uniform(2, 5) * (1 + rng.normal() * position),
        rng.uniform(1.5, 4.5) * np.exp(-(((position - rng.uniform(0.1, 0.9)) / 0.05) ** 2)),
        rng.normal(size=p) / 2,
    ][rng.integers(4)]


def split(x, y, share, fault, rng):
    """Return a spoilt three quarters of the rows, how many are spoilt, and the other quarter."""
    train, test = np.split(rng.permutation(len(x)), [3 * len(x) // 4])
    m = round(share * len(train))
    return *spoil(x[train], y[train], m, fault, rng), m, x[test], y[test]


def rmse(predicted, y):
    return np.sqrt(np.mean((np.reshape(predicted, y.shape) - y) ** 2))


@dataclass(frozen=True)
class Factors:
    """x = t @ bands + noise and y = t @ effects + error, for standard normal factors t."""

    bands: np.ndarray
    effects: np.ndarray
    noise: float
    error: float

    @property
    def k(self):
        return len(self.bands)

    @property
    def slopes(self):
        """Those of the best linear predictor, which is the population's PLS with K components."""
        gram = self.bands @ self.bands.T + self.noise**2 * np.eye(self.k)
        return self.bands.T @ np.linalg.solve(gram, self.effects)

    def draw(self, rng, n, m=0, leverage=6.0, residual=20.0):
        """Return x and y, (n, 1); `m` rows are shifted by so many s.d. of a factor and of error."""
        t = rng.standard_normal((n, self.k))
        direction = rng.standard_normal(self.k)
        t[:m] += leverage * direction / np.linalg.norm(direction)
        x = t @ self.bands + self.noise * rng.standard_normal((n, self.bands.shape[1]))
        y = t @ self.effects + self.error * rng.standard_normal(n)
        y[:m] -= residual * self.error
        return x, y[:, None]


def spectra(p):
    """Three overlapping absorption bands, measured with little noise."""
    position = (np.arange(p) + 0.5) / p
    bands = np.exp(-(((position - np.array([[0.25], [0.5], [0.7]])) / 0.15) ** 2))
    return Factors(bands * [[3], [2], [1]], np.array([1, -1, 1.5]), noise=0.05, error=0.3)


def noisy_factors(p):
    """Three factors behind all columns, each column with noise as large as the weakest."""
    bands = np.random.default_rng(5).standard_normal((3, p)) * [[3], [2], [1]]
    return Factors(bands, np.ones(3), noise=1.0, error=1.0)


def independent(p):
    """Independent predictors, for which PLS with p components is least squares."""
    return Factors(np.eye(p), np.full(p, 2 / p**0.5), noise=0.0, error=1.0)


def classes(rng, sizes, separation=5.0, p=80):
    """Return shuffled spectra and codes. Each class adds a band to three that all rows share."""
    codes, position = rng.permutation(np.repeat(range(len(sizes)), sizes)), np.linspace(0, 1, p)
    own = np.exp(-(((position - np.linspace(0.1, 0.9, len(sizes))[:, None]) / 0.05) ** 2))
    heights = separation / 2**0.5 * np.eye(len(sizes))[codes]
    heights += rng.standard_normal(heights.shape)
    return spectra(p).draw(rng, len(codes))[0] + 0.1 * heights @ own, codes


def mislabel(codes, share, rng, scans=1):
    """Return codes of which a share are another class's, in runs of `scans` rows."""
    count, samples = codes.max() + 1, len(codes) // scans
    wrong = rng.permutation(samples) < round(share * samples)
    return (codes + np.repeat(wrong * rng.integers(1, count, samples), scans)) % count
