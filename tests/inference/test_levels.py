"""Quick versions of the calibration study. Their bounds allow for the few repeats."""

import numpy as np

from robreg.estimators.covariance.mcd import fit_mcd
from robreg.inference.refits.mcd import refit_mcd
from robreg.inference.resampling import Scheme, bootstrap


def test_mcd_errors_match_its_sampling_spread():
    rng = np.random.default_rng(2)
    refits = [refit_mcd(fit_mcd(x, 0.5, rng), x) for x in rng.normal(size=(300, 200, 4))]
    errors = [bootstrap(r, Scheme(200), reps=49, rng=rng).standard_errors() for r in refits[:40]]
    spread = np.std([refit.estimate.ravel() for refit in refits], axis=0)
    np.testing.assert_allclose(np.mean(errors, axis=0), spread, rtol=0.2)
