"""Finite Markov decision processes, and their exact values."""

import dataclasses

import numpy as np

GAMMA = 0.99  # The agents' default.


@dataclasses.dataclass(frozen=True)
class Mdp:
    """A task as tables. A policy is `[states, actions]` chances.

    Attributes:
      transitions: `[states, actions, states]`. What a row lacks of 1 is the chance to terminate.
      rewards: `[states, actions]`, the means of the plain rewards.
      start: `[states]`, the chances of an episode's first state.
      horizon: The step at which an episode is truncated.
    """

    transitions: np.ndarray
    rewards: np.ndarray
    start: np.ndarray
    horizon: int

    def mean_return(self, policy: np.ndarray) -> float:
        """Of an episode, undiscounted."""
        moves = np.einsum("sa,sat->st", policy, self.transitions)
        rewards, chances, total = (policy * self.rewards).sum(1), self.start, 0.0
        for _ in range(self.horizon):
            total, chances = total + chances @ rewards, chances @ moves
        return float(total)

    def best_return(self) -> float:
        """Of the optimal discounted policy.

        An agent is not shown the time, so it cannot change its ways as a truncation nears.
        """
        actions = optimal_actions(self.transitions, self.rewards)
        return self.mean_return(np.eye(self.rewards.shape[1])[actions])

    def return_bound(self) -> float:
        """Of the best policy that knows the time."""
        values = np.zeros_like(self.start)
        for _ in range(self.horizon):
            values = (self.rewards + self.transitions @ values).max(1)
        return float(self.start @ values)

    def random_return(self) -> float:
        return self.mean_return(np.full(self.rewards.shape, 1 / self.rewards.shape[1]))


def optimal_actions(transitions: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """The best action of each state at a discount of `GAMMA`, by policy iteration."""
    states, actions = np.arange(len(rewards)), rewards.argmax(1)
    while True:
        system = np.eye(len(states)) - GAMMA * transitions[states, actions]
        values = np.linalg.solve(system, rewards[states, actions])
        q_values = rewards + GAMMA * transitions @ values
        # Rounding must not make tied actions take turns for ever.
        improves = q_values.max(1) > q_values[states, actions] + 1e-11 * np.abs(q_values).max()
        if not improves.any():
            return actions
        actions = np.where(improves, q_values.argmax(1), actions)
