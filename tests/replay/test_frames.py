"""Frames into the store, and sequences out of it."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import LAST, as_frames, episode, in_a_row
from tfp_dprl.replay import sequences
from tfp_dprl.replay.frames import Frames, FrameStream
from tfp_dprl.replay.repeats import Repeats
from tfp_dprl.rl import TransitionStore

ENDS = episode(np.arange(4), [0, 0, 0], [1, 2, 4])
TIMES_OUT = episode(np.arange(10, 14), [0, 0, 0], [8, 16, 32], last_discount=1.0)


def stored(experience, cuts=(), **room):
    spec = tf.TensorSpec([], experience.observation.dtype)
    stream, store = FrameStream(spec), TransitionStore(spec, **room)
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        chunk = Frames(*(x[:, start:end] for x in as_frames(experience)))
        stream.store(stream.completed(chunk), store)
    return store


def rows(store):
    """(state, reward, next state, the successor's state), with None for what a row has not."""
    ids = tf.range(store.size)
    state, _, reward, discount, following = map(np.asarray, store.read(ids))
    return [
        (state[i], reward[i], following[i] if discount[i] else None, state[j] if j >= 0 else None)
        for i, j in enumerate(store.successor.gather(ids).numpy())
    ]


def test_terminations_stop_and_time_limits_bootstrap():
    assert rows(stored(in_a_row([ENDS, TIMES_OUT]))) == [
        *[(0, 1, 1, 1), (1, 2, 2, 2), (2, 4, None, None)],
        *[(10, 8, 11, 11), (11, 16, 12, 12), (12, 32, 13, None)],
    ]


def test_any_chunks_give_the_same_transitions_in_the_same_order():
    lanes = in_a_row([ENDS, TIMES_OUT, ENDS]), in_a_row([TIMES_OUT, TIMES_OUT, ENDS])
    experience = tf.nest.map_structure(lambda *x: np.concatenate(x), *lanes)
    whole, rng = rows(stored(experience)), np.random.default_rng(0)
    assert len(whole) == 18
    for count in (1, 3, 11):
        cuts = sorted(rng.choice(np.arange(1, 12), count, replace=False))
        assert rows(stored(experience, cuts)) == whole


def test_a_reset_in_mid_episode_joins_nothing():
    abandoned = tf.nest.map_structure(lambda x: x[:, :2], TIMES_OUT)
    assert rows(stored(in_a_row([abandoned, ENDS]))) == [(10, 8, 11, None), *rows(stored(ENDS))]


def test_every_step_of_a_bandit_counts():
    pulls = ENDS._replace(
        step_type=np.int32([[0, LAST, LAST, LAST]]),
        next_step_type=np.int32([[LAST] * 4]),
        discount=np.zeros([1, 4], np.float32),
    )
    assert rows(stored(pulls)) == [(s, r, None, None) for s, r in enumerate([1, 2, 4, 0])]


@pytest.mark.parametrize("cuts", [[], [3, 5, 6], [2, 10]])
def test_a_window_links_only_steps_that_followed_each_other(cuts):
    store = stored(
        episode(np.arange(12), [0] * 11, [1] * 11), cuts, capacity=3, sliding_window=True
    )
    assert sorted(rows(store)) == [(8, 1, 9, 9), (9, 1, 10, 10), (10, 1, None, None)]


def test_a_sequence_follows_its_episode_and_then_starts_again():
    store = stored(in_a_row([ENDS, TIMES_OUT]))
    starts = tf.constant([[1, 4], [0, 0], [3, 0], [0, 2], [0, 1]])
    batch, ids = sequences.follow(store, starts, 1.0 + tf.cast(starts, tf.float32), False)
    # A time limit takes a place for its last observation, and a termination needs none.
    seen = np.reshape(batch.observation, [5, 2]).T
    np.testing.assert_array_equal(seen, [[1, 2, 10, 11, 12], [11, 12, 13, 2, 1]])
    np.testing.assert_array_equal(np.transpose(batch.weight), [[2, 2, 4, 4], [5, 5, 0, 3]])
    np.testing.assert_array_equal(batch.reward, store.read(ids).reward)


def test_a_replay_sample_has_no_step_across_a_boundary():
    frames = as_frames(in_a_row([TIMES_OUT, ENDS]))
    windows = tf.range(1, 6)[:, None] + tf.range(3)
    batch = sequences.of_frames(Frames(*(tf.gather(x[0], windows) for x in frames)), 2.0)
    np.testing.assert_array_equal(batch.weight, [[2, 2, 0, 2, 2], [2, 0, 2, 2, 2]])
    np.testing.assert_array_equal(batch.observation[:5], [11, 12, 13, 0, 1])


def kept_lengths(chunks, calls):
    repeats, lengths = Repeats(), []
    for chunk, count in zip(chunks, np.int64(calls), strict=True):
        frames, *found = repeats.without(as_frames(chunk), count)
        repeats.note(*found, count)
        lengths.append(frames.reward.shape[1])
    return lengths


@pytest.mark.parametrize(
    ("chunks", "calls", "lengths", "notice"),
    [
        ([ENDS] * 3 + [TIMES_OUT], [4, 4, 4, 8], [4, 0, 0, 4], "did not store them again"),
        ([ENDS, in_a_row([ENDS, TIMES_OUT])], [4, 8], [4, 4], "did not store them again"),
        ([ENDS] * 3, [4, 8, 12], [4, 4, 4], None),
        ([ENDS] * 3, [0, 0, 0], [4, 4, 4], "stored both"),
    ],
    ids=["handed in again", "buffer not cleared", "played again", "another policy"],
)
def test_frames_are_not_stored_twice_in_silence(chunks, calls, lengths, notice, capfd):
    assert kept_lengths(chunks, calls) == lengths
    errors = capfd.readouterr().err
    assert errors.count("tfp_dprl:") == bool(notice) and (notice or "") in errors
