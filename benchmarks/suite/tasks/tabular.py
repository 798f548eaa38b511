"""Small tasks whose tables are known."""

import functools
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from benchmarks.suite.mdp import Mdp
from benchmarks.suite.tasks.base import Simulated, Start, Step, Tabular, line


class Sea(Tabular):
    """bsuite's Deep Sea. `view`, `shift`, `scale` and `noise` leave its best policy as it is.

    Args:
      size: The number of rows and of columns.
      view: "onehot" is bsuite's picture, flattened. "half" halves it, "noisy" adds noise of
        0.01 to every pixel, and "sensor" appends one number that is pure noise. "twohot" marks
        the row and the column apart. "dense" is a fixed random code of 32 numbers for each cell.
      layout: Seeds the codes, and which action leads right in each cell.
      wind: A move to the right fails once in `size` times, and stays in its column.
    """

    VIEWS = ("onehot", "half", "noisy", "sensor", "twohot", "dense")

    def __init__(
        self,
        size: int = 14,
        view: str = "onehot",
        layout: int = 0,
        shift: float = 0.0,
        scale: float = 1.0,
        noise: float = 0.0,
        wind: bool = False,
    ) -> None:
        if type(size) is not int or size < 1:
            raise ValueError(f"Sea's size must be a whole number from 1 up, got {size!r}.")
        if view not in self.VIEWS:
            raise ValueError(f"Sea has no view {view!r}. Choose one of {', '.join(self.VIEWS)}.")
        self.restate(shift, scale, noise)
        self.size, self.view, self.failure = size, view, 1 / size if wind else 0.0
        self.has_noisy_view = view in ("noisy", "sensor")
        rng = np.random.default_rng(layout)
        self.right = rng.integers(2, size=(size + 1, size))
        self.codes = rng.normal(size=(size + 1, size, 32))
        self.action_space = spaces.Discrete(2)
        self.observation_space = spaces.Box(-np.inf, np.inf, self.observe(0).shape, np.float32)

    @functools.cached_property
    def mdp(self) -> Mdp:  # type: ignore[override]
        size = self.size
        down, goes_right = np.eye(size, k=1), self.right[:size].reshape(-1, 1) == np.arange(2)
        right = np.kron(down, line(size, {1: 1 - self.failure, 0: self.failure}))
        left = np.kron(down, line(size, {-1: 1}))
        transitions = np.where(goes_right[..., None], right[:, None], left[:, None])
        pay = (np.arange(size**2) % size == size - 1) - 0.01 / size
        return Mdp(transitions, goes_right * pay[:, None], np.eye(1, size**2)[0], size)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Start:
        super().reset(seed=seed)
        self.state = 0
        return self.observe(0), {}

    def step(self, action: Any) -> Step:
        size, (row, column) = self.size, divmod(self.state, self.size)
        right = bool(action == self.right[row, column])
        reward = right * ((column == size - 1) - 0.01 / size)
        is_blown = self.failure and self.np_random.random() < self.failure
        column += int(not is_blown) if right else -1
        self.state = (row + 1) * size + min(max(column, 0), size - 1)
        info = {"plain_reward": reward}
        return self.observe(self.state), self.shown(reward), row + 1 == size, False, info

    def observe(self, state: int) -> np.ndarray:
        size, (row, column) = self.size, divmod(state, self.size)
        picture = np.eye(1, size**2, state)[0]
        views = {
            "onehot": lambda: picture,
            "half": lambda: picture / 2,
            "noisy": lambda: picture + self.np_random.normal(0, 0.01, picture.shape),
            "sensor": lambda: np.append(picture, self.np_random.normal()),
            "twohot": lambda: np.append(np.eye(1, size + 1, row), np.eye(1, size, column)),
            "dense": lambda: self.codes[row, column],
        }
        return views[self.view]().astype(np.float32)


class River(Simulated):
    """RiverSwim, for 40 steps. The near bank pays 0.005; the far one 1, against a current."""

    def __init__(self, size: int = 12) -> None:
        if type(size) is not int or not 2 <= size <= 40:
            raise ValueError(f"River's size must be a whole number from 2 to 40, got {size!r}.")
        moves = line(size, {-1: 1}), line(size, {1: 0.6, 0: 0.35, -1: 0.05})
        rewards = np.zeros([size, 2])
        rewards[0, 0], rewards[-1, 1] = 0.005, 1
        super().__init__(Mdp(np.stack(moves, 1), rewards, np.eye(size)[0], 40))


class Prices(Tabular):
    """A bandit: 20 kinds of customer, three prices, and a sale or none.

    Args:
      layout: Seeds what each kind is willing to pay.
    """

    KINDS, PRICES = 20, np.array([10.0, 20.0, 40.0])

    def __init__(self, layout: int = 0) -> None:
        budgets = np.random.default_rng(layout).uniform(8, 45, (self.KINDS, 1))
        self.chances = 0.8 / (1 + np.exp((self.PRICES - budgets) / 6))
        ends, start = np.zeros([self.KINDS, 3, self.KINDS]), np.full(self.KINDS, 1 / self.KINDS)
        self.mdp = Mdp(ends, self.chances * self.PRICES, start, 1)
        self.observation_space, self.action_space = map(spaces.Discrete, self.chances.shape)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Start:
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(self.KINDS))
        return self.state, {}

    def step(self, action: Any) -> Step:
        is_sold = self.np_random.random() < self.chances[self.state, action]
        info = {"plain_reward": float(self.mdp.rewards[self.state, action])}
        return self.state, float(self.PRICES[action] * is_sold), True, False, info


class _ToyText(Tabular):
    """The tables of a Gymnasium task that lists them, such as Taxi. It cannot be played."""

    def __init__(self, environment: Any) -> None:
        self._inner = inner = environment.unwrapped
        states, actions = inner.observation_space.n, inner.action_space.n
        transitions, rewards = np.zeros([states, actions, states]), np.zeros([states, actions])
        for state, action in np.ndindex(states, actions):
            for chance, following, reward, terminates in inner.P[state][action]:
                rewards[state, action] += chance * reward
                transitions[state, action, following] += chance * (not terminates)
        horizon = environment.spec.max_episode_steps
        self.mdp = Mdp(transitions, rewards, inner.initial_state_distrib, horizon)

    @property
    def state(self) -> int:  # type: ignore[override]
        return int(self._inner.s)


def tables_of(environment: gymnasium.Env) -> Tabular | None:
    """What is known exactly about a task, if anything."""
    if isinstance(environment.unwrapped, Tabular):
        return environment.unwrapped
    return _ToyText(environment) if hasattr(environment.unwrapped, "P") else None
