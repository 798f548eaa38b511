"""Imports run downward only, and the lower layers need neither TF-Agents nor bsuite."""

import ast
import pathlib
import subprocess
import sys

import pytest

import tfp_dprl

ROOT = pathlib.Path(tfp_dprl.__file__).parent
LAYERS = [
    *(
        "__main__",
        "cli",
        "experiments",
        "plots",
        "offline",
        "export",
        "environments",
        "stored",
        "agents",
    ),
    *("policies", "rl", "learning", "values", "intervals", "replay"),
    *("bnn", "mixtures", "networks", "smc", "mcmc", "distributions", "bijectors"),
    *(
        "_archives",
        "_arviz",
        "_atomic",
        "_tables",
        "_checks",
        "_constants",
        "_format",
        "_graph",
        "_progress",
        "_seeds",
        "_signatures",
        "_stack",
        "_xla",
        "__init__",
    ),
]


def imported_by(layer):
    """The layers and outside packages that a layer's files import."""
    for path in [*ROOT.glob(f"{layer}.py"), *ROOT.glob(f"{layer}/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    yield (prefix + alias.name).removeprefix("tfp_dprl.").split(".")[0]


def test_every_module_has_a_layer():
    assert {path.stem for path in ROOT.glob("*.py")} | {
        path.parent.name for path in ROOT.glob("*/__init__.py")
    } == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_downward(layer):
    forbidden = set(LAYERS[: LAYERS.index(layer)])
    if LAYERS.index(layer) >= LAYERS.index("bnn"):
        forbidden |= {"tf_agents", "bsuite"}
    assert not forbidden & set(imported_by(layer))


def test_the_package_and_the_command_import_without_tensorflow():
    code = "import sys, tfp_dprl.cli; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
