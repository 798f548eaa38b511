"""Gaussian log-likelihoods of TD targets, without their normalising constant.

`values` and the results are `[members, batch]`. `targets` is `[target networks, batch]`, or
`[target networks, members, batch]` if each member has its own batch. Beyond `reach` deviations,
if that is given, the tails are exponential, as in Huber's loss.
"""

import tensorflow as tf


def mixture(
    values: tf.Tensor, targets: tf.Tensor, noise_std: tf.Tensor | float, reach: float | None = None
) -> tf.Tensor:
    """Eq. 7 of the SMC-DQN paper: each transition has an equal mixture over the targets."""
    targets = targets[:, None] if targets.shape.rank == 2 else targets
    terms = _log_density((values - targets) / noise_std, reach)
    if targets.shape[0] == 1:
        return terms[0]
    return tf.reduce_logsumexp(terms, 0) - tf.math.log(float(targets.shape[0]))


def own(
    values: tf.Tensor, targets: tf.Tensor, noise_std: tf.Tensor | float, reach: float | None = None
) -> tf.Tensor:
    """Each member against its own target network alone."""
    if targets.shape.rank == 3:
        targets = tf.gather(targets, tf.range(targets.shape[0]), batch_dims=1)
    return _log_density((values - targets) / noise_std, reach)


def _log_density(errors: tf.Tensor, reach: float | None) -> tf.Tensor:
    if reach is None:
        return -0.5 * tf.square(errors)
    near = tf.stop_gradient(tf.clip_by_value(errors, -reach, reach))
    return near * (0.5 * near - errors)
