"""Reading the manual's code blocks, and running them as a user's shell would."""

import os
import pathlib
import re

ROOT = pathlib.Path(__file__).parents[1]


def code_blocks(page):
    """The language and the code of each block but those marked as text."""
    pattern = r"^```(?!text)(\w+)\n(.*?)^```"
    return re.findall(pattern, page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def activated(programs):
    """The environment variables with `programs` first on PATH, and without the tests' own."""
    ours = ("TF_USE_LEGACY_KERAS", "PYTHONPATH", "MPLBACKEND")
    kept = {name: value for name, value in os.environ.items() if name not in ours}
    return kept | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
