"""The baseline: TF-Agents' own `DqnAgent`, behind the interface of this library's agents."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents.dqn import dqn_agent
from tf_agents.networks import sequential
from tf_agents.policies import tf_policy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import policy_step
from tf_agents.trajectories import time_step as ts
from tf_agents.utils import common

from tfp_dprl import _seeds
from tfp_dprl._checks import check_count, check_number
from tfp_dprl._graph import require
from tfp_dprl.experiments.loops.collecting import frame_bytes
from tfp_dprl.replay import history
from tfp_dprl.replay.transitions import flat_rows
from tfp_dprl.values.splitters import Splitter, network_input_spec

_MAX_REPLAY_BYTES = 4 * 2**30
_MAX_WEIGHTS = 10**8


@dataclasses.dataclass(frozen=True, kw_only=True)
class DqnSettings:
    """The defaults are those of bsuite's DQN baseline."""

    epsilon: float = 0.05
    learning_rate: float = 1e-3
    batch_size: int = 32
    replay_capacity: int = 10_000
    min_replay_size: int = 100
    target_update_period: int = 4

    def __post_init__(self) -> None:
        check_number("epsilon", self.epsilon, low=0, high=1)
        check_number("learning_rate", self.learning_rate, positive=True)
        check_count("replay_capacity", self.replay_capacity)
        check_count("batch_size", self.batch_size, high=self.replay_capacity)
        check_count("min_replay_size", self.min_replay_size, high=self.replay_capacity)
        check_count("target_update_period", self.target_update_period)

    @classmethod
    def paper(cls) -> "DqnSettings":
        return cls()


class DqnAgent(tf.Module):
    """Gives a stock `DqnAgent` one gradient step per environment step, from a replay buffer.

    The stock epsilon-greedy policy and replay buffer draw from generators that no checkpoint
    holds. Theirs are the only parts replaced here, so that a run can resume exactly.
    """

    def __init__(
        self,
        time_step_spec: Any,
        action_spec: Any,
        *,
        seed: int,
        gamma: float = 0.99,
        n_step_update: int = 1,
        reward_scale_factor: float = 1.0,
        hidden_sizes: Sequence[int] = (50, 50),
        observation_and_action_constraint_splitter: Splitter | None = None,
        num_environments: int = 1,
        debug_summaries: bool = False,
        settings: DqnSettings,
    ) -> None:
        super().__init__()
        if not issubclass(tf.keras.layers.Layer, tf.Module):
            raise ValueError(
                "dqn needs Keras 2, and TensorFlow is using Keras 3. Set the environment variable "
                "TF_USE_LEGACY_KERAS=1 before TensorFlow is imported, on Dask workers too."
            )
        check_number("gamma", gamma, low=0, high=1)
        check_number("reward_scale_factor", reward_scale_factor)
        check_count(
            "n_step_update", n_step_update, high=settings.replay_capacity // num_environments - 1
        )
        if not action_spec.dtype.is_integer or action_spec.shape.rank:
            raise ValueError(
                "dqn needs one discrete action, and cannot handle continuous ones. The action "
                f"spec is {action_spec}."
            )
        # The stock agent numbers actions from 0.
        own_spec, self._first_action = action_spec, int(action_spec.minimum)
        action_spec = tensor_spec.BoundedTensorSpec(
            (), own_spec.dtype, 0, int(own_spec.maximum) - self._first_action, own_spec.name
        )
        needed = settings.replay_capacity * (frame_bytes(time_step_spec.observation) + 24)
        if needed > _MAX_REPLAY_BYTES:
            raise ValueError(
                f"A replay_capacity of {settings.replay_capacity:,} frames would take "
                f"{needed / 2**30:.1f} GiB here, and the limit is 4 GiB. Lower replay_capacity."
            )
        self._settings, self._summaries = settings, debug_summaries
        # The environments' frames take turns in the buffer.
        self._window = num_environments * np.arange(n_step_update + 1)
        network_seed, policy_seed, self._seed = _seeds.split(_seeds.as_pair(seed), 3)
        sizes = [*hidden_sizes, int(action_spec.maximum) + 1]
        splitter = observation_and_action_constraint_splitter
        input_spec = network_input_spec(time_step_spec.observation, sizes[-1], splitter)
        self._agent = dqn_agent.DqnAgent(
            time_step_spec,
            action_spec,
            q_network=_q_network(input_spec, sizes, network_seed),
            target_q_network=_q_network(input_spec, sizes, network_seed),
            optimizer=tf.keras.optimizers.legacy.Adam(settings.learning_rate),
            observation_and_action_constraint_splitter=splitter,
            n_step_update=n_step_update,
            target_update_period=settings.target_update_period,
            td_errors_loss_fn=common.element_wise_squared_loss,
            gamma=gamma,
            reward_scale_factor=reward_scale_factor,
            train_step_counter=tf.Variable(0, dtype=tf.int64, trainable=False),
        )
        self._agent.initialize()
        self.policy = self._agent.policy
        self.collect_policy = _EpsilonGreedy(self.policy, settings.epsilon, policy_seed, splitter)
        if self._first_action:
            self.policy = _Shifted(self.policy, own_spec, splitter)
            self.collect_policy = _Shifted(self.collect_policy, own_spec, splitter)

        spec = self._agent.collect_data_spec
        self._frames_seen = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._replay = [
            tf.Variable(
                tf.zeros([settings.replay_capacity, *leaf.shape], leaf.dtype), trainable=False
            )
            for leaf in tf.nest.flatten(spec)
        ]
        chunk_spec = tf.nest.map_structure(
            lambda leaf: tf.TensorSpec([num_environments, None, *leaf.shape], leaf.dtype), spec
        )
        self._compiled = tf.function(self._train, input_signature=[chunk_spec], autograph=False)
        # Tracing makes the optimizer's variables, which a checkpoint has to find in place.
        self._compiled.get_concrete_function()

    @property
    def train_step_counter(self) -> tf.Variable:
        """Rises whenever `train` takes a chunk."""
        return self._frames_seen

    @property
    def collect_data_spec(self) -> Any:
        return self._agent.collect_data_spec

    def _best_values(self, observation: Any) -> tf.Tensor:
        """As an ensemble agent's."""
        steps = ts.restart(observation, batch_size=tf.shape(tf.nest.flatten(observation)[0])[0])
        return self._agent._compute_next_q_values(steps, ())

    def train(self, chunk: Any) -> None:
        steps, total_loss = self._compiled(chunk)
        if self._summaries and steps:
            step = self._agent.train_step_counter
            tf.summary.scalar("Losses/loss", total_loss / int(steps), step=step)

    def _train(self, chunk: Any) -> tuple[tf.Tensor, tf.Tensor]:
        settings, capacity = self._settings, self._settings.replay_capacity
        finite = tf.math.is_finite(chunk.reward)
        with require(finite, "A reward is NaN or infinite. Check the environment."):
            length = tf.size(chunk.reward, tf.int64)
            seen = self._frames_seen.assign_add(length)
        self._close_open_episodes(chunk, seen - length)
        chunk = chunk._replace(action=chunk.action - self._first_action)
        kept = tf.minimum(length, capacity)
        rows = tf.range(seen - kept, seen) % capacity
        for column, leaf in zip(self._replay, tf.nest.flatten(chunk), strict=True):
            by_time = tf.reshape(tf.experimental.numpy.swapaxes(leaf, 0, 1), [-1, *leaf.shape[2:]])
            column.scatter_update(tf.IndexedSlices(by_time[length - kept :], rows))

        def learn(step: tf.Tensor, total_loss: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            starts = tf.random.stateless_uniform(
                [settings.batch_size, 1],
                _stream(self._seed, self._agent.train_step_counter),
                tf.maximum(seen - capacity, 0),
                seen - self._window[-1],
                tf.int64,
            )
            rows = (starts + self._window) % capacity
            sample = tf.nest.pack_sequence_as(chunk, [x.sparse_read(rows) for x in self._replay])
            with tf.summary.record_if(False):
                loss = self._agent.train(sample, _within_one_episode(sample)).loss
            return step + 1, total_loss + loss

        steps = tf.math.count_nonzero(~chunk.is_boundary(), dtype=tf.int32)
        steps = tf.where(seen >= max(settings.min_replay_size, self._window[-1] + 1), steps, 0)
        return tf.while_loop(lambda step, _: step < steps, learn, (0, 0.0))

    def _close_open_episodes(self, chunk: Any, earlier: tf.Tensor) -> None:
        """Where an episode starts after an unfinished one, the frame before becomes a boundary."""
        count = chunk.step_type.shape[0]
        rows = (earlier - count + tf.range(count, dtype=tf.int64)) % self._settings.replay_capacity
        step_types = tf.nest.pack_sequence_as(chunk, self._replay).step_type
        starts = (chunk.step_type[:, 0] == ts.StepType.FIRST) & (earlier > 0)
        closed = tf.where(starts, ts.StepType.LAST, step_types.sparse_read(rows))
        step_types.scatter_update(tf.IndexedSlices(closed, rows))


def _within_one_episode(windows: Any) -> tf.Tensor:
    """0 for a window whose return would run past a time limit into the next episode, else 1."""
    goes_on = tf.math.cumprod(windows.discount[:, :-2], 1) > 0
    return tf.cast(~tf.reduce_any(goes_on & windows.is_boundary()[:, 1:-1], 1), tf.float32)


class _Shifted(tf_policy.TFPolicy):
    """A policy whose actions are numbered from the spec's minimum."""

    def __init__(self, policy: Any, action_spec: Any, splitter: Splitter | None) -> None:
        super().__init__(
            policy.time_step_spec, action_spec, observation_and_action_constraint_splitter=splitter
        )
        self._policy = policy

    def _action(self, time_step: Any, policy_state: Any, seed: Any) -> policy_step.PolicyStep:
        action = self._policy.action(time_step).action
        return policy_step.PolicyStep(action + int(self.action_spec.minimum))


class _EpsilonGreedy(tf_policy.TFPolicy):
    def __init__(
        self, greedy: tf_policy.TFPolicy, epsilon: float, seed: tf.Tensor, splitter: Splitter | None
    ) -> None:
        super().__init__(greedy.time_step_spec, greedy.action_spec)
        self._greedy, self._epsilon, self._seed, self._split = greedy, epsilon, seed, splitter
        self._calls = tf.Variable(0, dtype=tf.int64, trainable=False)

    def _action(self, time_step: Any, policy_state: Any, seed: Any) -> policy_step.PolicyStep:
        best = self._greedy.action(time_step).action
        coin, die = tf.unstack(
            tf.random.stateless_uniform(
                [2, tf.size(best)], _stream(self._seed, self._calls.assign_add(1))
            )
        )
        allowed = tf.ones([1, int(self.action_spec.maximum) + 1])
        if self._split is not None:
            allowed = tf.cast(self._split(time_step.observation)[1], tf.float32)
        so_far = tf.cumsum(allowed, 1)
        anything = tf.reduce_sum(tf.cast(so_far <= die[:, None] * so_far[:, -1:], best.dtype), 1)
        return policy_step.PolicyStep(tf.where(coin < self._epsilon, anything, best))


def _stream(seed: tf.Tensor, counter: tf.Tensor) -> tf.Tensor:
    return tf.cast(seed, tf.int64) + tf.stack([0, counter])


class _Widening(sequential.Sequential):
    """Sees integers and booleans as int64: TF-Agents builds on a sample, and cannot draw int8."""

    def create_variables(self, input_tensor_spec: Any = None, **kwargs: Any) -> Any:
        def widened(spec: Any) -> Any:
            if spec.dtype.is_floating:
                return spec
            return tensor_spec.BoundedTensorSpec(spec.shape, tf.int64, 0, 1)

        if input_tensor_spec is not None:
            input_tensor_spec = tf.nest.map_structure(widened, input_tensor_spec)
        return super().create_variables(input_tensor_spec, **kwargs)

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        leaves = map(tf.convert_to_tensor, tf.nest.flatten(inputs))
        wide = [x if x.dtype.is_floating else tf.cast(x, tf.int64) for x in leaves]
        return super().__call__(tf.nest.pack_sequence_as(inputs, wide), *args, **kwargs)


def _q_network(observation_spec: Any, sizes: list[int], seed: tf.Tensor) -> sequential.Sequential:
    specs = tf.nest.flatten(observation_spec)

    def encode(leaf: tf.Tensor, spec: Any) -> tf.Tensor:
        if spec.dtype.is_integer and spec.shape.rank == (history.num_frames(spec) > 0):
            low, high = int(spec.minimum), int(spec.maximum)
            return flat_rows(tf.one_hot(tf.cast(leaf, tf.int64) - low, high - low + 1))
        flat = tf.reshape(tf.cast(leaf, tf.float32), [-1, spec.shape.num_elements()])
        return flat / 255 if spec.dtype == tf.uint8 else flat

    def features(observation: Any) -> tf.Tensor:
        return tf.concat(list(map(encode, tf.nest.flatten(observation), specs)), -1)

    for size in sizes:
        check_count("Each of hidden_sizes", size)
    num_inputs = features([tf.zeros([1, *spec.shape], spec.dtype) for spec in specs]).shape[1]
    weights = sum(a * b for a, b in zip([num_inputs, *sizes], sizes, strict=False))
    if weights > _MAX_WEIGHTS:
        raise ValueError(
            f"The network would have {weights:,} weights, and the limit is {_MAX_WEIGHTS:,}. "
            "Lower hidden_sizes."
        )
    layer_seeds = tf.random.stateless_uniform([len(sizes)], seed, 1, 2**31 - 1, tf.int32).numpy()
    layers = [
        tf.keras.layers.Dense(
            size,
            activation="relu" if depth < len(sizes) - 1 else None,
            kernel_initializer=tf.keras.initializers.LecunNormal(int(layer_seeds[depth])),
        )
        for depth, size in enumerate(sizes)
    ]
    return _Widening([tf.keras.layers.Lambda(features), *layers])
