"""Graph loops that read like Python ones, without AutoGraph's start-up time."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def repeat(count: tf.Tensor | int, body: Callable[[tf.Tensor], Any]) -> None:
    """Runs `body(i)`, for its effects, for i in `range(count)`."""

    def step(i: tf.Tensor) -> list[tf.Tensor]:
        body(i)
        return [i + 1]

    tf.while_loop(lambda i: i < count, step, [tf.constant(0)], parallel_iterations=1)


def when(condition: tf.Tensor, body: Callable[[], Any]) -> None:
    """Runs `body()`, for its effects, if `condition` holds."""

    def branch() -> None:
        body()

    tf.cond(condition, branch, lambda: None)
