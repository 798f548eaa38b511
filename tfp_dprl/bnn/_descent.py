"""Adam, with Nesterov's momentum, on one flat tensor, with a progress bar."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from tfp_dprl import _progress, _seeds
from tfp_dprl._checks import check_count, check_number

_ROUNDS = 30
_BETAS = 0.9, 0.95


def progress_bar(total: float, name: str, shown: bool) -> tqdm:
    """Appears once a fit has taken a few seconds."""
    layout = "{l_bar}{bar}| {elapsed}"
    return _progress.late_bar(shown, total=total, desc=name, bar_format=layout)


def any_length(data: Any) -> Any:
    """Specs for a nest of tensors that leave each one's first axis open."""

    def spec(tensor: tf.Tensor) -> tf.TensorSpec:
        return tf.TensorSpec([None, *tensor.shape[1:]][: tensor.shape.rank], tensor.dtype)

    return tf.nest.map_structure(spec, data)


class Descent:
    """Minimises `loss_fn(parameters, seed, *data)` with a learning rate that falls along a cosine.

    Each step also shrinks the parameters by `decay` times that rate, as in AdamW. One graph serves
    any number of runs, at once too, whose data differ only along their first axes.
    """

    def __init__(self, loss_fn: Callable[..., tf.Tensor], decay: np.ndarray | None = None) -> None:
        self._loss_fn, self._decay = loss_fn, decay
        self._function = tf.function(self._round, autograph=False)

    def __call__(
        self,
        initial: tf.Tensor,
        *data: Any,
        num_steps: int,
        learning_rate: float,
        seed: tf.Tensor,
        progress: bool,
    ) -> Iterator[tuple[int, tf.Tensor]]:
        """Runs from `initial`, in rounds that grow longer.

        Yields:
          After each round: the steps taken, and the round's mean parameters, in which the
          minibatches' noise has mostly cancelled.
        """
        check_count("num_steps", num_steps)
        check_number("learning_rate", learning_rate, positive=True)
        state = [tf.Variable(start) for start in (initial, *[tf.zeros_like(initial)] * 2)]
        rates = learning_rate * (1 + np.cos(np.pi * np.arange(num_steps) / num_steps)) / 2
        fixed = tf.constant(rates, tf.float32), seed, data
        # A concrete function spares many fits in a row TensorFlow's warning about retracing.
        run = self._function.get_concrete_function(
            state, *[tf.TensorSpec([], tf.int32)] * 2, *any_length(fixed)
        )
        stops = np.unique((np.linspace(0, 1, _ROUNDS + 1) ** 2 * num_steps).astype(np.int32))
        with progress_bar(num_steps, "Fitting", progress) as bar:
            for start, stop in itertools.pairwise(stops):
                mean = run(state, tf.constant(start), tf.constant(stop), *fixed)
                if not np.isfinite(mean).all():
                    raise FloatingPointError(
                        f"The fit gave NaN within {stop} steps. Lower learning_rate, and check "
                        "that the loss and its gradient are finite."
                    )
                bar.update(stop - start)
                yield int(stop), mean

    def _round(self, state: list[tf.Variable], start: Any, stop: Any, *fixed: Any) -> tf.Tensor:
        (parameters, first, second), (rates, seed, data) = state, fixed

        def step(index: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            rate, count = tf.gather(rates, index), tf.cast(index + 1, tf.float32)
            present = tf.convert_to_tensor(parameters)
            with tf.GradientTape() as tape:
                tape.watch(present)
                loss = self._loss_fn(present, _seeds.fold_in(seed, index), *data)
            gradient = tape.gradient(loss, present)
            if gradient is None:
                raise ValueError("The loss has no gradient: compute it from the network's outputs.")
            tf.raw_ops.ResourceApplyAdam(
                var=parameters.handle,
                m=first.handle,
                v=second.handle,
                beta1_power=_BETAS[0] ** count,
                beta2_power=_BETAS[1] ** count,
                lr=rate,
                beta1=_BETAS[0],
                beta2=_BETAS[1],
                epsilon=1e-8,
                grad=tf.convert_to_tensor(gradient),
                use_nesterov=True,
            )
            if self._decay is not None:
                parameters.assign(parameters * (1 - rate * tf.constant(self._decay, tf.float32)))
            return index + 1, total + parameters

        initial = (start, tf.zeros_like(parameters))
        _, total = tf.while_loop(lambda i, _: i < stop, step, initial, parallel_iterations=1)
        return total / tf.cast(stop - start, tf.float32)
