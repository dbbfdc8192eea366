"""A tour of robreg: τ-SIR and RSIMPLS, from a formula to a summary table.

The data are simulated, so each fit can be held against the truth.
"""

import numpy as np
from scipy.linalg import subspace_angles

import robreg as rr


def report_outliers(results, simulation):
    planted = simulation.outliers
    found, others = results.outliers[planted], results.outliers[~planted]
    print(f"\nFlagged {found.sum()} of {len(found)} planted outliers", end=" ")
    print(f"and {others.sum()} of {len(others)} other rows.")


def dimension_reduction():
    print("y is a curved function of x1 + x2, and a tenth of the rows are wrong.\n", flush=True)
    simulation = rr.datasets.make_index_model(n=400, p=4, contamination=0.1)
    formula = "y ~ x1 + x2 + x3 + x4"
    robust = rr.TauSIR.from_formula(formula, simulation.data).fit()
    print(robust.summary())
    report_outliers(robust, simulation)

    classical = rr.SIR.from_formula(formula, simulation.data).fit(n_components=1)
    published = rr.TauSIR.from_formula(formula, simulation.data).fit(n_components=1, screen=False)
    for name, results in [("TauSIR", robust), ("as published", published), ("SIR", classical)]:
        angle = np.degrees(subspace_angles(results.directions, simulation.truth).max())
        print(f"{name:>12}: {angle:.1f} degrees from the true direction")


def calibration():
    print("\n\nSpectra of three constituents, and a tenth of the samples are wrong.\n", flush=True)
    simulation = rr.datasets.make_spectra(n=100, p=200, contamination=0.1)
    robust = rr.RSIMPLS.from_formula("y ~ .", simulation.data).fit()
    print(robust.summary())
    report_outliers(robust, simulation)

    classical = rr.SIMPLS.from_formula("y ~ .", simulation.data).fit(n_components=3)
    new = rr.datasets.make_spectra(n=500, p=200, rng=1)
    published = rr.RSIMPLS.from_formula("y ~ .", simulation.data).fit(n_components=3, refine=False)
    for name, results in [("RSIMPLS", robust), ("as published", published), ("SIMPLS", classical)]:
        error = np.sqrt(np.mean((results.predict(new.exog) - new.endog) ** 2))
        print(f"{name:>12}: RMSE {error:.3f} on new spectra, whose noise is 0.1")


if __name__ == "__main__":
    print("The first run compiles the kernels, which later runs load from disk.\n")
    dimension_reduction()
    calibration()
