"""The base measure of a Dirichlet process over transitions."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _seeds
from tfp_dprl.learning.states import States
from tfp_dprl.replay import transitions as tr
from tfp_dprl.values.actions import Actions

tfd = tfp.distributions

_TRIAL_DRAWS = 256


class BaseMeasure:
    """Draws prior atoms, each a whole transition.

    Args:
      source: A `States`, or a TFP distribution over observations: each state is completed
        to a transition that takes an allowed action at random and terminates with a
        normal reward. Or a joint TFP distribution over whole transitions, whose parts
        are named like the fields of `Transition`.
      spec: The observation spec.
      actions: Says which actions a state allows.
      action_source: A TFP distribution over the actions that complete a state; None is uniform.
      reward_mean: Of completed transitions, in units of the return scale.
      reward_std: Likewise.

    Attributes:
      has_rewards: Whether `source` gives whole transitions.
    """

    def __init__(
        self,
        source: States | tfp.distributions.Distribution,
        spec: Any,
        actions: Actions,
        action_source: tfp.distributions.Distribution | None = None,
        *,
        reward_mean: float,
        reward_std: float,
    ) -> None:
        self._source: Any = source
        self._spec, self._actions = spec, actions
        self._reward_mean, self._reward_std = reward_mean, reward_std
        self._action_source, self.has_rewards = action_source, False
        if action_source is not None:
            self._check_action_source()
        if isinstance(source, States):
            source._check(spec)
        elif isinstance(source, tfd.Distribution):
            atoms = self._from_distribution(tf.constant(2), _seeds.as_pair(0))  # Checks its shapes.
            self.has_rewards = isinstance(atoms, tr.Transition)
            if self.has_rewards and action_source is not None:
                raise ValueError("This base_measure draws actions itself; leave out prior_actions.")
        else:
            raise ValueError(
                "base_measure must be a TFP distribution, an rl.Transition or one of "
                f"rl.SeenStates, rl.OneHotStates, rl.BoxStates and rl.SpecStates, "
                f"got {source!r}."
            )

    def sample(
        self, count: Any, seen: Any, scale: Any, seed: tf.Tensor
    ) -> tuple[tr.Transition, tf.Tensor]:
        """Returns `count` atoms, and which of them may be used: those with an allowed action.

        `seen` is a sample of the data's observations, and `scale` the return scale.
        """
        source_seed, action_seed, reward_seed = _seeds.split(seed, 3)
        if isinstance(self._source, States):
            atoms = self._source._sample(count, self._spec, seen, source_seed)
        else:
            atoms = self._from_distribution(count, source_seed)
        if not isinstance(atoms, tr.Transition):
            action = self._draw_actions(atoms, action_seed)
            reward = tf.random.stateless_normal(
                [count], reward_seed, self._reward_mean, self._reward_std
            )
            atoms = tr.Transition(atoms, action, reward * scale, tf.zeros([count]), atoms)
        is_inside = tf.reduce_all(tr.flat_rows(self._actions.in_bounds(atoms.action)), 1)
        inside = self._actions.sample(atoms.observation, action_seed)  # Weighs nothing.
        action = tf.where(is_inside[(..., *[None] * (inside.shape.rank - 1))], atoms.action, inside)
        usable = is_inside & self._actions.permits(atoms.observation, action)
        return atoms._replace(action=action), usable

    def _draw_actions(self, observation: Any, seed: tf.Tensor) -> tf.Tensor:
        if self._action_source is None:
            return self._actions.sample(observation, seed)
        count = tr.batch_size(observation)
        return self._actions.stored(self._action_source.sample(count, seed=seed))

    def _check_action_source(self) -> None:
        source: Any = self._action_source
        (wanted,) = tf.nest.flatten(self._actions.spec)
        is_single = isinstance(source, tfd.Distribution) and not tf.nest.is_nested(source.dtype)
        draws = source.sample(_TRIAL_DRAWS, seed=_seeds.as_pair(0)) if is_single else None
        if draws is None or draws.shape[1:] != wanted.shape:
            raise ValueError(
                "prior_actions must be a TFP distribution whose draws have the action spec's "
                f"shape, {wanted.shape}; got {source!r}."
            )
        is_inside = tr.flat_rows(self._actions.in_bounds(self._actions.stored(draws)))
        if not tf.reduce_any(tf.reduce_all(is_inside, 1)):
            raise ValueError(
                f"None of {_TRIAL_DRAWS} draws of prior_actions was within the action spec's "
                f"range, {self._actions.describe_bounds()}. Move or narrow it."
            )

    def _from_distribution(self, count: tf.Tensor, seed: tf.Tensor) -> Any:
        draws = self._source.sample(count, seed=seed)
        named = draws._asdict() if hasattr(draws, "_asdict") else draws
        spec = self._spec
        if isinstance(named, Mapping) and set(named) == set(tr.Transition._fields):
            real = tf.TensorSpec([], tf.float32)
            draws = tr.Transition(**named)
            spec = tr.Transition(spec, self._actions.stored_spec, real, real, spec)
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
