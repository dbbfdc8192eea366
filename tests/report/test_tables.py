import csv
import html
import io
import pickle
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from robreg.report.tables import Summary, Table, format_number

NAMES = [
    "<b>x</b>",
    "a_b&c%^{",
    "a,b",
    "=1+1",
    "[1]*",
    "$x$ \\ ~#",
    'say "é"',
    "τ²",
    "价格",
    "a--b",
]


def summary_of(names):
    values = np.geomspace(1e-9, 1e9, len(names))
    frame = pd.DataFrame({"coef": -values, "z": 1.23456, "P>|z|": 1e-8, "[0.025": np.nan}, names)
    header = [("Dep. Variable", names[0]), ("Observations", 534), ("Formula", " + ".join(names))]
    return Summary(f"Fit of {names[1]}", header, [Table(frame, names[3])], [f"See {names[0]}."])


@pytest.mark.parametrize("exponent", range(-9, 10))
def test_numbers_keep_three_digits_in_little_room(exponent):
    value = -1.04949 * 10.0**exponent
    text = format_number(value)
    assert float(text) == pytest.approx(value, rel=5e-3, abs=0)
    assert len(text) <= 12


def test_text_layout():
    frame = pd.DataFrame(
        {"coef": [1.5, -2e-7], "std err": [0.25, np.nan], "z": [6.0, np.nan], "df": [1, 12]},
        ["Intercept", "x"],
    )
    header = [("Model", "SIR"), ("Observations", 40), ("R²", 0.5)]
    assert str(Summary("Title", header, [Table(frame)], ["A note."])).split("\n") == [
        "                                    Title",
        "=" * 78,
        "Model:                            SIR   R²:                             0.5000",
        "Observations:                      40",
        "=" * 78,
        "                       coef          std err                z               df",
        "-" * 78,
        "Intercept            1.5000           0.2500            6.000                1",
        "x                -2.000e-07                                                 12",
        "=" * 78,
        "",
        "Notes:",
        "[1] A note.",
    ]


def test_long_names_widen_every_table_alike():
    lines = summary_of(["n" * 90, "b", "c", "two\nlines"]).as_text().split("\n")
    (width,) = {len(line) for line in lines if line.startswith("==")}
    assert max(map(len, lines)) == width > 90
    assert any(line.startswith("two lines ") for line in lines)


def test_names_stay_text_in_html():
    page = summary_of(NAMES)._repr_html_()
    assert set(re.findall(r"<(\w+)", page)) == set("div table caption tr th td p br".split())
    assert set(NAMES) <= {html.unescape(cell) for cell in re.findall(r">([^<>]*)</th>", page)}


def test_csv_keeps_names_and_digits_and_runs_no_formula():
    rows = [row for row in csv.reader(io.StringIO(summary_of(NAMES).as_csv())) if row]
    body = [row for row in rows if len(row) == 5][1:]
    assert [row[0] for row in body] == [name.replace("=", "'=") for name in NAMES]
    assert [float(row[1]) for row in body] == list(-np.geomspace(1e-9, 1e9, len(NAMES)))
    assert not any(cell.startswith("=") for row in rows for cell in row)


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX and Poppler"
)
def test_latex_compiles_and_prints_names(tmp_path):
    every_character = "".join(map(chr, [*range(0x400), *range(0x2010, 0x2090), 0x20AC, 0x1F600]))
    body = summary_of(NAMES).as_latex() + Summary("", notes=list(every_character)).as_latex()
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "t.tex").write_text(preamble + body + r"\end{document}", encoding="utf-8")
    for command in ["pdflatex -interaction=nonstopmode t.tex", "pdftotext -layout t.pdf -"]:
        run = subprocess.run(command.split(), cwd=tmp_path, capture_output=True, check=False)
        assert run.returncode == 0, run.stdout[-2000:]
    for printed in ["<b>x</b>", "b&c%", "a,b", "=1+1", "[1]*", "a--b", "[U+4EF7]"]:
        assert printed in run.stdout.decode()


def test_tables_read_as_in_statsmodels():
    summary = pickle.loads(pickle.dumps(summary_of(NAMES)))
    assert summary.tables[0].data[0] == ["Dep. Variable:", "<b>x</b>", "Observations:", "534"]
    assert summary.tables[1].data[:2] == [
        ["", "coef", "z", "P>|z|", "[0.025"],
        ["<b>x</b>", "-1.000e-09", "1.235", "0.000", ""],
    ]
    assert summary.tables[1].as_latex_tabular(center=False).startswith(r"\begin{tabular}{lrrrr}")


def test_title_without_header_is_in_every_format():
    summary = Summary("Lone title", tables=[Table(pd.DataFrame({"a": [1.0]}))])
    for text in [summary.as_text(), summary.as_html(), summary.as_latex(), summary.as_csv()]:
        assert "Lone title" in text
