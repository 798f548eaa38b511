"""The manual is true to the code: its examples run, and its reference is current."""

import pathlib
import re
import runpy
import subprocess
import sys

import pytest

from tests.manual import ROOT, activated, code_blocks

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.slow
@pytest.mark.parametrize("page", filter(code_blocks, PAGES), ids=lambda page: page.stem)
def test_examples_run(page, tmp_path):
    """A page's blocks run in order. `.ci/run` and `test_install.py` run those that install."""
    steps = [
        code
        if language == "python"
        else f"import subprocess; subprocess.run(['bash', '-ec', {code!r}], check=True)"
        for language, code in code_blocks(page)
        if not code.startswith(("make ", "pip "))
    ]
    (tmp_path / "page.py").write_text("\n".join(steps), encoding="utf-8")
    (tmp_path / "benchmarks").symlink_to(ROOT / "benchmarks")
    variables = activated(pathlib.Path(sys.executable).parent)
    subprocess.run([sys.executable, "page.py"], cwd=tmp_path, env=variables, check=True)


def test_ci_runs_the_readmes_make_commands():
    script = (ROOT / ".ci/run").read_text(encoding="utf-8")
    commands = re.findall(r"^make \S+", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE)
    assert commands and all(re.search(rf"^[^#\n]*{c}\s", script, re.MULTILINE) for c in commands)


def test_api_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs/make_api.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "Run `make api`."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([\w./-]+\.\w+)[#)]", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_links_lead_to_headings(page):
    def anchors(name):
        text = (page.parent / name if name else page).read_text(encoding="utf-8")
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]

    links = re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", page.read_text(encoding="utf-8"))
    assert [(name, anchor) for name, anchor in links if anchor not in anchors(name)] == []
