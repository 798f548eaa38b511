import signal
import sys

from benchmarks.suite import cli

if __name__ == "__main__":
    # As with Ctrl-C, so that no worker plays on alone.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(cli.main())
