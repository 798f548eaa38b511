"""`tfp-dprl evaluate`."""

import argparse
import shlex

from tfp_dprl.cli._output import columns


def evaluate(arguments: argparse.Namespace) -> int:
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
    return f"The greedy policy, from {result['transitions']:,} transitions\n{columns(rows)}"


def _played(arguments: argparse.Namespace) -> str:
    from tfp_dprl import experiments
    from tfp_dprl.experiments.run_folders import folders

    names = ("episodes", "seed", "video", "best", "max_steps")
    options = {name: getattr(arguments, name) for name in names}
    result = experiments.evaluate(
        arguments.folder, environment=arguments.env, progress=True, **options
    )
    error = result["standard_error"]
    spread = "" if error is None else f" +- {error:.4g} (standard error)"
    rows = [
        ("Mean return", f"{result['mean_return']:.4g}{spread}"),
        ("Played", f"{len(result['returns']):,} episodes, {sum(result['steps']):,} steps"),
    ]
    if result["cut"]:
        rows.append(("Cut short", f"{result['cut']:,} episodes, at --max-steps"))
    rows.append(("Every return", str(arguments.folder / folders.EVALUATION)))
    if arguments.video:
        rows.append(("Video", str(arguments.video)))
    return f"The greedy policy on {result['environment']}\n{columns(rows)}"
