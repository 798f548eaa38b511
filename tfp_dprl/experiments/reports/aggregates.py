"""The interquartile mean of runs' returns, with a stratified bootstrap (Agarwal et al., 2021)."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy import stats

from tfp_dprl.experiments.reports.results import Result, group_by

_RESAMPLES = 2000
_COLUMNS = ["environment", "agent", "runs", "iqm", "low", "high"]


def interquartile_mean(tasks: Sequence[Sequence[float]]) -> tuple[float, float, float]:
    """Of the scores of all tasks, with a 95% interval from resampling the seeds of each.

    The interval is NaN if no task has two seeds.
    """
    middle = float(stats.trim_mean(np.concatenate(tasks), 0.25))
    if max(map(len, tasks)) < 2:
        return middle, np.nan, np.nan
    rng = np.random.default_rng(0)
    drawn = np.hstack([rng.choice(seeds, [_RESAMPLES, len(seeds)]) for seeds in tasks])
    low, high = np.quantile(stats.trim_mean(drawn, 0.25, axis=1), [0.025, 0.975])
    return middle, float(low), float(high)


def table(results: Sequence[Result], score: Callable[[Result], float]) -> pd.DataFrame:
    """A row for each environment and agent, and for each agent one over the tasks that all played.

    There, 0 and 1 are the worst and the best episode of any run on a task.
    """
    agents = {result.agent for result in results}
    shared: dict[str, list[list[float]]] = {agent: [] for agent in sorted(agents)}
    rows = []
    for environment, group in group_by(results, lambda result: result.environment).items():
        returns = pd.concat([run.episodes["return"] for run in group])
        low, span = returns.min(), returns.max() - returns.min()
        by_agent = group_by(group, lambda result: result.agent)
        for agent, runs in by_agent.items():
            scores = [score(run) for run in runs]
            rows.append((environment, agent, len(runs), *interquartile_mean([scores])))
            if by_agent.keys() == agents and span:
                shared[agent].append([(value - low) / span for value in scores])
    rows += [
        (f"all {len(tasks)}, normalised", agent, sum(map(len, tasks)), *interquartile_mean(tasks))
        for agent, tasks in shared.items()
        if len(tasks) > 1
    ]
    return pd.DataFrame(rows, columns=_COLUMNS)
