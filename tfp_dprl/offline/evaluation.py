"""Off-policy evaluation by the posterior of `intervals`."""

from collections.abc import Callable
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
from tfp_dprl.offline import _logs, _policies
from tfp_dprl.offline.policy_value import PolicyValue
from tfp_dprl.replay import transitions as tr

_DRAWS = 512
_RANDOM_CALLS = 16  # Of a policy that does not repeat itself.
_UNLOGGED = 8  # Columns for actions that the log lacks.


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

    def actions(batch: Any) -> np.ndarray:
        return _logs.by_blocks(lambda x: _checked(choose, x, log.action), batch, points.block)

    count, asked = len(log.reward), (log.next_observation, starts)
    answers = [np.concatenate(list(map(actions, asked))) for _ in range(2)]
    everywhere = np.concatenate([seen, points(starts)])
    if log.action[0].size == 1 and all(np.all(x % 1 == 0) for x in (log.action, *answers)):
        repeats = 0 if np.array_equal(*answers) else _RANDOM_CALLS - 2
        answers += [np.concatenate(list(map(actions, asked))) for _ in range(repeats)]
        logged, chosen = _listed(log.action, log.action), _listed(log.action, *answers)
    else:  # The action is then a part of the state, and there is one choice.
        taken = np.asarray(np.concatenate([log.action, answers[0]]), np.float32).reshape(
            len(everywhere), -1
        )
        scale = _logs.Points(tf.TensorSpec(taken.shape[1:]), taken[:count], taken[:count])
        everywhere = np.concatenate([everywhere, scale(taken)], 1)
        logged, chosen = (sparse.csr_array(np.ones([n, 1])) for n in (count, len(answers[0])))

    first, state = distinct(everywhere[: 2 * count])
    outcomes = log.reward, gamma * np.asarray(log.discount, np.float64), np.ones(count)
    rows = Rows.of(everywhere[first], state[:count], logged, state[count:], *outcomes)
    visits = np.bincount(state[count:], minlength=len(first))[state[count:]]
    averages = sparse.csr_array((1 / visits, (state[count:], range(count))), (len(first), count))
    shares, model = averages @ chosen[:count], Model(rows, _DRAWS, rng)
    at_starts = model.basis.gated(model.basis.at(everywhere[2 * count :]), chosen[count:])
    values = model.values(shares)
    leaving, start = Leaving.of(model, shares, values, at_starts), at_starts.mean(0)
    # Far from the log the Bellman equation can be all but singular, and its solution anything.
    bounds = np.outer([1, 1 / max(1 - gamma, 1e-12)], [log.reward.min(), log.reward.max()])
    mean = np.clip(start @ values.mean, bounds.min(), bounds.max())
    return PolicyValue(
        np.asarray(mean + start @ (values.errors + leaving.errors), np.float32), leaving.share
    )


def _sample(batch: Any, rng: np.random.Generator) -> Any:
    kept = rng.permutation(len(tf.nest.flatten(batch)[0]))[: constants.POSTERIOR_ROWS]
    return tf.nest.map_structure(lambda x: x[kept], batch)


def _checked(choose: Callable[[Any], Any], batch: Any, logged: np.ndarray) -> np.ndarray:
    found, count = np.asarray(choose(batch)), len(tf.nest.flatten(batch)[0])
    shape = count, *logged.shape[1:]
    if (
        found.dtype.kind not in "biuf"
        or found.size != np.prod(shape)
        or not np.isfinite(found).all()
    ):
        raise ValueError(
            f"For {count:,} observations the policy must give finite actions of shape {shape}, "
            f"like the log's; it gave {found.dtype} of shape {found.shape}."
        )
    return np.asarray(found.reshape(shape), np.float64)


def _listed(logged: np.ndarray, *answers: np.ndarray) -> Any:
    """`[rows, choices]`, the mean of one-hot vectors. The columns depend on the log alone."""
    known, actions = np.unique(logged), np.asarray(answers, np.int64).reshape(len(answers), -1)
    columns = np.where(
        np.isin(actions, known), np.searchsorted(known, actions), len(known) + actions % _UNLOGGED
    )
    where = np.indices(actions.shape)[1].ravel(), columns.ravel()
    shape = actions.shape[1], len(known) + _UNLOGGED
    return sparse.csr_array((np.full(actions.size, 1 / len(answers)), where), shape)
