"""Seeded families of small tasks, each member under its own encoding and its own unit of reward."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from benchmarks.suite.mdp import Mdp
from benchmarks.suite.tasks.base import Simulated, line

ENCODINGS = ("index", "onehot", "dense", "binary", "twohot", "readings")


def sparse(rng: np.random.Generator) -> Mdp:
    """Each action leads to one of two random states, and three pairs in all are rewarded."""
    states, actions = rng.integers(8, 17), rng.integers(2, 5)
    transitions = np.zeros([states, actions, states])
    ring = rng.integers(actions, size=states)  # It joins all states.
    for state, action in np.ndindex(states, actions):
        usual, other = rng.choice(states, 2, replace=False)
        slip = rng.uniform(0, 0.4)
        usual = (state + 1) % states if action == ring[state] else usual
        transitions[state, action, usual] += 1 - slip
        transitions[state, action, other] += slip
    rewards = np.zeros([states, actions])
    rewards.flat[rng.choice(rewards.size, 3, replace=False)] = rng.uniform(0.2, 1, 3)
    return Mdp(transitions, rewards, np.eye(states)[0], 30)


def chain(rng: np.random.Generator) -> Mdp:
    """Retreat pays a little at once. A slippery climb, whose action varies, pays 1 at its top."""
    size, slip = int(rng.integers(6, 13)), rng.uniform(0, 0.3)
    retreat = line(size, {-int(rng.choice([1, 2, size])): 1})
    climb = line(size, {1: 1 - slip, 0: 0.8 * slip, -1: 0.2 * slip})
    rewards = np.zeros([size, 2])
    rewards[0, 0], rewards[-1, 1] = 10 ** rng.uniform(-2, -1), 1
    places, order = np.arange(size)[:, None], rng.permuted(np.tile([0, 1], (size, 1)), axis=1)
    transitions = np.stack([retreat, climb], 1)[places, order]
    return Mdp(transitions, rewards[places, order], np.eye(size)[0], 3 * size)


def queue(rng: np.random.Generator) -> Mdp:
    """Faster service costs more. So does each job that waits, and each that is turned away."""
    size, arrival = int(rng.integers(6, 12)), rng.uniform(0.35, 0.6)
    rates = np.array([rng.uniform(0.05, 0.25), rng.uniform(0.45, 0.65), rng.uniform(0.8, 0.95)])
    arrivals = line(size, {1: arrival, 0: 1 - arrival})
    services = np.stack([line(size, {-1: rate, 0: 1 - rate}) for rate in rates], 1)
    costs = rng.uniform(1, 3) * rates**2 + rng.uniform(0.1, 0.4) * np.arange(size)[:, None]
    costs += rng.uniform(1, 4) * arrival * services[..., -1]
    return Mdp(services @ arrivals, -costs, np.eye(size)[0], 50)


def stock(rng: np.random.Generator) -> Mdp:
    """An order arrives after the day's Poisson demand. What does not fit on the shelf is lost."""
    size, mean = int(rng.integers(6, 12)), rng.uniform(0.8, 2)
    demands = {-n: math.exp(-mean) * mean**n / math.factorial(n) for n in range(20)}
    sales, items, orders = line(size, demands), np.arange(size), np.arange(4)
    left = sales @ items
    profits = rng.uniform(2, 4) * (items - left) - rng.uniform(0.1, 0.4) * left
    costs = orders + rng.uniform(0, 1) * (orders > 0)
    transitions = np.stack([sales @ line(size, {order: 1}) for order in range(4)], 1)
    return Mdp(transitions, profits[:, None] - costs, np.full(size, 1 / size), 40)


KINDS = (sparse, chain, queue, sparse, chain, stock)


def kind_of(member: int) -> str:
    return KINDS[member % len(KINDS)].__name__


def _draw(
    kind: Callable[[np.random.Generator], Mdp], rng: np.random.Generator
) -> tuple[Mdp, float]:
    """A task whose rewards span 1, and what its best policy gains over random play in a step.

    Drawn again until that gain is clear, and until knowing the time would add little to it. Else
    a policy that is wrong for the discounted task could score as well as the right one.
    """
    while True:
        mdp = kind(rng)
        mdp = dataclasses.replace(mdp, rewards=mdp.rewards / np.ptp(mdp.rewards))
        random = mdp.random_return()
        gain = mdp.best_return() - random
        if gain >= max(0.05 * mdp.horizon, 0.9 * (mdp.return_bound() - random)):
            return mdp, gain / mdp.horizon


def _codes(encoding: str, count: int, rng: np.random.Generator) -> np.ndarray:
    """`[count, width]`: what each state looks like."""
    states, side = np.arange(count), math.ceil(math.sqrt(count))
    if encoding == "readings":  # Four gauges, each with a unit and a zero of its own.
        readings = np.column_stack([states / count, rng.uniform(size=(count, 3))])
        return (readings + rng.uniform(-3, 3, 4)) * 10 ** rng.uniform(-2, 2, 4)
    if encoding == "dense":
        return rng.normal(size=(count, 8))
    if encoding == "binary":
        return states[:, None] >> np.arange((count - 1).bit_length()) & 1
    if encoding == "twohot":
        return np.hstack([np.eye(side)[part] for part in np.divmod(states, side)])
    return np.eye(count)


class Member(Simulated):
    """The task with this number, which decides its kind, tables, encoding, shift, scale and noise.

    Its noise is at most half of what the best policy gains over the random one in a step.
    """

    def __init__(self, member: int = 0) -> None:
        if type(member) is not int or member < 0:
            raise ValueError(f"member must be a whole number from 0 up, got {member!r}.")
        rng = np.random.default_rng(member)
        mdp, gain = _draw(KINDS[member % len(KINDS)], rng)
        super().__init__(mdp)
        self.restate(
            shift=rng.choice([-1, -1, 0, 1, 1]) * 10 ** rng.uniform(-3, 1),
            scale=10 ** rng.uniform(-3, 3),
            noise=rng.choice([0, 0.05, 0.2, 0.5]) * gain,
        )
        self.encoding = str(rng.choice(ENCODINGS))
        self.codes = _codes(self.encoding, len(mdp.rewards), rng).astype(np.float32)
        if self.encoding != "index":
            self.observation_space = spaces.Box(-np.inf, np.inf, self.codes.shape[1:], np.float32)

    def observe(self, state: int) -> Any:
        return state if self.encoding == "index" else self.codes[state].copy()
