"""One experiment: three evenly spaced ids, each for its own number of episodes."""

import pathlib
import time
from collections.abc import Mapping
from typing import Any

import pandas as pd
from bsuite import sweep
from tf_agents.specs import tensor_spec

from benchmarks.bsuite_scores import mnist, ports
from tfp_dprl.environments import loading, names
from tfp_dprl.experiments import agent_table, deep_sea
from tfp_dprl.experiments.loops.collecting import GraphCollector
from tfp_dprl.experiments.loops.python_collector import PythonCollector
from tfp_dprl.experiments.loops.trainer import Trainer
from tfp_dprl.experiments.reports import scores
from tfp_dprl.experiments.reports.results import Result


def sampled_ids(experiment: str) -> list[str]:
    """The middle of each third."""
    ids = names.bsuite_ids(experiment)
    return [ids[(2 * third + 1) * len(ids) // 6] for third in range(3)]


def play(agent: str, settings: Mapping[str, Any], name: str, seed: int) -> Result:
    """A sea stops once it is solved, after which its score cannot change."""
    family = name.split("/")[0]
    if family.startswith("mnist"):
        arguments, port, environment = sweep.SETTINGS[name], None, mnist.environment(name, seed)
    else:
        task = names.parse(name, seed)
        arguments, port = task.arguments, ports.of(task)
        environment = port or loading.build(task, seed, 0, 1, None)
    specs = tensor_spec.from_spec((environment.time_step_spec(), environment.action_spec()))
    learner = agent_table.build(agent, settings, specs, seed=seed, summaries=False)
    policy = learner.collect_policy
    collector: Any = (
        GraphCollector(port, policy)
        if port
        else PythonCollector([environment], policy, holds_back=False)
    )
    trainer, rows, total = Trainer(learner, collector, 1, settings["gamma"]), [], 0.0
    summary = {"config": {"environment_family": family, "environment_arguments": arguments}}

    def so_far() -> Result:
        table = pd.DataFrame(rows)
        return Result(pathlib.Path(), summary, table, table)

    while len(rows) < sweep.EPISODES[name]:
        if row := trainer.advance():
            total += row["return"]
            own = {"episode": len(rows) + 1, "steps": row["steps"], "total_return": total}
            rows.append(own | row["totals"])
            if family in deep_sea.FAMILIES and len(rows) % 50 == 0 and _is_solved(so_far()):
                break
    return so_far()


def _is_solved(result: Result) -> bool:
    """The last row counts only where bsuite's logger would have written it."""
    earlier = result.episodes[:-1]
    logged = scores.logged_rows(Result(result.folder, result.summary, earlier, earlier))[:-1]
    is_met = deep_sea.meets_bsuite_criterion(
        logged["episode"], logged["total_bad_episodes"], deterministic=result.family == "deep_sea"
    )
    return bool(is_met.any())


def line(agent: str, chosen: Mapping[str, Any], experiment: str, seed: int) -> dict[str, Any]:
    """For the table. The regret is bsuite's, for each episode of each id."""
    began, settings = time.process_time(), agent_table.resolve(agent, None, chosen)
    ids = sampled_ids(experiment)
    results = [play(agent, settings, name, seed) for name in ids]
    is_mnist = experiment.startswith("mnist")
    return {
        "experiment": experiment,
        "score": round(mnist.score(experiment, results) if is_mnist else scores.score(results), 3),
        "ids": " ".join(name.split("/")[1] for name in ids),
        "episodes": " ".join(str(len(result.episodes)) for result in results),
        "regret": " ".join(f"{scores.regret(r).iloc[-1] / len(r.episodes):.3g}" for r in results),
        "cpu_seconds": round(time.process_time() - began),
    }
