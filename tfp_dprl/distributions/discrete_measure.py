"""A finite set of weighted atoms: what one draw from a Dirichlet process is."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import distributions as tfd

from tfp_dprl.distributions import _arguments
from tfp_dprl.distributions._arguments import Nest, TensorLike


class DiscreteMeasure(tfd.AutoCompositeTensorDistribution):
    """The distribution that puts mass `exp(log_weights[..., k])` on atom `k`.

    Atoms may repeat, need no order, and may be nests of tensors of any dtypes. `cdf`
    and `quantile` need scalar atoms.

    ```python
    measure = DiscreteMeasure(tf.math.log([0.25, 0.75]), [0.0, 2.0])
    measure.expectation(tf.square)  # 3.0
    ```

    Args:
      log_weights: `batch + [K]`. They are normalised on use; `-inf` is a weight of 0.
      atoms: A tensor or nest of tensors, each `batch + [K] + event`. Every batch axis
        must be there, but may have size 1 to share the atoms.
    """

    def __init__(
        self,
        log_weights: TensorLike,
        atoms: Nest,
        *,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "DiscreteMeasure",
    ) -> None:
        parameters = dict(locals())
        self._log_weights = _arguments.as_tensor(log_weights, _arguments.float_dtype(log_weights))
        parameters["atoms"] = atoms = _arguments.as_nest(atoms)
        # tf.Module would replace the containers with wrappers of another type.
        self._atoms = self._no_dependency(atoms) if tf.nest.is_nested(atoms) else atoms
        super().__init__(
            dtype=tf.nest.map_structure(lambda part: part.dtype, atoms),
            reparameterization_type=tfd.NOT_REPARAMETERIZED,
            validate_args=validate_args,
            allow_nan_stats=allow_nan_stats,
            parameters=parameters,
            name=name,
        )

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: Any = None) -> dict[str, Any]:
        def atom_ndims(self: "DiscreteMeasure") -> Nest:
            return tf.nest.map_structure(lambda part: part.shape.rank - self._axis, self.atoms)

        return {
            "log_weights": tfp.util.ParameterProperties(event_ndims=1),
            "atoms": tfp.util.ParameterProperties(event_ndims=atom_ndims),
        }

    @property
    def log_weights(self) -> tf.Tensor:
        """As given to the constructor; those of a Dirichlet process's draw are normalised."""
        return self._log_weights

    @property
    def weights(self) -> tf.Tensor:
        """`batch + [K]`, summing to 1."""
        return tf.nn.softmax(self.log_weights)

    @property
    def atoms(self) -> Nest:
        """Where the mass lies, `batch + [K] + event`."""
        return self._atoms

    @property
    def _axis(self) -> int:
        return self.log_weights.shape.rank - 1

    def expectation(self, fn: Callable[[Nest], Nest]) -> Nest:
        """The weighted mean of `fn` over the atoms: one value for each batch member.

        Args:
          fn: Takes all the atoms at once and keeps their leading `batch + [K]` axes.
        """
        weights = self.weights

        def average(values: tf.Tensor) -> tf.Tensor:
            values = tf.convert_to_tensor(values)
            self._check_leading_axes(values, "The result of `fn`")
            values = values if values.dtype.is_floating else tf.cast(values, weights.dtype)
            shares = with_rank(tf.cast(weights, values.dtype), values.shape.rank)

            def total(terms: tf.Tensor) -> tf.Tensor:
                return tf.reduce_sum(tf.math.multiply_no_nan(terms, shares), self._axis, True)

            # The weights sum to 1 only roughly, which a large offset would turn into noise.
            rough = total(values)
            origin = tf.stop_gradient(
                tf.where(tf.math.is_finite(rough), rough, tf.zeros_like(rough))
            )
            return tf.squeeze(origin + total(values - origin), self._axis)

        return tf.nest.map_structure(average, fn(self._read_atoms()))

    def _event_shape(self) -> Nest:
        return tf.nest.map_structure(lambda part: part.shape[self._axis + 1 :], self.atoms)

    def _event_shape_tensor(self) -> Nest:
        return tf.nest.map_structure(lambda part: tf.shape(part)[self._axis + 1 :], self.atoms)

    def _sample_n(self, n: tf.Tensor, seed: Any = None) -> Nest:
        shape = self._full_shape()
        logits = tf.broadcast_to(self.log_weights, shape)
        chosen = _move_axis(tfd.Categorical(logits).sample(n, seed=seed), 0, self._axis)

        def gather(part: tf.Tensor) -> tf.Tensor:
            part = tf.broadcast_to(part, tf.concat([shape, tf.shape(part)[self._axis + 1 :]], 0))
            return _move_axis(tf.gather(part, chosen, batch_dims=self._axis), self._axis, 0)

        return tf.nest.map_structure(gather, self._read_atoms())

    def _log_prob(self, value: Nest) -> tf.Tensor:
        matches = tf.constant(True)
        for part, atoms in zip(tf.nest.flatten(value), tf.nest.flatten(self.atoms), strict=True):
            event_ndims = atoms.shape.rank - self._axis - 1
            equal = tf.equal(tf.expand_dims(part, -1 - event_ndims), atoms)
            matches &= tf.reduce_all(equal, list(range(-event_ndims, 0)))
        log_weights = tf.nn.log_softmax(self.log_weights)
        impossible = tf.constant(-np.inf, log_weights.dtype)
        return tf.reduce_logsumexp(tf.where(matches, log_weights, impossible), -1)

    def _mean(self) -> Nest:
        return self.expectation(lambda atoms: atoms)

    def _variance(self) -> Nest:
        def deviation(part: tf.Tensor, mean: tf.Tensor) -> tf.Tensor:
            return tf.square(tf.cast(part, mean.dtype) - tf.expand_dims(mean, self._axis))

        return self.expectation(lambda atoms: tf.nest.map_structure(deviation, atoms, self._mean()))

    def _stddev(self) -> Nest:
        return tf.nest.map_structure(tf.sqrt, self._variance())

    def _cdf(self, value: tf.Tensor) -> tf.Tensor:
        atoms, cumulative = self._sorted("cdf")
        dtype = value.dtype if value.dtype.is_floating else atoms.dtype
        steps = tf.concat([tf.zeros_like(cumulative[..., :1]), cumulative], -1)
        found = self._look_up(tf.cast(atoms, dtype), steps, tf.cast(value, dtype), side="right")
        return tf.where(tf.not_equal(value, value), tf.constant(np.nan, found.dtype), found)

    def _call_quantile(self, value: TensorLike, name: str, **kwargs: Any) -> tf.Tensor:
        # TFP would convert the probability to the atoms' dtype, which may be an integer.
        with self._name_and_control_scope(name):
            atoms, cumulative = self._sorted("quantile")
            level = tf.convert_to_tensor(_arguments.as_tensor(value, cumulative.dtype))
            _arguments.require(
                level,
                lambda q: (q >= 0) & (q <= 1),
                "A quantile's probability must lie in [0, 1]",
                validate_args=self.validate_args,
            )
            # Level 0 then passes over leading atoms of weight 0.
            level = tf.maximum(level, np.finfo(level.dtype.as_numpy_dtype).tiny)
            return self._look_up(cumulative, atoms, level, side="left")

    def _sorted(self, method: str) -> tuple[tf.Tensor, tf.Tensor]:
        """The atoms in rising order and their cumulative weights, which end at exactly 1."""
        if tf.nest.is_nested(self.atoms) or self.event_shape.rank:
            raise ValueError(
                f"`{method}` needs scalar atoms. Choose one coordinate first: "
                "DiscreteMeasure(measure.log_weights, coordinate)."
            )
        shape = self._full_shape()
        atoms = tf.broadcast_to(self.atoms, shape)
        order = tf.argsort(atoms)
        weights = tf.gather(tf.broadcast_to(self.weights, shape), order, batch_dims=self._axis)
        cumulative = tf.cumsum(tf.cast(weights, tf.float64), axis=-1)
        cumulative = tf.cast(cumulative / cumulative[..., -1:], weights.dtype)
        return tf.gather(atoms, order, batch_dims=self._axis), cumulative

    def _look_up(self, keys: tf.Tensor, table: tf.Tensor, query: tf.Tensor, side: str) -> tf.Tensor:
        """`table[searchsorted(keys, query)]`, with `query` broadcast against the batch."""
        shape = tf.broadcast_dynamic_shape(tf.shape(query), self.batch_shape_tensor())
        static_shape = tf.broadcast_static_shape(query.shape, self.batch_shape)
        batch = shape[tf.size(shape) - self._axis :]
        members = tf.reduce_prod(batch)

        def rows(x: tf.Tensor) -> tf.Tensor:
            x = tf.broadcast_to(x, tf.concat([batch, tf.shape(x)[-1:]], 0))
            return tf.reshape(x, [members, -1])

        query = tf.transpose(tf.reshape(tf.broadcast_to(query, shape), [-1, members]))
        found = tf.gather(rows(table), tf.searchsorted(rows(keys), query, side=side), batch_dims=1)
        return tf.ensure_shape(tf.reshape(tf.transpose(found), shape), static_shape)

    def _full_shape(self) -> tf.Tensor:
        return tf.concat([self.batch_shape_tensor(), tf.shape(self.log_weights)[-1:]], 0)

    def _read_atoms(self) -> Nest:
        return tf.nest.map_structure(tf.convert_to_tensor, self.atoms)

    def _check_leading_axes(self, part: tf.Tensor, what: str) -> None:
        shape = self.log_weights.shape
        if not shape.rank or part.shape.rank is None:
            raise ValueError("log_weights needs an axis of atoms, and all ranks must be known.")
        if part.shape.rank < shape.rank or not shape[-1:].is_compatible_with(
            [part.shape[self._axis]]
        ):
            raise ValueError(
                f"{what} must have the axes of log_weights, {shape}, as its leading axes; "
                f"got shape {part.shape}."
            )

    def _parameter_control_dependencies(self, is_init: bool) -> list[tf.Operation]:
        if is_init:
            for part in tf.nest.flatten(self.atoms):
                self._check_leading_axes(part, "Each part of `atoms`")
        if is_init == _arguments.is_reference(self.log_weights):
            return []
        return _arguments.require(
            tf.reduce_max(self.log_weights, -1),
            lambda largest: abs(largest) < np.inf,
            "Each measure's largest log weight must be finite",
            validate_args=self.validate_args,
        )


def _refuse_conversion(*_: Any, **__: Any) -> NoReturn:
    """A joint distribution converts a value before its part can say that it has no density."""
    raise TypeError(
        "A DiscreteMeasure is not a tensor; it has `weights` and `atoms`. If it is part of a joint "
        "distribution's log_prob: a Dirichlet process has no density. Model its weights with "
        "StickBreakingWeights and its atoms with tfd.Sample(base), or use mixtures.fit."
    )


tf.register_tensor_conversion_function(DiscreteMeasure, _refuse_conversion)


def with_rank(x: tf.Tensor, rank: int) -> tf.Tensor:
    """Appends axes of size 1."""
    return x[(..., *[None] * (rank - x.shape.rank))]


def _move_axis(x: tf.Tensor, source: int, destination: int) -> tf.Tensor:
    order = [axis for axis in range(x.shape.rank) if axis != source]
    order.insert(destination, source)
    return tf.transpose(x, order)
