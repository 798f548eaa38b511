import numpy as np
import pytest
import tensorflow as tf

from tfp_dprl.rl import Transition, TransitionStore

SPEC = tf.TensorSpec([16])


def batch_of(states, scale=1.0):
    observation = scale * tf.one_hot(states, 16)
    zeros = tf.zeros(len(states))
    return Transition(observation, tf.cast(zeros, tf.int32), zeros, zeros + 1, observation[:, ::-1])


def contents(store):
    ids = tf.range(store.size)
    batch = store.read(ids)
    np.testing.assert_array_equal(batch.next_observation, batch.observation[:, ::-1])
    return [(int(np.argmax(row)), float(np.max(row))) for row in batch.observation]


def test_transitions_stay_in_order_and_survive_leaving_the_one_hot_form():
    store, rng, expected = TransitionStore(SPEC), np.random.default_rng(0), []
    for scale in (1.0, 1.0, 1.0, 0.5, 1.0):
        states = rng.integers(16, size=7).tolist()
        store.add(batch_of(states, scale))
        expected += [(state, scale) for state in states]
        assert contents(store) == expected
    assert store.num_transitions == 35


def test_a_full_store_says_what_to_do_and_loses_nothing():
    store = TransitionStore(SPEC, capacity=3)
    store.add(batch_of([0, 1]))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"capacity=.*sliding_window=True"):
        tf.function(store.add, autograph=False)(batch_of([2, 3]))
    store.add(batch_of([3]))
    assert contents(store) == [(0, 1), (1, 1), (3, 1)]


def test_the_default_limit_counts_one_hot_rows_as_positions(monkeypatch):
    monkeypatch.setattr("tfp_dprl.replay.store.DEFAULT_BYTES", 2000)  # 11 rows written out.
    store = TransitionStore(SPEC)
    store.add(batch_of(list(range(16)) * 3))
    for batch in (batch_of([0], 0.5), batch_of([0, 1, 2])):
        with pytest.raises(tf.errors.InvalidArgumentError, match="full at 48"):
            store.add(batch)
    assert len(contents(store)) == 48


def test_a_sliding_window_keeps_the_latest():
    store = TransitionStore(SPEC, capacity=3, sliding_window=True)
    for states, kept in (([0, 1], {0, 1}), ([2, 3], {1, 2, 3}), ([4, 5, 6, 7, 8], {6, 7, 8})):
        store.add(batch_of(states))
        assert set(contents(store)) == {(state, 1) for state in kept}
        assert contents(store)[int(store.by_age(0))] == (states[-1], 1)


def test_a_checkpoint_loads_into_a_larger_store(tmp_path):
    small, large = TransitionStore(SPEC, capacity=2), TransitionStore(SPEC, capacity=9)
    small.add(batch_of([0, 1]))
    tf.train.Checkpoint(store=large).restore(tf.train.Checkpoint(store=small).save(tmp_path / "c"))
    large.add(batch_of([1, 2]))
    assert contents(large) == [(0, 1), (1, 1), (1, 1), (2, 1)]
