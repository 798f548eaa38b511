"""How SMC-DQN's sampler fares while the agent learns, as a Markdown table.

    python benchmarks/smc_health.py [--seeds 0 1 2]

Each run ends as it does in the suite.
"""

import argparse

import pandas as pd
from suite_criteria import Progress
from suite_rows import ROWS
from tf_agents.networks.q_network import QNetwork

from tfp_dprl import environments, experiments
from tfp_dprl.experiments import config, deep_sea
from tfp_dprl.experiments.training import Training

CASES = [("deep-sea-20", False), ("cartpole", False), ("sea-14-onehot", True)]


def play(row, has_network, seed):
    """Returns when the row's threshold was met, and the diagnostics after each SMC step."""
    run = experiments.RunConfig("smc-dqn", row.environment, seed=seed, **row.criterion.budget)
    description = config.describe(run)
    if has_network:
        with environments.load_py(row.environment) as environment:
            specs = environment.observation_spec(), environment.action_spec()
        description["settings"]["q_network"] = QNetwork(*specs)
    progress, milestones, log, reached = Progress(), deep_sea.Milestones(description), [], None
    ((unit, budget),) = row.criterion.budget.items()
    with Training(description, summaries=False) as training:
        while (
            not reached and (progress.steps if unit == "steps" else len(progress.returns)) < budget
        ):
            episode = training.advance()
            log.append({k: float(v) for k, v in training.agent.posterior.diagnostics.items()})
            if episode:
                progress.steps += episode["steps"]
                progress.returns.append(episode["return"])
                milestones.add(episode["totals"])
                progress.solved_episode = milestones.reached.get("solved_episode")
                reached = row.criterion.reached(progress)
    return reached, pd.DataFrame(log).query("steps > 0").drop_duplicates("steps")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    seeds = parser.parse_args().seeds
    columns = "Row, Seed, Met at, Steps, ESS, Conditional ESS, Stages, Resamplings, At the cap"
    print(f"| {columns.replace(',', ' |')} |\n{'|---' * 9}|")
    for name, has_network in CASES:
        for seed in seeds:
            reached, log = play(ROWS[name], has_network, seed)
            median, total = log.median(), log.iloc[-1]
            print(
                f"| `{name}`{', `QNetwork`' * has_network} | {seed} | {reached or 'missed'} "
                f"| {total.steps:.0f} | {median.ess:.2f} | {median.conditional_ess:.2f} "
                f"| {median.stages:.0f} | {total.resamplings:.0f} "
                f"| {total.stage_cap_hits / total.steps:.1%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
