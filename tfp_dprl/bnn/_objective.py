"""The graphs that train members and predict their held-out rows. Fits of one shape share them."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from tfp_dprl import _graph, _seeds
from tfp_dprl.bnn import _descent
from tfp_dprl.bnn._folds import NETWORKS_PER_FOLD
from tfp_dprl.bnn._head import Head
from tfp_dprl.bnn._model import Model
from tfp_dprl.distributions import FactoredDraw

Loss: TypeAlias = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

_LOG_LEVEL = -1.5  # Of normal noise, while the networks learn its factors.


class _Atoms(NamedTuple):
    """One table: the shared data, then every member's prior atoms.

    Attributes:
      edges: `[members * atoms of one]`: each member's cumulative weights, plus its number.
      rows: For each of those, its row in the table.
    """

    inputs: tf.Tensor
    targets: tf.Tensor
    edges: tf.Tensor
    rows: tf.Tensor

    @classmethod
    def of(cls, data: tuple[tf.Tensor, tf.Tensor], draw: FactoredDraw) -> "_Atoms":
        (members, num_atoms), num_rows = draw.prior_log_weights.shape, len(data[0])
        weights = np.exp(np.c_[draw.data_log_weights, draw.prior_log_weights], dtype=float)
        edges, numbers = np.cumsum(weights, -1), np.arange(members, dtype=np.int32)[:, None]
        places = np.arange(num_rows + num_atoms, dtype=np.int32)
        inputs, targets = (
            tf.concat([part, tf.reshape(atoms, [members * num_atoms, *part.shape[1:]])], 0)
            for part, atoms in zip(data, draw.prior_atoms, strict=True)
        )
        return cls(
            inputs,
            targets,
            tf.constant((edges / edges[:, -1:] + numbers).ravel()),
            tf.constant((places + (places >= num_rows) * numbers * num_atoms).ravel()),
        )

    def minibatch(self, members: int, size: int, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Picks atoms in proportion to each member's weights, by stratified sampling."""
        points = _seeds.stratified([members, size], seed) + np.arange(members, dtype=float)[:, None]
        places = tf.searchsorted(self.edges, tf.reshape(points, [-1]), "right")
        rows = tf.reshape(tf.gather(self.rows, places), [members, size])
        return tf.gather(self.inputs, rows), tf.gather(self.targets, rows)


class Objective:
    """A model's head depends on the data, so each call brings its own."""

    def __init__(self, model: Model, batch_size: int, loss: Loss | None) -> None:
        self._model, self._batch_size, self.loss = model, batch_size, loss
        self._descent = _descent.Descent(self._batch_loss, getattr(model.network, "decay", None))
        self._predict = tf.function(self._fold_outputs, autograph=False)

    @classmethod
    def of(cls, model: Model, batch_size: int, loss: Loss | None) -> "Objective":
        """A user's `loss` is traced anew, since it may read what has changed."""
        plain = dataclasses.replace(model, head=Head(), noise=None)
        return cls(plain, batch_size, loss) if loss else _shared(plain, batch_size)

    def descend(
        self,
        head: Head,
        initial: tf.Tensor,
        data: tuple[tf.Tensor, tf.Tensor],
        draw: FactoredDraw,
        **options: Any,
    ) -> Iterator[tuple[int, tf.Tensor]]:
        """As a `Descent` does."""
        return self._descent(initial, self._tensors(head), _Atoms.of(data, draw), **options)

    def held_out(
        self, head: Head, parameters: tf.Tensor, inputs: tf.Tensor, num_folds: int
    ) -> np.ndarray:
        """`[networks per fold, rows, outputs]`. Rows and the last networks take folds in turn."""
        judges = parameters[-num_folds * NETWORKS_PER_FOLD :]
        data = self._tensors(head), tf.reshape(inputs, [-1, num_folds, *inputs.shape[1:]])
        predict = self._predict.get_concrete_function(judges, *_descent.any_length(data))
        size = max(1, self._model.values_per_chunk // len(judges))
        chunks = range(0, len(data[1]), size)
        return np.concatenate([predict(judges, data[0], data[1][i : i + size]) for i in chunks], 1)

    def row_losses(self, model: Model, targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        """`[members, rows]`."""
        values = tf.convert_to_tensor((self.loss or _default_loss(model))(targets, outputs))
        if values.shape.rank not in (2, 3) or values.shape[:2] != outputs.shape[:2]:
            raise ValueError(
                f"loss must return [members, rows] = {outputs.shape[:2]}, or one value for each "
                f"output; got shape {values.shape}. Do not average over the rows."
            )
        return values if values.shape.rank == 2 else tf.reduce_sum(values, -1)

    def _tensors(self, head: Head) -> tf.Tensor:
        size = self._model.y.num_outputs
        return tf.constant([np.broadcast_to(v, size) for v in (head.shift, head.gain)], tf.float32)

    def _with_head(self, head: tf.Tensor) -> Model:
        return dataclasses.replace(self._model, head=Head(shift=head[0], gain=head[1]))

    def _batch_loss(
        self, parameters: tf.Tensor, seed: tf.Tensor, head: tf.Tensor, atoms: _Atoms
    ) -> tf.Tensor:
        model = self._with_head(head)
        x, y = atoms.minibatch(parameters.shape[0], self._batch_size, seed)
        losses = self.row_losses(model, y, model.outputs(parameters, x, shared=False))
        return tf.reduce_sum(losses) / self._batch_size

    def _fold_outputs(self, parameters: tf.Tensor, head: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
        own = tf.concat([tf.experimental.numpy.swapaxes(inputs, 0, 1)] * NETWORKS_PER_FOLD, 0)
        outputs = self._with_head(head).outputs(parameters, own, shared=False)
        size = outputs.shape[-1]
        outputs = tf.reshape(outputs, [NETWORKS_PER_FOLD, inputs.shape[1], -1, size])
        return tf.reshape(tf.transpose(outputs, [0, 2, 1, 3]), [NETWORKS_PER_FOLD, -1, size])


@_graph.shared
def _shared(model: Model, batch_size: int) -> Objective:
    return Objective(model, batch_size, None)


def _default_loss(model: Model) -> Loss:
    likelihood = model.y.likelihood

    def with_noise(targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        means, logs = model.split(outputs)
        if model.y.has_link:
            return -likelihood.log_prob(targets, means, likelihood.noise * tf.exp(logs))
        # Seitzer et al.'s (2022) beta-NLL at 1/2: plain NLL would neglect the noisy rows.
        noise = tf.exp(logs + _LOG_LEVEL)
        return (tf.square((targets - means) / noise) / 2 + logs) * tf.stop_gradient(noise)

    if model.varies:
        return with_noise
    if model.is_regression:
        return likelihood.loss
    return lambda targets, logits: -model.log_likelihood(logits, targets, None)
