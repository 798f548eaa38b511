"""One of the library's agents as a player, built and trained as `tfp-dprl run` does it."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step as ts
from tf_agents.trajectories import trajectory

from tfp_dprl import environments
from tfp_dprl.experiments import agent_table

_FIRST, _MID, _LAST = (int(x) for x in (ts.StepType.FIRST, ts.StepType.MID, ts.StepType.LAST))
_MOST_FRAMES = 1024


def build(
    name: str, settings: Mapping[str, Any], environment: gymnasium.Env, seed: int, **more: Any
) -> Any:
    """`settings` are those of `agent_table.resolve`, and `more` goes to the constructor."""
    adapted = environments.from_gym(environment, seed=seed)
    specs = tensor_spec.from_spec((adapted.time_step_spec(), adapted.action_spec()))
    return agent_table.build(
        name, settings, specs, seed=seed, summaries=False, num_environments=1, **more
    )


class AgentPlayer:
    """Hands over the new frames at an episode's end, and at each multiple of `refit_period`."""

    def __init__(self, agent: Any, batch_size: int) -> None:
        self.agent, self._batch_size = agent, batch_size
        self._spec = agent.policy.time_step_spec.observation
        self._dtypes = [leaf.dtype.as_numpy_dtype for leaf in tf.nest.flatten(self._spec)]
        self._period = getattr(getattr(agent, "settings", None), "refit_period", None)
        self._explore = _compile(agent.collect_policy, 1, ())
        self._kinds = [tf.constant([kind]) for kind in (_FIRST, _MID, _LAST)]
        self._state = agent.policy.get_initial_state(batch_size)
        self._exploit = _compile(agent.policy, batch_size, self._state)
        self._frames: list[tuple[Any, ...]] = []

    def begin(self, observation: Any) -> None:
        self._kind, self._seen, self._length = _FIRST, self._leaves(observation), 0

    def act(self) -> Any:
        leaves = [tf.constant(leaf[None]) for leaf in self._seen]
        self._action = self._explore((), self._kinds[self._kind], *leaves)[0].numpy()[0]
        return self._action

    def observe(self, observation: Any, reward: float, terminated: bool, truncated: bool) -> None:
        self._record(_LAST if terminated or truncated else _MID, reward, float(not terminated))
        self._seen, self._length = self._leaves(observation), self._length + 1
        if self._kind == _LAST:  # The boundary frame, which carries the last observation.
            self.act()
            self._record(_FIRST, 0.0, 1.0)
        is_due = self._period and self._length % self._period == 0
        if is_due or self._kind == _FIRST or len(self._frames) >= _MOST_FRAMES:
            self._train()

    def greedy(self, observations: Sequence[Any], is_first: bool = True) -> np.ndarray:
        leaves = map(np.array, zip(*map(self._leaves, observations), strict=True))
        # XLA would compile anew for each size of batch.
        full = [tf.constant(np.resize(x, (self._batch_size, *x.shape[1:]))) for x in leaves]
        kinds = tf.constant(np.full(self._batch_size, _FIRST if is_first else _MID, np.int32))
        actions, self._state = self._exploit(self._state, kinds, *full)
        return actions.numpy()[: len(observations)]

    def _leaves(self, observation: Any) -> list[np.ndarray]:
        leaves = tf.nest.flatten(observation) if len(self._dtypes) > 1 else [observation]
        return [np.array(leaf, dtype) for leaf, dtype in zip(leaves, self._dtypes, strict=True)]

    def _record(self, following: int, reward: float, discount: float) -> None:
        self._frames.append((self._kind, self._action, following, reward, discount, *self._seen))
        self._kind = following

    def _train(self) -> None:
        dtypes = [np.int32, self._action.dtype, np.int32, np.float32, np.float32, *self._dtypes]
        kind, action, following, reward, discount, *leaves = (
            tf.constant(np.array([column], dtype))
            for column, dtype in zip(zip(*self._frames, strict=True), dtypes, strict=True)
        )
        seen, self._frames = tf.nest.pack_sequence_as(self._spec, leaves), []
        self.agent.train(trajectory.Trajectory(kind, seen, action, (), following, reward, discount))


def _compile(policy: Any, count: int, state: Any) -> Any:
    """One XLA call from a state, step types and the observations' leaves to actions and a state."""
    spec = policy.time_step_spec.observation

    def act(state: Any, step_type: tf.Tensor, *leaves: tf.Tensor) -> Any:
        observation = tf.nest.pack_sequence_as(spec, leaves)
        step = ts.TimeStep(step_type, tf.zeros(count), tf.ones(count), observation)
        return policy.action(step, state)[:2]

    zeros = [tf.zeros([count, *leaf.shape], leaf.dtype) for leaf in tf.nest.flatten(spec)]
    arguments = state, tf.fill([count], _LAST), *zeros
    act(*arguments)  # A policy may size its variables at its first call, which XLA cannot do.
    return tf.function(act, jit_compile=True, autograph=False).get_concrete_function(*arguments)
