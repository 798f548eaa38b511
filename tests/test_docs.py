"""The Python examples of a page run, top to bottom."""

import pathlib
import re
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
