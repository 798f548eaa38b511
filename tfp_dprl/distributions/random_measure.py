"""What every distribution over discrete measures here has in common."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import distributions as tfd

from tfp_dprl import _graph
from tfp_dprl.distributions import _arguments
from tfp_dprl.distributions._arguments import Nest, TensorLike
from tfp_dprl.distributions.discrete_measure import DiscreteMeasure


class FactoredDraw(NamedTuple):
    """A drawn measure without its own copy of the observations.

    The two sets of weights sum to 1 together. `...` is the sample and batch shape.

    Attributes:
      data_log_weights: `[..., n]`, one for each observation, in order.
      prior_log_weights: `[..., T]`.
      prior_atoms: A tensor or nest of tensors, each `[..., T] + event`.
    """

    data_log_weights: tf.Tensor
    prior_log_weights: tf.Tensor
    prior_atoms: Nest


class RandomMeasure(tfd.AutoCompositeTensorDistribution):
    """A distribution whose samples are `DiscreteMeasure`s.

    `dtype` and `event_shape` describe a draw's weights. Subclasses implement `_draw`,
    and `_data_atoms` if they hold observations.
    """

    def sample_factored(self, sample_shape: TensorLike = (), seed: Any = None) -> FactoredDraw:
        """The draw that `sample` gives for this seed, without copying the observations."""
        with self._name_and_control_scope("sample_factored"):
            shape = tf.concat([_arguments.as_shape(sample_shape), self.batch_shape_tensor()], 0)
            return self._draw(shape, tfp.random.sanitize_seed(seed))

    def _draw(self, shape: tf.Tensor, seed: tf.Tensor) -> FactoredDraw:
        """Independent draws of the given shape, which ends in the batch shape."""
        raise NotImplementedError

    def _data_atoms(self) -> Nest | None:
        return None

    def _call_sample_n(self, sample_shape: TensorLike, seed: Any) -> DiscreteMeasure:
        draw = self.sample_factored(sample_shape, seed() if callable(seed) else seed)
        log_weights = tf.concat([draw.data_log_weights, draw.prior_log_weights], -1)
        leading = log_weights.shape[:-1]

        def join(data: tf.Tensor, prior: tf.Tensor) -> tf.Tensor:
            data = _arguments.read(data, prior.dtype)
            copies = tf.broadcast_to(
                data, tf.concat([tf.shape(log_weights)[:-1], tf.shape(data)], 0)
            )
            copies = tf.ensure_shape(copies, leading.concatenate(data.shape))
            return tf.concat([copies, prior], leading.rank)

        atoms, data = draw.prior_atoms, self._data_atoms()
        if data is not None:
            atoms = tf.nest.map_structure(join, data, atoms, check_types=False)
        return DiscreteMeasure(log_weights, atoms, validate_args=self.validate_args)

    def _call_log_prob(self, value: Any, name: str, **kwargs: Any) -> tf.Tensor:
        raise NotImplementedError(
            f"{type(self).__name__} is a distribution over measures and has no density. "
            "StickBreakingWeights has one, for the weights of a truncated prior."
        )

    _call_prob = _call_log_prob


def sample_log_dirichlet(concentration: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """One draw of log weights along the last axis; a concentration of 0 gives `-inf`."""
    present = concentration > 0
    shapes = tf.where(present, concentration, 1)
    draw = _traced_log_gammas(shapes.dtype) if tf.executing_eagerly() else _log_gammas
    log_gammas = tf.reshape(draw(tf.reshape(shapes, [-1]), seed), tf.shape(shapes))
    # With finite entries the normalisation gives no NaN, even if nothing is present.
    lowest = concentration.dtype.min / 2
    log_gammas = tf.where(present, tf.maximum(log_gammas, lowest / 2), lowest)
    return tf.where(present, tf.nn.log_softmax(log_gammas), -np.inf)


def _log_gammas(shapes: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    return tfd.ExpGamma(shapes, log_rate=0).sample(seed=seed)


@_graph.shared
def _traced_log_gammas(dtype: tf.DType) -> Any:
    """TFP would trace its sampler again for each shape."""
    specs = tf.TensorSpec([None], dtype), tf.TensorSpec([2], tf.int32)
    return tf.function(_log_gammas, specs, autograph=False)
