"""Coverage of the intervals of PLS and ROBPCA, and how often K is found or falsely exceeded."""

import itertools

import numpy as np

import robreg as rr
from tests import pls_designs as designs
from tests.benchmarks.speed_timing import print_table

REPEATS = 200
REPS = 199
N = 100
MODELS = {"spectra": designs.spectra, "noisy factors": designs.noisy_factors}
# The model class, its options, and how many of the rows are bad leverage points.
FITS = {
    "SIMPLS, clean": (rr.SIMPLS, {}, 0),
    "RSIMPLS, clean": (rr.RSIMPLS, {}, 0),
    "RSIMPLS, 10% bad": (rr.RSIMPLS, {}, N // 10),
}
PUBLISHED = {"RSIMPLS as published, 10% bad": (rr.RSIMPLS, {"refine": False}, N // 10)}


def inside(limits, values):
    limits = np.asarray(limits)
    return np.mean((limits[:, 0] <= values) & (values <= limits[:, 1]))


def coverage(model, family, options, m, k=3):
    rng, found = np.random.default_rng(2003), []
    for _ in range(REPEATS):
        (x, y), (x_new, y_new) = model.draw(rng, N, m), model.draw(rng, 50)
        fit = family(y, x).fit(n_components=k, **options).bootstrap(REPS, rng=rng)
        kinds = ("normal", "percentile", "bca")
        slopes = [inside(fit.conf_int(interval=kind)[1:], model.slopes) for kind in kinds]
        frame = fit.get_prediction(x_new).summary_frame()
        mean = inside(frame[["mean_ci_lower", "mean_ci_upper"]], x_new @ model.slopes)
        found.append([*slopes, mean, inside(frame[["obs_ci_lower", "obs_ci_upper"]], y_new[:, 0])])
    return [f"{100 * share:.1f}" for share in np.mean(found, axis=0)]


def coverage_rows():
    for (name, make), p in itertools.product(MODELS.items(), (10, 300)):
        for label, fit in (FITS | PUBLISHED if name == "spectra" else FITS).items():
            yield [name, f"{p}", label, *coverage(make(p), *fit)]
    label = "SIMPLS, clean"
    yield ["no factors, K = 1", "300", label, *coverage(designs.independent(300), *FITS[label], 1)]


def robpca_rows():
    for p, m in itertools.product((10, 300), (0, N // 10)):
        model, rng, found = designs.noisy_factors(p), np.random.default_rng(2005), []
        _, singular, axes = np.linalg.svd(model.bands, full_matrices=False)
        for _ in range(REPEATS // 2):
            x = model.draw(rng, N, m, leverage=10)[0]
            fit = rr.ROBPCA(x).fit(n_components=3).bootstrap(REPS // 2, rng=rng)
            loadings = axes.T * np.sign(np.diag(axes @ fit.loadings))
            gaps = fit.eigenvalues - singular**2 - model.noise**2, fit.loadings - loadings
            errors = fit.eigenvalues_bse, fit.loadings_bse
            found.append(
                [np.mean(np.abs(g) <= 1.99 * e) for g, e in zip(gaps, errors, strict=True)]
            )
        yield [f"{p}", f"{m}%", *(f"{100 * share:.1f}" for share in np.mean(found, axis=0))]


def dimension_rows():
    for (name, make), p, (label, (family, _, m)) in itertools.product(
        MODELS.items(), (10, 300), FITS.items()
    ):
        model, rng, found = make(p), np.random.default_rng(2007), []
        for _ in range(REPEATS):
            x, y = model.draw(rng, N, m)
            chosen = family(y, x).fit().n_components
            fit = family(y, x).fit(n_components=3)
            test = fit.test_dimension(max_components=4, reps=99, rng=rng)
            found.append([chosen == 3, chosen < 3, *(test.table["pvalue"].loc[[2, 3]] <= 0.05)])
        yield [name, f"{p}", label, *(f"{100 * share:.1f}" for share in np.mean(found, axis=0))]


def level_rows():
    """Yield how often the test rejects K = 2 for two factors that are not normal."""
    model = designs.spectra(10)
    kinds = {
        "t₃": lambda rng: rng.standard_t(3, (N, 2)),
        "one normal, one dummy": lambda rng: np.c_[rng.standard_normal(N), rng.random(N) < 0.3],
    }
    for (kind, factors), m in itertools.product(kinds.items(), (0, N // 10)):
        rng, rejected = np.random.default_rng(2009), []
        for _ in range(3 * REPEATS):
            t = factors(rng)
            x = t @ model.bands[:2] + model.noise * rng.standard_normal((N, 10))
            y = t @ model.effects[:2] + model.error * rng.standard_normal(N)
            x[:m] += 6 * model.bands[0]
            fit = rr.RSIMPLS(y, x).fit(n_components=2)
            test = fit.test_dimension(max_components=3, reps=99, rng=rng)
            rejected.append(test.table["pvalue"].loc[2] <= 0.05)
        yield [kind, f"{m}%", f"{100 * np.mean(rejected):.1f}"]


def main():
    headings = ["Data", "p", "Fit", "Normal", "Percentile", "BCa", "Mean", "Prediction"]
    print_table("Coverage of 95% intervals in PLS (%)", headings, coverage_rows())
    headings = ["p", "Outliers", "Eigenvalues", "Loadings"]
    print_table("Coverage of 95% intervals in ROBPCA (%)", headings, robpca_rows())
    headings = [
        "Data",
        "p",
        "Fit",
        "K = 3 chosen",
        "K < 3 chosen",
        "K = 2 rejected",
        "K = 3 rejected",
    ]
    print_table("The number of components, which is 3 (%)", headings, dimension_rows())
    headings = ["Factors", "Outliers", "Rejected"]
    print_table("The test of a true K, with other predictors (%)", headings, level_rows())


if __name__ == "__main__":
    main()
