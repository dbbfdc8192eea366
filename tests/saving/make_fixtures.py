"""Save the cases in the format of the installed robreg: ``python -m tests.saving.make_fixtures``.

Files that exist stand for users' files, and are never written again. Each run puts the cases that
its version lacks, with their answers, into a new bundle ``saved/v<version>/cases-<n>.tar.xz``.
"""

import io
import json
import pickle
import tarfile
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path

import robreg as rr
from tests.saving.cases import ALWAYS, CASES, FROM_DRAWS, new_rows, plain, table

SAVED = Path(__file__).with_name("saved")
PICKLED = ("tau_sir_dummies", "tau_regression_fresh", "rsimpls_given", "formula_splines")
REPS, LATER_REPS = 40, 200


def saved_files(folder):
    """Return the content of each file in a version's bundles, by name."""
    files = {}
    for path in sorted(folder.glob("cases-*.tar.xz")):
        with tarfile.open(path) as bundle:
            files |= {member.name: bundle.extractfile(member).read() for member in bundle}
    return files


def to_bytes(results):
    stream = io.BytesIO()
    results.save(stream)
    return stream.getvalue()


def members(name):
    """Return the files of one case, by name."""
    case = CASES[name]
    results = case.fit()
    rows = table(10, seed=2).iloc[2:].to_dict("list")
    x, y = new_rows(results, rows)
    if case.stage != "fresh":
        results = results.bootstrap(REPS, interval="bca" if case.stage == "stripped" else "normal")
        results.summary()
        if hasattr(results, "predict"):
            results.predict(x)
    if case.stage == "stripped":
        results.remove_data()
    files = {f"{name}.robreg": to_bytes(results)}
    if name in PICKLED:
        files[f"{name}.pickle"] = pickle.dumps(results, protocol=4)
    expected = {"new rows": rows, "answers": {}}
    for question, ask in (ALWAYS | ({} if case.stage == "fresh" else FROM_DRAWS)).items():
        with suppress(AttributeError, KeyError, ValueError):  # not for this model, or stripped
            expected["answers"][question] = plain(ask(results, x, y))
    if case.stage == "fresh":
        expected["later bse"] = plain(results.bootstrap(LATER_REPS).bse)[""]
    return files | {f"{name}.json": json.dumps(expected).encode()}


def main(root=SAVED, names=CASES):
    with zipfile.ZipFile(io.BytesIO(to_bytes(CASES["sir_chosen"].fit()))) as archive:
        folder = root / f"v{json.loads(archive.read('robreg.json'))['version']}"
    present = saved_files(folder)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rr.RobregWarning)
        missing = [name for name in names if f"{name}.json" not in present]
        made = {file: content for name in missing for file, content in members(name).items()}
    if made:
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"cases-{len(list(folder.glob('cases-*'))) + 1}.tar.xz"
        with tarfile.open(path, "x:xz") as bundle:
            for name, content in made.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                bundle.addfile(member, io.BytesIO(content))


if __name__ == "__main__":
    main()
