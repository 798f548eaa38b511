"""The runs behind each figure and table of docs/results.md. Tuning used seeds from 100 up."""

from tfp_dprl import experiments

SMC_AND_BASELINES = ["smc-dqn", "boot-dqn", "boot-dqn-no-prior"]
BOOT = SMC_AND_BASELINES[1:]
SWINGUP_EPISODES = 300

# Swingup has a thousand steps an episode. For cost, every agent updates less often there.
FEWER_STEPS = {"steps_per_transition": [0.125]}
FEWER_SMC_STEPS = {"refit_period": [1000], "target_period": [1000], "exact_rows": [1024]}


def sea(size):
    return f"deep_sea:size={size}"


def until_solved(agents, environment, episodes, **options):
    return experiments.grid(
        agents, [environment], seeds=range(3), episodes=episodes, until_solved=True, **options
    )


def swingup(agent, preset=None, **settings):
    return experiments.grid(
        [agent], ["cartpole_swingup"], episodes=SWINGUP_EPISODES, preset=preset, settings=settings
    )


STUDIES = {
    "dp-figure-2": [
        *until_solved(["dp-dqn", "bb-dqn", "dqn"], sea(20), 2500),
        *until_solved(["dp-dqn"], sea(20), 2500, settings={"loss": ["literal"]}),
        *until_solved(["dp-dqn", *BOOT], sea(20), 2500, preset="paper"),
    ],
    "dp-appendix-b1": [
        *until_solved(["dp-dqn", "bb-dqn"], sea(10), 2500, preset="paper"),
        *until_solved(
            ["dp-dqn"],
            sea(10),
            2500,
            preset="paper",
            settings={"concentration": [20], "truncation": [300]},
        ),
    ],
    "smc-figure-3": [
        *until_solved(SMC_AND_BASELINES, sea(30), 1000),
        *until_solved(SMC_AND_BASELINES, "deep_sea_stochastic:size=20", 1000),
        *experiments.grid(SMC_AND_BASELINES, ["mountain_car"], seeds=range(3), episodes=100),
    ],
    "smc-swingup": [
        *swingup("smc-dqn", **FEWER_STEPS),
        *swingup("boot-dqn", **FEWER_STEPS),
        *swingup("smc-dqn", "paper", noise_std=[1], **FEWER_SMC_STEPS),
        *swingup("boot-dqn-no-prior", "paper", **FEWER_STEPS),
        *swingup("boot-dqn", "paper", prior_scale=[5, 20, 80], **FEWER_STEPS),
    ],
    "smc-figure-4": until_solved(
        ["smc-dqn", "smc-dqn-mcmc-only", "smc-dqn-naive-target"], sea(30), 1000
    ),
    "smc-figure-5": [
        experiments.RunConfig("smc-dqn", sea(30), episodes=episodes) for episodes in (25, 100, 250)
    ],
    "smc-preset": until_solved(
        [*SMC_AND_BASELINES, "smc-dqn-mcmc-only", "smc-dqn-naive-target"],
        sea(10),
        600,
        preset="paper",
    ),
}
