"""Run the whole accuracy study: ``python -m tests.benchmarks.accuracy``."""

from tests.benchmarks import accuracy_cells, accuracy_pls, accuracy_regression, accuracy_sir

if __name__ == "__main__":
    accuracy_sir.main()
    accuracy_regression.main()
    accuracy_pls.main()
    accuracy_cells.main()
