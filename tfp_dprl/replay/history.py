"""How a spec says that it holds the last few frames, along its first axis.

It does so by its name, which every TF-Agents wrapper and conversion hands on.
"""

import re
from typing import Any


def name(frames: int, of: str | None) -> str:
    return f"{of or 'observation'}/last_{frames}_frames"


def num_frames(spec: Any) -> int:
    """0 if this leaf is not a stack of frames."""
    found = re.search(r"/last_(\d+)_frames$", spec.name or "")
    return int(found[1]) if found and spec.shape[:1] == [int(found[1])] else 0
