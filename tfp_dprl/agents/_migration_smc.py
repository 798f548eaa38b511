"""The values of 0.1.0's SMC-DQN, which no network of today's holds exactly.

So a migrated agent gets a network that is fitted to them, and its policies serve the old values
themselves until the members next change.
"""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl.networks import Mlp, Template
from tfp_dprl.rl import inputs, targets
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl._loops import repeat

HIDDEN_SIZES = (32, 32)
_PRIOR_MEAN = 1.0
_ROWS, _STEPS, _LEARNING_RATE = 1024, 1000, 3e-3  # A few seconds.


class OldValues:
    """`mean + a linear path + a network`, of parameters in units of their prior deviations.

    Args:
      policy: Has the model and the members.
      settings: The agent's.
      old: The saved agent or policy.
      hidden_sizes: Of the saved network, if it is the built-in one.
      gain: Multiplied that network's inputs.
      gap: The share by which targets were lowered.

    Attributes:
      length: Of a saved member.
    """

    def __init__(
        self, policy: Any, settings: Any, old: Any, hidden_sizes: Any, gain: float, gap: float
    ) -> None:
        self._policy, self._settings, self._gain, self._gap = policy, settings, gain, gap
        self._model = model = policy.model
        self._saved, self._q = old["_members"], old.at("_q")
        self._offset, self._reach = self._q["features/_offset"], self._q["features/_reach"]
        self._unit = float(self._q["unit"])
        size, actions = model.input_scale.size, model.actions.count
        is_users = isinstance(model.network, Template)
        self._network = model.network if is_users else Mlp(size, hidden_sizes, actions)
        self._num_linear = size * actions if settings.prior_linear_std else 0
        self.length = self._network.num_parameters + self._num_linear

    def __call__(self, observation: Any) -> tf.Tensor:
        """`[members, batch, actions]`, in the rewards' units."""
        settings, network, actions = self._settings, self._network, self._model.actions
        raw, size = actions.network_input(observation), len(self._reach)
        features = inputs.flattened(raw, tf.nest.flatten(actions.input_spec))
        features = (features - self._offset) / self._reach
        inner, weights = np.split(self._saved, [network.num_parameters], 1)
        inner = network.center + inner * network.scales(weight=math.sqrt(2), bias=size**-0.5)
        seen = raw if isinstance(network, Template) else self._gain * features
        values = settings.prior_network_std * network(tf.constant(inner, tf.float32), seen)
        if self._num_linear:
            is_one_hot = tr.one_hot_position(features)[:, None] >= 0
            values *= tf.where(is_one_hot, float(settings.prior_one_hot_share or 0), 1.0)
            features *= tf.math.rsqrt(tf.maximum(tf.reduce_sum(features**2, 1, True), 1.0))
            weights = weights.reshape(len(weights), size, -1)
            values += settings.prior_linear_std * tf.matmul(features, weights)
        values += _PRIOR_MEAN if settings.prior_mean is None else settings.prior_mean
        return self._unit * targets.narrowed(values, actions.allowed(observation), self._gap)

    def install(self, stored: Any = None) -> None:
        """Makes every member a fit to the old mean, at `stored` observations or likely ones."""
        model, members = self._model, self._policy.members
        observation = self._likely_observations() if stored is None else stored
        wanted = tf.reduce_mean(self(observation), 0)
        offset, unit = tf.fill([1, 1], tf.reduce_mean(wanted)), tf.fill([1, 1], self._unit)
        member = model.parts(members[:1])._replace(offset=offset, unit=unit)
        trained, batch = tf.Variable(member.trained), model.embed(observation)
        optimizer = tf.compat.v1.train.AdamOptimizer(_LEARNING_RATE)
        optimizer.apply_gradients([(tf.zeros_like(trained), trained)])

        def descend(_: tf.Tensor) -> None:
            present = trained.read_value()
            values = model.fitted(member._replace(trained=present), batch)
            # No tape records while a checkpoint is restored.
            gradients = tf.gradients(tf.reduce_mean(((values - wanted) / unit) ** 2), present)
            optimizer.apply_gradients([(gradients[0], trained)])

        tf.function(lambda: repeat(_STEPS, descend), autograph=False)()
        members.assign(tf.repeat(member._replace(trained=trained).flat(), members.shape[0], 0))

    def members(self, flat: np.ndarray) -> tf.Tensor:
        """As many as there are in `flat`."""
        return tf.repeat(self._policy.members[:1], len(flat), 0)

    def serve_from(self, policy: Any) -> None:
        installed = policy.members[0].numpy()

        def old_or(present: Any) -> Any:
            return lambda observation: tf.cond(
                tf.reduce_all(policy.members[0] == installed),
                lambda: self(observation),
                lambda: present(policy, observation),
            )

        for name in ("_values", "_exploited"):
            if hasattr(policy, name):
                vars(policy)[name] = old_or(getattr(type(policy), name))

    def _likely_observations(self) -> Any:
        """Rows within the ranges seen, for an agent that stored none."""
        spec, rng = self._policy.time_step_spec.observation, np.random.default_rng(0)
        if self._model.actions.has_mask:  # The ranges are of the network's input alone.
            return tf.nest.map_structure(lambda s: tf.ones([1, *s.shape], s.dtype), spec)
        ends = [self._q["features/_low"], self._q["features/_high"]]
        low, high = np.nan_to_num(ends, posinf=0, neginf=0)
        rows = rng.uniform(low, high, [_ROWS, len(low)])
        if not self._q["is_real_valued"]:
            rows = np.round(rows)
            rows[::2] = high * (np.arange(_ROWS // 2)[:, None] % len(low) == np.arange(len(low)))
        specs = tf.nest.flatten(spec)
        sizes = [inputs.num_categories(s) or s.shape.num_elements() for s in specs]
        leaves = [
            part.argmax(1) + s.minimum if inputs.num_categories(s) else part.reshape(-1, *s.shape)
            for s, part in zip(specs, np.split(rows, np.cumsum(sizes)[:-1], 1), strict=True)
        ]
        return tf.nest.pack_sequence_as(spec, list(map(tf.cast, leaves, (s.dtype for s in specs))))
