"""The inputs and the built-in networks of releases 0.1.0 and 0.2.0, on saved arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_dprl.networks import Mlp, Network
from tfp_dprl.replay import history, images
from tfp_dprl.replay.transitions import flat_rows
from tfp_dprl.stored._checkpoints import Saved

_STRIDES = {3: 1, 4: 2, 8: 4}  # By the side of the kernel.


def categories(spec: tf.TensorSpec) -> int:
    """The length of the one-hot vector that each entry of this leaf became, or 0."""
    if hasattr(spec, "maximum") and spec.dtype.is_integer:
        count = int(np.max(spec.maximum)) - int(np.min(spec.minimum)) + 1
        return count * (count <= 4096 and len(spec.shape) == bool(history.num_frames(spec)))
    return 0


def columns(inputs: Any, spec: Any, *, coarse: bool = False) -> list[tf.Tensor]:
    """Each leaf as `[batch, entries]` floats. With `coarse`, large images are shrunk."""

    def column(leaf: tf.Tensor, own: tf.TensorSpec) -> tf.Tensor:
        if coarse and (image := images.Image.of(own)):
            return image.coarse(leaf)
        if categories(own):
            leaf = tf.one_hot(tf.cast(leaf, tf.int64) - int(own.minimum), categories(own))
        return flat_rows(tf.cast(leaf, tf.float32))

    return list(map(column, tf.nest.flatten(inputs), tf.nest.flatten(spec)))


def scaled(parts: Sequence[tf.Tensor], scale: Saved) -> tf.Tensor:
    """By an `InputScale` of 0.2.0."""
    entries = (tf.concat(parts, 1) - scale["centre"]) / scale["scale"]
    return tf.clip_by_value(entries, -scale["limit"], scale["limit"])


class SwitchedMlp(Network):
    """A dueling MLP. Its first parameter says whether the first hidden layer is normalised."""

    def __init__(self, num_inputs: int, hidden_sizes: Sequence[int], num_actions: int) -> None:
        layers = Mlp(num_inputs, hidden_sizes, num_actions + 1)
        super().__init__([(1,), *layers.shapes], num_actions)

    def __call__(self, parameters: tf.Tensor, inputs: Any, *, shared: bool = True) -> tf.Tensor:
        switch, *tensors = self.unflatten(parameters)
        outputs = inputs @ tensors[0] + tensors[1][:, None]
        if tensors[2:]:
            outputs = tf.where(switch[:, None] > 0, _standardised(outputs), outputs)
        for weights, bias in zip(tensors[2::2], tensors[3::2], strict=True):
            outputs = tf.nn.relu(outputs) @ weights + bias[:, None]
        advantages = outputs[..., :-1]
        return outputs[..., -1:] + advantages - tf.reduce_mean(advantages, -1, keepdims=True)


def convolved(inputs: Any, spec: Any, torso: Saved) -> tf.Tensor:
    """The features of the built-in torso of 0.2.0: those of each image, then the other leaves."""
    leaves = list(
        zip(tf.nest.flatten(inputs), tf.nest.flatten(spec), images.find(spec), strict=True)
    )
    pictures, features = [(leaf, image) for leaf, _, image in leaves if image], []
    for (leaf, image), encoder in zip(pictures, torso.each("encoders"), strict=True):
        maps = (image.pixels(leaf) - encoder["centre"]) * encoder["gain"]
        if image.dtype.size > 1:
            maps = tf.clip_by_value(maps, -5.0, 5.0)
        *filters, weights, bias = (tensor.value() for tensor in encoder.each("tensors"))
        for kernel, shift in zip(filters[::2], filters[1::2], strict=True):
            stride = _STRIDES[len(kernel)]
            maps = tf.nn.conv2d(maps, kernel, stride, "SAME" if stride > 1 else "VALID")
            maps = tf.nn.relu(maps + shift)
        features.append(tf.nn.relu(_standardised(flat_rows(maps) @ weights + bias)))
    if others := [columns(leaf, own)[0] for leaf, own, image in leaves if not image]:
        features.append(scaled(others, torso.at("other_scale")))
    return tf.concat(features, 1)


def _standardised(layer: tf.Tensor) -> tf.Tensor:
    mean, variance = tf.nn.moments(layer, [-1], keepdims=True)
    return (layer - mean) * tf.math.rsqrt(variance + 1e-5)
