"""Action values as a function of raw observations and a network's parameters."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_dprl.networks import Network, Template
from tfp_dprl.networks.mlp import OneHot
from tfp_dprl.replay import transitions as tr
from tfp_dprl.values import inputs
from tfp_dprl.values.actions import Actions
from tfp_dprl.values.architectures import ARCHITECTURES
from tfp_dprl.values.memory import Memory
from tfp_dprl.values.recurrent import RecurrentTorso, Steps
from tfp_dprl.values.torsos import Torso

_BLOCK_ENTRIES, _BLOCK_ROWS = 2**22, (64, 2048)  # The larger sees what one row in 700 exceeds.


class Encoded(NamedTuple):
    """A batch of observations, prepared once for every network.

    Attributes:
      raw: For a torso or a user's network; empty if there is neither.
      vectors: Scaled. They never pass through a torso, so its training changes no count.
      allowed: `[batch, actions]`.
    """

    raw: Any
    vectors: inputs.Vectors
    allowed: tf.Tensor


class Encoder(tf.Module):
    """Splits off the mask, and scales the rest.

    Args:
      keeps_raw: Whether any network takes the observations as they are.
      remembers: Whether it takes `Remembered` observations.

    Attributes:
      block_rows: How many observations to hold as floats at a time.
    """

    def __init__(
        self, actions: Actions, torso: Torso | None, *, keeps_raw: bool, remembers: bool = False
    ) -> None:
        super().__init__()
        self.actions, self.torso, self._keeps_raw = actions, torso, keeps_raw
        recurrent = torso if isinstance(torso, RecurrentTorso) else None
        self.memory = Memory(actions, recurrent) if remembers else None
        self.is_recurrent = recurrent is not None
        spec, coarse = actions.input_spec, torso is not None
        self.input_scale = (
            inputs.InputScale(spec, coarse=coarse)
            if self.memory is None
            else inputs.ScaleWithHistory(spec, self.memory.traces.size, coarse=coarse)
        )
        entries = max(inputs.vector_size(actions.input_spec), 8 * actions.count)
        self.block_rows = int(np.clip(_BLOCK_ENTRIES // entries, *_BLOCK_ROWS))

    def __call__(self, observation: Any) -> Encoded:
        raw = self.actions.network_input(observation) if self._keeps_raw else ()
        if self.is_recurrent:
            raw = Steps(raw, observation.carried[:, 1:])
        vectors = self.input_scale(self._unmasked(observation))
        return Encoded(raw, vectors, self.actions.allowed(observation))

    def rescale(self, observation: Any, following: Any) -> None:
        """Takes the inputs' scales from a sample of observations and the next."""
        self.input_scale.fit(self._unmasked(observation), self._unmasked(following))
        if self.torso is not None:
            self.torso.rescale(*map(self.actions.network_input, (observation, following)))

    def _unmasked(self, observation: Any) -> Any:
        if isinstance(observation, tr.Remembered):
            return observation._replace(observation=self._unmasked(observation.observation))
        if isinstance(observation, OneHot) and not self.actions.has_mask:
            return observation
        return self.actions.network_input(observation)


class QFunction(tf.Module):
    """A head on a torso, if there is one. It holds no parameters of the head.

    Args:
      q_network: The user's head, or None for a built-in one with `hidden_sizes`.
      torso: If given, the head sees its features. With `memory` it also sees the history, unless
        the torso is recurrent.
      architecture: Of the built-in head.

    Attributes:
      network: The head.
      num_inputs: Of the head, flattened.
      is_built_in: Whether it runs no user's code and no convolution, and so suits XLA.
      is_affine: Whether the head's last two tensors are the weights and bias of its output.
    """

    def __init__(
        self,
        encoder: Encoder,
        hidden_sizes: Sequence[int],
        q_network: Any = None,
        torso: Torso | None = None,
        architecture: str = "dueling",
    ) -> None:
        super().__init__()
        self.actions, self.torso = encoder.actions, torso
        self.hidden_sizes = tuple(hidden_sizes)
        self.is_built_in = q_network is None and torso is None
        self.input_scale = scale = encoder.input_scale
        self._takes_history = encoder.memory is not None and not encoder.is_recurrent
        if torso is not None:
            spec = tf.TensorSpec([torso.size + (scale.history.size if self._takes_history else 0)])
        elif self.is_built_in or self._takes_history:
            spec = tf.TensorSpec([scale.size])
        else:
            spec = self.actions.input_spec
        self.num_inputs = inputs.vector_size(spec)
        self.network: Network = (
            ARCHITECTURES[architecture](self.num_inputs, hidden_sizes, self.actions.count)
            if q_network is None
            else Template(q_network, spec)
        )
        if self.network.num_outputs != self.actions.count:
            raise ValueError(
                f"q_network has {self.network.num_outputs} outputs, but the action spec has "
                f"{self.actions.count} actions or choices. Give its last layer that many units."
            )
        self._is_known = is_known = q_network is None and architecture != "skip"
        self.is_affine = is_known or (
            q_network is not None and _ends_in_affine_map(self.network, spec)
        )

    def features(self, batch: Encoded, torso: Sequence[Any]) -> Any:
        """What the head takes, with these in place of the torso's variables."""
        if self.torso is not None:
            features = self.torso(batch.raw, torso)
            if not self._takes_history:
                return features
            return tf.concat([features, self.input_scale.past(batch.vectors)], 1)
        if self.is_built_in:
            return batch.vectors
        if self._takes_history:
            return inputs.written_out(batch.vectors, self.num_inputs)
        return batch.raw

    def penalties(self) -> tf.Tensor | None:
        """Those of `InputScale`, for each row of the head's first weights, where that is known."""
        if not self._is_known or (self.torso is not None and not self._takes_history):
            return None
        penalties = self.input_scale.penalties()
        if self.torso is None:
            return penalties
        return tf.pad(penalties[-self.input_scale.history.size :], [[self.torso.size, 0]])

    def outputs(self, head: Any, features: Any, *, shared: bool = True) -> tf.Tensor:
        """`[members, batch, actions]`, in the network's own units."""
        return self.actions.values_of(self.network(head, features, shared=shared))


class QNetwork(tf.Module):
    """A `QFunction` with parameters for one or more members, and the units of its outputs.

    Attributes:
      head: `[members, parameters]`, or that cut into its tensors.
      torso: The torso's tensors, which the members share.
      units: The value for which the network gives 0, the value that 1 more stands for, and the
        action gap of its targets.
    """

    def __init__(
        self, function: QFunction, head: Any, torso: Sequence[tf.Variable], units: tf.Variable
    ) -> None:
        super().__init__()
        self.function, self.head, self.torso, self.units = function, head, list(torso), units

    def outputs(self, batch: Encoded) -> tf.Tensor:
        return self.function.outputs(self.head, self.function.features(batch, self.torso))

    def widened(self, batch: Encoded) -> tf.Tensor:
        """Values as they are fitted, with the action gap."""
        offset, unit, _ = tf.unstack(self.units)
        return offset + unit * self.outputs(batch)

    def __call__(self, batch: Encoded, prior: tf.Tensor | None = None) -> tf.Tensor:
        """`[members, batch, actions]` in the rewards' units, with any `prior` that it adds to."""
        values = self.widened(batch) if prior is None else self.widened(batch) + prior
        return self.function.actions.narrowed(values, batch.allowed, self.units[2])


def _ends_in_affine_map(network: Network, spec: Any) -> bool:
    """Whether doubling the last two tensors, and adding 1 to the last, does so to the output."""
    if len(network.shapes) < 2 or len(network.shapes[-1]) != 1:
        return False
    probe = tf.nest.map_structure(lambda s: tf.ones([1, *s.shape], s.dtype), spec)
    *early, weights, bias = tensors = network.unflatten(network.initial_parameters(1, seed=0))
    changed = network([*early, 2 * weights, 2 * bias + 1], probe)
    return bool(np.allclose(changed, 2 * network(tensors, probe) + 1, atol=1e-3))
