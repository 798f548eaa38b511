"""What long jobs say while they run."""

import inspect
import sys
import traceback
from typing import Any

import tqdm
import tqdm.auto

_SECONDS_PER_LINE = 30.0
_QUIET_SECONDS = 3


class Notice(UserWarning):
    """A warning about the user's job, which the command shows while it hides all others."""


def users_level() -> int:
    """The `stacklevel` of the user's own line: Python hides a warning that blames a library."""
    ours = ("tfp_dprl.", "dataclasses", "tensorflow.", "tf_agents.")
    callers = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    names = (frame.f_globals.get("__name__", "") for frame in callers)
    return next((i for i, name in enumerate(names) if not name.startswith(ours)), 1)


def bar(shown: bool, **options: Any) -> tqdm.tqdm:
    """A `tqdm` bar on a terminal or in a notebook, and elsewhere a plain line now and then."""
    options |= {"disable": not shown, "leave": False}
    if sys.stderr.isatty() or "ipykernel" in sys.modules:
        return tqdm.auto.tqdm(**options)
    counted = "{n_fmt}/{total_fmt}" if options.get("total") else "{n_fmt}"
    layout = "{desc}" + counted + "{unit} [{elapsed}, {rate_noinv_fmt}{postfix}]"
    options |= {"mininterval": _SECONDS_PER_LINE, "miniters": 1, "dynamic_ncols": False}
    name = options.pop("desc", "")
    return _Lines(**options | {"bar_format": layout, "desc": name and f"{name}: "})


def late_bar(shown: bool, **options: Any) -> tqdm.tqdm:
    """A `bar` that appears once the job has taken a few seconds."""
    return bar(shown, delay=_QUIET_SECONDS, **options)


class _Lines(tqdm.tqdm):
    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None:  # Any other is there to wipe the bar.
            print(self, file=self.fp, flush=True)
        return False
