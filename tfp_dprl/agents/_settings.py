"""The settings that the agents share, and how keywords become settings."""

import dataclasses
import warnings
from typing import Any

from tfp_dprl._checks import check_choice, check_count, check_number
from tfp_dprl.agents._retired import RetiredSettings, users_level

# What to do about the arguments that only TF-Agents' DqnAgent has.
_DQN_ONLY = {
    "epsilon_greedy": "drop it, since the posterior does the exploring",
    "boltzmann_temperature": "drop it, since the posterior does the exploring",
    "td_errors_loss_fn": "drop it, since the loss is always the squared error",
    "target_update_period": "use target_period",
    "target_update_tau": "use target_rate",
    "target_q_network": "drop it, since the agent keeps its own targets",
    "gradient_clipping": "give the optimizer a clipnorm",
    "summarize_grads_and_vars": "use debug_summaries",
    "emit_log_probability": "drop it, since the policies emit no info",
}

# Without a torso and with one, through which a step costs ten times as much or more.
_STEPS = (1.0, 0.25), (48, 16)  # For each transition, and the fewest in a fit.

# What every paper's preset turns off.
PLAIN_LEARNER: dict[str, Any] = {
    "normalize": False,
    "convolutional": False,
    "clip_targets": False,
    "lookahead": 1,
    "action_gap": 0.0,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(RetiredSettings):
    """Settings of the scales, the targets and gradient descent.

    Attributes:
      num_members: The size of the ensemble.
      normalize: Scale inputs, rewards and the network's outputs by what has been seen, and give
        the built-in network of DP-DQN and SMC-DQN a normalised first layer and a separate output
        for a state's value.
      convolutional: Give images a small convolutional torso, unless `torso` or `q_network` is
        given. Otherwise they are flattened.
      clip_targets: Keep bootstrapped values within the range that the rewards seen and the
        prior allow. It stops errors from feeding on themselves.
      lookahead: The most rewards in a target, unless `n_step_update` or `replay_size` is given.
        A target stops sooner once the state has moved far from where it began, unless the agent is
        repeating itself. A step that closes a circle for nothing is discounted like so many.
      action_gap: A target is lowered by this share of what its action falls short of the best
        one (advantage learning). `q_values` undoes it. By default 0.5; up to 0.75 where a
        transition changes the state little, and up to 0.9 where few bring a reward or an end,
        unless an action has several parts.
      action_bins: For continuous actions: at how many points of each entry's range the network
        gives a value. Those between are interpolated.
      redraw_period: Where episodes do not end, draw again every so many steps.
      learning_rate: Of the default optimizer.
      batch_size: Stored transitions in a gradient step.
      steps_per_transition: Gradient steps for each new transition. By default 1, or with a torso
        0.25.
      target_period: Steps between moves of the target network.
      target_rate: The share of the way that it moves. Below 1, the current network chooses the
        next action and the target network values it (double Q-learning).
    """

    num_members: int = 10
    normalize: bool = True
    convolutional: bool = True
    clip_targets: bool = True
    lookahead: int = 5
    action_gap: float | None = None
    action_bins: int = 5
    redraw_period: int = 200
    learning_rate: float = 1e-3
    batch_size: int = 128
    steps_per_transition: float | None = None
    target_period: int = 4
    target_rate: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("num_members", self.num_members, high=100_000)
        for name in ("normalize", "convolutional", "clip_targets"):
            check_choice(name, getattr(self, name), (True, False))
        check_count("lookahead", self.lookahead, high=100)
        if self.action_gap is not None:
            check_number("action_gap", self.action_gap, low=0, high=0.99)
        check_count("action_bins", self.action_bins, high=1024)
        check_number("action_bins", self.action_bins, low=3)
        for name in ("redraw_period", "target_period"):
            check_count(name, getattr(self, name))
        check_number("learning_rate", self.learning_rate, positive=True)
        check_count("batch_size", self.batch_size, high=65_536)
        if self.steps_per_transition is not None:
            check_number("steps_per_transition", self.steps_per_transition, positive=True)
        check_number("target_rate", self.target_rate, positive=True, high=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LocalPriorSettings(Settings):
    """Settings that DP-DQN and SMC-DQN share.

    Attributes:
      concentration: How many transitions the prior is worth at each state and action, and less
        while recent steps bring rewards, costs or novelty. 0 leaves it out.
      refit_period: In a longer episode, update every so many steps, if `train` is given them.
      new_share: The share of each minibatch that goes to transitions new since the last fit, so
        that a discovery is learnt at once, however much came before it.
      rare_share: The share that goes to transitions in proportion to their leverage while rewards
        are rare, so that the way to the unknown stays fitted.
      min_steps: The fewest gradient steps in a fit. By default 48, or with a torso 16.
      weight_decay: Of the default optimizer, as in AdamW. It spares biases and a torso, and fades
        out unless rewards are plentiful or costs vary from step to step.
    """

    concentration: float = 10.0
    refit_period: int = 50
    new_share: float = 0.125
    rare_share: float = 0.5
    min_steps: int | None = None
    weight_decay: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("concentration", self.concentration, low=0)
        check_number("weight_decay", self.weight_decay, low=0, high=1 / self.learning_rate)
        check_count("refit_period", self.refit_period)
        for name in ("new_share", "rare_share"):
            check_number(name, getattr(self, name), low=0, high=0.5)
        if self.min_steps is not None:
            check_count("min_steps", self.min_steps, high=65_536)


def in_use(kind: Any) -> list[str]:
    """The names of a settings class's fields, but for retired ones."""
    return [field.name for field in dataclasses.fields(kind) if "retired" not in field.metadata]


def with_steps(settings: Any, has_torso: bool, environments: int) -> Any:
    """Fills in the numbers of gradient steps that were left to their defaults."""
    ratio, least = (x[has_torso] / environments**0.5 for x in _STEPS)
    steps = {"steps_per_transition": ratio, "min_steps": max(int(least), 1)}
    left = {name: x for name, x in steps.items() if getattr(settings, name, 0) is None}
    return dataclasses.replace(settings, **left)


def resolve(kind: Any, settings: Any, overrides: dict[str, Any], owner: str) -> Any:
    """`settings`, or the defaults of their `kind`, with the keywords that `owner` was given."""
    if not isinstance(settings, kind | None):
        raise ValueError(f"settings must be a {kind.__name__}, got {settings!r}.")
    if unknown := sorted(set(overrides) - {field.name for field in dataclasses.fields(kind)}):
        advice = [f"{key}: {_DQN_ONLY[key]}. " for key in unknown if key in _DQN_ONLY]
        raise TypeError(
            f"{owner} has no argument or setting {', '.join(unknown)}. {''.join(advice)}"
            f"Its settings are {', '.join(in_use(kind))}."
        )
    return dataclasses.replace(settings or kind(), **overrides)


def warn_of_optimizer_settings(overrides: dict[str, Any]) -> None:
    """For keywords that were given beside the user's own optimizer."""
    for name in sorted({"learning_rate", "weight_decay"} & set(overrides)):
        message = f"{name} has no effect on your own optimizer. Give it to that optimizer instead."
        warnings.warn(message, stacklevel=users_level())
