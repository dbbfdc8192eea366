"""The last commit installs and runs outside the checkout.

Nothing is downloaded: dependencies come from the running environment. .ci/run runs the README's
commands with real installs.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
OFFLINE = {
    "PIP_NO_INDEX": "1",
    "PIP_NO_DEPS": "1",
    "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this setting as "build isolation: off"
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
}
USE = """
import importlib, pathlib, pkgutil, sys
import robreg
home = pathlib.Path(robreg.__file__).parent
assert home.parent.samefile(sys.argv[1]) and (home / "py.typed").exists()
data = robreg.datasets.make_index_model(200, 3).data
print(robreg.SIR.from_formula("y ~ .", data).fit(n_components=1).params.nlargest(2).sort_index())
assert not {"matplotlib", "sklearn"} & set(sys.modules)
for module in pkgutil.walk_packages(robreg.__path__, "robreg."):
    importlib.import_module(module.name)
"""

pytestmark = pytest.mark.skipif(
    not (shutil.which("git") and (ROOT / ".git").exists()), reason="needs a git checkout"
)


def run(command, cwd, **variables):
    environment = os.environ | OFFLINE | {"PYTHONPATH": ""} | variables
    done = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, encoding="utf-8", check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def clone(tmp_path):
    run(["git", "clone", "--quiet", ROOT, "clone"], tmp_path)
    return tmp_path / "clone"


@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_the_installed_package_runs_elsewhere(source, clone, tmp_path):
    pip, target = [sys.executable, "-m", "pip"], tmp_path / "site"
    if source == "wheel":
        run([*pip, "wheel", clone], tmp_path)
        (requirement,) = tmp_path.glob("robreg-*-py3-none-any.whl")
    else:
        requirement = f"git+{clone.as_uri()}"
    run([*pip, "install", "--target", target, requirement], tmp_path)
    assert {path.name.partition("-")[0] for path in target.iterdir()} == {"robreg"}
    (metadata,) = (path.read_text("utf-8") for path in target.glob("*.dist-info/METADATA"))
    assert "Content-Type: text/plain" in metadata or not re.search(r"\]\((?!http)", metadata)
    printed = run([sys.executable, "-c", USE, target], tmp_path, PYTHONPATH=str(target))
    assert re.findall(r"x\d", printed) == ["x1", "x2"]


@pytest.mark.skipif(os.name != "posix", reason="the commands are for a POSIX shell")
def test_the_commands_of_the_readme(clone):
    first_screen = "\n".join((clone / "README.md").read_text(encoding="utf-8").split("\n")[:30])
    tour, tests = re.findall(r"^python3 -m venv .*", first_screen, flags=re.MULTILINE)
    variables = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        # The checkout comes first because its kernels are compiled already.
        "PYTHONPATH": os.pathsep.join([str(ROOT), sysconfig.get_path("purelib")]),
        "PYTEST_ADDOPTS": "tests/package/test_layers.py",
    }
    printed = run(["sh", "-c", tour], clone, **variables)
    assert "TauSIR" in printed and "RSIMPLS" in printed and printed.count("std err") >= 2
    assert " passed" in run(["sh", "-c", tests], clone, **variables)
