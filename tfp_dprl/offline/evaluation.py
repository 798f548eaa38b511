"""Off-policy evaluation by the posterior of `intervals`."""

from typing import Any

import numpy as np
import tensorflow as tf
from scipy import sparse

from tfp_dprl import _constants as constants
from tfp_dprl import _seeds
from tfp_dprl._checks import check_number
from tfp_dprl.intervals.leaving import Leaving
from tfp_dprl.intervals.model import Model
from tfp_dprl.intervals.rows import Rows, distinct
from tfp_dprl.offline import _actions, _logs, _policies
from tfp_dprl.offline.policy_value import PolicyValue
from tfp_dprl.replay import transitions as tr

_DRAWS = 512


def evaluate(
    log: tr.Transition,
    policy: Any,
    starts: Any,
    gamma: float = 0.99,
    seed: _seeds.Seed | None = None,
) -> PolicyValue:
    """The posterior over a policy's mean discounted return, from a log of any other.

    It needs no logged probabilities. Where the policy leaves the log, the prior widens the
    interval, and the result's `prior_share` says by how much of the return.

    Args:
      log: NumPy arrays, as for an agent's `fit`. The observations must hold all that affected both
        the logged actions and the outcomes. With over 32,768 distinct ones, a sample of 16,384 rows
        is used.
      policy: A `TFPolicy` without a state, an export or its folder, or a function from a batch of
        observations to their actions. It may be random.
      starts: A batch of observations, over which the return is averaged.
      gamma: The discount factor. The return runs until a `discount` of 0, through time limits.
      seed: For the draws. None is a fixed one, so that any two results on a log are paired.
    """
    check_number("gamma", gamma, low=0, high=1)
    choose, (log, starts, spec) = _policies.as_function(policy), _logs.checked(log, starts)
    if np.all(gamma * log.discount == 1):
        raise ValueError(
            "With gamma=1 and no termination in the log, returns have no end. Lower it."
        )
    rng = np.random.default_rng(np.uint32(_seeds.as_pair(0 if seed is None else seed)))
    points = _logs.Points(spec, log.observation, log.next_observation)
    seen = np.concatenate([points(log.observation), points(log.next_observation)])
    if len(distinct(seen)[0]) > 2 * constants.POSTERIOR_ROWS:
        log, *sides = _sample((log, *np.split(seen, 2)), rng)
        seen = np.concatenate(sides)
    starts = _sample(starts, np.random.default_rng(0))

    count = len(log.reward)
    logged, chosen, entries = _actions.encoded(choose, log, starts, points.block)
    everywhere = np.column_stack([np.concatenate([seen, points(starts)]), entries])
    first, state = distinct(everywhere[: 2 * count])
    outcomes = log.reward, gamma * np.asarray(log.discount, np.float64), np.ones(count)
    rows = Rows.of(everywhere[first], state[:count], logged, state[count:], *outcomes)
    visits = np.bincount(state[count:], minlength=len(first))[state[count:]]
    averages = sparse.csr_array((1 / visits, (state[count:], range(count))), (len(first), count))
    shares, model = averages @ chosen[:count], Model(rows, _DRAWS, rng)
    at_starts = model.basis.gated(model.basis.at(everywhere[2 * count :]), chosen[count:])
    values = model.values(shares)
    leaving, start = Leaving.of(model, shares, values, at_starts), at_starts.mean(0)
    mean = np.clip(start @ values.mean, *rows.bounds())
    return PolicyValue(
        np.asarray(mean + start @ (values.errors + leaving.errors), np.float32), leaving.share
    )


def _sample(batch: Any, rng: np.random.Generator) -> Any:
    kept = rng.permutation(len(tf.nest.flatten(batch)[0]))[: constants.POSTERIOR_ROWS]
    return tf.nest.map_structure(lambda x: x[kept], batch)
