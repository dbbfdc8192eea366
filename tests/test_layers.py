"""The layout: imports point one way, folders stay small, and one name means one thing."""

import ast
import inspect
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import robreg

PACKAGE = Path(__file__).parents[1] / "robreg"
LEVELS = {
    "exceptions": 0,
    "kernels": 1,
    "estimators": 2,
    "inference": 3,
    "plots": 4,  # reads results through their public interface, and is bound to them as methods
    "options": 4,
    "report": 4,
    "data": 5,
    "saving": 6,
    "results": 7,
    "models": 8,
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
    "estimators": LABELLED,
    "inference": LABELLED,
    "models": {"sklearn"},
}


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
        library, _, rest = name.partition(".")
        target = rest.partition(".")[0]
        if library != "robreg":
            wrong = library in FORBIDDEN.get(layer, ())
        else:
            wrong = LEVELS.get(target, LEVELS["__init__"]) > LEVELS[layer]
        if wrong:
            found.append(name)
    return found


@pytest.mark.parametrize("layer", LEVELS)
def test_imports_point_down(layer):
    for path in [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]:
        assert violations(layer, path.read_text(encoding="utf-8")) == [], path


def test_every_module_has_a_layer():
    assert {
        path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")
    } <= set(LEVELS)


def test_the_check_sees_late_imports():
    source = "def fit():\n    import pandas\n    from robreg import models, kernels"
    assert violations("estimators", source) == ["pandas", "robreg.models"]


def test_no_files_import_each_other():
    def modules(source):
        return {it for name in imported(source) for it in (name, name.rpartition(".")[0])}

    graph = {name: modules(source) & set(SOURCES) for name, source in SOURCES.items()}
    assert "robreg.results.base" in graph["robreg.results.screened"]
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
