"""The layout: imports point one way, and one name means one thing."""

import ast
import inspect
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import robreg

PACKAGE = Path(__file__).parents[2] / "robreg"
METHODS = {"covariance", "pca", "pls", "regression", "sir"}
# The files of a method's package that know of tables and names. Its others are numerical.
INTERFACE = re.compile(r"model|(\w+_)?results|basis|components|validation")
LEVELS = {
    "exceptions": 0,
    "kernels": 1,
    "core": 2,
    "numerical": 3,
    "plots": 4,  # reads results through their public interface, and is bound to them as methods
    "options": 4,
    "report": 4,
    "data": 5,
    "saving": 6,
    "base": 7,
    "interface": 8,
    "datasets": 9,
    "sklearn": 9,
    "__init__": 10,
}
SOURCES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path.read_text("utf-8")
    for path in PACKAGE.rglob("*.py")
}
EXPORTED = [it for name in robreg.__all__ if inspect.isclass(it := getattr(robreg, name))]
LABELLED = {"pandas", "formulaic", "statsmodels", "matplotlib", "sklearn"}
FORBIDDEN = {
    "kernels": LABELLED | {"joblib"},
    "core": LABELLED,
    "numerical": LABELLED,
    "base": {"sklearn"},
    "interface": {"sklearn"},
}


def layer_of(name):
    _, package, module, *_ = [*name.split("."), "", ""]
    if package in METHODS:
        return "interface" if INTERFACE.fullmatch(module) else "numerical"
    return "numerical" if package in ("inference", "robust") else package


def imported(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "use absolute imports"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def violations(layer, source):
    found = []
    for name in imported(source):
        library = name.partition(".")[0]
        if library != "robreg":
            wrong = library in FORBIDDEN.get(layer, ())
        else:
            wrong = LEVELS.get(layer_of(name), LEVELS["__init__"]) > LEVELS[layer]
        if wrong:
            found.append(name)
    return found


def test_imports_point_down():
    found = {name: violations(layer_of(name), source) for name, source in SOURCES.items()}
    assert {name: wrong for name, wrong in found.items() if wrong} == {}


def test_the_check_sees_late_imports():
    source = "def fit():\n    import pandas\n    from robreg.pls import model, simpls"
    assert violations("numerical", source) == ["pandas", "robreg.pls.model"]


def test_no_test_imports_a_benchmark():
    paths = [it for it in Path(__file__).parents[1].rglob("*.py") if "benchmarks" not in it.parts]
    names = [name for path in paths for name in imported(path.read_text("utf-8"))]
    assert [name for name in names if name.startswith("tests.benchmarks")] == []


def test_no_files_import_each_other():
    def modules(source):
        return {it for name in imported(source) for it in (name, name.rpartition(".")[0])}

    graph = {name: modules(source) & set(SOURCES) for name, source in SOURCES.items()}
    assert "robreg.base.results" in graph["robreg.base.diagnostics"]
    TopologicalSorter(graph).prepare()  # raises an error that names the cycle


def test_no_public_class_name_is_defined_twice():
    counts = Counter(
        node.name
        for module, source in SOURCES.items()
        if not module.startswith("robreg.sklearn")  # each adapter bears the name of its model
        for node in ast.parse(source).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert [name for name, count in counts.items() if count > 1] == []


@pytest.mark.parametrize("cls", EXPORTED)
def test_classes_inherit_in_no_diamond_and_declare_real_types(cls):
    own = [base for base in cls.__mro__ if base.__module__.startswith("robreg")]
    parents = [parent for base in own for parent in base.__bases__ if parent in own]
    assert len(parents) == len(set(parents))
    for name, member in inspect.getmembers(cls):
        annotations = getattr(getattr(member, "fget", member), "__annotations__", {})
        assert name.startswith("_") or annotations.get("return") != "Any", name
