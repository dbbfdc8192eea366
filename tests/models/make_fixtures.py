"""Write the saved models of the present format: ``python -m tests.models.make_fixtures``.

The files of a format that has been released must never be written again: they stand for users'
files. A change of format raises ``FORMAT_VERSION``, which makes a new folder.
"""

import json
import pickle
from pathlib import Path

import numpy as np

from robreg.saving.archive import FORMAT_VERSION
from tests.models.helpers import ALL, UNSUPERVISED, apply, fit_formula, table

SAVED = Path(__file__).with_name("saved")


def new_rows():
    return table(14, seed=3).assign(g=["north", "west"] * 7).iloc[8:]


def answers(results):
    """Return the numbers that a loaded model must go on giving."""
    found = {"applied": apply(results, new_rows()), "params": results.params, "bse": results.bse}
    if hasattr(results, "cutoffs"):
        found["diagnosed"] = results.diagnose(new_rows())
    if hasattr(results, "get_prediction"):
        found["intervals"] = results.get_prediction(new_rows()).summary_frame()
    return {name: np.asarray(values, dtype=float).tolist() for name, values in found.items()}


def main():
    folder = SAVED / f"v{FORMAT_VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    expected = {}
    for name in ALL:
        right = "a + center(b) + np.arcsinh(c)" + ("" if name in UNSUPERVISED else " + g")
        results = fit_formula(name, table(60, planted=5), right).bootstrap(20, groups="firm")
        results.save(folder / f"{name}.robreg")
        expected[name] = answers(results)
        if name == "RSIMPLS":
            results.remove_data()
            (folder / f"{name}.pickle").write_bytes(pickle.dumps(results, protocol=4))
    (folder / "expected.json").write_text(json.dumps(expected) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
