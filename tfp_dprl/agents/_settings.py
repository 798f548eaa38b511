"""The settings that the agents share, and how keywords become settings."""

import dataclasses
import warnings
from typing import Any

from tfp_dprl._checks import check_choice, check_count, check_number
from tfp_dprl._progress import users_level
from tfp_dprl.values.architectures import ARCHITECTURES
from tfp_dprl.values.recurrent import is_recurrent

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
_STEPS_PER_TRANSITION = 1.0, 0.25

# What every paper's preset turns off.
PLAIN_LEARNER: dict[str, Any] = {
    "normalize": False,
    "convolutional": False,
    "lookahead": 1,
    "action_gap": 0.0,
    "new_share": 0.0,
    "weight_decay": 0.0,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Settings of the scales, the targets and gradient descent.

    Attributes:
      num_members: How many draws `q_values` gives. By default 128, or 10 if each is a network.
      memory: Act on the whole episode so far, and not only on the last observation. The policies
        then have a `policy_state`. A recurrent `q_network` or `torso` turns it on.
      normalize: Scale inputs, rewards and the network's outputs by what has been seen.
      architecture: Of the built-in network: "dueling", with layer normalisation; "plain";
        "layer_norm"; or "skip", a plain one plus a linear map from inputs to values. By default
        "dueling", or without `normalize` "plain".
      convolutional: Give images a small convolutional torso, unless `torso` or `q_network` is
        given. Otherwise they are flattened.
      lookahead: The most rewards in a target, unless `n_step_update` or `replay_size` is given.
        A target stops sooner at an action that is clearly not the best.
      action_gap: A target is lowered by this share of what its action falls short of the best
        one (advantage learning). `q_values` undoes it. By default 0.9, or 0.5 if an action has
        several parts, times 1 - 1 / horizon.
      action_bins: For continuous actions: at how many points of each entry's range the network
        gives a value. Those between are interpolated.
      redraw_period: Where episodes do not end, draw again every so many steps.
      refit_period: Within an episode, learn every so many steps, if `train` is given them.
      learning_rate: Of the default optimizer, AdamW.
      weight_decay: Of that optimizer. 0 also turns off the lasso on noisy inputs.
      batch_size: Stored transitions in a gradient step.
      new_share: The share of each minibatch that goes to the newest transitions, so that a
        discovery is learnt at once, however much came before it.
      steps_per_transition: Gradient steps for each new transition. By default 1, or with a torso
        0.25.
      min_steps: The fewest gradient steps in an update; they are made eight at a time. By default
        one for each transition up to about 64, and then fewer: half that by 2,000 transitions.
        With `replay_size`, any value keeps to one step on each sample.
      max_steps: The most. It prevails over `min_steps`.
      target_period: Steps between moves of the target network.
      target_rate: The share of the way that it moves.
    """

    num_members: int | None = None
    memory: bool = False
    normalize: bool = True
    architecture: str | None = None
    convolutional: bool = True
    lookahead: int = 8
    action_gap: float | None = None
    action_bins: int = 5
    redraw_period: int = 200
    refit_period: int = 32
    learning_rate: float = 1e-3
    weight_decay: float = 0.1
    batch_size: int = 128
    new_share: float = 0.125
    steps_per_transition: float | None = None
    min_steps: int | None = None
    max_steps: int = 1024
    target_period: int = 8
    target_rate: float = 0.5

    @property
    def _has_networks(self) -> bool:
        """Whether each member is a network of its own."""
        return True

    def __post_init__(self) -> None:
        if self.num_members is not None:
            check_count(
                "num_members", self.num_members, high=100_000 if self._has_networks else 4096
            )
        if is_recurrent(self.memory):
            raise ValueError("memory is True or False. Give a recurrent network as torso=.")
        for name in ("memory", "normalize", "convolutional"):
            check_choice(name, getattr(self, name), (True, False))
        check_choice("architecture", self.architecture, (None, *ARCHITECTURES))
        check_count("lookahead", self.lookahead, high=100)
        if self.action_gap is not None:
            check_number("action_gap", self.action_gap, low=0, high=0.99)
        check_count("action_bins", self.action_bins, high=1024)
        check_number("action_bins", self.action_bins, low=3)
        for name in ("redraw_period", "refit_period", "target_period"):
            check_count(name, getattr(self, name))
        check_number("learning_rate", self.learning_rate, positive=True)
        check_number("weight_decay", self.weight_decay, low=0, high=1 / self.learning_rate)
        for name in ("batch_size", "max_steps"):
            check_count(name, getattr(self, name), high=65_536)
        if self.min_steps is not None:
            check_count("min_steps", self.min_steps, high=65_536)
        check_number("new_share", self.new_share, low=0, high=0.5)
        if self.steps_per_transition is not None:
            check_number("steps_per_transition", self.steps_per_transition, positive=True)
        check_number("target_rate", self.target_rate, positive=True, high=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExplorationSettings(Settings):
    """Settings that DP-DQN and SMC-DQN share.

    Attributes:
      concentration: How many transitions the prior is worth at each state and action. More keeps
        the agent exploring for longer, and 0 leaves the prior out.
      max_loss: Lets `collect_policy` leave its baseline only for an action whose value, at a lower
        quantile, is at most this far below the baseline's, in the rewards' units. That bounds the
        loss in a step. The baseline is the policy that `fit` left, or without one `policy`.
      rare_share: The share of each minibatch that is drawn by leverage, so that the way to the
        unknown stays fitted.
    """

    concentration: float = 0.4
    max_loss: float | None = None
    rare_share: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("concentration", self.concentration, low=0)
        if self.max_loss is not None:
            check_number("max_loss", self.max_loss, low=0)
        check_number("rare_share", self.rare_share, low=0, high=0.9)


def completed(settings: Any, has_torso: bool, environments: int, lookahead: int | None) -> Any:
    """Fills in what the agent's other arguments decide."""
    steps = settings.steps_per_transition or _STEPS_PER_TRANSITION[has_torso] / environments**0.5
    return dataclasses.replace(
        settings,
        num_members=settings.num_members or (10 if settings._has_networks else 128),
        steps_per_transition=steps,
        lookahead=lookahead or settings.lookahead,
        architecture=settings.architecture or ("dueling" if settings.normalize else "plain"),
    )


def resolve(kind: Any, settings: Any, overrides: dict[str, Any], owner: str) -> Any:
    """`settings`, or the defaults of their `kind`, with the keywords that `owner` was given."""
    if not isinstance(settings, kind | None):
        raise ValueError(f"settings must be a {kind.__name__}, got {settings!r}.")
    names = [field.name for field in dataclasses.fields(kind)]
    if unknown := sorted(set(overrides) - set(names)):
        advice = [f"{key}: {_DQN_ONLY[key]}. " for key in unknown if key in _DQN_ONLY]
        raise TypeError(
            f"{owner} has no argument or setting {', '.join(unknown)}. {''.join(advice)}"
            f"Its settings are {', '.join(names)}."
        )
    return dataclasses.replace(settings or kind(), **overrides)


def warn_of_optimizer_settings(overrides: dict[str, Any]) -> None:
    """For keywords that were given beside the user's own optimizer."""
    for name in sorted({"learning_rate", "weight_decay"} & set(overrides)):
        message = f"{name} has no effect on your own optimizer. Give it to that optimizer instead."
        warnings.warn(message, stacklevel=users_level())
