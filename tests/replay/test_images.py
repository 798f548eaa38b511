"""Images: which specs are, and how a store keeps them."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

from tfp_dprl.replay import history, planes, store
from tfp_dprl.replay.images import Image
from tfp_dprl.rl import Transition, TransitionStore
from tfp_dprl.values import inputs


@pytest.mark.parametrize(
    ("spec", "sides", "channels"),
    [
        (tf.TensorSpec([84, 84, 4], tf.uint8), [84, 84], 4),
        (tf.TensorSpec([4, 84, 84], tf.uint8), [84, 84], 4),
        (tf.TensorSpec([2, 21, 16, 3]), [21, 16], 6),
        (tf.TensorSpec([7, 7, 20], tf.bool), [7, 7], 20),
        (tf.TensorSpec([9, 6], tf.uint8), [9, 6], 1),
        (tf.TensorSpec([20, 20]), None, None),
        (BoundedTensorSpec([8, 8], tf.uint8, 0, 1), None, None),
        (tf.TensorSpec([3, 3, 2]), None, None),
        (tf.TensorSpec([8, 128], tf.uint8, history.name(8, None)), None, None),
    ],
)
def test_layouts(spec, sides, channels):
    image = Image.of(spec)
    assert (image and image.sides, image and image.channels) == (sides, channels)
    if image:
        leaf = tf.cast(np.random.default_rng(0).integers(2, size=[3, *spec.shape]), spec.dtype)
        np.testing.assert_array_equal(image.from_planes(image.planes(leaf)), leaf)
        by_channel = np.moveaxis(image.pixels(leaf), 3, 1).reshape(3 * channels, -1)
        np.testing.assert_array_equal(by_channel, image.planes(leaf))
        assert image.coarse(leaf).shape == [3, image.coarse_size] and image.coarse_size <= 1024


def test_a_channel_is_scaled_by_its_range_whatever_one_picture_holds():
    pixels = np.zeros([40, 5, 5, 3], np.float32) + np.array([100, 0, 7])
    pixels[:, 0, 0, :2] += [50, 0.25]
    pixels[3, 1, 1, 0] = 1e6
    centre, scale = inputs.channel_scales(tf.constant(pixels, tf.float32))
    np.testing.assert_array_equal(centre, [100, 0, 7])
    np.testing.assert_array_equal(scale, [50, 0.25, 0.25])


FRAMES = np.random.default_rng(0).integers(256, size=[70, 6, 6], dtype=np.uint8)


def stacks(axis):
    return np.stack([np.moveaxis(FRAMES[i : i + 4], 0, axis) for i in range(66)])


def add(kept, pictures, start, end):
    zeros = tf.zeros(end - start)
    steps = tf.range(start, end)
    before, after = ({"a": tf.gather(pictures, i), "b": i} for i in (steps, steps + 1))
    kept.add(Transition(before, steps, zeros, zeros, after))


def held(kept, pictures):
    batch = kept.read(tf.range(kept.size))
    for observation, steps in [(batch[0], batch.action), (batch[4], batch.action + 1)]:
        np.testing.assert_array_equal(observation["a"], pictures[steps])
        np.testing.assert_array_equal(observation["b"], steps)
    return sorted(batch.action.numpy())


def build(pictures, **options):
    spec = {"a": tf.TensorSpec(pictures.shape[1:], tf.uint8), "b": tf.TensorSpec([], tf.int32)}
    return TransitionStore(spec, **options)


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(planes, "_FIRST_PAGE_BYTES", 400)


@pytest.mark.parametrize("axis", [0, 2])
def test_each_frame_is_kept_once(axis):
    pictures = stacks(axis)
    kept = build(pictures, capacity=60)
    for start in (0, 40, 20):
        add(kept, pictures, start, start + 20)
    assert held(kept, pictures) == list(range(60))
    (pool,) = kept.observations.pools.values()
    assert pool.touched == 64 and pool.pages[0].variable.dtype == tf.uint8


def test_a_window_reuses_the_slots_of_forgotten_frames():
    pictures, end = stacks(2), 0
    kept = build(pictures, capacity=5, sliding_window=True)
    for length in (3, 4, 1, 9, 5, 2, 5, 5, 5, 5):
        add(kept, pictures, end, end := end + length)
        assert held(kept, pictures) == list(range(max(end - 5, 0), end))
    assert kept.observations.pools["0"].touched <= 2 * 9


def test_a_full_store_goes_on_as_a_window_and_then_as_a_larger_store(tmp_path):
    def reloaded(old, **options):
        new, path = build(pictures, **options), str(tmp_path / "store")
        tf.train.Checkpoint(s=new).read(tf.train.Checkpoint(s=old).write(path)).assert_consumed()
        return new

    pictures = stacks(0)
    kept = build(pictures, capacity=6)
    add(kept, pictures, 0, 6)
    with pytest.raises(tf.errors.InvalidArgumentError, match="full at 6"):
        add(kept, pictures, 6, 7)
    kept = reloaded(kept, capacity=6, sliding_window=True)
    add(kept, pictures, 6, 8)
    assert held(kept, pictures) == list(range(2, 8)) and kept.num_transitions == 6
    kept = reloaded(kept, capacity=9)
    add(kept, pictures, 0, 2)
    assert held(kept, pictures) == list(range(8))


def test_the_default_limit_counts_the_frames_that_are_kept(monkeypatch):
    monkeypatch.setattr(store, "DEFAULT_BYTES", 8000)
    pictures = stacks(0)
    kept = build(pictures)
    with pytest.raises(tf.errors.InvalidArgumentError, match="full at"):
        for step in range(0, 64, 4):
            add(kept, pictures, step, step + 4)
    assert held(kept, pictures) == list(range(36))  # 120 bytes a row and 100 a frame.
