"""The settings of DP-DQN."""

import dataclasses
from typing import Any

from tfp_dprl._checks import check_choice, check_count, check_number
from tfp_dprl.agents._settings import PLAIN_LEARNER, ExplorationSettings

_ONCE_AN_EPISODE: dict[str, Any] = {"refit_period": 2**31 - 1, "rare_share": 0.0}


@dataclasses.dataclass(frozen=True, kw_only=True)
class DpDqnSettings(ExplorationSettings):
    """The settings of `DpDqnAgent`. Rewards are in units of the return scale.

    Attributes:
      num_members: How many draws `q_values` gives; by default 128. The literal loss fits one.
      prior_reward: What a prior atom is worth above the pair's own estimate. Under the literal
        loss, its mean reward.
      random_weights: False draws no weights on the data, which leaves optimism alone.
      loss: "balanced" weighs the prior against the count of each state and action. "literal"
        weighs it against all the data (Eq. 16), and `concentration` is then its worth in all.
        "revised" is the literal loss with only surprising data counted against the prior, whose
        atoms have uniform rewards and do not terminate.
      truncation: Prior atoms in a draw, under the literal loss or with a `base_measure` over whole
        transitions. By default 100.
      prior_reward_std: The standard deviation of their rewards, under the literal loss.
      precondition: Under the literal loss, give each distinct state and action the same share of
        the minibatches. The minimiser stays as it is if the network can fit each by itself.
      surprise_scale: Under the revised loss, the TD error at which a transition counts in full.
    """

    prior_reward: float = 12.0
    random_weights: bool = True
    loss: str = "balanced"
    truncation: int | None = None
    prior_reward_std: float = 0.3
    precondition: bool = False
    surprise_scale: float = 1.0

    @property
    def _has_networks(self) -> bool:
        return False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("prior_reward_std", self.prior_reward_std, low=0)
        check_number("surprise_scale", self.surprise_scale, positive=True)
        for name in ("random_weights", "precondition"):
            check_choice(name, getattr(self, name), (True, False))
        check_choice("loss", self.loss, ("balanced", "literal", "revised"))
        check_number("prior_reward", self.prior_reward, positive=self.loss == "balanced")
        if self.truncation is not None:
            check_count("truncation", self.truncation, high=1_000_000)

    @classmethod
    def paper(cls) -> "DpDqnSettings":
        """Eq. 16 as printed, concentration 2, 100 atoms, N(0, 1) rewards, one fit an episode.

        The paper gives no network, no optimiser and no parameters of the reward. These are ours.
        """
        return cls(
            **PLAIN_LEARNER,
            **_ONCE_AN_EPISODE,
            loss="literal",
            concentration=2.0,
            truncation=100,
            prior_reward=0.0,
            prior_reward_std=1.0,
            architecture="skip",
            precondition=True,
            learning_rate=0.01,
            min_steps=64,
            target_rate=1.0,
        )

    @classmethod
    def revised(cls) -> "DpDqnSettings":
        """The authors' later version: concentration 3, 50 atoms, and U(0, 1) rewards.

        `surprise_scale` is ours. Unlike theirs, the prior knows nothing of Deep Sea.
        """
        return cls(
            **PLAIN_LEARNER,
            **_ONCE_AN_EPISODE,
            loss="revised",
            concentration=3.0,
            truncation=50,
            prior_reward=0.5,
            prior_reward_std=12**-0.5,
            architecture="layer_norm",
            batch_size=64,
            steps_per_transition=0.5,
            min_steps=1,
            target_period=1,
            target_rate=0.05,
        )
