"""A user's Keras 2 model or TF-Agents network as a function of a flat vector.

Everything that leans on how Keras 2 keeps its variables is in this file.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl.networks.base import Network


class Template(Network):
    """Runs `model` with slices of a flat vector in place of its trainable variables.

    Only the architecture is used: the model's own variables are never trained, and
    weight matrices start from fresh seeded values. Frozen layers keep their weights.
    The model runs with `training=False`.

    Args:
      model: A Keras 2 layer or model, or a TF-Agents `Network`, with one output of
        shape `[batch, outputs]`.
      input_spec: The `tf.TensorSpec` of one input, or a nest of them.

    Raises:
      ValueError: If the model is recurrent, uses batch normalisation, or keeps its
        variables where they cannot be substituted.
    """

    def __init__(self, model: Any, input_spec: Any) -> None:
        _check_keras_2(model)
        self._model = model
        self._is_tf_agents = hasattr(model, "state_spec") and hasattr(model, "create_variables")
        _check_stateless(model)
        # This call builds it. TF-Agents' create_variables fails on uint8 specs under NumPy 2.
        probe = tf.nest.map_structure(_probe, input_spec)
        outputs = self._run(probe)
        if not tf.is_tensor(outputs) or outputs.shape.rank != 2:
            raise ValueError(
                "The network must return one tensor of shape [batch, outputs], got "
                f"{tf.nest.map_structure(lambda x: getattr(x, 'shape', x), outputs)}."
            )
        self._variables = list(model.trainable_variables)
        if not self._variables:
            raise ValueError("The network has no trainable variables; unfreeze a layer.")
        # As constants they travel with any graph, so an export need not track the model.
        self._frozen = {id(v): v.numpy() for v in model.non_trainable_variables}
        self._slots = [
            (layer, name, value)
            for layer in (model, *model.submodules)
            for name, value in vars(layer).items()
            if isinstance(value, tf.Variable)
        ]
        super().__init__([v.shape.as_list() for v in self._variables], outputs.shape[-1])
        self.center = np.concatenate(
            [np.ravel(v.numpy() * (v.shape.rank < 2)) for v in self._variables], dtype=np.float32
        )
        self._check_substitution(probe)

    def __call__(self, parameters: tf.Tensor, inputs: Any, *, shared: bool = True) -> tf.Tensor:
        def member(arguments: tuple[Sequence[tf.Tensor], Any]) -> tf.Tensor:
            tensors, own_inputs = arguments
            with self._substituted(tensors):
                return tf.cast(self._run(inputs if shared else own_inputs), tf.float32)

        arguments = (self.unflatten(parameters), () if shared else inputs)
        if arguments[0][0].shape[0] == 1:
            return member(tf.nest.map_structure(lambda x: tf.squeeze(x, 0), arguments))[None]
        # TFLite converts the loop only if the shape of its results is stated.
        batch = tf.nest.flatten(inputs)[0].shape[0 if shared else 1]
        result = tf.TensorSpec([batch, self.num_outputs])
        return tf.map_fn(member, arguments, fn_output_signature=result)

    def _run(self, inputs: Any) -> tf.Tensor:
        outputs = self._model(inputs, training=False)
        return outputs[0] if self._is_tf_agents else outputs

    @contextlib.contextmanager
    def _substituted(self, tensors: Sequence[tf.Tensor]) -> Iterator[None]:
        values = self._frozen | dict(zip(map(id, self._variables), tensors, strict=True))
        try:
            # Through `vars`, since Keras would stop tracking a variable that is assigned over.
            for layer, name, variable in self._slots:
                if id(variable) in values:
                    vars(layer)[name] = tf.cast(values[id(variable)], variable.dtype)
            yield
        finally:
            for layer, name, variable in self._slots:
                vars(layer)[name] = variable

    def _check_substitution(self, probe: Any) -> None:
        noise = tf.random.stateless_normal([1, self.num_parameters], (0, 0))
        parameters = self.center + self.scales(bias=0.1) * noise
        substituted = self(parameters, probe)[0]
        originals = [v.numpy() for v in self._variables]
        try:
            for variable, tensor in zip(self._variables, self.unflatten(parameters), strict=True):
                variable.assign(tf.cast(tensor[0], variable.dtype))
            assigned = self._run(probe)
        finally:
            for variable, original in zip(self._variables, originals, strict=True):
                variable.assign(original)
        if not np.allclose(substituted, assigned, rtol=1e-4, atol=1e-5):
            raise ValueError(
                "The network gives other outputs when its variables are substituted than when "
                "they are assigned. Keep each variable as a direct attribute of a layer (not in "
                "a list or a closure), and remove anything that is random when training=False."
            )


def _probe(spec: tf.TensorSpec) -> tf.Tensor:
    """Two inputs of the given spec, inside its bounds if it has any."""
    low, high = getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf)
    values = np.stack([np.clip(np.full(spec.shape, value), low, high) for value in (0, 1)])
    return tf.cast(values, spec.dtype)


def _check_keras_2(model: Any) -> None:
    if not hasattr(type(model), "trainable_variables"):
        raise ValueError(
            f"The network must be a Keras model or a TF-Agents Network, got {type(model).__name__}."
        )
    if not isinstance(model, tf.Module):
        raise ValueError(
            "This is a Keras 3 network, and Keras 2 is needed. Run `pip install tf-keras`, and set "
            'os.environ["TF_USE_LEGACY_KERAS"] = "1" before TensorFlow is imported.'
        )


def _check_stateless(model: Any) -> None:
    kinds = {kind.__name__ for layer in (model, *model.submodules) for kind in type(layer).__mro__}
    if "RNN" in kinds or tf.nest.flatten(getattr(model, "state_spec", ())):
        raise ValueError(
            "Recurrent networks are not supported: the posterior treats examples as exchangeable, "
            "so it cannot carry a state along them. Stack recent observations instead."
        )
    if any(kind.startswith("BatchNormalization") for kind in kinds):
        raise ValueError(
            "Batch normalisation is not supported: its moving statistics are not parameters, so "
            "members cannot have their own. Use LayerNormalization instead."
        )
