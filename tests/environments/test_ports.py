"""The ports against bsuite's own code, step for step."""

import bsuite
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats
from tf_agents.drivers import dynamic_episode_driver
from tf_agents.metrics import tf_metrics
from tf_agents.policies import random_tf_policy

from benchmarks.bsuite_scores import ports
from tfp_dprl import environments
from tfp_dprl.environments import names


class Dice:
    """Stands in for bsuite's generator and hands it the numbers that the port drew."""

    draws: list[float]

    def uniform(self, low, high):
        return low + (high - low) * self.draws.pop(0)

    def rand(self):
        return self.draws[0]

    def randn(self):
        return np.sqrt(-2 * np.log1p(-self.draws[-2])) * np.cos(2 * np.pi * self.draws[-1])


def play_both(name, make_original, choose, steps, batch_size=3, port=None):
    """Asserts equal time steps and totals throughout; returns the totals and episode lengths."""
    port = port or environments.load(name, seed=5, batch_size=batch_size)
    originals = [make_original() for _ in range(batch_size)]
    for original in originals:
        original._rng = getattr(original, "raw_env", original)._rng = Dice()

    def next_draws():
        draws = tf.stack(port._draw(), axis=1)
        port._draws_made.assign_sub(1)
        return draws

    def deal(peek):
        for original, draws in zip(originals, peek().numpy(), strict=True):
            original._rng.draws = list(draws)

    rng = np.random.default_rng(0)
    # A step runs under XLA, which draws other numbers than a reset would.
    next_step_draws = tf.function(next_draws, jit_compile=True)
    deal(next_draws)
    ours, theirs = [port.reset()], [[original.reset() for original in originals]]
    for _ in range(steps):
        actions = [choose(original, i, rng) for i, original in enumerate(originals)]
        deal(next_step_draws)
        ours.append(port.step(actions))
        theirs.append([o.step(action) for o, action in zip(originals, actions, strict=True)])

    for field, at_start in [("step_type", 0), ("reward", 0), ("discount", 1), ("observation", 0)]:
        values = [[getattr(step, field) for step in batch] for batch in theirs]
        expected = [[at_start if v is None else v for v in batch] for batch in values]
        actual = [getattr(step, field).numpy() for step in ours]
        np.testing.assert_allclose(actual, np.array(expected, float), atol=1e-5, err_msg=field)
    totals = {key: value.numpy() for key, value in port.bsuite_info().items()}
    assert list(totals) == list(originals[0].bsuite_info())
    for key, values in totals.items():
        np.testing.assert_allclose(values, [o.bsuite_info()[key] for o in originals], atol=1e-6)
    return totals, np.array([step.step_type for step in ours]) == 2


def mostly_right(original, index, rng):
    right = original._action_mapping[min(original._row, original._size - 1), original._column]
    return int(right if rng.random() > [0.0, 0.05, 0.6][index] else 1 - right)


@pytest.mark.parametrize("name", ["deep_sea/0", "deep_sea_stochastic/1"])
def test_deep_sea_matches_bsuite(name):
    totals, _ = play_both(name, lambda: bsuite.load_from_id(name), mostly_right, 260)
    assert totals["denoised_return"][0] > 0
    assert totals["total_bad_episodes"][2] > 0


@pytest.mark.filterwarnings("ignore:Environment is in debug mode")
def test_deep_sea_arguments_match_bsuite():
    arguments = {"size": 3, "unscaled_move_cost": 0.3, "randomize_actions": False}
    name = "deep_sea:size=3,unscaled_move_cost=0.3,randomize_actions=false"
    play_both(name, lambda: bsuite.load("deep_sea", arguments), mostly_right, 30)


def test_mountain_car_matches_bsuite():
    def pump(original, index, rng):
        return int(rng.integers(3)) if index == 2 else 2 * int(original._velocity > 0)

    _, last = play_both(
        "mountain_car:max_steps=250",
        lambda: bsuite.load("mountain_car", {"max_steps": 250}),
        pump,
        400,
    )
    assert last[:, 0].argmax() < 250  # Reached the goal.
    assert last[:, 2].argmax() == 250  # Ran out of time.


def test_cartpole_swingup_matches_bsuite():
    def swing(original, index, rng):
        state = original._state
        pump = 2 * int(state.theta_dot * np.cos(state.theta) < 0)
        return [pump, 2, 1][index]

    # Loose thresholds, so that pumping earns rewards.
    arguments = {"theta_dot_threshold": 6.0, "x_reward_threshold": 2.0, "height_threshold": -0.5}
    name = "cartpole_swingup:" + ",".join(f"{key}={value}" for key, value in arguments.items())
    totals, last = play_both(name, lambda: bsuite.load("cartpole_swingup", arguments), swing, 1010)
    assert totals["total_upright"][0] > 0
    assert last[:, 1].argmax() < 200  # Left the track.
    assert last[:, 2].argmax() == 1001  # Ran out of time.


@pytest.mark.medium
@pytest.mark.parametrize("name", ["cartpole/3", "cartpole_noise/10", "mountain_car_scale/16"])
def test_the_benchmarks_ports_match_bsuite(name):
    def balance(original, index, rng):
        if index == 2 or not hasattr(original, "_state"):
            return int(rng.integers(3))
        x, speed, angle, spin, _ = original._state
        return 2 * int(np.sin(angle) + 0.3 * spin + index * 0.05 * (x + speed) > 0)

    def original():
        made = bsuite.load_from_id(name)
        getattr(made, "raw_env", made)._max_time = port._max_time
        return made

    port = ports.of(names.parse(name, 5), batch_size=3)
    port._max_time = 3.0  # Over ten seconds an upright pole makes much of a rounding error.
    _, last = play_both(name, original, balance, 1005, port=port)
    assert last[:, 1].argmax() > 300 and last[:, 2].any()


def test_stochastic_deep_sea_has_the_stated_noise():
    size, copies = 5, 20000
    port = environments.load(
        f"deep_sea_stochastic:size={size},randomize_actions=false", batch_size=copies
    )
    for _ in range(size):
        step = port.step(tf.ones([copies], tf.int32))
    goal = port.bsuite_info()["denoised_return"].numpy() == 1
    rate = (1 - 1 / size) ** (size - 1)
    assert abs(goal.mean() - rate) < 4 * np.sqrt(rate * (1 - rate) / copies)
    noise = step.reward.numpy()[goal] - (1 - 0.01 / size)
    assert stats.kstest(noise, "norm").pvalue > 1e-3


def test_seed_decides_the_starts():
    first, same, other = (
        environments.load("mountain_car", seed=s, batch_size=2) for s in (1, 1, 2)
    )
    starts = [env.reset().observation.numpy()[:, 0, 0] for env in (first, same, other, first)]
    np.testing.assert_array_equal(starts[0], starts[1])
    assert len({*starts[0], *starts[2], *starts[3]}) == 6


def test_checkpoint_continues_in_mid_episode(tmp_path):
    name = "deep_sea_stochastic:size=4"
    port, fresh = environments.load(name), environments.load(name)
    for _ in range(7):
        port.step([1])
    path = tf.train.Checkpoint(env=port).write(str(tmp_path / "env"))
    tf.train.Checkpoint(env=fresh).read(path).assert_consumed()
    for _ in range(20):
        tf.nest.map_structure(np.testing.assert_array_equal, port.step([0]), fresh.step([0]))


@pytest.mark.medium
def test_stock_driver_compiles_whole_episodes_without_python():
    port = environments.load("deep_sea:size=6", batch_size=2)
    policy = random_tf_policy.RandomTFPolicy(port.time_step_spec(), port.action_spec())
    length = tf_metrics.AverageEpisodeLengthMetric(batch_size=2)
    driver = dynamic_episode_driver.DynamicEpisodeDriver(port, policy, [length], num_episodes=4)
    run = tf.function(driver.run).get_concrete_function()
    run()
    assert length.result() == 6
    assert "PyFunc" not in str(run.graph.as_graph_def())
