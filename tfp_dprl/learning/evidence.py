"""From an agent's store and its network to the posterior over a policy's values."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy import sparse

from tfp_dprl import _constants as constants
from tfp_dprl.intervals import departures
from tfp_dprl.intervals.leaving import Leaving
from tfp_dprl.intervals.model import Model
from tfp_dprl.intervals.rows import Rows, distinct, labels
from tfp_dprl.learning import distilling
from tfp_dprl.learning.learner import Learner
from tfp_dprl.networks.mlp import OneHot
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.data import Data
from tfp_dprl.replay.sampling import Sampler
from tfp_dprl.values.draws import ValueDraws, embedded
from tfp_dprl.values.members import Members

_MOST_VALUES = 2**22  # Rows times choices.
_MOST_GAMMA = 1 - 1e-6  # At 1, a policy that never terminates would have no value.
_CAUTIOUS_DRAWS = 48


class Evidence(NamedTuple):
    """The data, or a sample that stands for them, and what the agent makes of their states.

    Attributes:
      guess: `[states, choices]`, the greedy network's values.
      allowed: Likewise.
      places: `[states]`, twice a row of the store that has it, plus 1 if that led to it.
    """

    rows: Rows
    guess: np.ndarray
    allowed: np.ndarray
    places: np.ndarray

    @classmethod
    def of(cls, data: Data, learner: Learner, members: Members) -> "Evidence":
        store, encoder, actions = data.store, learner.encoder, learner.encoder.actions
        most = min(constants.POSTERIOR_ROWS, 8 * encoder.block_rows, _MOST_VALUES // actions.count)
        sampler = Sampler(store, constants.RARE_POSTERIOR_ROWS, data.worth)
        ids, weights = sampler.cover(most, tf.constant([0, 0]))
        ids, repeated = np.unique(ids, return_inverse=True)
        sides, shares, by_position = [], [], bool(store.observations.is_one_hot)
        for block in np.array_split(ids, -(-len(ids) // encoder.block_rows)):
            batch = store.gather(tf.constant(block), by_position)
            both = map(encoder, (batch.observation, batch.next_observation))
            sides.append(
                [
                    (embedded(encoder.input_scale, x.vectors), x.allowed, members.mean(x))
                    for x in both
                ]
            )
            shares.append(sparse.csr_array(actions.shares(batch.action).numpy()))
        states, allowed, guess = (
            np.concatenate([block[side][field] for side in (0, 1) for block in sides])
            for field in range(3)
        )
        first, state = distinct(np.column_stack([states, labels(allowed)]))
        reward, discount, leverage = (
            column.gather(ids) for column in (store.reward, store.discount, store.priority)
        )
        rows = Rows.of(
            states[first],
            state[: len(ids)],
            sparse.vstack(shares),
            state[len(ids) :],
            learner.limited(reward, leverage),
            min(learner.returns.gamma, _MOST_GAMMA) * np.asarray(discount, np.float64),
            np.bincount(repeated, weights),
        )
        places = np.concatenate([2 * ids, 2 * ids + 1])[first]
        return cls(rows, np.asarray(guess[first], np.float64), allowed[first], places)

    def model(self, learner: Learner, draws: int) -> Model:
        return Model(
            self.rows,
            draws,
            np.random.default_rng(0),
            parts=learner.encoder.actions.parts,
            guess=self.guess,
            least_spread=learner.given_scale or 0.0,
        )

    def greedy(self, learner: Learner, scores: np.ndarray) -> np.ndarray:
        """The shares of each state's best allowed action."""
        shares = learner.encoder.actions.best_shares(tf.cast(scores, tf.float32), self.allowed)
        return np.asarray(shares, np.float64)


def refresh(draws: ValueDraws, data: Data, learner: Learner, members: Members) -> None:
    """Works the draws out again, if the agent has learnt or been given anything since."""
    now = [int(members.updates), int(data.seen)]
    if int(data.store.size) and now != draws.made_at.numpy().tolist():
        evidence = Evidence.of(data, learner, members)
        model = evidence.model(learner, draws.weights.shape[1] - 1)
        values = model.values(policy := evidence.greedy(learner, evidence.guess))
        errors = values.errors + Leaving.of(model, policy, values, None).errors
        draws.assign(model, np.column_stack([values.mean, errors]), now)


def make_cautious(data: Data, learner: Learner, members: Members) -> None:
    """Refits the network, so that it is greedy on a lower quantile of each action's gain.

    Letting the posterior choose among policies does worse: it favours those that fit the noise.
    """
    evidence, store = Evidence.of(data, learner, members), data.store
    actions, guess, allowed = learner.encoder.actions, evidence.guess, evidence.allowed
    model = evidence.model(learner, _CAUTIOUS_DRAWS)
    spread = departures.spread_of_gains(
        model, evidence.greedy(learner, guess), allowed, actions.parts
    )
    lowered = constants.CAUTION * spread
    lowered -= np.sum(evidence.greedy(learner, guess - lowered) * lowered, 1, keepdims=True)
    by_position = bool(store.observations.is_one_hot) and not actions.has_mask
    sides, rows = (tf.constant(x, tf.int32) for x in np.divmod(evidence.places, 2)[::-1])
    batch = store.gather(rows, True) if by_position else store.read(rows)
    seen = tr.select(sides == 0, batch.observation, batch.next_observation)
    inputs = seen if isinstance(seen, OneHot) else actions.network_input(seen)
    states = distilling.States(inputs, tf.constant(allowed))
    wanted = tf.cast(np.where(allowed, guess - lowered, 0), tf.float32)
    distilling.follow_values(learner, states, wanted, [constants.CAUTIOUS_STEPS])
