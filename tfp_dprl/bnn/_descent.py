"""Adam on one flat tensor, with a progress bar."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from tfp_dprl import _progress, _seeds
from tfp_dprl._checks import check_count, check_number

_ROUNDS = 40


def progress_bar(total: float, name: str, shown: bool) -> tqdm:
    """Appears once a fit has taken a few seconds."""
    layout = "{l_bar}{bar}| {elapsed}"
    return _progress.late_bar(shown, total=total, desc=name, bar_format=layout)


def descend(
    loss_fn: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
    initial: tf.Tensor,
    *,
    num_steps: int,
    learning_rate: float,
    seed: tf.Tensor,
    progress: bool,
    decay: np.ndarray | None = None,
) -> Iterator[tuple[int, tf.Tensor]]:
    """Minimises `loss_fn(parameters, seed)` with a learning rate that falls along a cosine.

    Each step also shrinks the parameters by `decay` times that rate, as in AdamW.

    Yields:
      After each of a few dozen rounds: the steps taken, and the round's mean parameters,
      in which the minibatches' noise has mostly cancelled.
    """
    check_count("num_steps", num_steps)
    check_number("learning_rate", learning_rate, positive=True)
    parameters, rate = tf.Variable(initial), tf.Variable(0.0)
    optimizer = tf.compat.v1.train.AdamOptimizer(rate, beta2=0.99)
    optimizer.apply_gradients([(tf.zeros_like(initial), parameters)])  # Makes its variables.

    def step(index: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        phase = tf.cast(index, tf.float32) / num_steps
        rate.assign(learning_rate * (1 + tf.cos(math.pi * phase)) / 2)
        with tf.GradientTape() as tape:
            loss = loss_fn(tf.convert_to_tensor(parameters), _seeds.fold_in(seed, index))
        gradient = tape.gradient(loss, parameters)
        if gradient is None:
            raise ValueError("The loss has no gradient: compute it from the network's outputs.")
        optimizer.apply_gradients([(tf.convert_to_tensor(gradient), parameters)])
        if decay is not None:
            parameters.assign(parameters * (1 - rate * tf.constant(decay, tf.float32)))
        return index + 1, total + parameters

    @tf.function(autograph=False)
    def run(start: tf.Tensor, stop: tf.Tensor) -> tf.Tensor:
        state = (start, tf.zeros_like(initial))
        _, total = tf.while_loop(lambda i, _: i < stop, step, state, parallel_iterations=1)
        return total / tf.cast(stop - start, tf.float32)

    # A concrete function spares many fits in a row TensorFlow's warning about retracing.
    run = run.get_concrete_function(*[tf.TensorSpec([], tf.int32)] * 2)
    stops = np.unique(np.linspace(0, num_steps, _ROUNDS + 1).astype(np.int32))
    with progress_bar(num_steps, "Fitting", progress) as bar:
        for start, stop in itertools.pairwise(stops):
            mean = run(tf.constant(start), tf.constant(stop))
            if not np.isfinite(mean).all():
                raise FloatingPointError(
                    f"The fit gave NaN within {stop} steps. Lower learning_rate, and check that "
                    "the loss and its gradient are finite."
                )
            bar.update(stop - start)
            yield int(stop), mean
