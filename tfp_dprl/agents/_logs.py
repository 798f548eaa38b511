"""Learning from logged transitions: checking them, and knowing when the values have settled."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl import _progress
from tfp_dprl.replay import logs
from tfp_dprl.replay import transitions as tr
from tfp_dprl.values.actions import Actions

_WINDOW = 6  # Updates whose mean is compared with that of those before.
FEWEST_UPDATES, _MOST_UPDATES = 12, 200

# The most that the values may move from window to window, and that the error may fall, as shares.
# The second pair is for values that creep on while the fit gets no better: they are chasing noise.
_SETTLED = (0.02, 0.05), (0.06, 0.0)


def checked(log: Any, observation_spec: Any, actions: Actions) -> tr.Transition:
    """A user's transitions as the store takes them, in an order that depends on no other."""
    batch = logs.checked(log, observation_spec, *tf.nest.flatten(actions.spec))
    batch = tf.nest.map_structure(tf.constant, batch)
    batch = batch._replace(action=actions.stored(batch.action))
    return tr.take(batch, np.argsort(tr.fingerprint(batch)))


def checked_in_any_mode(log: tr.Transition, spec: Any, actions: Actions) -> tr.Transition:
    """As `checked`, inside a graph too."""
    if tf.executing_eagerly():
        return checked(log, spec, actions)
    real = tf.TensorSpec([], tf.float32)
    specs = tr.Transition(spec, actions.stored_spec, real, real, spec)

    def check(*leaves: tf.Tensor) -> list[tf.Tensor]:
        return tf.nest.flatten(checked(tf.nest.pack_sequence_as(log, leaves), spec, actions))

    wanted = tf.nest.flatten(specs)
    leaves = tf.py_function(check, tf.nest.flatten(log), [leaf.dtype for leaf in wanted])
    shaped = [tf.ensure_shape(x, [None, *s.shape]) for x, s in zip(leaves, wanted, strict=True)]
    return tf.nest.pack_sequence_as(specs, shaped)


def settle(update: Callable[[], tf.Tensor], fewest: int, progress: bool) -> None:
    """Calls `update` until its results stop changing: a TD error, a mean value, and their size."""
    history: list[np.ndarray] = []
    most = max(_MOST_UPDATES, fewest)
    with _progress.bar(progress, desc="Fitting", unit=" updates") as bar:
        while len(history) < most:
            history.append(update().numpy())
            bar.set_postfix_str(f"mean value {history[-1][1]:.4g}", refresh=False)
            bar.update()
            if len(history) >= max(fewest, 2 * _WINDOW):
                before, now = np.reshape(history[-2 * _WINDOW :], [2, _WINDOW, 3]).mean(1)
                moved, fell = abs(now[1] - before[1]), before[0] - now[0]
                if any(moved <= a * now[2] and fell <= b * before[0] for a, b in _SETTLED):
                    return
    warnings.warn(
        f"The values had not settled after {most} updates. A lower gamma settles sooner.",
        _progress.Notice,
        stacklevel=_progress.users_level(),
    )
