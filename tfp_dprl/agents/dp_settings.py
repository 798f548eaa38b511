"""The settings of DP-DQN."""

import dataclasses

from tfp_dprl.agents.base import Settings
from tfp_dprl.rl._checks import check_choice, check_count, check_number


@dataclasses.dataclass(frozen=True, kw_only=True)
class DpDqnSettings(Settings):
    """The settings of `DpDqnAgent`. Rewards are in units of the return scale.

    Attributes:
      num_members: How many of the latest fitted draws make up the ensemble.
      concentration: How many transitions the prior is worth. 0 is the Bayesian bootstrap.
      truncation: Prior atoms in a draw. By default 100, plus one for each action of each
        state that has been visited more than once.
      prior_reward: The mean reward of a prior atom. Above 1 it is optimistic.
      prior_reward_std: Its standard deviation.
      prior_states: Where atoms go unless `base_measure` is given. "seen" is `rl.SeenStates`.
        "uniform" is the same, except that one-hot states need not have been seen.
      loss: "literal" weights each atom as drawn (Eq. 16). "balanced" gives each distinct
        state and action the same expected weight, and lets the draw mix the targets within it.
      radius: Under the balanced loss, an atom this close to a stored transition with the same
        action counts as tried. Features span at most [-1, 1].
      estimate_reward_noise: Under the balanced loss, give the prior more weight on a tried
        state and action, in step with the standard error of its mean reward.
      random_weights: False replaces the weights by their means, which leaves optimism alone.
      learning_rate: Of the default optimizer.
      batch_size: Stored transitions in a step. A quarter as many prior atoms join them.
      steps_per_transition: Gradient steps in a fit, for each new transition.
      min_steps: The fewest steps in a fit.
      max_steps: The most.
      target_period: Steps between refreshes of the targets.
    """

    num_members: int = 5
    concentration: float = 2.0
    truncation: int | None = None
    prior_reward: float = 2.0
    prior_reward_std: float = 0.3
    prior_states: str = "seen"
    loss: str = "balanced"
    radius: float = 0.5
    estimate_reward_noise: bool = True
    random_weights: bool = True
    learning_rate: float = 1e-3
    batch_size: int = 128
    steps_per_transition: float = 2.0
    min_steps: int = 16
    max_steps: int = 400
    target_period: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("concentration", "prior_reward_std", "radius"):
            check_number(name, getattr(self, name), low=0)
        for name in ("learning_rate", "steps_per_transition"):
            check_number(name, getattr(self, name), positive=True)
        for name in ("batch_size", "min_steps", "max_steps", "target_period"):
            check_count(name, getattr(self, name), high=65_536)
        if self.min_steps > self.max_steps:
            raise ValueError(f"min_steps, {self.min_steps}, exceeds max_steps, {self.max_steps}.")
        if self.truncation is not None:
            check_count("truncation", self.truncation, high=1_000_000)
        check_number("prior_reward", self.prior_reward)
        check_choice("prior_states", self.prior_states, ("seen", "uniform"))
        check_choice("loss", self.loss, ("balanced", "literal"))
        for name in ("estimate_reward_noise", "random_weights"):
            check_choice(name, getattr(self, name), (True, False))

    @classmethod
    def paper(cls) -> "DpDqnSettings":
        """Eq. 16 as printed, concentration 2, 100 atoms, uniform states, N(0, 1) rewards.

        The paper does not give the reward's parameters or the optimiser; those are guesses.
        """
        return cls(
            normalize=False,
            clip_targets=False,
            real_valued_steps=1,
            real_valued_gain=1.0,
            real_valued_gap=0.0,
            detect_mazes=False,
            truncation=100,
            prior_reward=0.0,
            prior_reward_std=1.0,
            prior_states="uniform",
            loss="literal",
        )
