"""The models' examples run, and public docstrings have their sections."""

import doctest
import inspect

import pytest

import robreg as rr
from robreg.base.citation import references
from robreg.base.linear import ResponseEquation
from robreg.base.results import Part

CLASSES = [it for name in rr.__all__ if inspect.isclass(it := getattr(rr, name))]
for part in Part.__subclasses__():
    CLASSES += [part, *part.__subclasses__()]
CLASSES += [ResponseEquation]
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
    assert cited <= {it.as_text() for it in references().values()}


def test_public_methods_say_what_they_take_and_return():
    lacking = set()
    for cls in CLASSES:
        for name, method in inspect.getmembers(cls, inspect.isroutine):
            own = (getattr(method, "__module__", None) or "").startswith("robreg")
            if not own or "_" in (name[0], method.__name__[0]):
                continue
            signature, text = inspect.signature(method), inspect.getdoc(method)
            takes = len(signature.parameters) > (not inspect.ismethod(method))
            if takes and "Parameters\n" not in text:
                lacking.add(f"{method.__qualname__}: Parameters")
            if signature.return_annotation != "None" and "Returns\n" not in text:
                lacking.add(f"{method.__qualname__}: Returns")
    assert not lacking
