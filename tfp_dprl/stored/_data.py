"""The transitions and the episodes under way that releases 0.1.0 and 0.2.0 saved."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl.networks.mlp import OneHot
from tfp_dprl.replay import images
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.frames import LAST, Frames
from tfp_dprl.stored._checkpoints import Saved

_BLOCK_ENTRIES = 2**23


class OldRows:
    """A saved store. Both releases merged equal transitions into a row with a count.

    Args:
      spec: Of its observations.
      action_dtype: Of an action as it is stored.

    Attributes:
      size: How many transitions `batches` gives.
    """

    def __init__(self, store: Saved, spec: Any, action_dtype: tf.DType) -> None:
        self._spec, self._action_dtype = spec, action_dtype
        if "_num_written" in store:
            oldest = int(store["_num_written"])
            rows = min(oldest, store["_allocated"])
            kept, names = store, ("_one_hot", "_positions", "_leaves")
        else:
            rows, oldest = store["_num_rows"], store["_oldest"]
            kept, names = store.at("observations"), ("is_one_hot", "positions", "leaves")
        self._by_age = np.roll(np.arange(rows), -oldest)
        self._counts = store["_count"][self._by_age]
        if kept[names[0]]:
            sides: list[Any] = [OneHot(column.value()) for column in kept.each(names[1])]
        else:
            sides = [[leaf.value() for leaf in kept.each(f"{names[2]}/{i}")] for i in range(2)]
        action, reward, discount = (store[name] for name in ("_action", "_reward", "_discount"))
        self._rows = tr.Transition(sides[0], action, reward, discount, sides[1])
        pools = kept.at("pools").children if "pools" in kept else ()
        self._planes = {int(leaf): _planes(kept.at(f"pools/{leaf}")) for leaf in pools}
        self.size = int(self._counts.sum())

    def batches(self) -> Iterator[tr.Transition]:
        """Every transition as often as it was seen, the oldest first."""
        entries = sum(leaf.shape.num_elements() for leaf in tf.nest.flatten(self._spec))
        block = max(_BLOCK_ENTRIES // entries, 1)
        order = self._by_age[_spread_out(self._counts)]
        for start in range(0, len(order), block):
            ids = order[start : start + block]
            yield self._written_out(tf.nest.map_structure(lambda x, i=ids: x[i], self._rows))

    def _written_out(self, rows: tr.Transition) -> tr.Transition:
        def observations(side: Any) -> Any:
            if isinstance(side, OneHot):
                return tr.dense(side, self._spec)
            for leaf, planes in self._planes.items():
                image = images.find(self._spec)[leaf]
                assert image is not None
                side[leaf] = image.from_planes(planes[side[leaf].ravel()])
            return tf.nest.pack_sequence_as(self._spec, side)

        here, ahead = map(observations, (rows.observation, rows.next_observation))
        return self._typed(rows._replace(observation=here, next_observation=ahead))

    def _typed(self, batch: tr.Transition) -> tr.Transition:
        here, ahead = (
            as_specified(x, self._spec) for x in (batch.observation, batch.next_observation)
        )
        action = tf.cast(batch.action, self._action_dtype)
        return tr.Transition(
            here, action, tf.constant(batch.reward), tf.constant(batch.discount), ahead
        )


class OldData(OldRows):
    """A saved agent's rows, which may span several steps, and the steps that were in none yet.

    Attributes:
      held: The last frame of each environment, `[environments, 1, ...]`.
      seen: How many transitions there have been, with those that a sliding window has forgotten.
    """

    def __init__(
        self, agent: Saved, spec: Any, action_spec: tf.TensorSpec, n_step_update: int
    ) -> None:
        is_first, store = "_store" in agent, store_of(agent)
        stream = agent.at("_stream" if is_first else "data/stream")
        step_type, *leaves, action, following, reward, discount = (
            column.value() for column in stream.each("_tail")
        )
        _check_specs([*leaves, action], [*tf.nest.flatten(spec), action_spec])
        super().__init__(store, spec, action_spec.dtype)
        observation = tf.nest.pack_sequence_as(spec, leaves)
        tail = Frames(step_type, observation, action, following, reward, discount)
        self.held = tf.nest.map_structure(lambda x: x[:, -1:], tail)
        self._waiting = _waiting(tail, _joins(stream, tail, is_first and n_step_update == 1))
        seen = store["_num_written"] + store["_num_merged"] if is_first else agent["data/seen"]
        self.size += len(self._waiting.reward)
        self.seen = int(seen) + len(self._waiting.reward)

    def batches(self) -> Iterator[tr.Transition]:
        yield from super().batches()
        if len(self._waiting.reward):
            yield self._typed(self._waiting)


def store_of(agent: Saved) -> Saved:
    return agent.at("_store" if "_store" in agent else "data/store")


def as_specified(values: Any, spec: Any) -> Any:
    """As tensors of the spec's dtypes."""
    pairs = zip(tf.nest.flatten(values), tf.nest.flatten(spec), strict=True)
    return tf.nest.pack_sequence_as(spec, [tf.cast(x, leaf.dtype) for x, leaf in pairs])


def _check_specs(columns: list[np.ndarray], specs: list[tf.TensorSpec]) -> None:
    def kind(shape: Any, dtype: Any) -> str:  # 0.2.0 kept int32 as int64.
        return f"{np.dtype(dtype).name.replace('int64', 'int32')}{list(shape)}"

    saved = [kind(column.shape[2:], column.dtype) for column in columns]
    own = [kind(spec.shape, spec.dtype.as_numpy_dtype) for spec in specs]
    if saved != own:
        raise ValueError(
            f"The checkpoint's observations and actions are {', '.join(saved)}, and the agent's "
            f"{', '.join(own)}. Build the agent with the specs that it had."
        )


def _spread_out(counts: np.ndarray) -> np.ndarray:
    """Each row so many times. When it came again is not known, so that is evenly from then on."""
    rows = np.repeat(np.arange(len(counts)), counts)
    turn = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    return rows[np.argsort(rows + (len(counts) - rows) * turn / counts[rows], kind="stable")]


def _planes(pool: Saved) -> np.ndarray:
    """`[slots, pixels]`."""
    return np.concatenate([page.value() for page in pool.each("pages")])


def _joins(stream: Saved, tail: Frames, only_from_fractions: bool) -> np.ndarray:
    """`[environments, start, time]`: whether a row that starts at one frame takes in another."""
    count, steps = tail.reward.shape
    joins = np.ones([count, steps, steps], bool)
    if "verdicts" in stream and count:
        start, time = np.triu_indices(steps, 1)
        joins[:, start, time] = stream["verdicts"][:, time, time - start - 1]
    elif only_from_fractions:
        leaves = tf.nest.flatten(tail.observation)
        joins &= np.any([(x % 1 != 0).any(tuple(range(2, x.ndim))) for x in leaves], 0)[..., None]
    return joins


def _waiting(tail: Frames, joins: np.ndarray) -> tr.Transition:
    """The steps before the last frame whose rows were still waiting for more, one step each."""
    frames = Frames(*tf.nest.map_structure(tf.constant, tuple(tail)))
    goes_on = frames.acted.numpy() & (tail.step_type != LAST) & (tail.discount != 0)
    is_open = np.concatenate([frames.leads_on, goes_on[:, -1:]], 1)
    is_open = np.logical_and.accumulate(is_open[:, ::-1], 1)[:, ::-1]
    time, environment = np.nonzero((is_open & joins.all(2))[:, :-1].T)
    own = tf.nest.map_structure(lambda x: x[environment, time], tail)
    return tr.Transition(
        own.observation,
        own.action,
        own.reward,
        own.discount,
        tf.nest.map_structure(lambda x: x[environment, time + 1], tail.observation),
    )
