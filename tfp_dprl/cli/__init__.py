"""The `tfp-dprl` command.

Everything that imports TensorFlow is imported inside a command, so `--help` answers at once.
"""

import argparse
import atexit
import contextlib
import gc
import os
import sys
from collections.abc import Sequence

from tfp_dprl.cli import _evaluate, _list, _run, _sweep
from tfp_dprl.cli._arguments import parser
from tfp_dprl.cli._output import FAILED, INTERRUPTED, REFUSED, quiet

_COMMANDS = {
    "run": _run.run,
    "evaluate": _evaluate.evaluate,
    "sweep": _sweep.sweep,
    "report": _sweep.report,
    "list": _list.show,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    arguments = parser().parse_args(words, argparse.Namespace(words=words))
    # TensorFlow's import and tracing make millions of lasting objects. Searching them for garbage
    # at the usual rate, and again on the way out, would take three seconds.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if sys.version_info >= (3, 12):
        # The newer TensorFlow defaults to Keras 3, and TF-Agents' networks need Keras 2.
        os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
    try:
        with contextlib.nullcontext() if arguments.verbose else quiet():
            return _COMMANDS[arguments.command](arguments)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
    except (ValueError, ImportError, OSError) as error:
        if arguments.verbose:
            raise
        print(f"tfp-dprl: error: {error}", file=sys.stderr)
        return REFUSED
    except Exception as error:  # Most likely from the user's environment.
        if arguments.verbose:
            raise
        from tfp_dprl.experiments.run_folders.running import describe_error

        print(
            f"tfp-dprl: error: {describe_error(error)} (--verbose shows the traceback)",
            file=sys.stderr,
        )
        return FAILED
