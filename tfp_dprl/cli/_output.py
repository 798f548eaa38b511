"""What the commands print, what they keep from being printed, and their exit statuses."""

import contextlib
import importlib
import logging
import os
import sys
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from tabulate import tabulate

FAILED, REFUSED, INTERRUPTED = 1, 2, 130


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Imports the libraries with their start-up notices hidden, and keeps their warnings off."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with warnings.catch_warnings():
        # Some notices come from C++ before any log level applies, hence the file descriptor.
        original = os.dup(2)
        try:
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), 2)
                importlib.import_module("tfp_dprl.experiments")
                # XLA announces its first compilation, which would cut through the progress bar.
                importlib.import_module("tfp_dprl._xla").available()
        finally:
            os.dup2(original, 2)
            os.close(original)
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", importlib.import_module("tfp_dprl._progress").Notice)
        warnings.showwarning = _show_warning
        logging.disable(logging.WARNING)
        try:
            yield
        finally:
            logging.disable(logging.NOTSET)


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    print(f"tfp-dprl: {message}", file=sys.stderr)


def columns(rows: Sequence[Sequence[str]]) -> str:
    return textwrap.indent(tabulate(rows, tablefmt="plain", disable_numparse=True), "  ")
