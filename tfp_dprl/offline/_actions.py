"""A log's actions and a policy's, as the posterior takes them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import sparse

from tfp_dprl.offline import _logs
from tfp_dprl.replay import transitions as tr

_RANDOM_CALLS = 16  # Of a policy that does not repeat itself.
_UNLOGGED = 8  # Columns for actions that the log lacks.


def encoded(
    choose: Callable[[Any], Any], log: tr.Transition, starts: Any, block: int
) -> tuple[Any, Any, np.ndarray]:
    """The logged shares; the policy's, at the next states and the starts; and entries for both.

    One whole number is a choice, and has no entries. Any other action has a single choice, and
    entries to add to its state.
    """

    def ask() -> np.ndarray:
        asked = log.next_observation, starts
        each = (_logs.by_blocks(lambda x: _checked(choose, x, log.action), x, block) for x in asked)
        return np.concatenate(list(each))

    answers, count = [ask()], len(log.action)
    taken = np.concatenate([log.action, answers[0]]).reshape(count + len(answers[0]), -1)
    if taken.shape[1] == 1 and np.all(taken % 1 == 0):
        answers.append(ask())
        answers += (
            [] if np.all(answers[0] == answers[1]) else [ask() for _ in range(_RANDOM_CALLS - 2)]
        )
        return _listed(log.action, log.action), _listed(log.action, *answers), taken[:, :0]
    taken, single = taken.astype(np.float32), sparse.csr_array(np.ones([len(taken), 1]))
    points = _logs.Points(tf.TensorSpec(taken.shape[1:]), taken[:count], taken[:count])
    return single[:count], single[count:], points(taken)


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
