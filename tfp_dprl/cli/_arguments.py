"""The commands and their options."""

import argparse
import pathlib
import re
from typing import Any

import tfp_dprl


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tfp-dprl",
        description="Train agents that explore deeply, and compare them.",
        epilog="To begin: tfp-dprl run dp-dqn deep_sea/5 --until-solved",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {tfp_dprl.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, text: str) -> Any:
        sub = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        sub.set_defaults(command=name)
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

    add = command("run", "Train one agent on one environment.")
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

    add = command("evaluate", "Score a run's greedy policy, by playing or from a log.")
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

    add = command("sweep", "Run agents x environments x seeds x settings.")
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

    add = command("report", "Make a table, bsuite's scores and figures from runs.")
    add("folder", type=_path, metavar="DIR", help="a run, a sweep, or any folder above some runs")
    add("--out", type=_path, metavar="DIR", help="where to write (default: DIR/report)")

    add = command("list", "Show the agents and environments, or one agent's settings.")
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


def run_options(arguments: argparse.Namespace) -> dict[str, Any]:
    names = ("episodes", "steps", "until_solved", "preset", "reference_env", "frame_stack")
    return {
        name: getattr(arguments, name) for name in (*names, "mask", "num_envs", "evaluate_every")
    }
