"""Learning from logged transitions: checking them, and knowing when the values have settled."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl import _progress
from tfp_dprl.replay import transitions as tr
from tfp_dprl.values.actions import Actions

_WINDOW = 6  # Updates whose mean is compared with that of those before.
_MOST_UPDATES = 200

# The most that the values may move from window to window, and that the error may fall, as shares.
# The second pair is for values that creep on while the fit gets no better: they are chasing noise.
_SETTLED = (0.02, 0.05), (0.06, 0.0)


def checked(log: Any, observation_spec: Any, actions: Actions) -> tr.Transition:
    """A user's transitions as the store takes them, in an order that depends on no other."""
    if not isinstance(log, tr.Transition):
        raise ValueError(f"fit takes a tfp_dprl.rl.Transition, got {type(log).__name__}.")
    (action_spec,), real = tf.nest.flatten(actions.spec), tf.TensorSpec([], tf.float32)
    count = len(np.atleast_1d(log.reward))
    if not count:
        raise ValueError("The log has no transitions.")
    specs = tr.Transition(observation_spec, action_spec, real, real, observation_spec)
    fields = (_field(*parts, count) for parts in zip(log._fields, log, specs, strict=True))
    batch = tr.Transition(*fields)
    _refuse("discount", batch.discount, (batch.discount < 0) | (batch.discount > 1), "0 to 1")
    batch = tf.nest.map_structure(tf.constant, batch)
    batch = batch._replace(action=actions.stored(batch.action))
    return tr.take(batch, np.argsort(tr.fingerprint(batch)))


def _field(name: str, values: Any, spec: Any, count: int) -> Any:
    try:
        leaves = tf.__internal__.nest.flatten_up_to(spec, values, check_types=False)
    except (TypeError, ValueError):
        raise ValueError(f"The log's {name} must be nested like the spec, {spec}.") from None
    parts = zip(tr.leaf_names(spec, name), leaves, tf.nest.flatten(spec), strict=True)
    return tf.nest.pack_sequence_as(spec, [_leaf(*part, count) for part in parts])


def _leaf(name: str, values: Any, spec: Any, count: int) -> np.ndarray:
    values, shape = np.asarray(values), (count, *spec.shape)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"The log's {name} must be numbers, got an array of {values.dtype}.")
    if np.squeeze(values).shape != tuple(size for size in shape if size != 1):
        raise ValueError(
            f"The log's {name} must have the shape {shape}, a row for each reward; "
            f"got {values.shape}."
        )
    values = values.reshape(shape)
    with np.errstate(all="ignore"):
        cast = values.astype(spec.dtype.as_numpy_dtype, copy=False)
    if spec.dtype.is_floating:
        _refuse(name, values, ~np.isfinite(cast), "finite")
    else:
        _refuse(name, values, cast != values, f"whole numbers that fit {spec.dtype.name}")
    # Environments do leave the bounds of their real-valued observations.
    if hasattr(spec, "maximum") and (name == "action" or spec.dtype.is_integer):
        is_outside = (cast < spec.minimum) | (cast > spec.maximum)
        entry = np.unravel_index(is_outside.argmax(), shape)[1:]
        low, high = (np.broadcast_to(x, shape[1:])[entry] for x in (spec.minimum, spec.maximum))
        _refuse(name, values, is_outside, f"{low!s} to {high!s}, as in its spec")
    return cast


def _refuse(name: str, values: np.ndarray, is_bad: np.ndarray, wanted: str) -> None:
    if is_bad.any():
        where = np.unravel_index(is_bad.argmax(), is_bad.shape)
        entry = f", at entry {list(map(int, where[1:]))}" * (values.ndim > 1)
        raise ValueError(
            f"The log's {name} must be {wanted}, and is {values[where]!s} in row {where[0]}"
            f"{entry}, counting from 0. Mend or drop that row. Nothing was learnt."
        )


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
