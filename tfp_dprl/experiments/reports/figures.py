"""Whole figures, with titles and legends, for a run folder and for a report."""

import io
import pathlib
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from tfp_dprl import plots
from tfp_dprl.experiments import deep_sea
from tfp_dprl.experiments.reports import scores
from tfp_dprl.experiments.reports.results import Result, group_by
from tfp_dprl.experiments.run_folders import config, files, folders


def save(figure: Figure, path: pathlib.Path) -> None:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    files.write(path, buffer.getvalue())


def one_run(summary: Mapping[str, Any], returns: Sequence[float]) -> Figure:
    figure = _figure(config.title(summary["config"]), 7, 4)
    ax = plots.learning_curve([returns], ax=figure.subplots())
    if solved := summary.get("solved_episode"):
        ax.axvline(solved, color="0.3", linestyle="--", label=f"solved at episode {solved:,}")
        ax.legend(loc="upper left")
    return figure


def log_value(result: Mapping[str, Any], draws: np.ndarray) -> Figure:
    figure = _figure(f"The policy's value, from {result['transitions']:,} logged transitions", 7, 4)
    ax, (low, *_, high) = figure.subplots(), result["quantiles"].values()
    margin = (high - low) / 2 or 1.0  # The tails may be far longer.
    ax.hist(draws, 40, range=(low - margin, high + margin), color="0.6")
    ax.axvspan(low, high, alpha=0.2, label=f"90% interval, {low:.4g} to {high:.4g}")
    ax.axvline(result["mean"], color="0.1", label=f"mean {result['mean']:.4g}")
    ax.set(xlabel=f"Return, discounted by {result['gamma']:g}", ylabel="Draws")
    ax.legend(title=f"The prior's share is {result['prior_share']:.1%}")
    return figure


def for_report(results: Sequence[Result]) -> Iterator[tuple[str, Figure]]:
    """Each figure with its name. An agent has the same colour in all of them."""
    agents = sorted({result.agent for result in results})
    palette = matplotlib.colormaps["tab10" if len(agents) <= 10 else "tab20"]
    colors = {agent: to_hex(palette(i % palette.N)) for i, agent in enumerate(agents)}
    seas = [result for result in results if result.family in deep_sea.FAMILIES]
    for stochastic, group in group_by(seas, lambda r: not r.arguments["deterministic"]).items():
        if len({result.arguments["size"] for result in group}) > 1:
            kind = "stochastic Deep Sea" if stochastic else "Deep Sea"
            yield f"scaling {kind.lower()}", _scaling(f"Episodes to solve {kind}", group, colors)
    for environment, group in group_by(results, lambda result: result.environment).items():
        yield f"curves {environment}", _curves(environment, group, colors)
        if evaluated := [result for result in group if result.evaluations is not None]:
            yield f"evaluations {environment}", _evaluations(environment, evaluated, colors)
        firsts = [runs[0] for runs in group_by(group, lambda result: result.agent).values()]
        if mapped := [result for result in firsts if (result.folder / folders.MAPS).exists()]:
            yield f"maps {environment}", _maps(environment, mapped)


def _curves(environment: str, results: Sequence[Result], colors: Mapping[str, str]) -> Figure:
    has_regret = results[0].bsuite is not None
    figure = _figure(environment, 11 if has_regret else 7, 4.5)
    axes = figure.subplots(1, 1 + has_regret, squeeze=False)[0]
    window = int(np.clip(max(len(result.episodes) for result in results) // 20, 1, 100))
    for agent, runs in group_by(results, lambda result: result.agent).items():
        label = _plain(f"{agent} ({len(runs)} seed{'s' * (len(runs) > 1)})", 45)
        returns = [run.episodes["return"] for run in runs]
        plots.learning_curve(returns, ax=axes[0], label=label, color=colors[agent], window=window)
        if has_regret:
            regrets = [scores.regret(run) for run in runs]
            plots.learning_curve(regrets, ax=axes[1], color=colors[agent], window=1)
    if has_regret:
        is_sea = results[0].family in deep_sea.FAMILIES
        axes[1].set_ylabel("total regret (bad episodes)" if is_sea else "total regret")
    figure.legend(loc="outside lower center", ncols=2 + has_regret, frameon=False)
    return figure


def _evaluations(environment: str, results: Sequence[Result], colors: Mapping[str, str]) -> Figure:
    """A line for each run, with its standard error."""
    figure = _figure(environment, 7, 4.5)
    ax = figure.subplots()
    for agent, runs in group_by(results, lambda result: result.agent).items():
        for i, table in enumerate(run.evaluations for run in runs if run.evaluations is not None):
            steps, mean, error = (table[key] for key in ("step", "mean_return", "standard_error"))
            ax.plot(steps, mean, ".-", color=colors[agent], label=None if i else _plain(agent, 45))
            ax.fill_between(steps, mean - error, mean + error, color=colors[agent], alpha=0.2, lw=0)
    ax.set(xlabel="step", ylabel="return of the greedy policy")
    ax.grid(True, alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def _scaling(title: str, results: Sequence[Result], colors: Mapping[str, str]) -> Figure:
    figure = _figure(title, 7, 5)
    draw_scaling(figure.subplots(), results, colors)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def draw_scaling(ax: Axes, results: Sequence[Result], colors: Mapping[str, str]) -> None:
    """Each agent's episodes to solve Deep Sea, against its size."""
    for agent, runs in group_by(results, lambda result: result.agent).items():
        solved = [run.summary["solved_episode"] for run in runs]
        plots.episodes_to_solve(
            [run.arguments["size"] for run in runs],
            [episode or len(run.episodes) for episode, run in zip(solved, runs, strict=True)],
            solved=[episode is not None for episode in solved],
            ax=ax,
            label=_plain(agent, 45),
            color=colors[agent],
        )
    if not all(result.summary["solved_episode"] for result in results):
        ax.plot([], [], "x", color="0.3", label="stopped unsolved")


def _maps(environment: str, results: Sequence[Result]) -> Figure:
    figure = _figure(environment, max(3.6 * len(results), 5), 6.6)
    axes = figure.subplots(2, len(results), squeeze=False)
    for result, (above, below) in zip(results, axes.T, strict=True):
        title = f"{result.agent}, seed {result.config['seed']}"
        above.set_title(f"{_plain(title, 32)}\n{len(result.episodes):,} episodes", fontsize=10)
        with np.load(result.folder / folders.MAPS, allow_pickle=False) as maps:
            plots.deep_sea_map(maps["visits"], ax=above, label="visits", log=True)
            if "uncertainty" in maps:
                plots.deep_sea_map(maps["uncertainty"], ax=below, label="spread of Q")
            else:
                below.remove()
    return figure


def _figure(title: str, width: float, height: float) -> Figure:
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(_plain(title, int(9 * width)))
    return figure


def _plain(text: str, width: int) -> str:
    """Wraps text, and keeps matplotlib from reading it as mathematics."""
    return textwrap.fill(text, width).replace("$", r"\$")
