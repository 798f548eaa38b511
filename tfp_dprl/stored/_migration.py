"""From a checkpoint of an earlier release to an agent, and to a checkpoint of today's."""

import dataclasses
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl import _format, _progress
from tfp_dprl._checks import check_number
from tfp_dprl.agents.base import EnsembleAgent
from tfp_dprl.policies.base import _conform
from tfp_dprl.replay.store import TransitionStore
from tfp_dprl.stored import _checkpoints, _learner, _states, _values
from tfp_dprl.stored._checkpoints import Checkpoint, Saved
from tfp_dprl.stored._data import OldData, OldRows, store_of

_RELEASES = {1: "0.1.0", 2: "0.2.0"}


def migrate(
    agent: EnsembleAgent | TransitionStore,
    path: str | os.PathLike[str],
    *,
    settings: Mapping[str, Any] | None = None,
    observations: Any = None,
    name: str | None = None,
) -> None:
    """Loads a checkpoint of an earlier release into a new agent, and says how well it agrees.

    The agent takes every transition, the episodes under way and the counters. Its network is
    fitted to the values of the old greedy policy. A checkpoint of today's is simply restored, so
    the call may stay in a program.

    Args:
      agent: Untrained, and built with the specs, networks and arguments that the old one had. Or an
        empty `rl.TransitionStore`, for one that was saved by itself.
      path: The folder of a `common.Checkpointer` or `tf.train.CheckpointManager`, or the prefix of
        one checkpoint. A folder gains a new latest checkpoint, with everything else that the old
        one held, and loses none. It may hold an agent, or only its policies.
      settings: The old agent's, where they were neither the defaults nor the new one's:
        `hidden_sizes`, `prior_scale`, and 0.1.0's `real_valued_gain`, `real_valued_gap` and
        SMC-DQN's `prior_` settings. Others are ignored, since the values do not depend on them.
      observations: A batch at which to fit. By default those in the agent's store; without any,
        those of a `TFUniformReplayBuffer` in the checkpoint; or else random ones.
      name: Which to take, if the checkpoint holds several: its keyword, such as "agent".

    Raises:
      ValueError: The checkpoint does not fit the agent. No file has been changed.
    """
    if not isinstance(agent, EnsembleAgent | TransitionStore):
        raise ValueError(
            "migrate takes a DpDqnAgent, SmcDqnAgent, BootDqnAgent or TransitionStore, got "
            f"{type(agent).__name__}. For a policy, give its agent. Other agents are restored as "
            "usual."
        )
    path = os.fspath(path)
    latest = tf.train.latest_checkpoint(path) if tf.io.gfile.isdir(path) else None
    checkpoint = Checkpoint(latest or path)
    if isinstance(agent, TransitionStore):
        _migrate_store(agent, _find_store(checkpoint, name), path, latest)
        return
    old = _find(checkpoint, name)
    policy = old.at("_policy") if "_policy" in old else old
    if (number := _number(old)) >= _format.NUMBER:
        _restore(agent if "_policy" in old else agent.policy, old, latest or path)
        return

    values, data = old_values(agent, old, settings or {}), None
    if "_policy" in old:
        stored_spec = agent.policy.actions.stored_spec
        data = OldData(old, agent.time_step_spec.observation, stored_spec, agent._n_step_update)
        if data.size and agent._replay_size is not None:
            raise ValueError("The old agent kept its own data. Leave out replay_size=.")
        _check_room(agent.store, data.size, "agent")
    if observations is not None:
        observations = _conform(observations, agent.time_step_spec.observation, "observations")
    root = latest and _checkpoints.copied(checkpoint, _replacements(agent, old, policy))

    if data is not None:
        _learner.take_data(agent, data.batches(), data.held)
    if observations is None and not agent.store.size:
        observations = _states.buffered(checkpoint, agent.time_step_spec.observation)
    actions, where = agent.policy.actions, "the observations"
    if observations is not None:
        states = _states.among(observations, actions)
    elif agent.store.size:
        states = _states.in_store(agent.store, actions)
    else:
        states, where = _states.at_random(values, actions), "random observations"
    counters = _counters(agent, old, data)
    new, wanted = _learner.take_values(agent, values, states, values.torso)
    _learner.take_counters(agent, counters)
    if root:
        _save(root, path)

    error, spread = (x[states.allowed].astype(np.float64) for x in (new - wanted, wanted))
    share = np.sqrt(np.mean(error**2)) / (spread.std() or 1)
    warnings.warn(
        f"Migrated a checkpoint of tfp-dprl {_RELEASES[number]}: the agent has "
        f"{int(agent.store.size):,} stored transitions, and at {where} its values are off the old "
        f"ones by {share:.1%} of their spread.",
        _progress.Notice,
        stacklevel=_progress.users_level(),
    )


def _migrate_store(store: TransitionStore, old: Saved, path: str, latest: str | None) -> None:
    if _own_number(old) >= _format.NUMBER:
        _restore(store, old, latest or path)
        return
    rows = OldRows(old, store._spec(), store.action.gather(tf.range(0)).dtype)
    _check_room(store, rows.size, "store")
    root = latest and _checkpoints.copied(old.checkpoint, {old.number: store})
    for batch in rows.batches():
        store.add(batch)
    if root:
        _save(root, path)


def _save(root: tf.train.Checkpoint, folder: str) -> None:
    """The new files are listed as the latest only once they are whole."""
    tf.train.CheckpointManager(root, folder, None, checkpoint_name="migrated").save()


def old_values(agent: Any, old: Saved, given: Mapping[str, Any]) -> _values.OldValues:
    """Of a saved agent or policy. `agent` gives what the user built it from."""
    kind = type(agent.settings).__name__.replace("Settings", "Agent")
    if "_store" in old:
        kind = "DpDqnAgent" if "_draw_number" in old else "SmcDqnAgent"
        kind = "BootDqnAgent" if "_mask_seed" in old else kind
    own, today = dataclasses.asdict(agent.settings), dataclasses.asdict(type(agent.settings)())
    is_paper = not own["normalize"] and own["action_gap"] == 0
    settings = _values.DEFAULTS | (_values.PLAIN if kind == "BootDqnAgent" else {})
    settings |= _values.PAPER if is_paper else {}
    settings |= {key: own[key] for key in settings if own.get(key) != today.get(key)}
    settings |= {key: given[key] for key in settings if given.get(key) is not None}
    for key in settings.keys() - {"hidden_sizes"}:
        check_number(key, settings[key])

    blueprint = _learner.blueprint(agent)
    likely = [] if settings["hidden_sizes"] is None else [settings["hidden_sizes"]]
    for path in ("_descent/_parameters", "posterior/descent/current"):
        if path in old:
            shapes = [tensor.value().shape for tensor in old.each(path)]
            likely = [[shape[2] for shape in shapes if len(shape) == 3][:-1]]
    blueprint = blueprint._replace(hidden_sizes=likely + blueprint.hidden_sizes, settings=settings)
    policy = old.at("_policy") if "_policy" in old else old
    if _number(old) == 1:
        return _values.FirstValues(policy, blueprint, kind)
    return _values.SecondValues(policy, blueprint)


def _number(saved: Saved) -> int:
    """The format of a saved agent or policy of this package, and 0 for anything else."""
    saved = saved.at("_policy") if "_policy" in saved else saved
    if "members" not in saved and "_members" not in saved:
        return 0
    return _own_number(saved)


def _own_number(saved: Saved) -> int:
    return max(_format.number_of(name) or 0 for name in saved.children)


def _members(saved: Saved) -> int:
    """What an agent's policies share, and no two agents do."""
    policy = saved.at("_policy") if "_policy" in saved else saved
    return policy.children.get("members") or policy.children["_members"]


def _find(checkpoint: Checkpoint, name: str | None) -> Saved:
    """The saved agent, or if there is none, its policy."""
    found: dict[int, Saved] = {}
    for saved in sorted(filter(_number, checkpoint), key=lambda saved: "_policy" not in saved):
        found.setdefault(_members(saved), saved)
    if not found:
        raise ValueError(
            "The checkpoint holds no DpDqnAgent, SmcDqnAgent or BootDqnAgent, and no policy of "
            "one. It needs no migration: restore it as usual."
        )
    return _named(found.values(), name)


def _find_store(checkpoint: Checkpoint, name: str | None) -> Saved:
    found = [x for x in checkpoint if ("_count" in x and "_discount" in x) or "successor" in x]
    if not found:
        raise ValueError("The checkpoint holds no TransitionStore. Restore it as usual.")
    return _named(found, name)


def _named(found: Iterable[Saved], name: str | None) -> Saved:
    names = {"/".join(saved.path): saved for saved in found}
    if name not in names and (name is not None or len(names) > 1):
        raise ValueError(f"Give name= as one of {list(names)}, which the checkpoint holds.")
    return names[next(iter(names)) if name is None else name]


def _restore(target: Any, saved: Saved, prefix: str) -> None:
    for name in reversed(saved.path):
        parent = tf.Module()
        setattr(parent, name, target)
        target = parent
    tf.train.Checkpoint(target).read(prefix).expect_partial().assert_existing_objects_matched()


def _check_room(store: TransitionStore, size: int, owner: str) -> None:
    if store.size:
        raise ValueError(f"The {owner} has data of its own already. Migrate into a new one.")
    if size > store.capacity and not store._sliding_window:
        raise ValueError(
            f"The checkpoint has {size:,} transitions, and equal ones no longer share a row. Build "
            f"the {owner} with capacity={2 * size}, which leaves room for as many again."
        )


def _counters(agent: Any, old: Saved, data: OldData | None) -> _learner.Counters:
    def first(default: Any, *paths: str) -> Any:
        return next((int(old[path]) for path in paths if path in old), default)

    trained = first(int(agent.train_step_counter), "_train_step_counter")
    seen = int(agent.data.seen) if data is None else data.seen
    optimizers = ("_descent/_optimizer", "posterior/descent/optimizer")
    return _learner.Counters(
        seen or first(2 * trained, "scales/rescale_at") // 2,
        trained,
        first(None, *(f"{path}/{name}" for path in optimizers for name in ("iter", "_iterations"))),
        first(0, "_collect_policy/period", "_collect_policy/_period", "period", "_period"),
    )


def _replacements(agent: Any, old: Saved, policy: Saved) -> dict[int, Any]:
    """The objects that take the place of saved ones, by their numbers."""
    # An optimizer or a torso that was also saved beside the agent is now saved under it alone.
    parts = (("_descent", old), ("posterior", old), ("model", policy))
    below = (owner.at(name).descendants() for name, owner in parts if name in owner)
    replacements: dict[int, Any] = dict.fromkeys(set().union(*below))
    for saved in filter(_number, old.checkpoint):
        if "_policy" in saved and saved.number == old.number:
            replacements[saved.number], replacements[store_of(saved).number] = agent, agent.store
            replacements[saved.children["_train_step_counter"]] = agent.train_step_counter
        elif _members(saved) == _members(old) and saved.number not in replacements:
            explores = "held" in saved or "_held" in saved
            replacements[saved.number] = agent.collect_policy if explores else agent.policy
    return replacements
