"""The README's lines work in a new environment outside the checkout, from each kind of source."""

import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
import pytest

from tests.manual import ROOT, activated, code_blocks

pytestmark = pytest.mark.install

BLOCKS = code_blocks(ROOT / "README.md")
(INSTALL,) = (code for _, code in BLOCKS if code.startswith("pip "))
EXAMPLES = [code for language, code in BLOCKS if language == "python"]


@pytest.fixture
def shell():
    """Runs a script in a folder that holds a copy of the sources and a new, active environment."""
    with tempfile.TemporaryDirectory() as name:  # Gigabytes, which pytest would keep.
        folder = Path(name)
        shutil.copytree(ROOT / "tfp_dprl", folder / "source/tfp_dprl")
        for file in (".gitignore", "README.md", "pyproject.toml", "setup.cfg"):
            shutil.copy(ROOT / file, folder / "source")
        subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
        variables = activated(folder / "env/bin")

        def run(script):
            subprocess.run(["bash", "-ec", script], cwd=folder, env=variables, check=True)
            return folder

        yield run


def python(code):
    return f"python -c {shlex.quote(code)}"


def as_wheel(shell):
    (wheel,) = shell("pip wheel --no-deps --wheel-dir dist ./source").glob("dist/*.whl")
    return wheel


def as_git_url(shell):
    commit = "git -c user.name=test -c user.email=test@example.com commit -qm sources"
    folder = shell(f"cd source; git init -q; git add .; {commit}")
    return f"git+{(folder / 'source').as_uri()}"


def test_the_readme(shell):
    source = as_wheel if sys.version_info < (3, 12) else as_git_url
    folder = shell(INSTALL.replace("install . ", f"install {source(shell)} "))
    (summary,) = folder.glob("runs/*/summary.json")
    assert json.loads(summary.read_bytes())["recent_return"] > 50  # Chance gives about 22.
    shell(python("\n".join(EXAMPLES)))
    shell(python("import tfp_dprl; tfp_dprl.distributions.galaxy_velocities()"))
    assert list(folder.glob("env/lib/*/site-packages/tfp_dprl/py.typed"))


@pytest.mark.skipif(sys.version_info < (3, 12), reason="Colab's Python is newer")
def test_a_notebook_installs_the_library(shell):
    cell = nbformat.read(ROOT / "colab/4_deep_sea.ipynb", 4).cells[0].source
    shell(python("\n".join([cell, *EXAMPLES])))  # Unedited: the checkout is one folder down.
