"""Ordering stock for a shop, and its optimal value."""

import itertools
import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from benchmarks.suite.tasks.base import Start, Step


class Inventory(gymnasium.Env):
    """A shop with lost sales, a lead time of two days, and Poisson demand that varies by weekday.

    An action orders 0 to 5 cases; one that the mask forbids orders none. An episode is truncated
    after 28 days. The optimal policy's mean return is about 250, a base-stock rule's 203, and that
    of random play 93. A policy that could see the end coming would get 271.
    """

    DEMAND = (4, 4, 5, 5, 8, 10, 6)
    CAPACITY, CASE, NUM_ORDERS, DAYS = 48, 4, 6, 28
    FIRST_STOCK, FIRST_PIPELINE = 10, (4, 8)

    def __init__(self) -> None:
        self.action_space = spaces.Discrete(self.NUM_ORDERS)
        self.observation_space = spaces.Dict(
            {
                "stock": spaces.Box(0, self.CAPACITY, (1,), np.float32),
                "pipeline": spaces.Box(0, self.CASE * (self.NUM_ORDERS - 1), (2,), np.float32),
                "weekday": spaces.Discrete(7),
                "action_mask": spaces.MultiBinary(self.NUM_ORDERS),
            }
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> Start:
        super().reset(seed=seed)
        self.stock, self.pipeline, self.day = self.FIRST_STOCK, self.FIRST_PIPELINE, 0
        return self._observe(), {"action_mask": self._mask()}

    def step(self, action: Any) -> Step:
        order = int(action) * self.CASE * int(self._mask()[int(action)])
        self.stock, self.pipeline = self.stock + self.pipeline[0], (self.pipeline[1], order)
        demand = self.np_random.poisson(self.DEMAND[self.day % 7])
        sold = min(demand, self.stock)
        self.stock, self.day = self.stock - sold, self.day + 1
        profit = float(self.profit(sold, order, self.stock, demand - sold))
        info = {"action_mask": self._mask(), "plain_reward": profit}
        return self._observe(), profit + self.np_random.normal(), False, self.day == self.DAYS, info

    @staticmethod
    def profit(sold: Any, ordered: Any, left: Any, unmet: Any) -> Any:
        """A day's reward without its noise, from numbers of items."""
        return 4 * sold - 2 * ordered - 0.3 * left - unmet - 2 * (ordered > 0)

    def _mask(self) -> np.ndarray:
        totals = self.stock + sum(self.pipeline) + self.CASE * np.arange(self.NUM_ORDERS)
        return (totals <= self.CAPACITY).astype(np.int8)

    def _observe(self) -> dict[str, Any]:
        return {
            "stock": np.array([self.stock], np.float32),
            "pipeline": np.array(self.pipeline, np.float32),
            "weekday": self.day % 7,
            "action_mask": self._mask(),
        }


def inventory_value(gamma: float = 0.99, days: int | None = None) -> float:
    """The optimal discounted value of Inventory's start state, by value iteration.

    By default the horizon is infinite. That is the value which an agent should learn, since it
    bootstraps through the truncation and is not shown how many days are left.
    """
    if not 0 <= gamma <= 1 or (gamma == 1 and days is None):
        raise ValueError(f"gamma must be from 0 to below 1, or 1 with days=; got {gamma!r}.")
    if days is None:
        # What lies beyond this many days weighs less than 1e-9 of the whole.
        days = math.ceil(math.log(1e-9) / math.log(gamma)) if gamma else 1
    stock, order = np.arange(Inventory.CAPACITY + 1), np.arange(Inventory.NUM_ORDERS)
    ordered = Inventory.CASE * order
    # States beyond the capacity cannot be reached, so their values do not matter.
    on_hand = np.minimum(stock[:, None] + ordered, Inventory.CAPACITY)
    # The axes are the stock, today's delivery, tomorrow's, and the order.
    is_allowed = sum(np.ix_(stock, ordered, ordered, ordered)) <= Inventory.CAPACITY
    is_allowed |= order == 0
    weekdays = [day_of_sales(mean, stock, ordered) for mean in Inventory.DEMAND]
    values = np.zeros([len(stock), len(order), len(order)])
    for day in reversed(range(days)):
        moves, rewards = weekdays[day % 7]
        q_values = rewards[:, None] + gamma * np.tensordot(moves, values, 1)
        values = np.where(is_allowed, q_values[on_hand], -np.inf).max(-1)
    today, tomorrow = (items // Inventory.CASE for items in Inventory.FIRST_PIPELINE)
    return float(values[Inventory.FIRST_STOCK, today, tomorrow])


def day_of_sales(mean: float, stock: np.ndarray, ordered: np.ndarray) -> tuple[Any, Any]:
    """The chances `[on hand, left]`, and the mean rewards `[on hand, order]`."""
    moves, rewards = np.zeros([len(stock), len(stock)]), np.zeros([len(stock), len(ordered)])
    for demand, on_hand in itertools.product(range(10 * int(mean)), stock):
        chance = math.exp(demand * math.log(mean) - mean - math.lgamma(demand + 1))
        sold = min(demand, on_hand)
        moves[on_hand, on_hand - sold] += chance
        rewards[on_hand] += chance * Inventory.profit(sold, ordered, on_hand - sold, demand - sold)
    return moves, rewards
