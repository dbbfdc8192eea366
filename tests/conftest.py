"""Fixtures for real data and reference values."""

import json
import os
from pathlib import Path

import pytest

from tests.real_data import load

ROOT = Path(__file__).parents[1]

os.environ.setdefault("MPLBACKEND", "agg")


@pytest.fixture(scope="session")
def real_data():
    """``real_data("hbk")`` is a new DataFrame; the test is skipped if the set is not at hand."""

    def load_or_skip(name):
        try:
            return load(name)
        except FileNotFoundError:
            pytest.skip(f"needs {name}.csv: see tests/reference/README.md")

    return load_or_skip


@pytest.fixture(scope="session")
def reference():
    """``reference("sir_ais")`` is the parsed content of tests/reference/sir_ais.json."""
    folder = ROOT / "tests" / "reference"
    return lambda name: json.loads((folder / f"{name}.json").read_text(encoding="utf-8"))
