"""How SMC-DQN's sampler fares while the agent learns, as a Markdown table.

    python -m benchmarks.smc_health [--seeds 0 1 2]

Each run ends at its row's goal in the suite.
"""

import argparse

import pandas as pd
from tf_agents.networks.q_network import QNetwork

from benchmarks.suite import agent_player
from benchmarks.suite.measure import measure
from benchmarks.suite.rows import ROWS
from tfp_dprl import environments
from tfp_dprl.experiments import agent_table

CASES = [("deep-sea-20", False), ("cartpole", False), ("sea-14-onehot", True)]


def play(row, has_network, seed):
    """Returns the step at which the goal was met, and the diagnostics after each SMC step."""
    log = []

    class Logging(agent_player.AgentPlayer):
        def _train(self):
            super()._train()
            log.append({k: float(v) for k, v in self.agent.posterior.diagnostics.items()})

    def make(environment, batch_size):
        settings = agent_table.resolve("smc-dqn", None, {})
        if has_network:
            adapted = environments.from_gym(environment)
            settings["q_network"] = QNetwork(adapted.observation_spec(), adapted.action_spec())
        return Logging(agent_player.build("smc-dqn", settings, environment, seed), batch_size)

    outcome = measure(row, seed, make, stop_at_goal=True)
    return outcome.steps, pd.DataFrame(log).query("steps > 0").drop_duplicates("steps")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    seeds = parser.parse_args().seeds
    columns = (
        "Row, Seed, Met at step, SMC steps, ESS, Conditional ESS, Stages, Resamplings, At the cap"
    )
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
