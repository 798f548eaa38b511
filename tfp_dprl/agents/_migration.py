"""Restores checkpoints of 0.1.0 into today's agents and their policies.

Everything that leans on how TensorFlow restores an object graph is in this file.
"""

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.checkpoint.checkpoint import list_objects

from tfp_dprl.agents._old_values import OldMlps, OldParticles
from tfp_dprl.agents._retired import users_level
from tfp_dprl.networks import Mlp, Template
from tfp_dprl.networks.mlp import OneHot
from tfp_dprl.rl import inputs
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl.frames import _PADDING, FIRST, LAST, Frames, FrameStream, NearbyFrameStream
from tfp_dprl.rl.local_prior import ValuesWithLocalPrior
from tfp_dprl.rl.value_mlp import ValueMlp
from tfp_dprl.rl.values import Member

# Defaults of 0.1.0 that decided its values, and that its checkpoints do not hold.
_GAIN, _GAP, _GAP_IN_MAZES = 3.0, 0.7, 0.9

_REFIT_TRANSITIONS = 2000  # The next update trains as if so many were new: seconds, at most.
_BELIEVED = 3.0  # Sightings after which `ReturnScale` believes a size.


def watch(agent: Any) -> None:
    """Makes `agent` and its policies migrate a checkpoint of 0.1.0 that is restored into them."""
    _on_unknown_child(agent, "_new_rows", functools.partial(_restore_agent, agent))
    for policy in (agent.policy, agent.collect_policy):
        _on_unknown_child(policy, "_q", functools.partial(_restore_policy, policy, agent.settings))


class _Saved:
    """An object in a checkpoint that is being restored. Paths are such as "_q/unit"."""

    def __init__(self, restoration: Any, reader: Any, node_id: int) -> None:
        self._restoration, self._reader, self._id = restoration, reader, node_id
        self._node = restoration.object_graph_proto.nodes[node_id]
        self.children = {child.local_name: child.node_id for child in self._node.children}

    def __contains__(self, name: str) -> bool:
        return name in self.children

    def at(self, path: str) -> "_Saved":
        name, _, rest = path.partition("/")
        child = _Saved(self._restoration, self._reader, self.children[name])
        return child.at(rest) if rest else child

    def __getitem__(self, path: str) -> Any:
        return self.at(path)._tensors()[0]

    def each(self, path: str) -> list["_Saved"]:
        """The items of a list."""
        return [self.at(f"{path}/{i}") for i in range(len(self.at(path).children))]

    def arrays(self, path: str) -> list[np.ndarray]:
        """The values of a list of variables."""
        return [item._tensors()[0] for item in self.each(path)]

    def copy_to(self, target: Any) -> None:
        """Fills an object whose layout has not changed."""
        if isinstance(target, tf.Variable):
            target.assign(tf.cast(self._tensors()[0], target.dtype))
        elif isinstance(target, tf.lookup.experimental.MutableHashTable):
            target.remove(target.export()[0])
            target.insert(*self._tensors())
        else:
            for name, child in tf.train.TrackableView.children(target).items():
                if name in self:
                    self.at(name).copy_to(child)

    def mark_restored(self, owner: Any) -> None:
        """Tells TensorFlow that this object and `owner` match, down to their last variables."""
        restoration, waiting, met = self._restoration, [self._id], set()
        bound = restoration.object_by_proto_id
        while waiting:
            met.add(node_id := waiting.pop())
            bound.setdefault(node_id, owner)
            restoration.matched_proto_ids.add(node_id)
            restoration.slot_restorations.pop(node_id, None)
            node = restoration.object_graph_proto.nodes[node_id]
            # These two may be the user's own objects, which TensorFlow can restore as they are.
            theirs = ("_train_step_counter", "_base_measure")
            below = {child.node_id for child in node.children if child.local_name not in theirs}
            waiting += (below | {slot.slot_variable_node_id for slot in node.slot_variables}) - met
        for part in list_objects(owner):
            bound[-id(part)] = part  # Under a number that no saved object has.

    def _tensors(self) -> list[Any]:
        """A variable's value, or a hash table's keys and values."""
        prefix = self._node.attributes[0].checkpoint_key.rpartition("/")[0] + "/"
        keys = sorted(key for key in self._restoration.shape_map if key.startswith(prefix))
        return [self._reader.get_tensor(key) for key in keys]


def _on_unknown_child(owner: Any, name: str, restore: Callable[[_Saved], None]) -> None:
    """Calls `restore` when a checkpoint gives `owner` a child `name`, and at least one after it.

    TensorFlow has no hook for this. It looks up each saved child in turn, and sets aside those
    that it does not find, so the next look-up can see them.
    """
    look_up = owner._lookup_dependency

    def migrate_and_look_up(*args: Any, **kwargs: Any) -> Any:
        if positions := owner._deferred_dependencies.pop(name, None):
            restoration = positions[-1].checkpoint
            _require(tf.executing_eagerly(), "it needs eager execution", "Restore it eagerly")
            node_id = next(i for i, x in restoration.object_by_proto_id.items() if x is owner)
            reader = tf.train.load_checkpoint(restoration.save_path_string)
            saved = _Saved(restoration, reader, node_id)
            try:
                restore(saved)
            except ValueError:
                restoration.expect_partial = True  # Or a log of every variable buries the reason.
                raise
            saved.mark_restored(owner)
        return look_up(*args, **kwargs)

    vars(owner)["_lookup_dependency"] = migrate_and_look_up


def _require(condition: Any, problem: str, mend: str) -> None:
    if not condition:
        raise ValueError(f"Cannot restore this checkpoint of tfp-dprl 0.1.0: {problem}. {mend}.")


def _require_network(fits: Any, saved: Any) -> None:
    _require(
        fits,
        f"its network, of shapes {saved}, does not fit the agent's",
        "Give the hidden_sizes or q_network, the priors and the specs that it had",
    )


def _gain_and_gap(settings: Any, q: _Saved) -> tuple[float, float]:
    """What multiplied the built-in network's inputs, and the share by which targets fell."""
    # No program for 0.1.0 sets refit_period, so it tells the paper's preset from the defaults.
    period = getattr(settings, "refit_period", None)
    is_plain = period == getattr(settings.paper(), "refit_period", None)
    gain, gap = (1.0, 0.0) if is_plain else (_GAIN, _GAP)
    gain = settings.real_valued_gain or gain
    gap = gap if settings.real_valued_gap is None else settings.real_valued_gap
    gain, gap = (gain, gap) if q["is_real_valued"] else (1.0, 0.0)
    return gain, _GAP_IN_MAZES if q["is_maze"] else gap


def _old_networks(policy: Any, settings: Any, old: _Saved) -> Any:
    """What gives the saved members' values. Refused if the agent is built otherwise."""
    (count, length), q, network = old["_members"].shape, old.at("_q"), policy.model.network
    _require(
        count == settings.num_members,
        f"it has {count} members, and the agent {settings.num_members}",
        f"Build the agent with num_members={count}",
    )
    _require(
        len(q["features/_reach"]) == inputs.vector_size(policy.model.actions.input_spec),
        "its observations have another size",
        "Build the agent with the specs that it had",
    )
    kind = OldParticles if hasattr(settings, "prior_linear_std") else OldMlps
    if kind is OldMlps and policy.model.torso is None:
        saved = old.arrays("_descent/_parameters") if "_descent" in old else []
        return _Networks(policy, settings, old, [x.shape[1:] for x in saved] or None)
    own = [shape[1] for shape in network.shapes[:-2] if len(shape) == 2]
    candidates = [
        kind(policy, settings, old, sizes, *_gain_and_gap(settings, q))
        for sizes in (own, kind.HIDDEN_SIZES)
    ]
    fitting = [candidate for candidate in candidates if candidate.length == length]
    _require_network(fitting, length)
    return fitting[0]


class _Networks:
    """Rewrites old parameters as new ones that give the same values under the present scales.

    Args:
      policy: Has the model and the members.
      settings: The agent's.
      old: The saved agent or policy.
      shapes: Of the saved network's tensors, if the checkpoint tells.

    Raises:
      ValueError: They do not fit.
    """

    def __init__(self, policy: Any, settings: Any, old: _Saved, shapes: Any = None) -> None:
        self._model, self._q = model, q = policy.model, old.at("_q")
        self._is_built_in = not isinstance(model.network, Template)
        self._halves = 2 if getattr(settings, "prior_scale", 0) else 1
        length = old["_members"].shape[1]
        candidates = self._likely_shapes() if shapes is None else [shapes]
        fitting = [
            candidate
            for candidate in candidates
            if self._halves * sum(map(math.prod, candidate)) == length and self._holds(candidate)
        ]
        _require_network(fitting, shapes or length)
        self._shapes = fitting[0]
        self._gain, self._gap = _gain_and_gap(settings, q)

    def members(self, flat: np.ndarray) -> tf.Tensor:
        """From the old `[members, parameters]`."""
        count, ends = len(flat), np.cumsum([math.prod(shape) for shape in self._shapes])

        def converted(half: np.ndarray) -> np.ndarray:
            parts = zip(np.split(half, ends[:-1], 1), self._shapes, strict=True)
            tensors = self.tensors([part.reshape(count, *shape) for part, shape in parts])
            return np.concatenate([tensor.reshape(count, -1) for tensor in tensors], 1)

        trained, *fixed = map(converted, np.split(flat, self._halves, 1))
        drawn = fixed[0] if fixed else tf.zeros([count, self._model.num_drawn])
        offset, unit, gap = (tf.fill([count, 1], float(x)) for x in (0, self._q["unit"], self._gap))
        return Member(offset, unit, gap, trained, drawn).flat()

    def tensors(self, old: list[np.ndarray]) -> list[np.ndarray]:
        """From the old network's tensors, each `[members, *shape]`."""
        if not self._is_built_in:
            return old
        network, scale = self._model.network, self._model.input_scale
        weights, bias, *later = (tensor.astype(np.float64) for tensor in old)
        weights = weights * self._gain / self._q["features/_reach"][:, None]
        shift = scale.centre.numpy().astype(np.float64) - self._q["features/_offset"]
        old = [weights * scale.scale.numpy()[:, None], bias + shift @ weights, *later]
        fresh = network.unflatten(network.initial_parameters(1, seed=0))
        new = [np.repeat(tensor.numpy(), len(bias), 0) for tensor in fresh]
        if isinstance(network, ValueMlp):
            new[0][:] = 0  # The switch: no normalised layer computes what a plain one does.
            old[-2:] = [np.concatenate([x, x.mean(-1, keepdims=True)], -1) for x in old[-2:]]
        # Added units keep their random weights in, so they can learn, and get zeros out.
        for target, source in zip(new[-len(old) :], old, strict=True):
            target[..., : source.shape[-1]] = 0
            target[tuple(map(slice, source.shape))] = source
        return new

    def _plain_shapes(self) -> list[tuple[int, ...]]:
        """Of the agent's network, without what `ValueMlp` adds."""
        network = self._model.network
        if not isinstance(network, ValueMlp):
            return list(network.shapes)
        hidden = [shape[0] for shape in network.shapes[2:-1:2]]
        return list(Mlp(self._model.input_scale.size, hidden, network.num_outputs).shapes)

    def _likely_shapes(self) -> list[Any]:
        default = Mlp(self._model.input_scale.size, OldMlps.HIDDEN_SIZES, self._model.actions.count)
        return [self._plain_shapes(), list(default.shapes)]

    def _holds(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        own = self._plain_shapes()
        if not self._is_built_in or list(map(len, shapes)) != list(map(len, own)):
            return list(shapes) == own
        is_narrower = all(np.less_equal(a, b).all() for a, b in zip(shapes, own, strict=True))
        return is_narrower and shapes[0][0] == own[0][0] and shapes[-1] == own[-1]


def _restore_policy(policy: Any, settings: Any, old: _Saved) -> None:
    networks = _old_networks(policy, settings, old)
    _restore_members(policy, networks, old)
    if "_held" in old:
        _restore_episodes(policy, networks, old)


def _restore_agent(agent: Any, old: _Saved) -> None:
    _check_kind_and_store(agent, old)
    networks = _old_networks(agent.policy, agent.settings, old)
    tail = Frames(*_old_tail(agent, old))

    _restore_store(agent, old.at("_store"))
    unfinished = _restore_stream(agent, tail)
    sample = _restore_pending(agent, np.concatenate([old["_new_rows/variable"], unfinished]))
    _restore_input_scale(agent, old, sample)
    _restore_return_scale(agent, old, steps=tail.reward.shape[-1])
    stored = agent.store.read(tf.constant(sample)).observation if len(sample) else None
    _restore_members(agent.policy, networks, old, stored)
    _restore_episodes(agent.collect_policy, networks, old.at("_collect_policy"))
    if isinstance(networks, _Networks):
        _restore_descent(agent.posterior.descent, networks, old)
    else:
        networks.serve_from(agent.collect_policy)
        _restore_from_members(agent.posterior)
    old.at("_seeds").copy_to(agent.posterior.seeds)
    if "_mask_seed" in old:
        old.at("_mask_seed").copy_to(agent.posterior.mask_seed)
    warnings.warn(
        "Migrated a checkpoint of tfp-dprl 0.1.0: the agent keeps its values and its "
        f"{int(agent.store.num_transitions):,} stored transitions, and refits at its next update, "
        "with fresh optimizer moments.",
        stacklevel=users_level(),
    )


def _check_kind_and_store(agent: Any, old: _Saved) -> None:
    kind = "DpDqnAgent" if "_draw_number" in old else "SmcDqnAgent"
    kind = "BootDqnAgent" if "_mask_seed" in old else kind
    _require(
        kind in (base.__name__ for base in type(agent).__mro__),
        f"it holds a {kind}, not a {type(agent).__name__}",
        f"Restore it into a {kind}",
    )
    saved = [column["variable"] for column in old.each("_stream/_tail")[1:-4]]
    specs = tf.nest.flatten(agent.time_step_spec.observation)
    _require(
        [(x.shape[2:], x.dtype) for x in saved]
        == [(tuple(spec.shape), spec.dtype.as_numpy_dtype) for spec in specs],
        "its observations have another shape or dtype",
        "Build the agent with the specs that it had",
    )
    rows, capacity = min(old["_store/_num_written"], old["_store/_allocated"]), agent.store.capacity
    _require(
        rows <= capacity,
        f"its {rows:,} rows do not suit a capacity of {capacity:,}",
        f"Build the agent with capacity={rows}",
    )


def _restore_store(agent: Any, old: _Saved) -> None:
    store, spec = agent.store, agent.time_step_spec.observation
    kept, written, allocated = store.observations, int(old["_num_written"]), int(old["_allocated"])
    old.copy_to(store)
    store._num_rows.assign(rows := min(written, allocated))
    store._oldest.assign(written % allocated if written > allocated else 0)
    if not kept.pools:
        old.at("_one_hot").copy_to(kept.is_one_hot)
        old.at("_positions").copy_to(kept.positions)
        old.at("_leaves").copy_to(kept.leaves)
        return
    sides: list[Any]
    if old["_one_hot"]:
        sides = [OneHot(column["variable"]) for column in old.each("_positions")]
    else:
        sides = [[column["variable"] for column in old.each(f"_leaves/{i}")] for i in range(2)]
        sides = [tf.nest.pack_sequence_as(spec, side) for side in sides]
    kept.grow(tf.constant(allocated))
    for start in range(0, rows, block := agent.posterior._block_rows):
        ids = np.arange(start, min(start + block, rows), dtype=np.int32)
        parts = tf.nest.map_structure(lambda x, ids=ids: tf.constant(x[ids]), sides)
        kept.reserve(tf.size(ids))
        kept.write(tf.constant(ids), [tr.dense(part, spec) for part in parts], None)


def _old_tail(agent: Any, old: _Saved) -> list[Any]:
    """The fields of the last frames that the agent was given, `[environments, steps, ...]`."""
    leaves = [column["variable"] for column in old.each("_stream/_tail")]
    observation = tf.nest.pack_sequence_as(agent.time_step_spec.observation, leaves[1:-4])
    return [leaves[0], observation, *leaves[-4:]]


def _is_real_valued(observation: Any, outer_rank: int) -> np.ndarray:
    """Where 0.1.0 began a transition of several steps, unless it was given `n_step_update`."""
    leaves = map(np.asarray, tf.nest.flatten(observation))
    return np.any([(x % 1 != 0).any(tuple(range(outer_rank, x.ndim))) for x in leaves], 0)


def _restore_stream(agent: Any, tail: Frames) -> np.ndarray:
    """Lets each transition under way end exactly once. Returns the rows of any that must now."""
    stream, rows = agent.data.stream, np.zeros(0, np.int32)
    steps, (count, old_steps) = stream._steps, tail.reward.shape
    if count and steps < old_steps:
        goes_on = (tail.step_type != LAST) & (tail.discount != 0)
        goes_on[:, :-1] &= tail.step_type[:, 1:] != FIRST
        is_open = np.logical_and.accumulate(goes_on[:, ::-1], 1)[:, ::-1]
        frames = tail._replace(step_type=np.where(is_open, tail.step_type, _PADDING))
        shorter = FrameStream(agent.time_step_spec.observation, steps, agent.scales.gamma)
        batch = shorter.transitions(tf.nest.map_structure(tf.constant, frames))
        if len(waiting := np.flatnonzero(_is_real_valued(batch.observation, 1))):
            rows = agent.store.add(tr.take(batch, tf.constant(waiting, tf.int32))).numpy()

    def resized(x: np.ndarray, filler: int = 0) -> np.ndarray:
        padding = np.full([count, steps, *x.shape[2:]], filler, x.dtype)
        return np.concatenate([padding, x], 1)[:, -steps:]

    step_type = resized(tail.step_type, _PADDING)
    tail = tf.nest.map_structure(resized, tail)._replace(step_type=step_type)
    for column, leaf in zip(stream._tail, tf.nest.flatten(tail), strict=True):
        column.assign(leaf)
    if isinstance(stream, NearbyFrameStream):
        is_long = _is_real_valued(tail.observation, 2) & (old_steps > 1)
        starts = np.arange(steps)[:, None] - np.arange(1, steps)
        stream.verdicts.assign(is_long[:, np.maximum(starts, 0)])
    return rows


def _restore_pending(agent: Any, pending: np.ndarray) -> np.ndarray:
    """Makes the next update recount and refit. Returns rows spread over all the transitions."""
    data, total = agent.data, int(agent.store.num_transitions)
    edges = np.cumsum(agent.store.counts(tf.range(agent.store.size)), dtype=np.float64)
    places = np.linspace(0, total, min(total, _REFIT_TRANSITIONS), endpoint=False)
    spread = np.searchsorted(edges, places, side="right").astype(np.int32)
    # An update fits to the whole store; the number of pending rows only sets its length.
    data.pending.assign(np.concatenate([pending, spread]))
    data.waiting.assign(len(pending) + len(spread))
    data.seen.assign(total)
    data.unbroken.assign(0)
    data.ended.assign(False)
    agent.scales.rescale_at.assign(0)
    return spread


def _restore_input_scale(agent: Any, old: _Saved, rows: np.ndarray) -> None:
    """Takes about the scales that the next update will, so that it does not upset the values."""
    model, normalize = agent.posterior.model, agent.settings.normalize
    if len(rows):
        count = min(len(rows), agent.posterior._block_rows)
        rows = rows[np.linspace(0, len(rows) - 1, count).astype(int)]
        batch = agent.store.read(tf.constant(rows))
        seen, later = map(model.actions.network_input, (batch.observation, batch.next_observation))
        if normalize:
            model.rescale(seen, later)
        model.input_scale.measure(seen)
    elif normalize and model.torso is None:
        width = old["_q/features/_high"] - old["_q/features/_low"]
        model.input_scale.centre.assign(old["_q/features/_offset"])
        model.input_scale.scale.assign(np.where(width > 0, width, old["_q/features/_reach"]))


def _restore_return_scale(agent: Any, old: _Saved, steps: int) -> None:
    """Shows `ReturnScale` the stored rewards, and the old extremes that those bear out."""
    returns, store, gamma = agent.scales.returns, agent.store, agent.scales.gamma
    for variable in returns.variables:
        variable.assign(tf.zeros_like(variable))
    for start in range(0, int(store.size), block := agent.posterior._block_rows):
        ids = tf.range(start, min(start + block, int(store.size)))
        batch = store.read(ids)
        # A row of several steps has the sum of their rewards, and shares each with other rows.
        is_long = _is_real_valued(batch.observation, 1) | (agent._n_step_update > 1)
        weight = np.where(is_long, np.sum(gamma ** np.arange(steps)), 1).astype(np.float32)
        returns._observe_rewards(batch.reward / weight, batch.discount, store.counts(ids) / weight)
    if "_return_scale" in old:
        gain, cost, reward = old["_return_scale/_gain_cost_and_reward"]
        returns.sums.assign(old["_return_scale/_sums"])
        for extreme in (returns.rewards, returns.lasting):
            extreme.add(tf.constant([reward]), tf.ones([1]))
        total = float(store.num_transitions)
        horizon = min(1 / (1 - gamma), total) if gamma < 1 else total
        for extreme, size, of_steps in [
            (returns.gains, gain, returns.rewards),
            (returns.costs, cost, returns.penalties),
        ]:
            # The old extremes are running maxima, which one wild reward may have set.
            is_borne_out = not total or size <= steps * horizon * float(of_steps.value())
            if is_borne_out:
                extreme.add(tf.constant([size]), tf.constant([_BELIEVED]))
    agent.posterior.diagnostics["return_scale"].assign(agent.scales.return_scale())


def _restore_members(policy: Any, networks: Any, old: _Saved, stored: Any = None) -> None:
    # The old values knew no clipped inputs, and had the prior fitted in. An update sets both.
    policy.model.input_scale.limit.assign(tf.float32.max)
    if isinstance(policy.model, ValuesWithLocalPrior):
        policy.model.concentration.assign(0.0)
    if hasattr(policy.model, "prior_gain"):
        policy.model.prior_gain.assign(1.0)
    if isinstance(networks, _Networks):
        policy.members.assign(networks.members(old["_members"]))
    else:
        if policy.log_weights is not None:
            policy.log_weights.assign(tf.zeros_like(policy.log_weights))
        networks.install(stored)
        networks.serve_from(policy)


def _restore_episodes(policy: Any, networks: Any, old: _Saved) -> None:
    """Each environment goes on with the member that it holds."""
    ages, held = old["_age/variable"].astype(np.int64), old["_held/variable"]
    policy.held.assign(networks.members(held) if len(held) else policy.members[:0])
    policy.clocks.assign(np.stack([ages, np.full_like(ages, int(policy.fits)), 0 * ages], 1))
    policy.trail.assign(tf.fill([len(ages), policy.trail.read().shape[1]], math.inf))
    policy.turn.assign(int(old["_turn"]))
    policy.turn_began.assign(policy.fits)
    policy.period.assign(int(old["_period"]))
    old.at("_seeds").copy_to(policy.seeds)


def _restore_descent(descent: Any, networks: _Networks, old: _Saved) -> None:
    current, lagged = old.arrays("_descent/_parameters"), old.arrays("_descent/_target")
    is_untrained = all(map(np.array_equal, current, lagged)) and not old["_value_range"].any()
    if is_untrained and isinstance(descent.model.network, ValueMlp) and descent.steps == 0:
        return  # With nothing to keep, it may as well have its normalised layer.
    for variables, tensors in [(descent.current, current), (descent.lagged, lagged)]:
        for variable, tensor in zip(variables, networks.tensors(tensors), strict=True):
            variable.assign(tensor)
    _restore_unit(descent, 0.0, float(old["_q/unit"]))
    saved = old.at("_descent/_optimizer")
    for name in ("iter", "_iterations"):  # A schedule of learning rates goes on from here.
        if name in saved and hasattr(descent.optimizer, "iterations"):
            descent.optimizer.iterations.assign(saved[name])


def _restore_from_members(posterior: Any) -> None:
    members = posterior.model.parts(posterior.members)
    if hasattr(posterior, "carried"):
        posterior.carried.assign(tf.zeros_like(posterior.carried))
        posterior.targets.assign(posterior.members[: posterior.targets.shape[0]])
    for lagged, current in zip(posterior.descent.lagged_torso, posterior.model.shared, strict=True):
        lagged.assign(current)
    posterior.descent.restart_at(members.trained[: posterior.descent.current[0].shape[0]])
    _restore_unit(posterior.descent, float(members.offset[0, 0]), float(members.unit[0, 0]))


def _restore_unit(descent: Any, offset: float, unit: float) -> None:
    descent.offset.assign(offset)
    descent.unit.assign(unit)
    descent.target_moments.assign([offset, unit / 1.5])  # Those that ask for about this unit.
    descent.steps.assign(1)  # At 0, a change of unit would not keep the values.
