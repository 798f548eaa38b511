"""What the package shows to its users."""

import inspect
import runpy

import tfp_dprl
from tests.manual import ROOT


def test_everything_public_has_a_docstring():
    entries = runpy.run_path(str(ROOT / "docs/make_api.py"))["entries"]
    modules = [getattr(tfp_dprl, name) for name in tfp_dprl.__all__]
    assert all(map(inspect.getdoc, modules))
    assert [name for module in modules for name, _, text in entries(module) if not text] == []
