"""The `tfp-dprl` command: argument parsing and printing.

Everything that imports TensorFlow is imported inside a command, so `--help` answers at once.
"""

import argparse
import atexit
import collections
import contextlib
import gc
import importlib
import inspect
import itertools
import json
import logging
import os
import pathlib
import re
import shlex
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import tfp_dprl

_FAILED, _REFUSED, _INTERRUPTED = 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    arguments = _parser().parse_args(words, argparse.Namespace(words=words))
    # TensorFlow's import and tracing make millions of lasting objects. Searching them for garbage
    # at the usual rate, and again on the way out, would take three seconds.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if sys.version_info >= (3, 12):
        # The newer TensorFlow defaults to Keras 3, and TF-Agents' networks need Keras 2.
        os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
    try:
        with contextlib.nullcontext() if arguments.verbose else _quiet():
            return arguments.command(arguments)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return _INTERRUPTED
    except (ValueError, ImportError, OSError) as error:
        if arguments.verbose:
            raise
        print(f"tfp-dprl: error: {error}", file=sys.stderr)
        return _REFUSED
    except Exception as error:  # Most likely from the user's environment.
        if arguments.verbose:
            raise
        from tfp_dprl.experiments.run_folders.running import describe_error

        print(
            f"tfp-dprl: error: {describe_error(error)} (--verbose shows the traceback)",
            file=sys.stderr,
        )
        return _FAILED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tfp-dprl",
        description="Train agents that explore deeply, and compare them.",
        epilog="To begin: tfp-dprl run dp-dqn deep_sea/5 --until-solved",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {tfp_dprl.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: Any, text: str) -> Any:
        sub = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        sub.set_defaults(command=function)
        sub.add_argument(
            "--verbose", action="store_true", help="show TensorFlow's own messages and tracebacks"
        )
        return sub.add_argument

    def add_run_options(add: Any, more_on_set: str = "") -> None:
        add("--episodes", type=int, metavar="N", help="the most to play (default: bsuite's budget)")
        add(
            "--steps",
            type=int,
            metavar="N",
            help="the most environment steps to play; alone, it lifts the default of --episodes",
        )
        add("--until-solved", action="store_true", help="stop once Deep Sea is solved")
        add("--preset", choices=["paper", "revised"], help="start from published settings")
        add(
            "--set",
            action="append",
            default=[],
            metavar="KEY=VALUE",
            help=f"change a setting; `tfp-dprl list AGENT` shows them{more_on_set}",
        )
        add("--reference-env", action="store_true", help="run bsuite's own code, not our port")
        add(
            "--frame-stack",
            type=int,
            default=1,
            metavar="K",
            help="show the agent the last K observations (default: 1)",
        )
        add("--mask", metavar="KEY", help="the action mask's key, in a Dict observation or in info")
        add("--num-envs", type=int, default=1, metavar="N", help="copies to play side by side")
        add(
            "--evaluate-every",
            type=int,
            metavar="STEPS",
            help="score the greedy policy this often, and keep the best",
        )

    add = command("run", _run, "Train one agent on one environment.")
    add("agent", metavar="AGENT", help="dp-dqn, smc-dqn, boot-dqn, dqn, or an ablation")
    add("environment", metavar="ENV", help="deep_sea/5, deep_sea:size=100, gym:MountainCar-v0, ...")
    add("--seed", type=int, default=0, metavar="S", help="for agent and environment (default: 0)")
    add_run_options(add)
    add("--out", type=_path, metavar="DIR", help="the run's folder (default: a new one in runs/)")
    add("--resume", action="store_true", help="continue the run in that folder")
    add("--tensorboard", action="store_true", help="write summaries to DIR/tensorboard")
    add(
        "--checkpoint-seconds",
        type=float,
        default=30.0,
        metavar="T",
        help="the time between checkpoints (default: 30)",
    )
    add("--from-data", metavar="FILE", help="first fit the transitions in a .npz, CSV or Parquet")

    add = command("evaluate", _evaluate, "Score a run's greedy policy, by playing or from a log.")
    add("folder", type=_path, metavar="DIR", help="the run's folder")
    add("--episodes", type=int, default=20, metavar="N", help="how many to play (default: 20)")
    add("--seed", type=int, default=0, metavar="S", help="for the environment (default: 0)")
    add("--env", metavar="ENV", help="play here; needed if the run's names a module or a path")
    add("--video", type=_path, metavar="FILE", help="record the first episode as .gif or .mp4")
    add(
        "--from-data",
        metavar="FILE",
        help="play nothing, and value it on this .npz, CSV or Parquet",
    )
    add("--best", action="store_true", help="play the policy that --evaluate-every kept")
    add(
        "--max-steps",
        type=int,
        default=10_000,
        metavar="N",
        help="cut an episode after so many steps (default: 10,000)",
    )

    add = command("sweep", _sweep, "Run agents x environments x seeds x settings.")
    add("--agents", nargs="+", required=True, metavar="AGENT", help="as for run")
    add(
        "--envs",
        nargs="+",
        required=True,
        metavar="ENV",
        help="as for run; also deep_sea/0-4 and deep_sea/all",
    )
    add("--seeds", nargs="+", type=_seeds, default=[[0]], metavar="S", help="0 1 2, or 0-9")
    add_run_options(add, "; repeat a key to try several values")
    add("--out", type=_path, required=True, metavar="DIR", help="gets a folder for each run")
    add("--workers", type=int, metavar="N", help="runs at a time (default: one per core)")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")

    add = command("report", _report, "Make a table, bsuite's scores and figures from runs.")
    add("folder", type=_path, metavar="DIR", help="a run, a sweep, or any folder above some runs")
    add("--out", type=_path, metavar="DIR", help="where to write (default: DIR/report)")

    add = command("list", _list, "Show the agents and environments, or one agent's settings.")
    add("agent", nargs="?", metavar="AGENT", help="show this agent's settings")
    return parser


def _path(text: str) -> pathlib.Path:
    if not text:
        raise argparse.ArgumentTypeError("the folder's name is empty")
    return pathlib.Path(text)


def _seeds(text: str) -> range:
    found = re.fullmatch(r"(\d{1,10})(?:-(\d{1,10}))?", text)
    if found is None or not (seeds := range(int(found[1]), int(found[2] or found[1]) + 1)):
        raise argparse.ArgumentTypeError(f"expected a seed or a range such as 0-9, got {text!r}")
    return seeds


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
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


def _run(arguments: argparse.Namespace) -> int:
    from tfp_dprl.experiments import run
    from tfp_dprl.experiments.run_folders import running

    wanted, out = _wanted_run(arguments)
    try:
        summary = run(
            wanted,
            out,
            resume=arguments.resume,
            tensorboard=arguments.tensorboard,
            checkpoint_seconds=arguments.checkpoint_seconds,
            progress=True,
        )
    except KeyboardInterrupt:
        _say_how_to_resume(out, _summary_in(out))
        raise
    except Exception as error:
        # If the run has failed of this error, its summary also says at which step.
        left, cause = _summary_in(out), running.describe_error(error).rstrip(". ")
        if arguments.verbose or not str(left.get("error")).startswith(cause):
            raise
        _say_how_to_resume(out, left)
        is_refusal = isinstance(error, ValueError | ImportError | OSError)
        hint = "" if is_refusal else " --verbose shows the traceback."
        print(f"tfp-dprl: error: {left['error']}{hint}", file=sys.stderr)
        return _REFUSED if is_refusal else _FAILED
    print(_closing_summary(summary, out))
    return 0


def _wanted_run(arguments: argparse.Namespace) -> tuple[Any, pathlib.Path]:
    """Its `RunConfig` and its folder. To resume, it may name settings that the run has dropped."""
    from tfp_dprl.environments.names import parse_assignment
    from tfp_dprl.experiments import RunConfig, agent_table
    from tfp_dprl.experiments.run_folders import config, folders, upgrades

    agent, preset = arguments.agent, arguments.preset
    chosen = dict(map(parse_assignment, arguments.set))
    kept = upgrades.usable(agent, preset, chosen) if arguments.resume else chosen
    wanted = RunConfig(
        agent,
        arguments.environment,
        seed=arguments.seed,
        settings=kept,
        from_data=arguments.from_data,
        **_run_options(arguments),
    )
    rest = {key: value for key, value in chosen.items() if key not in kept}
    description = config.describe(wanted) | {"dropped": rest}
    out = arguments.out or folders.default_path(description, resume=arguments.resume)
    if rest:
        summary = _summary_in(out)
        dropped = upgrades.upgraded(summary).get("dropped", {}) if summary else {}
        # Any other is a mistake, which this names.
        agent_table.resolve(agent, preset, kept | {k: rest[k] for k in rest if k not in dropped})
    return wanted, out


def _summary_in(out: pathlib.Path) -> dict[str, Any]:
    """Empty if there is no sound one."""
    from tfp_dprl.experiments.run_folders import folders

    try:
        return folders.read_summary(out)
    except (ValueError, OSError):
        return {}


def _say_how_to_resume(out: pathlib.Path, summary: dict[str, Any]) -> None:
    if (saved := summary.get("checkpoint_episode")) is not None:
        print(f"{out} is saved up to episode {saved:,}. To continue, add --resume.")


def _run_options(arguments: argparse.Namespace) -> dict[str, Any]:
    names = ("episodes", "steps", "until_solved", "preset", "reference_env", "frame_stack")
    return {
        name: getattr(arguments, name) for name in (*names, "mask", "num_envs", "evaluate_every")
    }


def _closing_summary(summary: dict[str, Any], out: pathlib.Path) -> str:
    from tfp_dprl.experiments.reports import results
    from tfp_dprl.experiments.run_folders import config, folders, running

    episodes = summary["episodes"]
    rows = [
        (
            "Played",
            f"{episodes:,} episodes, {summary['steps']:,} steps, {summary['seconds']:.1f} s",
        ),
    ]
    if episodes:
        returns = results.find(out)[0][0].episodes["return"]
        part = min(max(episodes // 10, 1), running.RECENT_EPISODES)
        first, last = returns.head(part).mean(), returns.tail(part).mean()
        means = f"{last:.4g} over the last {part} episodes, {first:.4g} over the first {part}"
        rows.append(("Mean return", means))
    if summary["unfinished_return"] is not None:
        rows.append(("Unfinished episode", f"return {summary['unfinished_return']:.4g} so far"))
    for label, key in [
        ("First goal", "first_goal_episode"),
        ("Solved", "solved_episode"),
        ("Solved by bsuite's rule", "bsuite_solved_episode"),
    ]:
        if key in summary:
            rows.append((label, f"episode {summary[key]:,}" if summary[key] else "not reached"))
    rows.append(("Run folder", str(out)))
    if episodes:
        rows.append(("Learning curve", str(out / folders.CURVE)))
    rows.append(("Policy (SavedModel)", str(out / folders.POLICY)))
    if best := summary["best_evaluation"]:
        found = f"{best['mean_return']:.4g} at step {best['step']:,}"
        rows.append(("Best evaluation", f"{found}, in {out / folders.BEST_POLICY}"))
    if (frames := summary["config"]["frame_stack"]) > 1:
        rows.append(("The policy takes", f"the last {frames} observations, stacked, oldest first"))
    return f"{config.title(summary['config'])}\n{_columns(rows)}"


def _evaluate(arguments: argparse.Namespace) -> int:
    from tfp_dprl.experiments.run_folders import stored_runs

    try:
        print(_played(arguments) if arguments.from_data is None else _valued(arguments))
    except stored_runs.UnnamedEnvironment as refusal:
        if not refusal.environment.isprintable():  # A terminal would not show what it says.
            raise
        command, *rest = arguments.words
        line = shlex.join(["tfp-dprl", command, "--env", refusal.environment, *rest])
        raise ValueError(f"{refusal.cause}: {line}") from None
    return 0


def _valued(arguments: argparse.Namespace) -> str:
    from tfp_dprl.experiments import evaluate_on_log
    from tfp_dprl.experiments.run_folders import folders

    if arguments.video:
        raise ValueError("--from-data plays no episode to record. Leave out --video.")
    options = {"seed": arguments.seed, "environment": arguments.env, "best": arguments.best}
    result = evaluate_on_log(arguments.folder, arguments.from_data, **options)
    low, *_, high = result["quantiles"].values()
    rows = [
        ("Mean return", f"{result['mean']:.4g}, discounted by {result['gamma']:g}"),
        ("90% interval", f"{low:.4g} to {high:.4g}"),
        ("The prior's share", f"{result['prior_share']:.1%} lies where the log says nothing"),
        ("More quantiles", str(arguments.folder / folders.LOG_VALUE)),
        ("Plot", str(arguments.folder / folders.LOG_VALUE_PLOT)),
    ]
    return f"The greedy policy, from {result['transitions']:,} transitions\n{_columns(rows)}"


def _played(arguments: argparse.Namespace) -> str:
    from tfp_dprl.experiments import evaluate
    from tfp_dprl.experiments.run_folders import folders

    names = ("episodes", "seed", "video", "best", "max_steps")
    options = {name: getattr(arguments, name) for name in names}
    result = evaluate(arguments.folder, environment=arguments.env, progress=True, **options)
    error = result["standard_error"]
    spread = "" if error is None else f" +- {error:.2g} (standard error)"
    rows = [
        ("Mean return", f"{result['mean_return']:.4g}{spread}"),
        ("Played", f"{len(result['returns']):,} episodes, {sum(result['steps']):,} steps"),
    ]
    if result["cut"]:
        rows.append(("Cut short", f"{result['cut']:,} episodes, at --max-steps"))
    rows.append(("Every return", str(arguments.folder / folders.EVALUATION)))
    if arguments.video:
        rows.append(("Video", str(arguments.video)))
    return f"The greedy policy on {result['environment']}\n{_columns(rows)}"


def _sweep(arguments: argparse.Namespace) -> int:
    from tfp_dprl.environments.names import parse_assignment
    from tfp_dprl.experiments import grid, sweep

    settings: dict[str, list[Any]] = {}
    for key, value in map(parse_assignment, arguments.set):
        settings.setdefault(key, []).append(value)
    # Lazily, so that the grid can refuse an absurd range without listing it.
    seeds = itertools.chain.from_iterable(arguments.seeds)
    configs = grid(
        arguments.agents, arguments.envs, seeds=seeds, settings=settings, **_run_options(arguments)
    )
    with _cluster(arguments.scheduler) as executor:
        try:
            outcomes = sweep(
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
    return _FAILED if counts["failed"] else 0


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


def _report(arguments: argparse.Namespace) -> int:
    from tfp_dprl.experiments import report

    page = report(arguments.folder, out=arguments.out)
    print(page.read_text(encoding="utf-8").partition("\n## Figures")[0])
    print(f"With figures: {page}")
    return 0


def _list(arguments: argparse.Namespace) -> int:
    from tfp_dprl.environments import loading, names
    from tfp_dprl.experiments import agent_table

    if arguments.agent is not None:
        default = agent_table.resolve(arguments.agent, None, {})
        known = agent_table.AGENTS[arguments.agent].presets
        presets = [agent_table.resolve(arguments.agent, name, {}) for name in known]
        rows = [("setting", "default", *(f"--preset {name}" for name in known))]
        rows += [
            (
                key,
                _as_typed(value),
                *("" if p[key] == value else _as_typed(p[key]) for p in presets),
            )
            for key, value in default.items()
        ]
        print(f"{arguments.agent}: {agent_table.AGENTS[arguments.agent].description}")
        print(_columns(rows))
        return 0
    print("Agents (`tfp-dprl list AGENT` shows the settings of one)")
    print(_columns([(name, entry.description) for name, entry in agent_table.AGENTS.items()]))
    print("\nbsuite environments: an id, or NAME:key=value,key=value (* has an in-graph port)")
    rows = [
        (
            f"{family}/0-{len(names.bsuite_ids(family)) - 1}",
            "*" if family in loading.PORTS else "",
            ", ".join(inspect.signature(constructor).parameters),
        )
        for family, constructor in names.CONSTRUCTORS.items()
    ]
    print(_columns(rows))
    print("\nGymnasium environments: gym:ID, such as gym:CartPole-v1")
    return 0


def _as_typed(value: Any) -> str:
    """A value as `--set` takes it."""
    if isinstance(value, str):
        return value
    return "none" if value is None else json.dumps(value, separators=(",", ":"), default=repr)


def _columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
