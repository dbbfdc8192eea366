"""Run the whole study of coverage and test levels: ``python -m tests.benchmarks.calibration``."""

from tests.benchmarks import (
    calibration_coverage,
    calibration_pls,
    calibration_questions,
    calibration_real,
    calibration_regression,
    calibration_tests,
)

if __name__ == "__main__":
    calibration_real.main()
    calibration_coverage.main()
    calibration_tests.main()
    calibration_questions.main()
    calibration_regression.main()
    calibration_pls.main()
