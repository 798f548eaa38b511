"""The manual is true to the code: its examples run, and its reference is current."""

import pathlib
import re
import runpy
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parents[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", ["README", "docs/agents", "docs/bnn", "docs/distributions", "docs/export", "docs/smc"]
)
def test_examples_run(page, tmp_path):
    text = (ROOT / f"{page}.md").read_text(encoding="utf-8")
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert blocks
    (tmp_path / "page.py").write_text("\n".join(blocks), encoding="utf-8")
    subprocess.run([sys.executable, "page.py"], cwd=tmp_path, check=True)


def test_api_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs/make_api.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "Run `make api`."


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.stem
)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([\w./]+\.\w+)[#)]", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
