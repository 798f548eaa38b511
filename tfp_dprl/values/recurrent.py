"""A user's recurrent network as the torso."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl.networks.template import KerasFunction
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.frames import MID
from tfp_dprl.values.torsos import ConvTorso, Torso


def is_recurrent(model: Any) -> bool:
    """Whether it is a Keras cell, a layer around one, or a TF-Agents network with a state."""
    has_state = bool(tf.nest.flatten(getattr(model, "state_spec", ())))
    return has_state or hasattr(getattr(model, "cell", model), "state_size")


class Steps(NamedTuple):
    """What a recurrent torso takes.

    Attributes:
      carried: The state before each row.
      follows: Empty, or for `WINDOWS` sequences, one time after another, whether a row takes the
        state that the one before it left.
    """

    observation: Any
    carried: tf.Tensor
    follows: Any = ()


class RecurrentTorso(Torso):
    """Its own variables are trained, from where they are. Its state starts at zero.

    A TF-Agents network gets the observations as they are. A Keras cell gets what the built-in torso
    makes of them, and those features also pass by it.

    Attributes:
      state_size: Of its state, flattened.
    """

    def __init__(self, model: Any, spec: Any, seed: tf.Tensor) -> None:
        super().__init__()
        is_network = hasattr(model, "create_variables")
        model = model if is_network else getattr(model, "cell", model)
        self.before = None if is_network else ConvTorso(spec, seed)
        states = model.state_spec if is_network else model.state_size
        shapes = [tf.TensorShape(getattr(x, "shape", x)) for x in tf.nest.flatten(states)]
        sizes = [shape.num_elements() for shape in shapes]
        self.state_size = sum(sizes)

        def step(pair: tuple[Any, tf.Tensor]) -> tf.Tensor:
            inputs, flat = pair
            parts = zip(tf.split(flat, sizes, 1), shapes, strict=True)
            leaves = [tf.reshape(part, [-1, *shape]) for part, shape in parts]
            state = tf.nest.pack_sequence_as(states, leaves)
            if is_network:
                kinds = tf.fill(tf.shape(flat)[:1], MID)
                results = model(inputs, step_type=kinds, network_state=state, training=False)
            else:
                results = model(inputs, state if tf.nest.is_nested(state) else leaves, False)
            return tf.concat([tr.flat_rows(x) for x in tf.nest.flatten(results)], 1)

        taken = spec if self.before is None else tf.TensorSpec([self.before.size])
        self._function = KerasFunction(model, (taken, tf.TensorSpec([self.state_size])), step)
        self._outputs = self._function.output_shape[0] - self.state_size
        self.size = self._outputs + (0 if self.before is None else self.before.size)
        self.tensors = [*self._function.variables, *(self.before.tensors if self.before else ())]

    def __call__(self, observation: Any, tensors: Sequence[tf.Variable]) -> tf.Tensor:
        return self.unrolled(observation, tensors)[0]

    def rescale(self, observation: Any, following: Any) -> None:
        if self.before is not None:
            self.before.rescale(observation, following)

    def unrolled(self, steps: Steps, tensors: Sequence[Any]) -> tuple[tf.Tensor, tf.Tensor]:
        """Each row's features, and the state after it."""
        observation, carried, follows = steps
        own = [tf.convert_to_tensor(x) for x in tensors[: len(self._function.variables)]]
        if self.before is not None:
            observation = self.before(observation, tensors[len(own) :])

        def step(last: tf.Tensor, rows: tuple[Any, ...]) -> tf.Tensor:
            inputs, stored, goes_on = rows
            return self._function(own, (inputs, tr.select(goes_on, last[:, end:], stored)))

        end, width = self._outputs, self._outputs + self.state_size
        if tf.is_tensor(follows):
            by_time = tf.nest.map_structure(
                lambda x: tf.reshape(x, [-1, constants.WINDOWS, *x.shape[1:]]),
                (observation, carried, follows),
            )
            results = tf.scan(step, by_time, tf.zeros([constants.WINDOWS, width]))
            results = tf.reshape(results, [-1, width])
        else:
            results = self._function(own, (observation, carried))
        features = results[:, :end]
        if self.before is not None:
            features = tf.concat([features, observation], 1)
        return features, results[:, end:]
