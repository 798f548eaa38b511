"""The agent and the environment that a run describes, and their state."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec

from tfp_dprl import stored
from tfp_dprl.environments import loading, masks, names
from tfp_dprl.experiments import agent_table, deep_sea
from tfp_dprl.experiments.loops import collecting
from tfp_dprl.experiments.loops.python_collector import PythonCollector
from tfp_dprl.experiments.loops.trainer import Trainer, new_episode
from tfp_dprl.experiments.run_folders import config


class Training(Trainer, contextlib.AbstractContextManager["Training"]):
    """Everything about a run that changes as it learns. It touches no file.

    Attributes:
      variables: With `get_state()`, all that is needed to continue.
      totals: The names of bsuite's running totals; None outside bsuite.
      visits: On Deep Sea, how often each cell was seen.
      is_migrated: Whether `migrate` has filled `variables`.
    """

    def __init__(self, description: Mapping[str, Any], *, summaries: bool) -> None:
        task, seed = config.task_of(description), description["seed"]
        frames, mask, count = (description[key] for key in ("frame_stack", "mask", "num_envs"))
        in_graph = task.family in loading.PORTS and not description["reference_env"]
        in_graph &= (frames, mask, count) == (1, None, 1)
        self._copies: list[Any] = (
            [loading.PORTS[task.family](**task.arguments, batch_size=1)]
            if in_graph
            else [loading.build(task, seed, copy, frames, mask) for copy in range(count)]
        )
        first = self._copies[0]
        specs = tensor_spec.from_spec((first.time_step_spec(), first.action_spec()))
        settings = description["settings"]
        self._chosen, self.is_migrated = description.get("dropped", {}) | description["set"], False
        agent = agent_table.build(
            description["agent"],
            settings,
            specs,
            seed=seed,
            summaries=summaries,
            num_environments=count,
            observation_and_action_constraint_splitter=(
                mask and masks.splitter(mask, specs[0].observation)
            ),
        )
        policy = agent.collect_policy
        collector: collecting.Collector
        if in_graph:
            collector = collecting.GraphCollector(first, policy)
        else:
            holds_back = task.family == names.GYM  # bsuite's tasks are always restored.
            collector = PythonCollector(self._copies, policy, holds_back=holds_back)
        super().__init__(agent, collector, count, settings["gamma"])
        self.variables = tf.train.Checkpoint(
            agent=self.agent, environment=self._collector.trackable
        )
        self.totals = list(first.bsuite_info()) if hasattr(first, "bsuite_info") else None
        is_deep_sea = task.family in deep_sea.FAMILIES and frames == 1
        self.visits = np.zeros(specs[0].observation.shape, np.int64) if is_deep_sea else None

    def __exit__(self, *exception: Any) -> None:
        for copy in self._copies:
            getattr(copy, "close", lambda: None)()

    def migrate(self, prefix: str) -> None:
        """Fills `variables` from a checkpoint that an earlier release wrote."""
        stored.migrate(self.agent, prefix, settings=self._chosen)
        rest = tf.train.Checkpoint(environment=self._collector.trackable)
        rest.read(prefix).expect_partial().assert_existing_objects_matched()
        self.is_migrated = True

    def _count(self, chunk: Any, totals: Any, seconds: float) -> None:
        if self.visits is not None:  # A boundary frame's picture is blank.
            self.visits += chunk.observation.numpy().sum((0, 1)).astype(np.int64)
        super()._count(chunk, totals, seconds)

    def get_state(self) -> dict[str, Any]:
        return {
            "environment": self._collector.get_state(),
            "episode": self.under_way[0],
            "other_episodes": self.under_way[1:],
            "abandoned": self.abandoned,
            "ended": self.ended,
            "visits": None if self.visits is None else self.visits.tolist(),
            "refused": self.refused and [_as_text(self.refused[0]), self.refused[1]],
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._collector.set_state(state["environment"])
        self.under_way = [new_episode() | state["episode"], *state.get("other_episodes", [])]
        self.abandoned = state.get("abandoned", self.abandoned)
        self.ended = state.get("ended", [])
        self.visits = None if state["visits"] is None else np.array(state["visits"], np.int64)
        if refused := state.get("refused"):
            self.refused = _from_text(refused[0], self.agent.collect_data_spec), refused[1]


def _as_text(chunk: Any) -> list[str]:
    leaves = map(tf.io.serialize_tensor, tf.nest.flatten(chunk))
    return [tf.io.encode_base64(leaf).numpy().decode() for leaf in leaves]


def _from_text(texts: list[str], spec: Any) -> Any:
    pairs = zip(texts, tf.nest.flatten(spec), strict=True)
    leaves = [tf.io.parse_tensor(tf.io.decode_base64(text), leaf.dtype) for text, leaf in pairs]
    return tf.nest.pack_sequence_as(spec, leaves)
