"""Fixtures for real data and reference values, and a Numba cache that cannot go stale."""

import hashlib
import json
import os
from pathlib import Path

import pytest

from tests.real_data import load

ROOT = Path(__file__).parents[1]


def _kernels_digest():
    sources = sorted((ROOT / "robreg" / "kernels").rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


# Numba's own cache misses an edit to a callee in another file. This runs before Numba is imported.
os.environ.setdefault("NUMBA_CACHE_DIR", str(ROOT / ".numba_cache" / _kernels_digest()))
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
