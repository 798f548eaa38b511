"""The runs behind each figure and table of docs/results.md. Tuning used other seeds."""

from tfp_dprl import experiments

SEEDS = range(102, 107)
SMC_AND_ABLATIONS = ["smc-dqn", "smc-dqn-mcmc-only", "smc-dqn-naive-target"]
BOOT = ["boot-dqn", "boot-dqn-no-prior"]
# As many gradient steps as the SMC preset makes: two SMC steps of 115 for every 512 transitions.
EQUAL_STEPS = {"steps_per_transition": [0.5]}


def sea(size):
    return f"deep_sea:size={size}"


def until_solved(agents, sizes, episodes, preset, **settings):
    return experiments.grid(
        agents,
        [sea(size) for size in sizes],
        seeds=SEEDS,
        episodes=episodes,
        until_solved=True,
        preset=preset,
        settings=settings,
    )


STUDIES = {
    "dp-figure-2": [
        *until_solved(["dp-dqn"], [10, 20], 2000, "paper"),
        *until_solved(["dp-dqn"], [10, 20], 2000, "revised"),
    ],
    "smc-figures-3-and-4": [
        *until_solved(SMC_AND_ABLATIONS, [30], 5000, "paper"),
        *until_solved(BOOT, [30], 5000, "paper", **EQUAL_STEPS),
    ],
    "smc-figure-5": [
        experiments.RunConfig("smc-dqn", sea(30), seed=SEEDS[0], episodes=episodes)
        for episodes in (25, 75, 150)
    ],
}
