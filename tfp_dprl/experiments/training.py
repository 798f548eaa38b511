"""An agent and an environment, advanced a chunk at a time."""

import contextlib
import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step as ts

from tfp_dprl import stored
from tfp_dprl.environments import loading, masks, names
from tfp_dprl.experiments import agent_table, collecting, config, deep_sea
from tfp_dprl.experiments.python_collector import PythonCollector

Row = dict[str, Any]


class Training(contextlib.AbstractContextManager["Training"]):
    """Everything about a run that changes as it learns. It touches no file.

    An episode is a row with its `steps`, `return` and `seconds`, and the `reach` of its rewards:
    the most that they could be worth in all, whatever their signs.

    Attributes:
      agent: Built from the description.
      variables: With `get_state()`, all that is needed to continue.
      totals: The names of bsuite's running totals; None outside bsuite.
      visits: On Deep Sea, how often each cell was seen.
      under_way: Each environment's episode so far.
      abandoned: The `steps` and `seconds` of episodes that a stop cut short, which get no row.
      ended: Episodes that `advance` has still to hand over.
      refused: The chunk that the agent last failed to take, and its totals. It is offered again.
      last_chunk: The one that the agent took last, if any.
      is_torn: Whether the agent failed in the middle of an update.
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
        self.agent = agent_table.build(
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
        policy = self.agent.collect_policy
        self._collector: collecting.Collector
        if in_graph:
            self._collector = collecting.GraphCollector(first, policy)
        else:
            holds_back = task.family == names.GYM  # bsuite's tasks are always restored.
            self._collector = PythonCollector(self._copies, policy, holds_back=holds_back)
        self.variables = tf.train.Checkpoint(
            agent=self.agent, environment=self._collector.trackable
        )
        self.totals = list(first.bsuite_info()) if hasattr(first, "bsuite_info") else None
        is_deep_sea = task.family in deep_sea.FAMILIES and frames == 1
        self.visits = np.zeros(specs[0].observation.shape, np.int64) if is_deep_sea else None
        self.under_way = [_new_episode() for _ in range(count)]
        self.abandoned: Row = {"steps": 0, "seconds": 0.0}
        self.ended: list[Row] = []
        self.refused: Any = None
        self.last_chunk: Any = None
        self.is_torn, self._bad_step, self._gamma = False, 0, settings["gamma"]
        self._period = getattr(getattr(self.agent, "settings", None), "refit_period", None)

    def __exit__(self, *exception: Any) -> None:
        for copy in self._copies:
            getattr(copy, "close", lambda: None)()

    @property
    def episode(self) -> Row:
        """The `steps` and `seconds` of all that is not handed over, and the first `return`."""
        rows = [*self.under_way, *self.ended, self.abandoned]
        sums = {key: sum(row[key] for row in rows) for key in ("steps", "seconds")}
        return rows[0] | sums | {"steps": sums["steps"] + self._collector.held}

    @property
    def steps_into_failure(self) -> int:
        """After `advance` has failed: the steps up to the one at fault that `episode` lacks."""
        return self._bad_step or self._collector.failed_steps

    def migrate(self, prefix: str) -> None:
        """Fills `variables` from a checkpoint that an earlier release wrote."""
        stored.migrate(self.agent, prefix, settings=self._chosen)
        rest = tf.train.Checkpoint(environment=self._collector.trackable)
        rest.read(prefix).expect_partial().assert_existing_objects_matched()
        self.is_migrated = True

    def start(self) -> None:
        """Resets the environments now, and not at the first `advance`."""
        self._collector.start()

    def advance(self, limit: int | None = None) -> Row | None:
        """Collects up to `limit` steps and trains on them. Returns the row of an ended episode.

        While `ended` has any, it only hands over the next. An agent with a `refit_period` gets its
        experience whenever a lone episode's length reaches a multiple of it.
        """
        if not self.ended:
            start, count = time.perf_counter(), len(self.under_way)
            if self._period:
                into_period = self.under_way[0]["steps"] % self._period if count == 1 else 0
                ahead = max(self._collector.lag - self._collector.held, 0)
                until_refit = count * self._period - into_period + ahead
                limit = until_refit if limit is None else min(limit, until_refit)
            self._learn(self.refused or self._collector.collect(limit), start)
        return self.ended.pop(0) if self.ended else None

    def pause(self, *, flush: bool = False) -> None:
        """Readies the run for a stop. That may add to `ended`.

        If an environment has failed, or cannot be restored, open episodes end as truncated and the
        agent gets every step. Otherwise it gets the newest only with `flush`.
        """
        if not self.refused:
            self._learn(self._collector.pause(flush=flush), time.perf_counter())

    def _learn(self, collected: collecting.Collected | None, start: float) -> None:
        if collected:
            self._train(*collected)
            self._count(*collected, time.perf_counter() - start)

    def _train(self, chunk: Any, totals: Any) -> None:
        self.refused, taken = None, int(self.agent.train_step_counter)
        try:
            self.agent.train(chunk)
        except Exception:
            self._bad_step = int(np.sum(chunk.step_type.numpy() != ts.StepType.LAST))
            self.is_torn = int(self.agent.train_step_counter) != taken
            self.refused = None if self.is_torn else (chunk, totals)
            raise
        self.last_chunk = chunk

    def _count(self, chunk: Any, totals: Any, seconds: float) -> None:
        if self.visits is not None:  # A boundary frame's picture is blank.
            self.visits += chunk.observation.numpy().sum((0, 1)).astype(np.int64)
        acted, left = chunk.step_type.numpy() != ts.StepType.LAST, iter(totals)
        rewards, discounts = chunk.reward.numpy().tolist(), chunk.discount.numpy().tolist()
        ends, each = chunk.next_step_type.numpy() == ts.StepType.LAST, seconds / max(acted.sum(), 1)
        starts = chunk.step_type.numpy() == ts.StepType.FIRST
        for now, copy in np.argwhere(acted.T).tolist():
            row, reward = self.under_way[copy], rewards[copy][now]
            if starts[copy, now] and row["steps"]:
                self.abandoned = {key: total + row[key] for key, total in self.abandoned.items()}
                row = self.under_way[copy] = _new_episode()
            row["steps"] += 1
            row["return"] += reward
            row["reach"] += abs(reward)
            row["seconds"] += float(each)
            if ends[copy, now] and (after := next(left)) is not None:
                reach = self.reach(row, discounts[copy][now])
                self.ended.append(row | {"reach": reach, "totals": after})
                self.under_way[copy] = _new_episode()

    def reach(self, row: Row, discount: float = 1.0) -> float:
        """Of an episode under way, or one that ended with this discount, repeated for ever."""
        counted = 1 - discount * math.pow(self._gamma, row["steps"])
        return row["reach"] / (counted or 1)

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
        self.under_way = [_new_episode() | state["episode"], *state.get("other_episodes", [])]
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


def _new_episode() -> dict[str, Any]:
    return {"steps": 0, "return": 0.0, "seconds": 0.0, "reach": 0.0}
