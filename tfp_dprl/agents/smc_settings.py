"""The settings of SMC-DQN."""

import dataclasses

from tfp_dprl._checks import check_choice, check_count, check_number
from tfp_dprl.agents._settings import PLAIN_LEARNER, ExplorationSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class SmcDqnSettings(ExplorationSettings):
    """The settings of `SmcDqnAgent`. Values are in units of the return scale.

    Attributes:
      num_members: How many draws `q_values` gives; by default 128. Without the guide they are the
        particles, by default 10.
      num_particles: With the guide, unless `num_members` is less.
      guided: A particle is a linear correction to a network that gradient descent fits. Otherwise
        it is a whole network, and Algorithm 3 makes a step for each `refit_period` transitions, and
        another, with new targets, for each `target_period`.
      prior_mean: What an unknown state and action is worth above its estimate, as DP-DQN's
        `prior_reward`. With `concentration=0` and no guide, the mean of the prior over values.
      noise_std: The likelihood's sigma. By default it follows the TD errors: with the guide for
        each action, and without it under exponential tails.
      tempering: "both" carries the particles to new data (Eq. 11) and to new targets (Eq. 12).
        "data" swaps the targets and leaves the particles, the paper's naive target update. "none"
        never reweights, its MCMC-only ablation.
      target_ess: The conditional ESS, as a fraction, that a stage aims to keep.
      max_stages: The most stages in a step. The last goes all the way, even if that is further
        than the ESS allows; the diagnostic `stage_cap_hits` counts such steps.
      resample_threshold: Resample when the ESS falls below this fraction: 0 never, 1 always. By
        default 0.5, or 0 if each particle has its own targets.
      act_by_weight: Draw the acting particle by its weight, and otherwise uniformly.
      num_moves: Kernel steps in a stage. Those of stages that were not needed go to the last.
      num_final_moves: Kernel steps in the last stage, besides those.
      temperature: Below 1 gives a cold posterior.
      exact_rows: A step looks at all of a store with up to this many rows, and else at a sample.
      width: Without the guide, like all that follow: of the built-in network's hidden layers,
        unless `hidden_sizes` is given. Every particle pays for it in every move.
      prior_input_std: The prior deviation of a weight on an input. By default sqrt(2 / inputs),
        which is tiny on one-hot ones.
      prior_network_std: Multiplies the prior deviations of the network's last layer.
      likelihood: The particles have one "shared" target network, a "mixture" over all of them
        (Eq. 7), or each its "own", which gives each another posterior. "auto" is "shared" where
        particles are resampled, and otherwise "own".
      max_evidence: All data together count for at most this many transitions; None is no limit.
      max_target_updates: The most changes of the targets in one update.
      step_size: Of the Langevin kernel, whose mass makes about 1 the largest that is stable.
      precondition: Let that mass follow the curvature. Otherwise it is the data's precision.
      own_minibatches: Give each particle its own minibatch in a kernel step.
    """

    num_particles: int = 10
    prior_mean: float = 12.0
    width: int = 64
    prior_input_std: float | None = None
    prior_network_std: float = 0.5
    noise_std: float | None = None
    likelihood: str = "auto"
    max_evidence: int | None = 1024
    guided: bool = True
    max_target_updates: int = 100
    tempering: str = "both"
    target_ess: float = 0.5
    max_stages: int = 6
    resample_threshold: float | None = None
    act_by_weight: bool = True
    num_moves: int = 1
    num_final_moves: int = 1
    step_size: float = 0.7
    precondition: bool = True
    temperature: float = 1.0
    exact_rows: int = 512
    own_minibatches: bool = False

    @property
    def _has_networks(self) -> bool:
        return not self.guided

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("prior_network_std", "step_size"):
            check_number(name, getattr(self, name), positive=True)
        check_number("temperature", self.temperature, low=0)
        for name in (
            "num_moves",
            "num_final_moves",
            "max_target_updates",
            "width",
            "num_particles",
        ):
            check_count(name, getattr(self, name))
        check_count("max_stages", self.max_stages, high=65_536)
        check_count("exact_rows", self.exact_rows, high=2**20)
        for name in ("guided", "act_by_weight", "precondition", "own_minibatches"):
            check_choice(name, getattr(self, name), (True, False))
        check_number("prior_mean", self.prior_mean, positive=self.concentration > 0)
        check_number("target_ess", self.target_ess, low=0.001, high=0.999)
        for name in ("noise_std", "prior_input_std"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), positive=True)
        if self.max_evidence is not None:
            check_count("max_evidence", self.max_evidence)
        if self.resample_threshold is not None:
            check_number("resample_threshold", self.resample_threshold, low=0, high=1)
        check_choice("likelihood", self.likelihood, ("auto", "shared", "mixture", "own"))
        check_choice("tempering", self.tempering, ("both", "data", "none"))

    @classmethod
    def paper(cls) -> "SmcDqnSettings":
        """Algorithms 2 and 3, on a small network with a wide, zero-mean prior.

        The paper gives sigma, the particles and the 100 final moves. The network, its prior, the
        schedule and the kernel's settings are ours.
        """
        return cls(
            **PLAIN_LEARNER,
            guided=False,
            noise_std=0.1,
            likelihood="mixture",
            num_final_moves=100,
            act_by_weight=False,
            prior_mean=0.0,
            concentration=0.0,
            max_evidence=None,
            architecture="skip",
            width=8,
            prior_input_std=10.0,
            prior_network_std=0.1,
            refit_period=512,
            target_period=512,
            max_stages=4,
            num_moves=5,
            batch_size=2048,
            exact_rows=2**20,
        )
