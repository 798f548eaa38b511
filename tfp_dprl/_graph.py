"""Loops, branches, checks and variables for a graph, without AutoGraph's start-up time."""

import atexit
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

_KEPT_GRAPHS = 8


def repeat(count: tf.Tensor | int, body: Callable[[tf.Tensor], Any]) -> None:
    """Runs `body(i)`, for its effects, for i in `range(count)`."""

    def step(i: tf.Tensor) -> list[tf.Tensor]:
        body(i)
        return [i + 1]

    tf.while_loop(lambda i: i < count, step, [tf.constant(0)], parallel_iterations=1)


def by_blocks(function: Callable[[Any], tf.Tensor], rows: Any, size: int | None) -> tf.Tensor:
    """`function(rows)`, a float32 row for each, made `size` rows at a time to bound its memory."""
    if size is None:
        return function(rows)
    count, shapes = (tf.shape(tf.nest.flatten(rows)[0])[0] + size - 1) // size, []

    def step(i: tf.Tensor, done: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        block = function(tf.nest.map_structure(lambda x: x[i * size : (i + 1) * size], rows))
        shapes.append(block.shape[1:])
        return i + 1, done.write(i, block)

    count = tf.maximum(count, 1)  # An empty block still gives the result its shape.
    empty = tf.TensorArray(tf.float32, count, infer_shape=False)
    _, done = tf.while_loop(lambda i, _: i < count, step, (0, empty), parallel_iterations=1)
    return tf.ensure_shape(done.concat(), [None, *shapes[0]])


def when(condition: tf.Tensor, body: Callable[[], Any]) -> None:
    """Runs `body()`, for its effects, if `condition` holds."""

    def branch() -> None:
        body()

    tf.cond(condition, branch, lambda: None)


@contextlib.contextmanager
def plain_variables() -> Iterator[None]:
    """Makes ordinary variables under a strategy of one replica. Mirrored ones cannot gather."""
    with contextlib.ExitStack() as stack:
        if tf.distribute.has_strategy():
            (part, *_) = tf.distribute.get_strategy().experimental_local_results(tf.Variable(0.0))

            def create(_: Any, initial_value: Any, trainable: Any, dtype: Any, **rest: Any) -> Any:
                return type(part)(initial_value, trainable, dtype=dtype, shape=rest["shape"])

            stack.enter_context(tf.variable_creator_scope(create))
        yield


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


def shared(build: Callable[..., Any]) -> Any:
    """Keeps the last few graphs that `build` made, for calls with equal arguments.

    They go before the interpreter takes TensorFlow apart, or each would print an error then.
    """
    cached = functools.lru_cache(_KEPT_GRAPHS)(build)
    atexit.register(cached.cache_clear)
    return cached
