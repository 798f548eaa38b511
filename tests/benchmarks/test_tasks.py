import gymnasium
import numpy as np
import pytest
from bsuite.environments import deep_sea
from sklearn.datasets import load_digits

from benchmarks.suite.tasks import partial
from benchmarks.suite.tasks.adapters import Digits
from benchmarks.suite.tasks.control import Hover, Reach, Swingup
from benchmarks.suite.tasks.inventory import Inventory, inventory_value
from benchmarks.suite.tasks.tabular import Sea


def returns(environment, policy, episodes):
    totals = np.zeros(episodes)
    for episode in range(episodes):
        observation, over = environment.reset(seed=episode)[0], False
        while not over:
            observation, reward, terminated, truncated, _ = environment.step(policy(observation))
            totals[episode] += reward
            over = terminated or truncated
    return totals


def test_sea_is_bsuites_deep_sea():
    ours, rng, goals = Sea(size=5), np.random.default_rng(0), 0
    theirs = deep_sea.DeepSea(5, randomize_actions=False, seed=0)  # Action 1 leads right.
    for _ in range(40):
        observation, step = ours.reset()[0], theirs.reset()
        while not step.last():
            np.testing.assert_array_equal(observation, step.observation.ravel())
            right, key = rng.random() < 0.8, ours.right.flat[ours.state]
            observation, reward, over, _, _ = ours.step(key if right else 1 - key)
            step = theirs.step(int(right))
            assert (reward, over) == (pytest.approx(step.reward), step.last())
        goals += reward > 0.5
    assert 0 < goals < 40


@pytest.mark.parametrize(
    ("view", "width"),
    [("half", 16), ("noisy", 16), ("sensor", 17), ("twohot", 9), ("dense", 32)],
)
def test_a_view_changes_only_the_observation(view, width):
    name = "benchmarks.suite.tasks:Sea-v0"
    plain, other = (gymnasium.make(name, size=4, view=v) for v in ("onehot", view))
    for actions in np.ndindex(2, 2, 2, 2):
        plain.reset(seed=0), other.reset(seed=0)
        for action in actions:
            (picture, *expected), (shown, *actual) = plain.step(action), other.step(action)
            assert actual == expected
            assert shown.shape == (width,)
            assert not picture.any() or not np.array_equal(shown, picture)


def test_an_unknown_view_is_refused():
    with pytest.raises(ValueError, match="Choose one of onehot"):
        Sea(view="hot")


def test_a_restated_sea_shows_other_rewards_and_reports_the_plain_ones():
    plain, other, errors = Sea(4), Sea(4, shift=-1, scale=1000, noise=0.1), []
    for seed, actions in enumerate(np.random.default_rng(0).integers(2, size=(200, 4))):
        plain.reset(seed=seed), other.reset(seed=seed)
        for action in actions:
            reward, (_, shown, _, _, info) = plain.step(action)[1], other.step(action)
            assert info["plain_reward"] == reward
            errors.append(shown / 1000 + 1 - reward)
    assert abs(np.mean(errors)) < 4 * 0.1 / np.sqrt(len(errors))
    assert np.std(errors) == pytest.approx(0.1, rel=4 / np.sqrt(2 * len(errors)))


def test_a_windy_seas_optimum_is_bsuites():
    # The treasure needs four moves that the wind spares, and a fifth that it cannot spoil.
    assert Sea(5, wind=True).mdp.best_return() == pytest.approx(0.8**4, abs=0.01)
    assert Sea(5).mdp.best_return() == pytest.approx(0.99)


def test_swingups_goal_needs_pumping_and_can_be_met():
    def pump(observation):
        cosine, sine, speed = observation
        if cosine > 0.95:
            lean = 4 * sine + speed
            return 1 - int(np.sign(lean)) * (abs(lean) > 0.2)
        energy = speed**2 / 2 + 15 * (cosine - 1)
        return 1 if abs(energy) < 0.3 else 1 + int(np.sign(-energy * (speed or 1)))

    assert returns(Swingup(), lambda _: 1, 1) == pytest.approx(0)
    assert returns(Swingup(), lambda _: 2, 1) == pytest.approx(-20)
    assert returns(Swingup(), pump, 5).mean() > 80


def test_inventorys_value_on_a_last_day_by_hand():
    # 14 items meet nearly all of a demand of 4: 4 * 4 for sales, and 0.3 * 10 for what is left.
    assert inventory_value(0) == pytest.approx(13, abs=1e-3)


def test_inventorys_value_is_above_a_base_stock_rules():
    environment, values = Inventory(), []
    for seed in range(10):
        observation, value = environment.reset(seed=seed)[0], 0.0
        for day in range(700):  # Past the truncation, as an agent's values go.
            missing = 22 - observation["stock"][0] - observation["pipeline"].sum()
            observation, reward, *_ = environment.step(np.clip(round(missing / 4), 0, 5))
            value += 0.99**day * reward
        values.append(value)
    assert 0.75 < np.mean(values) / inventory_value() < 1


def test_inventorys_value_is_over_an_infinite_horizon():
    # Far from the end, a week adds a constant; a discounted value is nearly that over 1 - gamma.
    daily = (inventory_value(1, days=77) - inventory_value(1, days=70)) / 7
    assert inventory_value(0.99) == pytest.approx(100 * daily, rel=0.05)
    with pytest.raises(ValueError, match="with days="):
        inventory_value(1)


def test_inventory_pays_what_value_iteration_says():
    # No order arrives within two days, so over two days the best policy orders nothing.
    environment = gymnasium.wrappers.TimeLimit(Inventory(), 2)
    totals = returns(environment, lambda observation: 0, 2000)
    error = totals.std() / np.sqrt(len(totals))
    assert abs(totals.mean() - inventory_value(1, days=2)) < 4 * error


def test_inventory_ignores_a_forbidden_order_and_ends_by_truncation():
    environment, forbidden = Inventory(), 0
    observation = environment.reset(seed=0)[0]
    for day in range(1, 29):
        is_allowed = observation["action_mask"][5]
        observation, _, terminated, truncated, _ = environment.step(5)
        forbidden += not is_allowed
        assert observation["pipeline"][1] == 20 * is_allowed
        assert observation["stock"] + observation["pipeline"].sum() <= 48
        assert (terminated, truncated) == (False, day == 28)
    assert forbidden


def test_reach_gives_a_straight_walk_its_best_return():
    def walk(observation):
        return 1 - int(np.sign(observation[0]) * (abs(observation[0]) > 0.1))

    # From a uniform start, 0, 1, 2 or 3 steps go unpaid with chances 0.4, 0.2, 0.2 and 0.2.
    totals = returns(Reach(), walk, 300)
    assert abs(totals.mean() - 18.8) < 4 * totals.std() / np.sqrt(len(totals))


@pytest.mark.parametrize(("argument", "part"), [("bad_observation_at", 0), ("bad_reward_at", 1)])
def test_reach_has_one_outlier(argument, part):
    environment, seen = Reach(**{argument: 25}), []
    for episode in range(3):
        environment.reset(seed=episode)
        seen += [np.hstack(environment.step(1)[:2]) for _ in range(20)]
    assert np.argwhere(np.array(seen) == 1e6).tolist() == [[24, part]]


def test_digits_shows_each_image_once_and_pays_for_its_label():
    images, labels = load_digits(return_X_y=True)
    unseen = {tuple(image): label for image, label in zip(images, labels, strict=True)}
    environment = Digits(divide_by=16)
    assert returns(environment, lambda x: unseen.pop(tuple(16 * x)), len(labels)).all()
    assert not unseen
    assert returns(environment, lambda x: 3, len(labels)).sum() == np.sum(labels == 3)


@pytest.mark.parametrize(("once", "best"), [(False, 20), (True, 1)])
def test_hover_has_its_stated_optimum_within_the_bounds(once, best):
    env = Hover(once)
    for seed in range(50):
        position, total, is_over = env.reset(seed=seed)[0], 0, False
        while not is_over:
            action = np.linalg.solve(env.THRUST, -position).astype(np.float32)
            assert env.action_space.contains(action)
            position, reward, *ends, _ = env.step(action)
            total, is_over = total + reward, any(ends)
        assert total == pytest.approx(best)


def test_only_the_turn_that_the_sign_showed_pays():
    maze = partial.TMaze(3)
    for seed in range(8):
        sign = maze.reset(seed=seed)[0]
        assert maze.step(3)[1] == -0.1
        views = [tuple(maze.step(1)[0]) for _ in range(3)]
        assert views == [(1, 0, 1), (1, 0, 1), (0, 1, 0)]
        assert maze.step(0)[1:3] == (4 if sign[0] else -0.1, True)


def test_the_cued_seas_corner_pays_for_the_cue_alone():
    sea = partial.CuedSea(4)
    for seed in range(8):
        cue = int(sea.reset(seed=seed)[0][-1] > 0)
        assert [sea.step(sea.sea.right[i, i])[0][-1] for i in range(3)] == [0, 0, 0]
        assert (sea.step(seed % 2)[1] > 0.9) == (cue == seed % 2)
