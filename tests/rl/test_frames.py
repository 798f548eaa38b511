import numpy as np
import pytest
import tensorflow as tf

from tests.support import LAST, episode, in_a_row
from tfp_dprl.rl.frames import Frames, FrameStream, NearbyFrameStream, sampled_transitions

GAMMA = 0.5


def as_frames(experience):
    return Frames(*(tf.constant(getattr(experience, field)) for field in Frames._fields))


def rows(batch):
    """(state, reward, discount, next state); the next state of a terminal row is None."""
    return [
        (int(s), float(r), float(d), int(t) if d else None)
        for s, _, r, d, t in zip(*(np.ravel(x) for x in batch), strict=True)
    ]


def streamed(experience, steps, cuts=()):
    spec = tf.TensorSpec([], experience.observation.dtype)
    stream, found = FrameStream(spec, steps, GAMMA), []
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        chunk = Frames(*(x[:, start:end] for x in as_frames(experience)))
        found += rows(stream.transitions(chunk))
        stream.advance(chunk)
    return found


ENDS = episode(np.arange(4), [0, 0, 0], [1, 2, 4])
TIMES_OUT = episode(np.arange(10, 14), [0, 0, 0], [8, 16, 32], last_discount=1.0)


def test_terminations_stop_and_time_limits_bootstrap():
    assert streamed(in_a_row([ENDS, TIMES_OUT]), 1) == [
        *[(0, 1, 1, 1), (1, 2, 1, 2), (2, 4, 0, None)],
        *[(10, 8, 1, 11), (11, 16, 1, 12), (12, 32, 1, 13)],
    ]


def test_n_step_returns_stop_at_the_end_of_an_episode():
    assert sorted(streamed(in_a_row([ENDS, TIMES_OUT, ENDS]), 2)) == [
        *[(0, 2, 0.5, 2)] * 2,
        *[(1, 4, 0, None)] * 2,
        *[(2, 4, 0, None)] * 2,
        *[(10, 16, 0.5, 12), (11, 32, 0.5, 13), (12, 32, 1, 13)],
    ]


@pytest.mark.parametrize("steps", [1, 3])
def test_any_chunks_give_the_same_transitions_in_the_same_order(steps):
    experience = in_a_row([ENDS, TIMES_OUT, ENDS])
    whole, rng = streamed(experience, steps), np.random.default_rng(0)
    assert len(whole) == 9
    for count in (1, 3, 6, 11):
        cuts = sorted(rng.choice(np.arange(1, 12), count, replace=False))
        assert streamed(experience, steps, cuts) == whole


def test_a_reset_in_mid_episode_joins_nothing():
    abandoned = tf.nest.map_structure(lambda x: x[:, :2], TIMES_OUT)
    assert streamed(in_a_row([abandoned, ENDS]), 1) == [(10, 8, 1, 11), *streamed(ENDS, 1)]


def test_every_step_of_a_bandit_counts():
    pulls = ENDS._replace(
        step_type=np.int32([[0, LAST, LAST, LAST]]),
        next_step_type=np.int32([[LAST] * 4]),
        discount=np.zeros([1, 4], np.float32),
    )
    assert streamed(pulls, 2) == [(i, r, 0, None) for i, r in enumerate([1, 2, 4, 0])]


@pytest.mark.parametrize("steps", [1, 2])
def test_replay_windows_give_the_streams_transitions_and_skip_boundaries(steps):
    experience = in_a_row([ENDS, TIMES_OUT, ENDS])
    windows = tf.nest.map_structure(
        lambda x: np.stack([x[0, i : i + steps + 1] for i in range(8)]), experience
    )
    batch, valid = sampled_transitions(as_frames(windows), steps, GAMMA)
    assert valid.numpy().tolist() == [True, True, True, False] * 2
    found = [row for row, is_valid in zip(rows(batch), valid, strict=True) if is_valid]
    assert found == sorted(streamed(in_a_row([ENDS, TIMES_OUT]), steps))


def walks(rng, lengths):
    """Episodes whose observation numbers the frame. Every other one ends at a time limit."""
    starts = np.cumsum([0, *(length + 1 for length in lengths)])
    return [
        episode(np.arange(start, start + n + 1), [0] * n, rng.integers(1, 9, n), float(i % 2))
        for i, (start, n) in enumerate(zip(starts, lengths, strict=False))
    ]


def nearby_by_hand(episodes, steps, is_near):
    found = []
    for walk in episodes:
        states, rewards = walk.observation[0], walk.reward[0]
        last, terminates = len(states) - 1, walk.discount[0, -2] == 0
        for start in range(last):
            end = start + 1
            while end < min(start + steps, last) and is_near(states[start], states[end]):
                end += 1
            reward = sum(GAMMA**k * r for k, r in enumerate(rewards[start:end]))
            tail = (GAMMA ** (end - start - 1), states[end])
            found.append(
                (states[start], reward, *((0, None) if terminates and end == last else tail))
            )
    return found


@pytest.mark.parametrize("moves", [False, True], ids=["fixed places", "changing places"])
@pytest.mark.parametrize("steps", [2, 4])
def test_nearby_steps_are_joined_and_each_is_stored_once_in_any_chunks(steps, moves):
    """Whether two frames are near is settled in the chunk that brings the later one."""
    rng = np.random.default_rng(0)
    episodes = walks(rng, [9, 8, 1, 1, 2, 3, 7, 1])
    frames, places = as_frames(in_a_row(episodes)), tf.Variable(tf.zeros([40, 1]))
    stream = NearbyFrameStream(tf.TensorSpec([], tf.int64), steps, GAMMA, places.sparse_read)

    @tf.function(autograph=False, reduce_retracing=True)
    def take(chunk):
        batch = stream.transitions(chunk)
        stream.advance(chunk)
        return batch

    for count in (0, 3, 12, 39):
        cuts = sorted(rng.choice(np.arange(1, 40), count, replace=False))
        found, places_at = [], {}
        for start, end in zip([0, *cuts], [*cuts, 40], strict=True):
            if moves or not start:
                places.assign(np.cumsum(rng.normal(0, 0.5, [40, 1]), 0, np.float32))
            places_at |= dict.fromkeys(range(start, end), places.numpy()[:, 0])
            found += rows(take(Frames(*(x[:, start:end] for x in frames))))
        expected = nearby_by_hand(
            episodes, steps, lambda a, b, at=places_at: abs(at[b][a] - at[b][b]) < 1
        )
        assert {discount for _, _, discount, _ in expected} >= {0, 1, GAMMA ** (steps - 1)}
        assert sorted(found) == expected


@pytest.mark.parametrize(("short", "longest"), [(2, 1), (3, 2)])
def test_a_near_state_is_a_coincidence_where_under_a_quarter_of_moves_are_short(short, longest):
    places = np.cumsum([0] + [0.5, 9] * short + [9] * (11 - 2 * short), dtype=np.float32)
    walk = as_frames(episode(np.arange(12), [0] * 11, [1] * 11, last_discount=1.0))
    locate = tf.Variable(places[:, None]).sparse_read
    stream = NearbyFrameStream(tf.TensorSpec([], tf.int64), 3, GAMMA, locate)
    stream.advance(walk)
    assert min(row[2] for row in rows(stream.transitions(walk))) == GAMMA ** (longest - 1)


@pytest.mark.parametrize("cuts", [[], [1, 2, 5, 6]])
@pytest.mark.parametrize(
    ("states", "actions", "reward", "ends", "delays"),
    [
        ([0, 1, 0, 1, 0, 1, 0], [0] * 6, 0, [1, 0, 1, 0, 0, 0], [0, 0, 4, 0, 1, 2]),
        ([0, 1, 2, 1, 3, 4, 5], [0, 0, 0, 1, 0, 0], 0, [1, 2, 1, 3, 4, 5], [0, 0, 2, 0, 0, 0]),
        (range(7), [0] * 6, 0, [1, 2, 3, 4, 5, 6], [0] * 6),
        ([0, 1, 0, 1, 0, 1, 0], [0] * 6, -1, [1, 0, 1, 0, 1, 0], [0] * 6),
        ([0, 0, 0, 1, 0, 0, 1], [0] * 6, 0, [0, 0, 1, 0, 0, 1], [0] * 6),
    ],
    ids=["stuck", "a look aside", "no circle", "a circle that costs", "a circle by chance"],
)
def test_a_circle_of_the_agents_own_making_is_discounted_and_joined_only_if_it_repeats(
    states, actions, reward, ends, delays, cuts
):
    walk = episode(np.int64(states), actions, [reward] * 6, last_discount=1.0)
    spec, found = tf.TensorSpec([], tf.int64), []
    stream = NearbyFrameStream(spec, 3, GAMMA, lambda x: 9 * tf.cast(x[:, None], tf.float32))
    stream.advance(as_frames(walk))  # So that it knows whether there is chance.
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        chunk = Frames(*(x[:, start:end] for x in as_frames(walk)))
        found += rows(stream.transitions(chunk))
        stream.advance(chunk)
    # Those that complete at the same frame come shortest first.
    assert [row[0] for row in found] == list(states)[:-1]
    assert [row[3] for row in found] == ends
    assert [row[2] for row in found] == [GAMMA**delay for delay in delays]
