"""The settings of DP-DQN."""

import dataclasses

from tfp_dprl._checks import check_choice, check_count, check_number
from tfp_dprl.agents._settings import PLAIN_LEARNER, ExplorationSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class DpDqnSettings(ExplorationSettings):
    """The settings of `DpDqnAgent`. Rewards are in units of the return scale.

    Attributes:
      num_members: How many draws from the posterior are kept. The literal loss fits one.
      prior_reward: What a prior atom is worth above the pair's own estimate. Under the literal
        loss, its mean reward.
      random_weights: False draws no weights on the data, which leaves optimism alone.
      loss: "balanced" weighs the prior against the count of each state and action. "literal"
        weighs it against all the data (Eq. 16), and `concentration` is then its worth in all.
      truncation: Prior atoms in a draw, under the literal loss or with a `base_measure` over whole
        transitions. By default 100.
      prior_reward_std: The standard deviation of their rewards, under the literal loss.
    """

    num_members: int = 8
    prior_reward: float = 12.0
    random_weights: bool = True
    loss: str = "balanced"
    truncation: int | None = None
    prior_reward_std: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("prior_reward_std", self.prior_reward_std, low=0)
        check_choice("random_weights", self.random_weights, (True, False))
        check_choice("loss", self.loss, ("balanced", "literal"))
        check_number("prior_reward", self.prior_reward, positive=self.loss == "balanced")
        if self.truncation is not None:
            check_count("truncation", self.truncation, high=1_000_000)

    @classmethod
    def paper(cls) -> "DpDqnSettings":
        """Eq. 16 as printed, concentration 2, 100 atoms, N(0, 1) rewards, one fit an episode.

        The paper does not give the reward's parameters or the optimiser; those are guesses.
        """
        return cls(
            **PLAIN_LEARNER,
            target_rate=1.0,
            steps_per_transition=2.0,
            concentration=2.0,
            prior_reward=0.0,
            loss="literal",
            truncation=100,
            prior_reward_std=1.0,
            refit_period=2**31 - 1,
            rare_share=0.0,
            min_steps=16,
        )
