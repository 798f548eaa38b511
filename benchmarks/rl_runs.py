"""The runs behind each figure and table of docs/results.md. Tuning used seeds 100 to 109."""

from tfp_dprl import experiments

OURS = ["dp-dqn", "smc-dqn"]
BOOT = ["boot-dqn", "boot-dqn-no-prior"]
STOCHASTIC = "deep_sea_stochastic:size=20"
MOST_EPISODES = 2500


def sea(size):
    return f"deep_sea:size={size}"


def until_solved(agents, environments, seeds, episodes=MOST_EPISODES, **options):
    return experiments.grid(
        agents, environments, seeds=range(seeds), episodes=episodes, until_solved=True, **options
    )


def headline(agents, sizes):
    """The default agents on bsuite's own Deep Sea."""
    return until_solved(agents, [sea(size) for size in sizes], 3, reference_env=True)


def control(agents, environment, seeds, **options):
    episodes = {"cartpole_swingup": 1000, "mountain_car": 300}[environment]
    return experiments.grid(agents, [environment], seeds=range(seeds), episodes=episodes, **options)


STUDIES = {
    "scaling": [
        *headline(["dp-dqn"], [20, 30, 50]),
        *headline(["smc-dqn"], [20, 30]),
        *until_solved(["smc-dqn"], [sea(50)], 3),
        *until_solved(["boot-dqn"], [sea(20), sea(30)], 3),
    ],
    "dp-figure-2": [
        *headline(["dp-dqn"], [20]),
        *until_solved(["dp-dqn-optimism"], [sea(20)], 3),
        *until_solved(["dp-dqn"], [sea(20)], 3, settings={"loss": ["literal"]}),
        *until_solved(["dp-dqn"], [sea(20)], 3, preset="paper"),
        *until_solved(["bb-dqn", "dqn", *BOOT], [sea(20)], 3),
    ],
    "smc-figure-3": [
        *headline(OURS, [30]),
        *until_solved(BOOT, [sea(30)], 3),
        *until_solved(OURS, [STOCHASTIC], 5),
        *until_solved(BOOT, [STOCHASTIC], 3),
        *control(OURS, "mountain_car", 5),
        *control(BOOT, "mountain_car", 3),
        *control(["dp-dqn"], "cartpole_swingup", 5),
        *control(["smc-dqn", "boot-dqn"], "cartpole_swingup", 3),
    ],
    "smc-figure-4": [
        *headline(["smc-dqn"], [30]),
        *until_solved(["smc-dqn-mcmc-only", "smc-dqn-naive-target"], [sea(30)], 5),
    ],
    "smc-figure-5": [
        experiments.RunConfig("smc-dqn", sea(30), episodes=episodes)
        for episodes in (25, 100, 200, 400)
    ],
    "paper-presets": [
        *until_solved(["dp-dqn"], [sea(10), sea(20)], 3, preset="paper"),
        *until_solved(["smc-dqn"], [sea(10), sea(20)], 3, 1000, preset="paper"),
    ],
    "reference": [
        *until_solved(OURS, [STOCHASTIC], 5, reference_env=True),
        *control(OURS, "mountain_car", 1, reference_env=True),
        *control(["dp-dqn"], "cartpole_swingup", 1, reference_env=True),
    ],
    "dp-appendix-b1": [
        *until_solved(["dp-dqn"], [sea(10)], 3, preset="paper"),
        *until_solved(
            ["dp-dqn"],
            [sea(10)],
            3,
            preset="paper",
            settings={"concentration": [20], "truncation": [300]},
        ),
    ],
    "smc-swingup": [
        *control(["smc-dqn"], "cartpole_swingup", 1, preset="paper", settings={"noise_std": [1]}),
        *control(["boot-dqn-no-prior"], "cartpole_swingup", 1, preset="paper"),
        *control(
            ["boot-dqn"],
            "cartpole_swingup",
            1,
            preset="paper",
            settings={"prior_scale": [5, 20, 80]},
        ),
    ],
    "bsuite-deep-sea": until_solved(["dp-dqn"], ["deep_sea/all"], 1, reference_env=True),
    "bsuite-stochastic": until_solved(["dp-dqn"], ["deep_sea_stochastic/all"], 1),
    "bsuite-swingup": experiments.grid(["dp-dqn"], ["cartpole_swingup/all"]),
}
