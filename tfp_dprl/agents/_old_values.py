"""Values of 0.1.0 that today's networks cannot hold: SMC-DQN's, and an MLP's where a torso is.

So a migrated agent gets a network that is fitted to them, and its policies serve the old values
themselves until the members next change.
"""

import abc
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl.networks import Mlp, Template
from tfp_dprl.rl import inputs, targets
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl._loops import repeat

_PRIOR_MEAN = 1.0
_ROWS, _STEPS, _LEARNING_RATE = 1024, 1000, 3e-3  # A few seconds.
_ROWS_THROUGH_A_TORSO = 32


class OldValues(abc.ABC):
    """The saved members' values.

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

    HIDDEN_SIZES: tuple[int, ...]  # The default of 0.1.0.
    length: int

    def __init__(
        self, policy: Any, settings: Any, old: Any, hidden_sizes: Any, gain: float, gap: float
    ) -> None:
        self._policy, self._settings, self._gain, self._gap = policy, settings, gain, gap
        self._model = model = policy.model
        self._saved, self._q = old["_members"], old.at("_q")
        self._offset, self._reach = self._q["features/_offset"], self._q["features/_reach"]
        self._unit = float(self._q["unit"])
        self._network = model.network
        if model.torso is not None or not isinstance(model.network, Template):
            self._network = Mlp(len(self._reach), hidden_sizes, model.actions.count)

    def __call__(self, observation: Any) -> tf.Tensor:
        """`[members, batch, actions]`, in the rewards' units."""
        actions = self._model.actions
        raw = actions.network_input(observation)
        features = inputs.flattened(raw, tf.nest.flatten(actions.input_spec))
        features = (features - self._offset) / self._reach
        seen = raw if isinstance(self._network, Template) else self._gain * features
        values = self._outputs(seen, features)
        return self._unit * targets.narrowed(values, actions.allowed(observation), self._gap)

    @abc.abstractmethod
    def _outputs(self, seen: Any, features: tf.Tensor) -> tf.Tensor:
        """Given the network's input, and the scaled vectors."""

    def _aims(self, values: tf.Tensor) -> tf.Tensor:
        """What the new members are fitted to: one row for each, or one for all."""
        return values

    def install(self, stored: Any = None) -> None:
        """Makes the members fits to the old values, at `stored` observations or likely ones."""
        model, members = self._model, self._policy.members
        observation = self._likely_observations() if stored is None else stored
        if stored is None and model.torso is not None:
            model.torso.rescale(*[model.actions.network_input(observation)] * 2)
        wanted, batch = self._aims(self(observation)), model.prepare(observation)
        count, rows = wanted.shape[:2]
        offset, unit = tf.fill([count, 1], tf.reduce_mean(wanted)), tf.fill([count, 1], self._unit)
        member = model.parts(members[:count])._replace(offset=offset, unit=unit)
        variables = [tf.Variable(member.trained), *model.shared]
        optimizer = tf.compat.v1.train.AdamOptimizer(_LEARNING_RATE)
        optimizer.apply_gradients([(tf.zeros_like(v), v) for v in variables])

        def descend(i: tf.Tensor) -> None:
            present = trained, *shared = [v.read_value() for v in variables]
            part = tf.range(rows)
            if shared:
                part = tf.random.stateless_uniform(
                    [_ROWS_THROUGH_A_TORSO], [0, i], 0, rows, tf.int32
                )
            features = model.features(
                inputs.map_rows(lambda x: tf.gather(x, part), batch.inputs), shared
            )
            some = batch._replace(inputs=features, allowed=tf.gather(batch.allowed, part))
            errors = model.fitted(member._replace(trained=trained), some) - tf.gather(
                wanted, part, axis=1
            )
            # No tape records while a checkpoint is restored.
            gradients = tf.gradients(tf.reduce_mean((errors / self._unit) ** 2), present)
            optimizer.apply_gradients(list(zip(gradients, variables, strict=True)))

        tf.function(lambda: repeat(_STEPS, descend), autograph=False)()
        fits = member._replace(trained=variables[0]).flat()
        members.assign(tf.broadcast_to(fits, members.shape))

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


class OldParticles(OldValues):
    """`mean + a linear path + a network`, of parameters in units of their prior deviations."""

    HIDDEN_SIZES = (32, 32)

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        linear = len(self._reach) * self._model.actions.count
        self.length = self._network.num_parameters + linear * bool(self._settings.prior_linear_std)

    def _outputs(self, seen: Any, features: tf.Tensor) -> tf.Tensor:
        settings, network, size = self._settings, self._network, len(self._reach)
        inner, weights = np.split(self._saved, [network.num_parameters], 1)
        inner = network.center + inner * network.scales(weight=math.sqrt(2), bias=size**-0.5)
        values = settings.prior_network_std * network(tf.constant(inner, tf.float32), seen)
        if weights.size:
            is_one_hot = tr.one_hot_position(features)[:, None] >= 0
            values *= tf.where(is_one_hot, float(settings.prior_one_hot_share or 0), 1.0)
            features *= tf.math.rsqrt(tf.maximum(tf.reduce_sum(features**2, 1, True), 1.0))
            weights = weights.reshape(len(weights), size, -1)
            values += settings.prior_linear_std * tf.matmul(features, weights)
        return values + (_PRIOR_MEAN if settings.prior_mean is None else settings.prior_mean)

    def _aims(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(values, 0, keepdims=True)


class OldMlps(OldValues):
    """DP-DQN's MLP, or BootDQN's with its prior network."""

    HIDDEN_SIZES = (50, 50)

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        prior_scale = getattr(self._settings, "prior_scale", 0)
        self._factors = (1, prior_scale) if prior_scale else (1,)
        self.length = len(self._factors) * self._network.num_parameters

    def _outputs(self, seen: Any, features: tf.Tensor) -> tf.Tensor:
        halves = zip(self._factors, np.split(self._saved, len(self._factors), 1), strict=True)
        return sum(factor * self._network(tf.constant(half), seen) for factor, half in halves)
