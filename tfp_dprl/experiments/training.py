"""An agent and an environment, advanced a chunk at a time."""

import contextlib
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step as ts

from tfp_dprl import environments
from tfp_dprl.environments import loading
from tfp_dprl.experiments import agent_table, collecting, deep_sea


class Training(contextlib.AbstractContextManager["Training"]):
    """Everything about a run that changes as it learns. It touches no file.

    Attributes:
      agent: Built from the description.
      variables: With `get_state()`, all that is needed to continue exactly.
      totals: The names of bsuite's running totals; None outside bsuite.
      visits: On Deep Sea, how often each cell was seen.
      episode: The `steps`, `return` and `seconds` so far of the episode under way.
      refused: The chunk that the agent last failed to take, and its totals. It is offered again.
    """

    def __init__(self, description: Mapping[str, Any], *, summaries: bool) -> None:
        name, seed = description["environment"], description["seed"]
        family, frames = description["environment_family"], description["frame_stack"]
        in_graph = family in loading.PORTS and not description["reference_env"] and frames == 1
        load: Any = environments.load if in_graph else environments.load_py
        environment = load(name, seed=seed, frame_stack=frames)
        self._close = getattr(environment, "close", lambda: None)
        specs = tensor_spec.from_spec((environment.time_step_spec(), environment.action_spec()))
        # Only "set" has the retired settings, on which an old checkpoint's values may depend.
        settings = description["set"] | description["settings"]
        self.agent = agent_table.build(
            description["agent"], settings, specs, seed=seed, summaries=summaries
        )
        kind: Any = collecting.GraphCollector if in_graph else collecting.PythonCollector
        self._collector: collecting.Collector = kind(environment, self.agent.collect_policy)
        self.variables = tf.train.Checkpoint(
            agent=self.agent, environment=self._collector.trackable
        )
        self.totals = (
            list(environment.bsuite_info()) if hasattr(environment, "bsuite_info") else None
        )
        is_deep_sea = family in deep_sea.FAMILIES and frames == 1
        self.visits = np.zeros(specs[0].observation.shape, np.int64) if is_deep_sea else None
        self.episode = _new_episode()
        self.refused: Any = None
        self._period = getattr(getattr(self.agent, "settings", None), "refit_period", None)

    def __exit__(self, *exception: Any) -> None:
        self._close()

    def advance(self, limit: int | None = None) -> dict[str, Any] | None:
        """Collects at most `limit` steps and trains on them. Returns the row of an ended episode.

        An agent with a `refit_period` gets its experience whenever the episode's length reaches
        a multiple of it.
        """
        start = time.perf_counter()
        if self._period:
            until_refit = self._period - self.episode["steps"] % self._period
            limit = until_refit if limit is None else min(limit, until_refit)
        chunk, totals = self.refused or self._collector.collect(limit)
        self._train(chunk, totals)
        acted = chunk.step_type.numpy()[0] != ts.StepType.LAST
        if self.visits is not None:
            # The boundary frame's picture is blank.
            self.visits += chunk.observation.numpy()[0].sum(0).astype(np.int64)
        episode = self.episode
        episode["steps"] += int(acted.sum())
        episode["return"] += float(chunk.reward.numpy().sum(dtype=np.float64))
        episode["seconds"] += time.perf_counter() - start
        if acted[-1]:
            return None
        self.episode = _new_episode()
        return episode | {"totals": totals}

    def _train(self, chunk: Any, totals: dict[str, float]) -> None:
        self.refused, taken = None, int(self.agent.train_step_counter)
        try:
            self.agent.train(chunk)
        except tf.errors.OpError:
            if int(self.agent.train_step_counter) == taken:
                self.refused = chunk, totals
            raise

    def get_state(self) -> dict[str, Any]:
        return {
            "environment": self._collector.get_state(),
            "episode": self.episode,
            "visits": None if self.visits is None else self.visits.tolist(),
            "refused": self.refused and [_as_text(self.refused[0]), self.refused[1]],
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._collector.set_state(state["environment"])
        self.episode = state["episode"]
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


def _new_episode() -> dict[str, Any]:
    return {"steps": 0, "return": 0.0, "seconds": 0.0}
