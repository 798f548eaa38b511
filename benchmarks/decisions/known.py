"""Tasks in which every policy's values can be worked out, and logs of them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from scipy import sparse, stats
from scipy.sparse import linalg

from benchmarks.suite.mdp import GAMMA
from benchmarks.suite.tasks import control, families, inventory, tabular


@dataclasses.dataclass(frozen=True)
class Known:
    """A policy is `[states, actions]` chances.

    Attributes:
      observations: Of every state, as a batch.
      locate: Maps a batch of observations to their states.
      moves: `[states * actions, states]`, sparse.
      rewards: `[states, actions]`, their means.
      allowed: Likewise.
      start: `[states]` chances.
    """

    make: Callable[[], gymnasium.Env]
    observations: Any
    locate: Callable[[Any], np.ndarray]
    moves: Any
    rewards: np.ndarray
    allowed: np.ndarray
    start: np.ndarray
    horizon: int

    def show(self, states):
        return _each(lambda x: x[states], self.observations)

    def only(self, actions):
        """The policy that takes one action in each state."""
        return np.eye(self.rewards.shape[1])[actions]

    def q_values(self, policy):
        moves, rewards = self._under(policy)
        system = sparse.eye(len(rewards)) - GAMMA * moves
        values, failed = linalg.lgmres(system, rewards, rtol=1e-9, inner_m=100)
        assert not failed
        return self.rewards + GAMMA * (self.moves @ values).reshape(self.rewards.shape)

    def mean_return(self, policy):
        """Of an episode, undiscounted."""
        (moves, rewards), chances, total = self._under(policy), self.start, 0.0
        for _ in range(self.horizon):
            total, chances = total + chances @ rewards, chances @ moves
        return float(total)

    @functools.cached_property
    def random(self):
        return self.allowed / self.allowed.sum(1, keepdims=True)

    @functools.cached_property
    def best(self):
        return self._extreme(1)

    @functools.cached_property
    def worst(self):
        return self._extreme(-1)

    def log(self, policy, count, seed):
        """The fields of a `Transition`, from episodes of a policy."""
        environment, rng, rows = self.make(), np.random.default_rng(seed), []
        seen, edges = environment.reset(seed=seed)[0], policy.cumsum(1)
        while len(rows) < count:
            state = self.locate(_each(lambda x: np.asarray(x)[None], seen))[0]
            action = int(np.searchsorted(edges[state], rng.random() * edges[state, -1], "right"))
            after, reward, terminated, truncated, _ = environment.step(action)
            rows.append((seen, action, reward, float(not terminated), after))
            seen = environment.reset()[0] if terminated or truncated else after
        return [_stacked(column) for column in zip(*rows, strict=True)]

    def _under(self, policy):
        states, actions = policy.shape
        rows = np.repeat(np.arange(states), actions)
        choose = sparse.csr_array((policy.ravel(), (rows, np.arange(policy.size))))
        choose.eliminate_zeros()
        return choose @ self.moves, (policy * self.rewards).sum(1)

    def _extreme(self, sign):
        values = np.zeros_like(self.start)
        for _ in range(1000):
            ahead = (self.moves @ values).reshape(self.rewards.shape)
            q_values = np.where(self.allowed, sign * self.rewards + GAMMA * ahead, -np.inf)
            values = q_values.max(1)
        return self.only(q_values.argmax(1))


def _each(function, nest):
    return {k: function(x) for k, x in nest.items()} if isinstance(nest, dict) else function(nest)


def _stacked(items):
    if isinstance(items[0], dict):
        return {key: np.array([item[key] for item in items]) for key in items[0]}
    return np.array(items)


def table(make):
    """Of a `Tabular` task."""
    task = make()
    mdp, (states, _) = task.mdp, task.mdp.rewards.shape
    codes = np.array([task.observe(state) for state in range(states)])

    def locate(seen):
        differences = np.reshape(seen, [len(seen), 1, -1]) - codes.reshape(states, -1)
        return np.abs(differences).sum(2).argmin(1)

    moves = sparse.csr_array(mdp.transitions.reshape(-1, states))
    rewards = task.scale * (mdp.rewards + task.shift)
    allowed = np.ones_like(rewards, bool)
    return Known(make, codes, locate, moves, rewards, allowed, mdp.start, mdp.horizon)


def member(number):
    return table(functools.partial(families.Member, number))


def prices():
    return table(tabular.Prices)


def river():
    return table(tabular.River)


@functools.cache
def reach(cells=1000):
    """On a grid that is ten times finer than its noise."""
    edges = np.linspace(-1, 1, cells + 1)
    places, inner = (edges[1:] + edges[:-1]) / 2, edges[1:-1]
    below = stats.norm.cdf(inner, (places[:, None] + [-0.2, 0, 0.2]).reshape(-1, 1), 0.02)
    moves = np.diff(below, prepend=0, append=1)
    rewards = (moves @ (np.abs(places) < 0.2)).reshape(cells, 3)
    return Known(
        control.Reach,
        places[:, None].astype(np.float32),
        lambda seen: np.searchsorted(inner, np.ravel(seen)),
        sparse.csr_array(np.where(moves > 1e-12, moves, 0)),
        rewards,
        np.ones_like(rewards, bool),
        np.full(cells, 1 / cells),
        20,
    )


@functools.cache
def shop():
    """Inventory. Its states are the weekday, the stock, and the two deliveries."""
    task = inventory.Inventory
    items, orders = np.arange(task.CAPACITY + 1), np.arange(task.NUM_ORDERS)
    shape = 7, len(items), len(orders), len(orders)
    day, stock, today, tomorrow = np.indices(shape).reshape(4, -1)
    totals = (stock + task.CASE * (today + tomorrow))[:, None] + task.CASE * orders
    allowed, on_hand = totals <= task.CAPACITY, np.minimum(stock + task.CASE * today, items[-1])
    placed = orders * allowed  # An order that the mask forbids is none.
    allowed[:, 0] = True
    days = [inventory.day_of_sales(mean, items, task.CASE * orders) for mean in task.DEMAND]
    sales, profits = (np.stack(x)[day, on_hand] for x in zip(*days, strict=True))
    state, left = np.nonzero(sales > 1e-12)
    onward = (day[state, None] + 1) % 7, left[:, None], tomorrow[state, None], placed[state]
    rows = state[:, None] * len(orders) + orders
    entries = np.repeat(sales[state, left], len(orders))
    where = rows.ravel(), np.ravel_multi_index(onward, shape).ravel()

    def locate(seen):
        cases = np.asarray(seen["pipeline"], np.int64).T // task.CASE
        return np.ravel_multi_index(
            (seen["weekday"], np.asarray(seen["stock"], np.int64)[:, 0], *cases), shape
        )

    observations = {
        "stock": np.asarray(stock[:, None], np.float32),
        "pipeline": np.asarray(task.CASE * np.stack([today, tomorrow], 1), np.float32),
        "weekday": day,
        "action_mask": np.asarray(allowed, np.int8),
    }
    first = 0, task.FIRST_STOCK, *(x // task.CASE for x in task.FIRST_PIPELINE)
    return Known(
        task,
        observations,
        locate,
        sparse.csr_array((entries, where), (allowed.size, len(day))),
        np.take_along_axis(profits, placed, 1),
        allowed,
        np.eye(1, len(day), np.ravel_multi_index(first, shape))[0],
        task.DAYS,
    )


def base_stock(level=24):
    """The rule that orders up to a level, in Inventory."""
    known = shop()
    held = known.observations["stock"][:, 0] + known.observations["pipeline"].sum(1)
    return known.only(np.asarray(np.clip(np.round((level - held) / 4), 0, 5), np.int64))
