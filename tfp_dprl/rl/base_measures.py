"""The base measure of a Dirichlet process over transitions."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _seeds
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl.actions import DiscreteActions
from tfp_dprl.rl.states import States
from tfp_dprl.rl.store import Rows

tfd = tfp.distributions


class BaseMeasure:
    """Draws prior atoms, each a whole transition.

    Args:
      source: A `States`, or a TFP distribution over observations: each state is completed
        to a transition that takes an allowed action at random and terminates with a
        normal reward. Or a joint TFP distribution over whole transitions, whose parts
        are named like the fields of `Transition`.
      spec: The observation spec.
      actions: Says which actions a state allows.
      reward_mean: Of completed transitions, in units of the return scale.
      reward_std: Likewise.
    """

    def __init__(
        self,
        source: States | tfp.distributions.Distribution,
        spec: Any,
        actions: DiscreteActions,
        *,
        reward_mean: float,
        reward_std: float,
    ) -> None:
        self._source: Any = source
        self._spec, self._actions = spec, actions
        self._reward_mean, self._reward_std = reward_mean, reward_std
        if isinstance(source, States):
            source._check(spec)
        elif isinstance(source, tfd.Distribution):
            self._from_distribution(tf.constant(2), _seeds.as_pair(0))  # Checks its shapes.
        else:
            raise ValueError(
                "base_measure must be a TFP distribution or one of rl.SeenStates, "
                f"rl.OneHotStates, rl.BoxStates and rl.SpecStates, got {source!r}."
            )

    def sample(
        self, count: tf.Tensor, seen: Rows, scale: tf.Tensor, seed: tf.Tensor
    ) -> tuple[tr.Transition, tf.Tensor]:
        """Returns `count` atoms, and which of them may be used: those with an allowed action.

        `scale` is the return scale.
        """
        source_seed, action_seed, reward_seed = _seeds.split(seed, 3)
        if isinstance(self._source, States):
            atoms = self._source._sample(count, self._spec, seen, source_seed)
        else:
            atoms = self._from_distribution(count, source_seed)
        if not isinstance(atoms, tr.Transition):
            action = self._actions.sample(atoms, action_seed)
            reward = tf.random.stateless_normal(
                [count], reward_seed, self._reward_mean, self._reward_std
            )
            atoms = tr.Transition(atoms, action, reward * scale, tf.zeros([count]), atoms)
        return atoms, tf.gather(
            self._actions.allowed(atoms.observation), atoms.action, batch_dims=1
        )

    def _from_distribution(self, count: tf.Tensor, seed: tf.Tensor) -> Any:
        draws = self._source.sample(count, seed=seed)
        named = draws._asdict() if hasattr(draws, "_asdict") else draws
        spec = self._spec
        if isinstance(named, Mapping) and set(named) == set(tr.Transition._fields):
            real = tf.TensorSpec([], tf.float32)
            draws = tr.Transition(**named)
            spec = tr.Transition(spec, tf.TensorSpec([], tf.int32), real, real, spec)
        parts, specs = tf.nest.flatten(draws), tf.nest.flatten(spec)
        shapes, wanted = [part.shape[1:] for part in parts], [leaf.shape for leaf in specs]
        if len(shapes) != len(wanted) or not all(
            map(tf.TensorShape.is_compatible_with, shapes, wanted)
        ):
            raise ValueError(
                f"One draw of base_measure has shapes {shapes}, not {wanted}. It must be an "
                f"observation, or a dict with the keys {', '.join(tr.Transition._fields)}."
            )
        return tf.nest.pack_sequence_as(
            spec,
            [
                tf.ensure_shape(tf.cast(part, leaf.dtype), [None, *leaf.shape])
                for part, leaf in zip(parts, specs, strict=True)
            ],
        )
