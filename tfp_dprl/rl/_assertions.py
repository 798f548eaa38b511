"""A check that works inside a graph."""

from typing import Any

import tensorflow as tf


def require(condition: tf.Tensor, message: str, *values: Any) -> Any:
    """A context whose operations run only if `condition` holds everywhere.

    Otherwise an `InvalidArgumentError` carries `message`, each `{}` filled from `values`.
    """
    text = f"tfp_dprl: {message}"
    holds = tf.reduce_all(condition)

    def fail() -> tf.Tensor:
        filled = tf.strings.format(text, values) if values else text
        with tf.control_dependencies([tf.raw_ops.Assert(condition=holds, data=[filled])]):
            return tf.identity(holds)

    return tf.control_dependencies([tf.cond(holds, lambda: holds, fail)])
