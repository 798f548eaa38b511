"""Seeded property tests: each seed makes up its own specs, episodes, chunks and masks."""

import collections
import itertools

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step as ts

from tests.support import episode, in_a_row, step_of
from tfp_dprl import export
from tfp_dprl.agents import BootDqnAgent, DpDqnAgent, SmcDqnAgent
from tfp_dprl.replay.frames import Frames, FrameStream
from tfp_dprl.rl import TransitionStore
from tfp_dprl.values import action_spaces


def any_shape(rng):
    return tuple(rng.integers(1, 4, rng.integers(3)).tolist())


def any_observation_spec(rng, depth=2):
    if depth and rng.random() < 0.6:
        parts = [any_observation_spec(rng, depth - 1) for _ in range(rng.integers(1, 3))]
        return dict(zip(["a b", "z"], parts, strict=False)) if rng.random() < 0.5 else tuple(parts)
    dtype = rng.choice([tf.float32, tf.float64, tf.int32, tf.int64, tf.uint8])
    if dtype.is_floating and rng.random() < 0.5:
        return tf.TensorSpec(any_shape(rng), dtype)
    return tensor_spec.BoundedTensorSpec(any_shape(rng), dtype, 0, int(rng.integers(1, 9)))


def any_observations(rng, spec, count):
    """Of zeros and ones, so that some come twice."""
    return tf.nest.map_structure(
        lambda leaf: rng.integers(2, size=[count, *leaf.shape]).astype(leaf.dtype.as_numpy_dtype),
        spec,
    )


def any_action_spec(rng, dtypes):
    shape, dtype = any_shape(rng), rng.choice(dtypes)
    low = rng.integers(-3, 3, shape) + (rng.random(shape) if dtype.is_floating else 0)
    return tensor_spec.BoundedTensorSpec(shape, dtype, low, low + rng.integers(1, 4, shape))


def entries(nest, row):
    return tuple(float(x) for leaf in tf.nest.flatten(nest) for x in np.ravel(leaf[row]))


def by_name(nest, name="observation"):
    """The leaves under the names that an export's documentation gives them."""
    if not tf.nest.is_nested(nest):
        return {name.replace(" ", "_"): nest}
    parts = nest.items() if isinstance(nest, dict) else enumerate(nest)
    return {k: v for key, part in parts for k, v in by_name(part, f"{name}_{key}").items()}


def transitions_by_hand(walk):
    """Each with the action and reward of the step after it, if there is one."""
    states = tf.nest.map_structure(lambda x: x[0], walk.observation)
    steps = list(zip(walk.action[0, :-1], walk.reward[0, :-1], strict=True))
    for t, step in enumerate(steps):
        later = entries(states, t + 1) if walk.discount[0, t] else None
        yield entries(states, t), *step, later, (*steps, None)[t + 1]


@pytest.mark.medium
@pytest.mark.parametrize("seed", range(12))
def test_the_store_holds_each_step_once_for_any_spec_and_chunks(seed):
    rng = np.random.default_rng(seed)
    spec, lanes = any_observation_spec(rng), rng.integers(1, 4)
    lengths, expected, rows = rng.integers(1, 6, 4), collections.Counter(), []
    for _ in range(lanes):
        walks = [
            episode(any_observations(rng, spec, n + 1), *rng.integers(3, size=[2, n]), n % 2)
            for n in rng.permutation(lengths)
        ]
        expected.update(row for walk in walks for row in transitions_by_hand(walk))
        rows.append(in_a_row(walks))
    whole = tf.nest.map_structure(lambda *x: tf.concat(x, 0), *rows)
    whole = Frames(*(getattr(whole, field) for field in Frames._fields))

    stream, store = FrameStream(spec), TransitionStore(spec)
    cuts = sorted(rng.choice(np.arange(1, sum(lengths + 1)), rng.integers(5), replace=False))
    for start, end in itertools.pairwise([0, *cuts, None]):
        chunk = tf.nest.map_structure(lambda x, a=start, b=end: x[:, a:b], whole)
        stream.store(stream.completed(chunk), store)

    ids, found = tf.range(store.size), collections.Counter()
    batch = tf.nest.map_structure(np.asarray, store.read(ids))
    steps = [*zip(batch.action, batch.reward, strict=True), None]
    for i, successor in enumerate(store.successor.gather(ids).numpy()):
        later = entries(batch.next_observation, i) if batch.discount[i] else None
        found[(entries(batch.observation, i), *steps[i], later, steps[successor])] += 1
    assert found == expected


@pytest.mark.parametrize("seed", range(20))
def test_the_best_action_is_the_best_that_any_mask_allows(seed):
    """Against a search through every combination."""
    rng = np.random.default_rng(seed)
    spec = any_action_spec(rng, [tf.int32, tf.int64])
    while np.prod(spec.maximum - spec.minimum + 1) > 2000:
        spec = any_action_spec(rng, [tf.int32, tf.int64])
    sizes = np.ravel(spec.maximum - spec.minimum + 1)
    flags = [(rng.random([5, n]) < 0.5) | np.eye(n, dtype=bool)[rng.choice(n, 5)] for n in sizes]
    mask = tf.constant(np.concatenate(flags, 1), tf.float32)
    space = action_spaces.from_spec(spec, tf.TensorSpec([sum(sizes)]), lambda o: (o, o), 5)
    values = tf.constant(rng.normal(size=[5, space.count]), tf.float32)

    best = space.in_spec(space.best(values, mask), [5]).numpy()
    for row in range(5):
        allowed = np.array(list(itertools.product(*(np.flatnonzero(f[row]) for f in flags))))
        allowed = allowed.reshape(-1, *spec.shape) + spec.minimum
        worth = space.at(values[row], space.stored(tf.constant(allowed, spec.dtype)))
        np.testing.assert_array_equal(best[row], allowed[np.argmax(worth)])
    assert np.all(space.permits(mask, space.sample(mask, tf.constant([seed, 0]))))


@pytest.mark.medium
@pytest.mark.parametrize("seed", range(6))
def test_an_agent_for_any_specs_acts_within_them_and_its_export_acts_alike(seed, tmp_path):
    rng = np.random.default_rng(seed)
    seen = any_observation_spec(rng)
    spec = any_action_spec(rng, [tf.int32, tf.int64] if seed % 2 else [tf.float32, tf.float64])
    kind = [DpDqnAgent, SmcDqnAgent, BootDqnAgent][seed % 3]
    agent = kind(ts.time_step_spec(seen), spec, hidden_sizes=[8], seed=seed)
    step = step_of(any_observations(rng, seen, 20))
    for policy in (agent.collect_policy, agent.policy):
        action = policy.action(step).action
        assert (action.dtype, action.shape) == (spec.dtype, [20, *spec.shape])
        assert np.all((spec.minimum <= action) & (action <= spec.maximum))

    export.save_policy(agent.policy, tmp_path)
    served = tf.saved_model.load(str(tmp_path)).signatures["action"]
    np.testing.assert_allclose(served(**by_name(step.observation))["action"], action, atol=1e-5)
