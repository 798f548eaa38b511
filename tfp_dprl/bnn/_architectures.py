"""The networks that a fit can hold, and their descriptions in a saved file."""

import json
import math
from collections.abc import Hashable, Sequence
from typing import Any

import tensorflow as tf

from tfp_dprl.bnn._embedding import Embedded
from tfp_dprl.networks import Mlp, Network, Template

DEFAULT_HIDDEN_SIZES = (48, 48)
_ACTIVATIONS = {name: getattr(tf.nn, name) for name in ("elu", "gelu", "relu", "silu", "tanh")}


def build(network: Any, input_shape: list[int], num_outputs: int) -> Network:
    """Makes a `Network` of None, hidden sizes or a Keras model, and checks that it fits."""
    num_inputs = math.prod(input_shape)
    if network is None or isinstance(network, Sequence | int):
        hidden_sizes: Any = DEFAULT_HIDDEN_SIZES if network is None else network
        return Mlp(num_inputs, hidden_sizes, num_outputs)
    if not isinstance(network, Network):
        network = Template(network, tf.TensorSpec(input_shape))
    if isinstance(network, Mlp) and network.shapes[0][0] != num_inputs:
        raise ValueError(f"The network takes {network.shapes[0][0]} inputs; x gives {num_inputs}.")
    if network.num_outputs != num_outputs:
        raise ValueError(
            f"The network has {network.num_outputs} outputs and needs {num_outputs}: "
            "one for each column of y, each class, or each argument of your likelihood."
        )
    return network


def apply(
    network: Network, parameters: tf.Tensor, inputs: tf.Tensor, *, shared: bool = True
) -> tf.Tensor:
    """Calls a network, first flattening each row for those that take vectors."""
    leading = 1 if shared else 2
    if isinstance(network, Mlp | KernelExpansion) and inputs.shape.rank > leading + 1:
        width = inputs.shape[leading:].num_elements()
        inputs = tf.reshape(inputs, tf.concat([tf.shape(inputs)[:leading], [width]], 0))
    return network(parameters, inputs, shared=shared)


def takes_any_dtype(network: Network) -> bool:
    inner = network.network if isinstance(network, WithPrior) else network
    return type(inner) in (Mlp, Embedded, KernelExpansion)


class WithPrior(Network):
    """A trained network plus a frozen one, whose parameters come second."""

    def __init__(self, network: Network) -> None:
        super().__init__(2 * network.shapes, network.num_outputs)
        self.network = network

    def __call__(self, parameters: tf.Tensor, inputs: Any, *, shared: bool = True) -> tf.Tensor:
        trained, frozen = tf.split(parameters, 2, axis=-1)
        prior = tf.stop_gradient(apply(self.network, frozen, inputs, shared=shared))
        return apply(self.network, trained, inputs, shared=shared) + prior


class KernelExpansion(Network):
    """A Gaussian process's sample path: random cosines, plus a bump at each training input."""

    def __init__(self, num_inputs: int, num_features: int, num_rows: int) -> None:
        self.sizes = [num_inputs, num_features, num_rows]
        cosines = [(num_inputs, num_features), (1, num_features), (num_features, 1)]
        super().__init__([(1, num_inputs), *cosines, (num_inputs, num_rows), (num_rows, 1)], 1)

    def __call__(self, parameters: tf.Tensor, inputs: Any, *, shared: bool = True) -> tf.Tensor:
        lengths, frequencies, phases, amplitudes, centers, heights = self.unflatten(parameters)
        inputs, centers = inputs / lengths, tf.linalg.matrix_transpose(centers) / lengths
        squared_distances = (
            tf.reduce_sum(inputs**2, -1, keepdims=True)
            - 2 * tf.matmul(inputs, centers, transpose_b=True)
            + tf.reduce_sum(centers**2, -1)[:, None]
        )
        cosines = tf.cos(inputs @ frequencies + phases)
        return cosines @ amplitudes + tf.exp(-squared_distances / 2) @ heights


def describe(network: Network) -> dict[str, Any]:
    """As JSON. A user's own network is code, which a saved file does not hold."""
    if isinstance(network, WithPrior):
        return {"kind": "with_prior", "inner": describe(network.network)}
    if isinstance(network, KernelExpansion):
        return {"kind": "kernel_expansion", "sizes": network.sizes}
    if isinstance(network, Embedded):
        return {"kind": "embedded", "waves": network.waves, "hidden_sizes": network.hidden_sizes}
    if type(network) is Mlp:
        hidden_sizes = [int(shape[0]) for shape in network.shapes[1:-1:2]]
        for name, activation in _ACTIVATIONS.items():
            if network.activation is activation:
                return {"kind": "mlp", "hidden_sizes": hidden_sizes, "activation": name}
    return {"kind": "own", "shapes": [list(map(int, shape)) for shape in network.shapes]}


def identity(network: Network) -> Hashable:
    """The same for two networks that compute alike."""
    text = json.dumps(describe(network))
    return network if '"own"' in text else (text, network.shapes)


def restore(
    description: dict[str, Any], input_shape: list[int], num_outputs: int, own: Any
) -> Network:
    """The network that `describe` described; `own` is the user's, if it was theirs."""
    kind = description["kind"]
    if kind == "with_prior":
        return WithPrior(restore(description["inner"], input_shape, num_outputs, own))
    if kind == "kernel_expansion":
        return KernelExpansion(*description["sizes"])
    if kind == "embedded":
        waves, hidden_sizes = description["waves"], description["hidden_sizes"]
        return Embedded(input_shape[0], waves, hidden_sizes, num_outputs)
    if kind == "mlp":
        return Mlp(
            math.prod(input_shape),
            description["hidden_sizes"],
            num_outputs,
            activation=_ACTIVATIONS[description["activation"]],
        )
    if own is None:
        raise ValueError("This fit used your own network: pass it again, load(path, network=...).")
    network = build(own, input_shape, num_outputs)
    shapes = [list(shape) for shape in network.shapes]
    if shapes != description["shapes"]:
        raise ValueError(
            f"The saved fit has parameters of shapes {description['shapes']}, but this network "
            f"has {shapes}. Pass the architecture that was fitted."
        )
    return network
