"""The part of the network that all members share, and that gradient descent trains."""

import abc
import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfp_dprl import _constants as constants
from tfp_dprl import _seeds
from tfp_dprl.networks.template import KerasFunction
from tfp_dprl.replay import images
from tfp_dprl.values import inputs
from tfp_dprl.values.architectures import normalised

_FEATURES = 128  # Of each image.
_WHOLE_UP_TO = 16  # An image this small is a grid of cells, of which none may be skipped.
_LARGEST_MAP = 12  # Halving stops at this side, where the dense layer costs less than the filters.


class Torso(tf.Module, abc.ABC):
    """Maps a batch of the network's inputs to `[batch, size]` features.

    Attributes:
      size: The number of features.
      tensors: The variables to train.
    """

    size: int
    tensors: list[tf.Variable]

    @abc.abstractmethod
    def __call__(self, observation: Any, tensors: Sequence[tf.Variable]) -> tf.Tensor:
        """The features, with these in place of its own `tensors`."""

    def rescale(self, observation: Any, following: Any) -> None:
        """Takes its scales, if it has any, from a sample of observations and the next."""


class UsersTorso(Torso):
    """A Keras 2 model or TF-Agents network. Its own variables are trained, from where they are."""

    def __init__(self, model: Any, spec: Any) -> None:
        super().__init__()
        self._function = KerasFunction(model, spec)
        self.size = self._function.output_shape.num_elements()
        self.tensors = list(self._function.variables)

    def __call__(self, observation: Any, tensors: Sequence[tf.Variable]) -> tf.Tensor:
        return tf.reshape(self._function(tensors, observation), [-1, self.size])


class ConvTorso(Torso):
    """Filters and one normalised dense layer for each image, and other leaves scaled."""

    def __init__(self, spec: Any, seed: tf.Tensor) -> None:
        super().__init__()
        found, specs = images.find(spec), tf.nest.flatten(spec)
        self._is_image = tuple(image is not None for image in found)
        pairs = zip(filter(None, found), _seeds.split(seed, len(found)), strict=False)
        self.encoders = [_Encoder(image, own) for image, own in pairs]
        others = self._parted(specs)[1]
        self.other_scale = inputs.InputScale(others) if others else None
        self.size = _FEATURES * len(self.encoders) + inputs.vector_size(others)
        self.tensors = [tensor for encoder in self.encoders for tensor in encoder.tensors]

    def __call__(self, observation: Any, tensors: Sequence[tf.Variable]) -> tf.Tensor:
        (pictures, others), left = self._parted(observation), iter(tensors)
        features = [
            encoder(picture, [next(left) for _ in encoder.tensors])
            for encoder, picture in zip(self.encoders, pictures, strict=True)
        ]
        if self.other_scale is not None:
            features.append(inputs.written_out(self.other_scale(others), self.other_scale.size))
        return tf.concat(features, 1)

    def rescale(self, observation: Any, following: Any) -> None:
        pictures, others = self._parted(observation)
        for encoder, picture in zip(self.encoders, pictures, strict=True):
            encoder.rescale(picture)
        if self.other_scale is not None:
            self.other_scale.fit(others, self._parted(following)[1])

    def _parted(self, observation: Any) -> list[list[Any]]:
        """The images, and the other leaves."""
        leaves = list(zip(tf.nest.flatten(observation), self._is_image, strict=True))
        return [[leaf for leaf, kind in leaves if kind == wanted] for wanted in (True, False)]


class _Encoder(tf.Module):
    """Of one image. Each channel is centred on its median and divided by its range."""

    def __init__(self, image: images.Image, seed: tf.Tensor) -> None:
        super().__init__()
        self._image, self._layers = image, _layers(image.sides)
        self.centre = tf.Variable(tf.zeros([image.channels]), trainable=False)
        self.gain = tf.Variable(tf.ones([image.channels]), trainable=False)
        shapes, sides, channels = [], image.sides, image.channels
        for kernel, stride, filters in self._layers:
            shapes += [[kernel, kernel, channels, filters], [filters]]
            sides = [math.ceil(n / stride) if stride > 1 else n - kernel + 1 for n in sides]
            channels = filters
        shapes += [[math.prod(sides) * channels, _FEATURES], [_FEATURES]]
        self.tensors = [
            tf.Variable(_spread(shape) * tf.random.stateless_normal(shape, own))
            for shape, own in zip(shapes, _seeds.split(seed, len(shapes)), strict=True)
        ]

    def __call__(self, leaf: tf.Tensor, tensors: Sequence[tf.Variable]) -> tf.Tensor:
        maps = self._scaled(self._image.pixels(leaf))
        for i, (_, stride, _) in enumerate(self._layers):
            maps = tf.nn.conv2d(maps, tensors[2 * i], stride, "SAME" if stride > 1 else "VALID")
            maps = tf.nn.relu(tf.nn.bias_add(maps, tensors[2 * i + 1]))
        weights, bias = tensors[-2:]
        flat = tf.reshape(maps, [-1, weights.shape[0]])
        return tf.nn.relu(normalised(tf.matmul(flat, weights) + bias))

    def rescale(self, leaf: tf.Tensor) -> None:
        pixels = self._image.pixels(leaf)
        centre, scale = inputs.channel_scales(pixels)
        self.centre.assign(centre)
        self.gain.assign(1 / scale)

    def _scaled(self, pixels: tf.Tensor) -> tf.Tensor:
        # A row at a time: broadcasting along a short last axis is several times slower.
        rows, columns, channels = pixels.shape[1:]
        centre, gain = (tf.tile(x, [columns]) for x in (self.centre, self.gain))
        scaled = (tf.reshape(pixels, [-1, columns * channels]) - centre) * gain
        if self._image.dtype.size > 1:  # A byte cannot be wild.
            scaled = tf.clip_by_value(scaled, -constants.INPUT_CLIP, constants.INPUT_CLIP)
        return tf.reshape(scaled, [-1, rows, columns, channels])


def _layers(sides: Sequence[int]) -> tuple[tuple[int, int, int], ...]:
    """Each layer's kernel, stride and filters: MinAtar's network, or that of Mnih et al. (2013)."""
    if (side := max(sides)) <= _WHOLE_UP_TO:
        return ((3, 1, 16),)
    layers = [(8, 4, 16) if side > 4 * _LARGEST_MAP else (4, 2, 16)]
    while (side := math.ceil(side / layers[-1][1])) > _LARGEST_MAP:
        layers.append((4, 2, 32))
    return tuple(layers)


def _spread(shape: Sequence[int]) -> float:
    """He's for weights. Biases are small, but enough that a blank image gives features."""
    return math.sqrt(2 / math.prod(shape[:-1])) if len(shape) > 1 else 0.01
