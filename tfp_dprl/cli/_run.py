"""`tfp-dprl run`."""

import argparse
import pathlib
import sys
from typing import Any

from tfp_dprl.cli._arguments import run_options
from tfp_dprl.cli._output import FAILED, REFUSED, columns


def run(arguments: argparse.Namespace) -> int:
    from tfp_dprl.experiments.run_folders import running

    wanted, out = _wanted_run(arguments)
    try:
        summary = running.run(
            wanted,
            out,
            resume=arguments.resume,
            tensorboard=arguments.tensorboard,
            checkpoint_seconds=arguments.checkpoint_seconds,
            progress=True,
        )
    except KeyboardInterrupt:
        _say_how_to_resume(out)
        raise
    except Exception as error:
        if arguments.verbose or (failure := getattr(error, running.FAILURE, None)) is None:
            raise
        _say_how_to_resume(out)
        is_refusal = isinstance(error, ValueError | ImportError | OSError)
        hint = "" if is_refusal else " --verbose shows the traceback."
        print(f"tfp-dprl: error: {failure}{hint}", file=sys.stderr)
        return REFUSED if is_refusal else FAILED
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
        **run_options(arguments),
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


def _say_how_to_resume(out: pathlib.Path) -> None:
    if (saved := _summary_in(out).get("checkpoint_episode")) is not None:
        print(f"{out} is saved up to episode {saved:,}. To continue, add --resume.")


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
        rows.append(("Return while exploring", means))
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
    return f"{config.title(summary['config'])}\n{columns(rows)}"
