"""Results in the tables of summary_col, stargazer and maketables."""

import subprocess
import sys

import pytest
import statsmodels.formula.api as smf
from statsmodels.iolib import summary2
from statsmodels.iolib.summary2 import summary_col

import robreg as rr
from tests.base.helpers import SUPERVISED, UNSUPERVISED, arrays, each, fit, fit_formula, table


@pytest.fixture(scope="module")
def side_by_side():
    data = table()
    several = fit_formula("TauRegression", data, left="y + z").bootstrap(30)
    stripped = fit_formula("RSIMPLS", data).bootstrap(30)
    stripped.remove_data()
    ours = [fit_formula(name, data).bootstrap(30) for name in SUPERVISED]
    return [
        smf.ols("y ~ a + b + c + d", data).fit(),
        *ours,
        several,
        several.equation("z"),
        stripped,
    ]


def assert_shows(text, fits):
    for results in fits:
        name = results.params.index[-2]
        assert f"{results.params[name]:.3f}" in text and f"({results.bse[name]:.3f})" in text


def assert_marks(text, fits):
    assert f"{fits[6].rsquared:.3f} (robust)" in text and text.count("(robust)") == 6
    assert f"{fits[0].rsquared:.3f}".rstrip("0") in text


def test_summary_col(side_by_side):
    summary = summary_col(side_by_side, float_format="%.3f", stars=True)
    assert_shows(str(summary), side_by_side)
    kinds = summary.tables[0].loc["Kind of R-squared"].tolist()
    assert kinds[:7] == ["", "", "", "", "robust", "robust", "robust"]
    row = summary.tables[0].loc["a"].str.rstrip("*")
    assert row.iloc[6] == f"{side_by_side[6].params['a']:.3f}"


def test_stargazer(side_by_side):
    stargazer = pytest.importorskip("stargazer.stargazer").Stargazer(side_by_side)
    assert_shows(stargazer.render_html(), side_by_side)
    assert_shows(stargazer.render_latex(), side_by_side)
    assert_marks(stargazer.render_latex(), side_by_side)


def test_maketables(side_by_side):
    etable = pytest.importorskip("maketables").ETable
    for fits in (side_by_side, rr.for_maketables(side_by_side)):
        text = etable(fits, coef_fmt="b:.3f (se:.3f)").df.to_string()
        assert_shows(text, side_by_side)
    assert_marks(text, side_by_side)


def test_a_normalised_coefficient_has_no_stars_and_no_nan():
    results = fit_formula("SIR", table(planted=0), normalize="a").bootstrap(30)
    latex = pytest.importorskip("stargazer.stargazer").Stargazer([results]).render_latex()
    assert "& 1.000$^{}$" in latex and "(fixed)" in latex and "nan" not in latex


@pytest.fixture(scope="module")
def collinear():
    data = table().eval("twice = 2 * a")
    return [fit_formula("TauRegression", data, right) for right in ("a + twice + b", "a + b")]


def test_no_function_of_another_library_is_wrapped():
    extractor = pytest.importorskip("maketables.extractors").StatsmodelsExtractor
    functions = [*vars(extractor).values(), *vars(summary2).values()]
    assert not any(type(it).__name__.endswith("FunctionWrapper") for it in functions)


@each(UNSUPERVISED)
def test_summary_col_takes_a_fit_with_no_response(name):
    results = fit_formula(name, table()).bootstrap(30)
    assert_shows(str(summary_col([results], float_format="%.3f")), [results])


def test_maketables_leaves_out_what_is_not_estimable(collinear):
    etable = pytest.importorskip("maketables").ETable
    assert etable(rr.for_maketables(collinear[:1])).df.equals(
        etable(rr.for_maketables(collinear[1:])).df
    )


def test_maketables_names_the_columns_of_arrays():
    results = fit("TauRegression", *arrays())
    cells = (
        pytest.importorskip("maketables").ETable(rr.for_maketables([results]), coef_fmt="b:.3f").df
    )
    assert cells.droplevel(0).loc["x2"].item() == f"{results.params[2]:.3f}"


def test_maketables_says_which_effects_are_absorbed():
    sides = ("a + b", "a + b | firm", "a + b | firm + g:half")
    fits = [fit_formula("TauRegression", table().eval("half = index // 50"), it) for it in sides]
    cells = pytest.importorskip("maketables").ETable(rr.for_maketables(fits)).df.droplevel(0)
    assert cells.loc["firm"].tolist() == ["-", "x", "x"]
    assert cells.loc["g^half"].tolist() == ["-", "-", "x"]  # pyfixest's spelling


@pytest.mark.filterwarnings("ignore")
def test_maketables_shows_effects_in_the_same_rows_as_pyfixests():
    data, formula = table().eval("half = index % 2"), "y ~ a | firm+g^half"
    fits = [pytest.importorskip("pyfixest").feols(formula, data)]
    fits += [rr.TauRegression.from_formula(formula, data).fit()]
    cells = pytest.importorskip("maketables").ETable(rr.for_maketables(fits)).df.loc["fe"]
    assert list(cells.index) == ["firm", "g^half"] and (cells == "x").all(axis=None)


def test_stargazer_may_be_imported_after_the_fit():
    pytest.importorskip("stargazer")
    code = (
        "import numpy, robreg; x = numpy.random.default_rng(0).normal(size=(30, 3));"
        "fit = robreg.SIMPLS(x[:, 0], x).fit(n_components=1);"
        "from stargazer.stargazer import Stargazer; print(Stargazer([fit]).render_html())"
    )
    assert "Intercept" in subprocess.check_output([sys.executable, "-c", code], text=True)


@each(SUPERVISED + UNSUPERVISED)
def test_a_summary_can_be_written_in_windows_usual_encoding(name):
    text = str(fit_formula(name, table()).summary())
    assert text.encode("cp1252", "replace").decode("cp1252") == text
