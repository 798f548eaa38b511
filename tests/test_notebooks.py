"""Every notebook runs from top to bottom, and draws something."""

import importlib.metadata
import os
import pathlib
import subprocess

import nbclient
import nbformat
import pytest

NOTEBOOKS = sorted((pathlib.Path(__file__).parents[1] / "colab").glob("*.ipynb"))


def test_all_have_the_same_install_cell():
    assert len({nbformat.read(path, 4).cells[0].source for path in NOTEBOOKS}) == 1


def installed_from(folder, monkeypatch):
    """What the unedited install cell hands to pip, where nothing is installed yet."""
    commands = []
    monkeypatch.chdir(folder)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: iter(()))
    monkeypatch.setattr(subprocess, "run", lambda command, check: commands.append(command))
    exec(nbformat.read(NOTEBOOKS[0], 4).cells[0].source, {})
    return pathlib.Path(commands[0][-2])


@pytest.mark.parametrize("where", [".", "my copy", "my copy/colab"])
def test_the_install_cell_finds_a_checkout(where, tmp_path, monkeypatch):
    for name in ("tfp_dprl", "colab"):
        (tmp_path / "my copy" / name).mkdir(parents=True)
    (tmp_path / "my copy/setup.cfg").touch()
    assert installed_from(tmp_path / where, monkeypatch) == tmp_path / "my copy"


def test_the_install_cell_finds_a_wheel_or_asks_for_one(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="set SOURCE"):
        installed_from(tmp_path, monkeypatch)
    (wheel := tmp_path / "tfp_dprl-1.0.0-py3-none-any.whl").touch()
    assert installed_from(tmp_path, monkeypatch) == wheel


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_runs(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbclient.execute(nbformat.read(path, 4), cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
