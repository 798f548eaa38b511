"""`tfp-dprl sweep` and `tfp-dprl report`."""

import argparse
import collections
import contextlib
import itertools
import shlex
import sys
from collections.abc import Iterator
from typing import Any

from tfp_dprl.cli._arguments import run_options
from tfp_dprl.cli._output import FAILED


def sweep(arguments: argparse.Namespace) -> int:
    from tfp_dprl import experiments
    from tfp_dprl.environments.names import parse_assignment

    settings: dict[str, list[Any]] = {}
    for key, value in map(parse_assignment, arguments.set):
        settings.setdefault(key, []).append(value)
    # Lazily, so that the grid can refuse an absurd range without listing it.
    seeds = itertools.chain.from_iterable(arguments.seeds)
    configs = experiments.grid(
        arguments.agents, arguments.envs, seeds=seeds, settings=settings, **run_options(arguments)
    )
    with _cluster(arguments.scheduler) as executor:
        try:
            outcomes = experiments.sweep(
                configs, arguments.out, executor=executor, workers=arguments.workers, progress=True
            )
        except KeyboardInterrupt:
            print("To continue the sweep, repeat the command.")
            raise
    counts = collections.Counter(outcome.status for outcome in outcomes)
    print(
        f"{counts['finished']} finished, {counts['skipped']} already done, "
        f"{counts['failed']} failed."
    )
    for outcome in outcomes:
        if outcome.status == "failed":
            print(f"  {outcome.folder}: {outcome.error}")
        for warning in (outcome.summary or {}).get("warnings", []):
            print(f"tfp-dprl: {outcome.folder}: {warning}", file=sys.stderr)
    if counts["failed"] < len(outcomes):
        print(f"Next: tfp-dprl report {shlex.quote(str(arguments.out))}")
    return FAILED if counts["failed"] else 0


@contextlib.contextmanager
def _cluster(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    try:
        import distributed
    except ImportError:
        raise ImportError("--scheduler needs Dask: pip install distributed") from None
    with distributed.Client(address, timeout=15) as client:
        yield client.get_executor(pure=False)


def report(arguments: argparse.Namespace) -> int:
    from tfp_dprl import experiments

    page = experiments.report(arguments.folder, out=arguments.out)
    print(page.read_text(encoding="utf-8").partition("\n## Figures")[0])
    print(f"With figures: {page}")
    return 0
