"""Programs written against a release keep working, so `public_api.txt` may only grow.

Add a line for a new name, and a new parameter with a default at the end of its line.
"""

import argparse
import inspect
import pathlib
import runpy

import tfp_dprl
from tests.manual import ROOT
from tfp_dprl import cli
from tfp_dprl.experiments import agent_table

PINNED = pathlib.Path(__file__).with_name("public_api.txt")


def public_api():
    entries = runpy.run_path(str(ROOT / "docs/make_api.py"))["entries"]
    for module in tfp_dprl.__all__:
        for name, call, _ in entries(getattr(tfp_dprl, module), with_defaults=False):
            yield f"{module}.{name}{call}"
    (commands,) = (a for a in cli._parser()._actions if isinstance(a, argparse._SubParsersAction))
    for command, parser in commands.choices.items():
        for action in parser._actions:
            yield f"tfp-dprl {command} {' '.join(action.option_strings) or action.metavar}"
    for agent in agent_table.AGENTS:
        yield f"tfp-dprl run {agent} --set {' '.join(agent_table.resolve(agent, None, {}))}"


def test_names_and_signatures_are_the_pinned_ones():
    assert list(public_api()) == PINNED.read_text(encoding="utf-8").splitlines()


def test_everything_public_has_a_docstring():
    entries = runpy.run_path(str(ROOT / "docs/make_api.py"))["entries"]
    modules = [getattr(tfp_dprl, name) for name in tfp_dprl.__all__]
    assert all(map(inspect.getdoc, modules))
    assert [name for module in modules for name, _, text in entries(module) if not text] == []
