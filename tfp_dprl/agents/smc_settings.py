"""The settings of SMC-DQN."""

import dataclasses

from tfp_dprl.agents._smc.base import BaseSettings
from tfp_dprl.rl._checks import check_choice, check_count, check_number


@dataclasses.dataclass(frozen=True, kw_only=True)
class SmcDqnSettings(BaseSettings):
    """The settings of `SmcDqnAgent`. Values are in units of the return scale.

    Attributes:
      num_members: The number of particles.
      noise_std: The likelihood's sigma: the standard deviation of a TD error.
      estimate_reward_noise: On one-hot observations, add to the square of that the variance
        of each state and action's rewards.
      likelihood: "mixture" over all target networks (Eq. 7), or each particle's "own". "auto"
        is the mixture until an observation has been real-valued.
      prior_mean: The prior's mean value. Above what has been achieved, it is optimistic.
      prior_linear_std: The prior deviation of a linear path from features to values; 0
        leaves the path out.
      prior_network_std: Multiplies the network's output.
      prior_one_hot_share: Multiplies it again where the features are one-hot, provided
        that there is a linear path. At 0 the posterior over such states is tabular.
      temperature: Of the default kernel; below 1 gives a cold posterior.
      tempering: "both" tempers in new data (Eq. 11) and new targets (Eq. 12). "data" swaps
        the targets without a step, the paper's naive target update. "none" only runs the
        kernel, its MCMC-only ablation.
      target_ess: The conditional ESS, as a fraction, that a stage aims to keep.
      max_stages: The most stages in a step. Stages are made longer than the ESS allows
        rather than exceed it; the diagnostic `stage_cap_hits` counts such steps.
      resample_threshold: Resample when the ESS falls below this fraction: 0 never, 1 always.
      num_moves: Kernel steps in a stage.
      num_final_moves: Kernel steps in the last stage.
      step_size: Of the default kernel, whose mass makes about 1 the largest that is stable.
      target_period: New transitions for each change of the targets.
      max_target_updates: The most changes of the targets after one episode.
      exact_rows: Likelihoods are exact up to this many rows of the store, or 16 times as
        many if merging has halved it.
      batch_size: Rows in a minibatch beyond that.
    """

    noise_std: float = 0.03
    estimate_reward_noise: bool = True
    likelihood: str = "auto"
    prior_mean: float = 1.0
    prior_linear_std: float = 0.7
    prior_network_std: float = 0.5
    prior_one_hot_share: float = 0.0
    temperature: float = 1.0
    tempering: str = "both"
    target_ess: float = 0.5
    max_stages: int = 2
    resample_threshold: float = 0.0
    num_moves: int = 2
    num_final_moves: int = 3
    step_size: float = 0.7
    target_period: int = 4
    max_target_updates: int = 50
    exact_rows: int = 1024
    batch_size: int = 256

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("noise_std", "prior_network_std", "step_size"):
            check_number(name, getattr(self, name), positive=True)
        for name in ("prior_linear_std", "prior_one_hot_share", "temperature"):
            check_number(name, getattr(self, name), low=0)
        for name in ("num_moves", "num_final_moves", "target_period", "max_target_updates"):
            check_count(name, getattr(self, name))
        for name in ("max_stages", "exact_rows", "batch_size"):
            check_count(name, getattr(self, name), high=65_536)
        check_number("prior_mean", self.prior_mean)
        check_number("target_ess", self.target_ess, low=0.001, high=0.999)
        check_number("resample_threshold", self.resample_threshold, low=0, high=1)
        check_choice("estimate_reward_noise", self.estimate_reward_noise, (True, False))
        check_choice("likelihood", self.likelihood, ("auto", "mixture", "own"))
        check_choice("tempering", self.tempering, ("both", "data", "none"))

    @classmethod
    def paper(cls) -> "SmcDqnSettings":
        """A plain network with a zero-mean prior, and 100 moves on the final target.

        The paper gives sigma, the particles and those moves. The rest is a guess.
        """
        return cls(
            normalize=False,
            clip_targets=False,
            real_valued_steps=1,
            real_valued_gain=1.0,
            real_valued_gap=0.0,
            detect_mazes=False,
            noise_std=0.1,
            estimate_reward_noise=False,
            likelihood="mixture",
            prior_mean=0.0,
            prior_linear_std=0.0,
            prior_network_std=1.0,
            max_stages=10,
            num_moves=10,
            num_final_moves=100,
            max_target_updates=1,
        )
