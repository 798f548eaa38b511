"""bsuite's scores and regret. Its own functions need a version of pandas that is long gone."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from bsuite import sweep

from tfp_dprl.experiments import deep_sea
from tfp_dprl.experiments.reports.results import Result, group_by

# The regret per episode that scores 0.
_WORST_REGRET = {
    "bandit": 0.5,
    "catch": 1.6,
    "cartpole": 1000,
    "cartpole_swingup": 700,
    "discounting_chain": 0.1,
    "mountain_car": 1000,
}
# The return per episode that has no regret, and the total that is held against it.
_BEST_RETURN = {
    "cartpole": (1000, "raw_return"),
    "cartpole_swingup": (700, "total_return"),
    "discounting_chain": (1.1, "total_return"),
    "mountain_car": (-100, "raw_return"),
}
# Half of these scores is for having had one episode with a return above this.
_GOOD_EPISODE = {"cartpole": 500, "cartpole_swingup": 100}
# These score the share of settings whose regret per episode is below a threshold.
_PASSING_REGRET = {
    "memory_len": 0.75,
    "memory_size": 0.75,
    "umbrella_distract": 0.5,
    "umbrella_length": 0.5,
}
_LOGGED_TENTHS = (10, 12, 14, 17, 20, 25, 30, 40, 50, 60, 70, 80, 90)


def regret(result: Result) -> pd.Series:
    """bsuite's total regret after each episode. On Deep Sea, the number of bad episodes."""
    table, task = _within_budget(result), _task(result.family)
    if task in deep_sea.FAMILIES:
        return table["total_bad_episodes"]
    if task in _BEST_RETURN:
        best, total = _BEST_RETURN[task]
        return best * table["episode"] - table[total]
    return table["total_regret"]


def logged_rows(result: Result) -> pd.DataFrame:
    """The rows at which bsuite's own logger writes, and the last one."""
    table = _within_budget(result)
    tenths = [tenth * 10**power for tenth in _LOGGED_TENTHS for power in range(9)]
    return table[(10 * table["episode"]).isin([*tenths, 10 * len(table)])]


def score(results: Sequence[Result]) -> float:
    """The score, from 0 to 1, of one run on each of some ids of one experiment."""
    family = results[0].family
    if family in deep_sea.FAMILIES:
        return float(np.mean([_beats_dithering(result) for result in results]))
    if family in _PASSING_REGRET:
        return float(np.mean([_mean_regret([r]) < _PASSING_REGRET[family] for r in results]))
    if family == "cartpole_swingup":
        return float(np.mean([_regret_score([result]) for result in results]))
    if family == _task(family):
        return _regret_score(results)
    level = "noise_scale" if family.endswith("_noise") else "reward_scale"
    groups = group_by(results, lambda result: result.arguments[level])
    return over_levels([_regret_score(group) for group in groups.values()])


def over_levels(by_level: Sequence[float]) -> float:
    """An experiment's score, from those at each level of noise or scale. Unevenness lowers it."""
    mean, spread = float(np.mean(by_level)), float(np.std(by_level))
    return (mean + max(mean - spread, 0.0)) / 2


def is_decided(result: Result) -> bool:
    """Whether playing on could not change this run's part in the score."""
    if len(result.episodes) >= _budget(result):
        return True
    return result.family in deep_sea.FAMILIES and _first_solved(result) is not None


def _regret_score(results: Sequence[Result]) -> float:
    task = _task(results[0].family)
    value = float(np.clip(1 - _mean_regret(results) / _WORST_REGRET[task], 0, 1))
    if task not in _GOOD_EPISODE:
        return value
    best = np.array([_within_budget(result)["best_episode"].max() for result in results])
    return (value + float(np.mean(best > _GOOD_EPISODE[task]))) / 2


def _mean_regret(results: Sequence[Result]) -> float:
    """Per episode. Like bsuite, it counts only the runs that got furthest."""
    totals = [regret(result) for result in results]
    episodes = max(map(len, totals))
    return float(np.mean([total.iloc[-1] for total in totals if len(total) == episodes])) / episodes


def _first_solved(result: Result) -> int | None:
    rows = logged_rows(result)
    solved = deep_sea.meets_bsuite_criterion(
        rows["episode"], rows["total_bad_episodes"], deterministic=result.family == "deep_sea"
    )
    return int(rows["episode"][solved].min()) if solved.any() else None


def _beats_dithering(result: Result) -> bool:
    episode = _first_solved(result)
    return episode is not None and episode < 2 ** result.arguments["size"] + 100


def _within_budget(result: Result) -> pd.DataFrame:
    assert result.bsuite is not None
    return result.bsuite.head(_budget(result))


def _budget(result: Result) -> int:
    return sweep.EPISODES[f"{result.family}/0"]


def _task(family: str) -> str:
    return family.removesuffix("_noise").removesuffix("_scale")
