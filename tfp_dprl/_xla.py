"""Whether XLA can be used on this machine's devices."""

import functools

import tensorflow as tf


@functools.cache
def available() -> bool:
    """Whether a small function compiles on every kind of device that TensorFlow sees.

    Plug-in devices such as Apple's GPUs have no XLA compiler, and a CUDA install may lack the
    parts that it needs. TensorFlow has no call that tells, and `jit_compile=True` raises there.
    """
    with tf.init_scope():  # The first caller may be tracing a graph.
        kinds = {device.device_type: device.name for device in tf.config.list_logical_devices()}
        try:
            for name in kinds.values():
                with tf.device(name):
                    # On CUDA, exp needs libdevice, which is the part that is often missing.
                    tf.function(tf.exp, jit_compile=True, autograph=False)(tf.zeros(2)).numpy()
        except tf.errors.OpError:
            return False
    return True
