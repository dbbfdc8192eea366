"""The models' examples run, and public docstrings have their sections."""

import doctest
import inspect

import pytest

import robreg as rr
from robreg.results.references import REFERENCES

CLASSES = [it for name in rr.__all__ if inspect.isclass(it := getattr(rr, name))]
MODELS = [it for it in CLASSES if hasattr(it, "fit")]


@pytest.mark.parametrize("model", MODELS)
def test_the_example_runs(model):
    example = doctest.DocTestParser().get_doctest(model.__doc__, {}, model.__name__, None, None)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted and not failed


@pytest.mark.parametrize("model", MODELS)
def test_the_references_are_those_of_the_bibliography(model):
    section = inspect.getdoc(model).split("References\n----------\n")[1].split("\n\nExamples")[0]
    cited = {entry.replace("\n", " ") for entry in section.split("\n\n")}
    assert cited <= {it.as_text() for it in REFERENCES.values()}
