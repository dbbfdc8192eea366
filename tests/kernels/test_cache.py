"""Whatever state the cache of machine code is in, a kernel gives the answer of today's source."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from robreg.kernels import jit

CALLEE = "from robreg.kernels.jit import kernel\n@kernel\ndef callee(x):\n    return x + {}\n"
CALLER = """
from robreg.kernels.callee import callee
from robreg.kernels.jit import kernel
@kernel
def caller(x):
    return 10 * callee(x)
"""
RUN = """
import os, numba
before = dict(os.environ), dict(vars(numba.config))
from robreg.kernels.caller import caller
assert before == (dict(os.environ), dict(vars(numba.config)))
print(caller(1), len(caller.stats.cache_hits))
"""


def run(kernels):
    """Return the answer in a new process, and whether its code came from the cache."""
    environment = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    command = [sys.executable, "-B", "-W", "error", "-c", RUN]
    output = subprocess.check_output(command, cwd=kernels.parents[1], env=environment, text=True)
    answer, hits = map(int, output.split())
    return answer, hits > 0


def cache_files(kernels, pattern="*.nb?"):
    files = list((kernels / "__pycache__").glob(pattern))
    assert files
    return files


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """A package with the real jit.py, and two small kernels that have been run once."""
    kernels = tmp_path_factory.mktemp("site") / "robreg" / "kernels"
    kernels.mkdir(parents=True)
    (kernels.parent / "__init__.py").touch()
    shutil.copy(Path(jit.__file__), kernels)
    (kernels / "callee.py").write_text(CALLEE.format(1))
    (kernels / "caller.py").write_text(CALLER)
    assert run(kernels) == (20, False)
    return kernels


@pytest.fixture
def kernels(compiled, tmp_path):
    return shutil.copytree(compiled.parent, tmp_path / "robreg") / "kernels"


def test_an_edit_to_a_callee_in_another_file_takes_effect(kernels):
    assert run(kernels) == (20, True)
    old = cache_files(kernels)
    (kernels / "callee.py").write_text(CALLEE.format(2))
    assert run(kernels) == (30, False)
    assert not any(path.exists() for path in old)


@pytest.mark.parametrize(("pattern", "kept"), [("*.nbi", 0), ("*.nbc", 0.5)])
def test_empty_and_truncated_files_are_replaced(kernels, pattern, kept):
    for path in cache_files(kernels, pattern):
        os.truncate(path, int(kept * path.stat().st_size))
    assert run(kernels) == (20, False)
    assert run(kernels) == (20, True)


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_files_that_can_be_neither_read_nor_replaced(kernels, pattern):
    for path in cache_files(kernels, pattern):
        path.unlink()
        path.mkdir()  # this stops even root
    assert run(kernels) == (20, False)
