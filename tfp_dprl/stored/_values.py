"""The values that the greedy policies of releases 0.1.0 and 0.2.0 acted on."""

import abc
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_dprl.networks import Mlp, Network
from tfp_dprl.replay.transitions import one_hot_position
from tfp_dprl.stored import _networks
from tfp_dprl.stored._checkpoints import Saved
from tfp_dprl.values.actions import Actions

# The settings that decided the values and that no checkpoint holds: their defaults, and what the
# papers' presets changed.
DEFAULTS: dict[str, Any] = {
    **{"real_valued_gain": 3.0, "real_valued_gap": 0.7, "prior_scale": 5.0, "prior_mean": 1.0},
    **{"prior_linear_std": 0.7, "prior_network_std": 0.5, "prior_one_hot_share": 0.0},
    "hidden_sizes": None,
}
PLAIN = {"real_valued_gain": 1.0, "real_valued_gap": 0.0}
PAPER = {**PLAIN, "prior_mean": 0.0, "prior_linear_std": 0.0, "prior_network_std": 1.0}

_MIX = 8  # The last parameters of a particle of 0.2.0, which only exploring used.


class Blueprint(NamedTuple):
    """What the user built the agent from, which a checkpoint does not hold.

    Attributes:
      network: The user's own, if any.
      torso: Likewise; it takes the inputs and its tensors.
      hidden_sizes: Those that the built-in network may have had, the likeliest first.
      settings: With the keys of `DEFAULTS`.
    """

    actions: Actions
    network: Network | None
    torso: Callable[[Any, Sequence[Any]], tf.Tensor] | None
    hidden_sizes: list[Sequence[int]]
    settings: Mapping[str, Any]


class OldValues(abc.ABC):
    """Maps a batch of the network's inputs and of allowed actions to `[batch, actions]` values.

    Attributes:
      ranges: The least, the usual and the largest value of each entry of `_networks.columns`.
      torso: The tensors of the saved torso, if there is one.
    """

    ranges: tuple[np.ndarray, np.ndarray, np.ndarray]
    torso: Sequence[np.ndarray] = ()

    def __init__(self, blueprint: Blueprint, entries: int, *, coarse: bool = False) -> None:
        self._blueprint, self._actions, self._coarse = blueprint, blueprint.actions, coarse
        specs = tf.nest.flatten(self._actions.input_spec)
        self._blank = tf.nest.pack_sequence_as(
            self._actions.input_spec, [tf.zeros([1, *s.shape], s.dtype) for s in specs]
        )
        self.widths = [column.shape[1] for column in self._columns(self._blank)]
        if sum(self.widths) != entries:
            raise ValueError(
                f"The checkpoint's observations have {entries} entries, and the agent's "
                f"{sum(self.widths)}. Build the agent with the specs and the splitter that it had."
            )

    @abc.abstractmethod
    def __call__(self, inputs: Any, allowed: tf.Tensor) -> tf.Tensor:
        """In the rewards' units."""

    def _columns(self, inputs: Any) -> list[tf.Tensor]:
        return _networks.columns(inputs, self._actions.input_spec, coarse=self._coarse)

    def _find_network(
        self, kinds: Iterable[Any], size: int, defaults: list[Any], fits: Callable[[int], bool]
    ) -> Network:
        """The first likely network whose number of parameters `fits`."""
        own, sizes = self._blueprint.network, [*self._blueprint.hidden_sizes, *defaults]
        built_in = (kind(size, hidden, self._actions.count) for hidden in sizes for kind in kinds)
        for network in built_in if own is None else [own]:
            if fits(network.num_parameters):
                return network
        raise ValueError(
            "The checkpoint's network does not fit the agent's. Build the agent with the specs, "
            "action_bins, q_network and torso that it had. Give migrate settings= with the old "
            "hidden_sizes, and with any setting that has gone."
        )


class FirstValues(OldValues):
    """Of 0.1.0: the mean over the members. `kind` is the name of the agent's class."""

    def __init__(self, policy: Saved, blueprint: Blueprint, kind: str) -> None:
        self._q, self._members, settings = policy.at("_q"), policy["_members"], blueprint.settings
        self._offset, self._reach = self._q["features/_offset"], self._q["features/_reach"]
        super().__init__(blueprint, size := len(self._reach))
        self.ranges = self._q["features/_low"], self._offset, self._q["features/_high"]
        self._is_smc, length = kind == "SmcDqnAgent", self._members.shape[1]
        self._linear = (
            size * self._actions.count * self._is_smc * bool(settings["prior_linear_std"])
        )
        self._factors = [1.0]
        if kind == "BootDqnAgent" and settings["prior_scale"]:
            self._factors.append(settings["prior_scale"])
        self._network = self._find_network(
            [Mlp],
            size,
            [(32, 32) if self._is_smc else (50, 50)],
            lambda count: len(self._factors) * count + self._linear == length,
        )
        self._gain, self._gap = 1.0, 0.0
        if self._q["is_real_valued"]:
            self._gain, self._gap = settings["real_valued_gain"], settings["real_valued_gap"]
        if self._q["is_maze"]:
            self._gap = 0.9

    def __call__(self, inputs: Any, allowed: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(self.of_members(inputs, allowed), 0)

    def of_members(self, inputs: Any, allowed: tf.Tensor) -> tf.Tensor:
        """`[members, batch, actions]`."""
        vectors = (tf.concat(self._columns(inputs), 1) - self._offset) / self._reach
        seen = self._gain * vectors if self._blueprint.network is None else inputs
        if self._is_smc:
            outputs = self._of_particles(seen, vectors)
        else:
            parts = zip(self._factors, tf.split(self._members, len(self._factors), 1), strict=True)
            outputs = sum(factor * self._network(part, seen) for factor, part in parts)
        return self._q["unit"] * self._actions.narrowed(outputs, allowed, self._gap)

    def _of_particles(self, seen: Any, vectors: tf.Tensor) -> tf.Tensor:
        """A mean, a network and a linear path, with parameters in units of the prior's spread."""
        settings, network, size = self._blueprint.settings, self._network, len(self._reach)
        inner, linear = tf.split(self._members, [network.num_parameters, self._linear], 1)
        inner = network.center + inner * network.scales(weight=math.sqrt(2), bias=size**-0.5)
        outputs = settings["prior_network_std"] * network(inner, seen)
        if self._linear:
            is_one_hot = one_hot_position(vectors)[:, None] >= 0
            outputs *= tf.where(is_one_hot, float(settings["prior_one_hot_share"]), 1.0)
            short = vectors / tf.maximum(tf.norm(vectors, axis=1, keepdims=True), 1.0)
            weights = tf.reshape(linear, [-1, size, self._actions.count])
            outputs += settings["prior_linear_std"] * (short @ weights)
        return settings["prior_mean"] + outputs


class SecondValues(OldValues):
    """Of 0.2.0: the members' weighted mean, in which the prior's share counted against an action.

    A member is an offset, a unit, an action gap, its network, and what was drawn for it.
    """

    def __init__(self, policy: Saved, blueprint: Blueprint) -> None:
        self._model, members = policy.at("model"), policy["members"]
        model, count = self._model, blueprint.actions.count
        centre, scale = model["input_scale/centre"], model["input_scale/scale"]
        super().__init__(blueprint, len(centre), coarse="torso" in model)
        self.ranges = centre - scale, centre, centre + scale
        size = len(centre)
        if "torso" in model:
            self.torso = [tensor.value() for tensor in model.each("torso/tensors")]
            if "torso/encoders" not in model and blueprint.torso is None:
                raise ValueError("The checkpoint has a torso. Build the agent with that torso=.")
            size = self._features(self._blank, None).shape[1]

        def fits(trained: int) -> bool:
            drawn = members.shape[1] - 3 - trained - _MIX * ("prior_std" in model)
            if "leverage" in model:
                return drawn / (len(model["leverage/gains"]) * count) in (8, 32)
            return drawn in (0, trained * ("prior_gain" in model))

        defaults = [[width] * (1 if "torso" in model else 2) for width in (128, 64, 50)]
        kinds: list[Any] = [Mlp] if "prior_gain" in model else [_networks.SwitchedMlp, Mlp]
        self._network = self._find_network(kinds, size, defaults, fits)
        units, self._trained, self._drawn = tf.split(
            members, [3, self._network.num_parameters, -1], 1
        )
        self._offset, self._unit, self._gap = tf.unstack(units[:, None, None], axis=-1)
        log_weights = policy["log_weights"] if "log_weights" in policy else tf.zeros(len(members))
        self.weights = tf.nn.softmax(log_weights)

    def __call__(self, inputs: Any, allowed: tf.Tensor) -> tf.Tensor:
        values = self.fitted(inputs, allowed)
        worst = tf.reduce_min(values, 2, keepdims=True) - self._unit
        odds = self.odds(inputs)
        return tf.tensordot(self.weights, values + (worst - values) * odds / (1 + odds), 1)

    def fitted(self, inputs: Any, allowed: tf.Tensor) -> tf.Tensor:
        """What each member made of the data, `[members, batch, actions]`."""
        features = self._features(inputs, self._vectors(inputs))
        outputs = self._network(self._trained, features)
        if "prior_gain" in self._model and self._drawn.shape[1]:
            gain = self._blueprint.settings["prior_scale"] * self._model["prior_gain"]
            outputs += gain * self._network(self._drawn, features)
        actions = self._actions
        by_part = tf.reshape(outputs, [-1, actions.choices])
        mean = tf.reduce_mean(by_part, 1, keepdims=True)
        by_part = mean + actions.parts * (by_part - mean)
        if actions.stored_spec.dtype.is_floating:  # Mostly one parabola over an entry's range.
            powers = np.vander(np.linspace(-1, 1, actions.choices), 3)
            by_part = 0.15 * by_part + 0.85 * by_part @ (powers @ np.linalg.pinv(powers))
        values = tf.reshape(by_part, outputs.shape)
        return self._offset + self._unit * actions.narrowed(values, allowed, self._gap[..., None])

    def odds(self, inputs: Any) -> tf.Tensor | float:
        """Each member's odds on the prior, against `fitted`."""
        model = self._model
        if "leverage" not in model:
            return 0.0
        vectors, drawn = self._vectors(inputs), self._drawn
        directions = drawn[:, :-_MIX] if "prior_std" in model else drawn
        ratio = model["concentration"] * _leverage(model.at("leverage"), vectors, directions)
        if "support" in model:
            directions = model["support_directions"][None]
            ratio *= tf.cast(_leverage(model.at("support"), vectors, directions) < 1, tf.float32)
        return tf.minimum(ratio**2, 1e12)

    def _vectors(self, inputs: Any) -> tf.Tensor:
        return _networks.scaled(self._columns(inputs), self._model.at("input_scale"))

    def _features(self, inputs: Any, vectors: Any) -> Any:
        if "torso/encoders" in self._model:
            return _networks.convolved(inputs, self._actions.input_spec, self._model.at("torso"))
        if "torso" in self._model and self._blueprint.torso is not None:
            return self._blueprint.torso(inputs, self.torso)
        return vectors if self._blueprint.network is None else inputs


def _leverage(saved: Saved, vectors: tf.Tensor, directions: Any) -> tf.Tensor:
    """One over the count of each state and action, by random features or by any one entry."""
    features = tf.nn.relu(saved["gains"] * (vectors @ saved["slopes"][0]) - saved["kinks"])
    inverses = saved["inverse_squares"].T
    along = features @ tf.reshape(directions, [len(directions), features.shape[1], -1])
    along = tf.reshape(along, [*along.shape[:2], len(inverses), -1])
    fourth = tf.square(tf.square(vectors))
    single = tf.stack([tf.reduce_max(fourth * inverse, 1) for inverse in inverses], 1)
    return tf.maximum(tf.reduce_mean(tf.square(along), -1), single)
