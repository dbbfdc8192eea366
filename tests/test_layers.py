"""Imports point one way, and the numerical layers know nothing of labels."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "robreg"
LEVELS = {
    "exceptions": 0,
    "kernels": 1,
    "estimators": 2,
    "inference": 3,
    "plots": 4,  # reads results through their public interface, and is bound to them as methods
    "data": 5,
    "models": 5,
    "options": 5,
    "report": 5,
    "results": 5,
    "saving": 5,
    "datasets": 6,
    "sklearn": 6,
    "__init__": 7,
}
LABELLED = {"pandas", "formulaic", "statsmodels", "matplotlib", "sklearn"}
FORBIDDEN = {
    "kernels": LABELLED | {"joblib"},
    "estimators": LABELLED,
    "inference": LABELLED,
    "models": {"sklearn"},
}


def run_time_nodes(node):
    """Walk a syntax tree, leaving out what only a type checker reads."""
    yield node
    type_checking = isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)
    for child in node.orelse if type_checking else ast.iter_child_nodes(node):
        yield from run_time_nodes(child)


def imported(source):
    for node in run_time_nodes(ast.parse(source)):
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
