"""cite() says what ran, and the manual's bibliography has the same references."""

import io
import pickle
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import robreg as rr
from robreg.base.citation import references
from tests.saving.make_fixtures import SAVED, saved_files

DOCS = Path(__file__).parents[2] / "docs"
DATA = rr.datasets.make_regression(80, 2, contamination=0.1).data
DATA["firm"], DATA["year"] = np.divmod(np.arange(80), 8)
DATA["kind"] = np.where(DATA["y"] > 0, "high", "low")
DATA["z"] = DATA["x2"].where(DATA["firm"] > 0) + DATA["y"]
DATA["won"] = 1 * (DATA["y"] > 0)
OWN = "robreg's own procedure"


def fit(model, left="y", missing="drop", **options):
    return model.from_formula(f"{left} ~ x1 + x2", DATA, missing=missing).fit(**options)


@pytest.mark.parametrize(
    ("model", "options", "said", "own"),
    [
        (rr.SIR, {}, "chosen by Li's", False),
        (rr.TauSIR, {"n_components": 1}, "1, set in advance", True),
        (rr.TauSIR, {"n_components": 1, "refine": False}, "on the rows that", True),
        (rr.TauSIR, {"n_components": 1, "screen": False}, "Szretter Noste", False),
        (rr.TauSIR, {"left": "kind"}, "classes as slices", True),
        (rr.TauRegression, {"efficiency": 0.9}, "efficiency=0.9,", True),
        (rr.TauRegression, {"keep": [0, 1]}, "exempted 2 of", True),
        (rr.TauRegression, {"refine": False}, "García Ben", False),
        (rr.TauRegression, {"left": "won"}, "linear probability", False),
        (rr.MCDRegression, {}, "least squares on the rows", True),
        (rr.MCDRegression, {"support": 1.0}, "not robust", False),
        (rr.MCDRegression, {"refine": False}, "Agulló, 2004", False),
        (rr.SIMPLS, {"left": "kind"}, "discriminant", False),
        (rr.SIMPLS, {"left": "y + z", "missing": "impute"}, "Each response", False),
        (rr.RSIMPLS, {"left": "z"}, "8 for missing values", True),
        (rr.RSIMPLS, {"n_components": 1, "refine": False}, "Vanden Branden, 2003", False),
        (rr.MCD, {"left": ""}, "subset was 41", False),
        (rr.ROBPCA, {"left": ""}, "Vanden Branden, 2005", False),
    ],
)
def test_the_paragraph_describes_the_fit_and_outlives_the_rows(model, options, said, own):
    results = fit(model, **options).bootstrap(20, refits=2)
    text, bibtex = results.cite(), results.cite("bibtex")
    paragraph, *listed = text.split("\n\n")
    assert said in paragraph and (OWN in paragraph) == own and "{" not in text
    assert "20 draws" in paragraph and f"robreg {rr.__version__}" in paragraph
    if hasattr(results, "weights"):
        assert f"Of these, {np.sum(results.weights == 0)} (" in paragraph
    keys = [key for key, it in references().items() if it.label in paragraph]
    assert listed == [references()[key].as_text() for key in keys]
    assert re.findall(r"@\w+\{(\w+),", bibtex) == [*keys, "robreg"]
    file = io.BytesIO()
    results.save(file, remove_data=True)
    assert rr.load(io.BytesIO(file.getvalue())).cite() == text


@pytest.mark.parametrize(
    ("cov_type", "cov_kwds", "works"),
    [
        ("HC3", None, {"MacKinnon"}),
        ("cluster", {"groups": "firm"}, {"Mammen", "Shao"}),
        ("cluster", {"groups": ["firm", "year"]}, {"Mammen", "Shao", "Cameron"}),
        ("hac-groupsum", {"time": "year", "maxlags": 1}, {"Mammen", "Shao", "Driscoll"}),
    ],
)
def test_only_the_errors_that_were_computed_are_cited(cov_type, cov_kwds, works):
    text = fit(rr.TauRegression, cov_type=cov_type, cov_kwds=cov_kwds).cite()
    assert set(re.findall("MacKinnon|Mammen|Shao|Cameron|Driscoll", text)) == works


@pytest.mark.parametrize("name", ["tau_sir_chosen", "rsimpls_weighted", "absorbed"])
def test_an_older_fit_is_not_described_as_one_of_today(name):
    text = rr.load(io.BytesIO(saved_files(SAVED / "v2")[f"{name}.robreg"])).cite()
    assert "as an earlier release defined it" in text and "held the rows and K fixed" in text
    assert not re.search(r"Celeux|Koller|Shao|robreg \d", text)


def test_a_saved_fit_cites_the_release_that_made_it():
    results = rr.load(io.BytesIO(saved_files(SAVED / "v3")["absorbed.robreg"]))
    assert "robreg 0.5.0" in pickle.loads(pickle.dumps(results)).cite()


def test_an_unknown_format_is_refused():
    with pytest.raises(ValueError, match="format"):
        fit(rr.SIR).cite("ris")


def test_bibtex_is_ascii_with_balanced_braces():
    for key, reference in references().items():
        entry = reference.as_bibtex(key)
        assert entry.isascii() and entry.count("{") == entry.count("}")
    assert r"author = {Pe{\~n}a, D. and Prieto, F. J.}" in references()["pena2001"].as_bibtex("key")


def test_the_bibliography_is_up_to_date():
    page = runpy.run_path(str(DOCS / "make_bibliography.py"))["page"]()
    assert (DOCS / "bibliography.md").read_text(encoding="utf-8") == page
