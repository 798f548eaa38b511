"""A user's Keras 2 model or TF-Agents network as a function of a flat vector.

Everything that leans on how Keras 2 keeps its variables is in this file.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl.networks import resources
from tfp_dprl.networks.base import Network


class Template(Network, resources.Holder):
    """Runs `model` with slices of a flat vector in place of its trainable variables.

    Only the architecture is used: the model's own variables are never trained, and
    weight matrices start from fresh seeded values. Frozen layers keep their weights.
    The model runs with `training=False`. If it cannot take integers, it gets them as float32.

    Args:
      model: A Keras 2 layer or model, or a TF-Agents `Network`, with one output of
        shape `[batch, outputs]`.
      input_spec: The `tf.TensorSpec` of one input, or a nest of them.

    Raises:
      ValueError: If the model is recurrent, trains a batch normalisation, declares a regularizer, a
        constraint or half precision, or keeps its variables where they cannot be substituted.
    """

    def __init__(self, model: Any, input_spec: Any) -> None:
        self._function = function = KerasFunction(model, input_spec)
        if function.output_shape.rank != 1:
            raise ValueError(
                "The network must return one tensor of shape [batch, outputs], got "
                f"{['batch', *function.output_shape]}."
            )
        if not function.variables:
            raise ValueError("The network has no trainable variables; unfreeze a layer.")
        super().__init__([v.shape.as_list() for v in function.variables], function.output_shape[0])
        resources.Holder.__init__(self, model)
        self.center = np.concatenate(
            [np.ravel(v.numpy() * (v.shape.rank < 2)) for v in function.variables], dtype=np.float32
        )

    def __call__(self, parameters: tf.Tensor, inputs: Any, *, shared: bool = True) -> tf.Tensor:
        def member(arguments: tuple[Sequence[tf.Tensor], Any]) -> tf.Tensor:
            tensors, own_inputs = arguments
            return self._function(tensors, inputs if shared else own_inputs)

        arguments = (self.unflatten(parameters), () if shared else inputs)
        if arguments[0][0].shape[0] == 1:
            return member(tf.nest.map_structure(lambda x: tf.squeeze(x, 0), arguments))[None]
        # TFLite converts the loop only if the shape of its results is stated.
        batch = tf.nest.flatten(inputs)[0].shape[0 if shared else 1]
        result = tf.TensorSpec([batch, self.num_outputs])
        return tf.map_fn(member, arguments, fn_output_signature=result)


class KerasFunction(resources.Holder):
    """Runs `model` with any tensors in place of its trainable variables; see `Template`.

    Args:
      call: Runs a recurrent `model` on inputs that include its state.

    Attributes:
      variables: Those variables.
      output_shape: Without the batch.
    """

    def __init__(
        self, model: Any, input_spec: Any, call: Callable[[Any], tf.Tensor] | None = None
    ) -> None:
        _check_keras_2(model)
        self._model, self._call = model, call
        self._is_tf_agents = hasattr(model, "state_spec") and hasattr(model, "create_variables")
        _check_state(model, call is not None)
        _check_declarations(model)
        probe = tf.nest.map_structure(_probe, input_spec)
        outputs = self._build(probe, input_spec)
        if not tf.is_tensor(outputs) or outputs.shape[:1] != [2]:
            raise ValueError(
                "The network must return one tensor of shape [batch, outputs], got "
                f"{tf.nest.map_structure(lambda x: getattr(x, 'shape', x), outputs)}."
            )
        _check_declarations(model)  # Again: building may have made layers.
        super().__init__(model)
        self.variables, self.output_shape = list(model.trainable_variables), outputs.shape[1:]
        if any(variable.constraint for variable in self.variables):
            raise ValueError("A variable has a constraint, which would not be applied. Remove it.")
        # As constants they travel with any graph, so an export need not track the model.
        frozen = (v for v in model.non_trainable_variables if isinstance(v, tf.Variable))
        self._frozen = {id(v): v.numpy() for v in frozen}
        self._slots = [
            (layer, name, value)
            for layer in (model, *model.submodules)
            for name, value in vars(layer).items()
            if isinstance(value, tf.Variable)
        ]
        self._check_substitution(probe)

    def __call__(self, tensors: Sequence[Any], inputs: Any) -> tf.Tensor:
        with self._substituted(tensors):
            return tf.cast(self._run(inputs), tf.float32)

    def _build(self, probe: Any, spec: Any) -> Any:
        """Makes a first call. TF-Agents' create_variables fails on uint8 specs under NumPy 2."""
        # Nothing but a call tells whether a network wants its integers, as an embedding does.
        for casts in (False, True):
            self._casts = casts
            try:
                return self._run(probe)
            except (tf.errors.OpError, TypeError, ValueError) as error:
                cause = error
        raise ValueError(f"The network fails on a batch of {spec}. Cause: {cause}") from cause

    def _run(self, inputs: Any) -> tf.Tensor:
        if self._casts:
            inputs = tf.nest.map_structure(lambda x: tf.cast(x, tf.float32), inputs)
        with _expecting_floats(self._model) if self._casts else contextlib.nullcontext():
            if self._call is not None:
                return self._call(inputs)
            outputs = self._model(inputs, training=False)
        return outputs[0] if self._is_tf_agents else outputs

    @contextlib.contextmanager
    def _substituted(self, tensors: Sequence[Any]) -> Iterator[None]:
        values = self._frozen | dict(zip(map(id, self.variables), tensors, strict=True))
        try:
            # Through `vars`, since Keras would stop tracking a variable that is assigned over.
            for layer, name, variable in self._slots:
                if id(variable) in values:
                    value = tf.convert_to_tensor(values[id(variable)])
                    vars(layer)[name] = tf.cast(value, variable.dtype)
            yield
        finally:
            for layer, name, variable in self._slots:
                vars(layer)[name] = variable

    def _check_substitution(self, probe: Any) -> None:
        originals = [v.numpy() for v in self.variables]
        others = [
            x + (0.1 * x.std() or 0.1) * tf.random.stateless_normal(x.shape, (0, i), dtype=x.dtype)
            for i, x in enumerate(originals)
        ]
        substituted = self(others, probe)
        try:
            for variable, other in zip(self.variables, others, strict=True):
                variable.assign(other)
            assigned = self._run(probe)
        finally:
            for variable, original in zip(self.variables, originals, strict=True):
                variable.assign(original)
        if not np.allclose(substituted, assigned, rtol=1e-4, atol=1e-5):
            raise ValueError(
                "The network gives other outputs when its variables are substituted than when "
                "they are assigned. Keep each variable as a direct attribute of a layer (not in "
                "a list or a closure), and remove anything that is random when training=False."
            )


@contextlib.contextmanager
def _expecting_floats(model: Any) -> Iterator[None]:
    """A TF-Agents network refuses any dtype but its spec's, even if its layers need another."""
    key = "_input_tensor_spec"
    networks = [(vars(x), vars(x)[key]) for x in (model, *model.submodules) if vars(x).get(key)]
    try:
        for attributes, spec in networks:
            attributes[key] = tf.nest.map_structure(lambda s: tf.TensorSpec(s.shape), spec)
        yield
    finally:
        for attributes, spec in networks:
            attributes[key] = spec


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


def _check_state(model: Any, is_carried: bool) -> None:
    def kinds(layers: Any) -> set[str]:
        return {kind.__name__ for layer in layers for kind in type(layer).__mro__}

    layers = (model, *model.submodules)
    has_state = "RNN" in kinds(layers) or tf.nest.flatten(getattr(model, "state_spec", ()))
    if has_state and not is_carried:
        raise ValueError(
            "Recurrent layers cannot keep their state inside this network. An agent takes "
            "memory=True, a Keras cell as torso=, or a TF-Agents network with a state_spec."
        )
    trained = kinds(layer for layer in layers if getattr(layer, "trainable", True))
    if any(kind.startswith("BatchNormalization") for kind in trained):
        raise ValueError(
            "Batch normalisation is not supported: its moving statistics are not parameters, so "
            "members cannot have their own. Freeze it, or use LayerNormalization instead."
        )


def _check_declarations(model: Any) -> None:
    """Keras applies these through the variables or its own training, and neither is used here."""
    for layer in (model, *model.submodules):
        if getattr(layer, "compute_dtype", None) in ("float16", "bfloat16"):
            raise ValueError(
                f"Layer {layer.name!r} has the {layer.dtype_policy.name} policy, which is not "
                'supported. Give the layers dtype="float32", or build them under that policy.'
            )
        declared = [
            name.lstrip("_")
            for name, value in vars(layer).items()
            if name.endswith(("_regularizer", "_constraint")) and callable(value)
        ]
        if declared and getattr(layer, "trainable", True):
            raise ValueError(
                f"Layer {layer.name!r} has a {declared[0]}, which would not be applied. Remove it: "
                "the posterior's prior and spread take its place."
            )
