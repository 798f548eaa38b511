import numpy as np
import pytest
import tensorflow as tf
from tf_agents.networks import q_network, q_rnn_network, sequential
from tf_agents.specs import tensor_spec

from tfp_dprl.networks import Mlp, Template
from tfp_dprl.networks.mlp import OneHot

layers = tf.keras.layers
VECTOR, IMAGE = tf.TensorSpec([4]), tensor_spec.BoundedTensorSpec([6, 6, 1], tf.uint8, 0, 255)
ACTIONS = tensor_spec.BoundedTensorSpec([], tf.int32, 0, 2)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("jit", [False, True])
def test_mlp_matches_numpy(jit):
    network = Mlp(4, [5], 3)
    parameters, inputs = normal(2, 4 * 5 + 5 + 5 * 3 + 3), normal(7, 4)
    outputs = tf.function(network.__call__, jit_compile=jit)(parameters, inputs)
    for member, flat in enumerate(parameters):
        w1, b1, w2, b2 = np.split(flat, [20, 25, 40])
        expected = np.maximum(inputs @ w1.reshape(4, 5) + b1, 0) @ w2.reshape(5, 3) + b2
        np.testing.assert_allclose(outputs[member], expected, atol=1e-5)


@pytest.mark.parametrize("members", [1, 3])
def test_a_gather_gives_the_values_and_gradients_of_a_product(members):
    network = Mlp(6, [5], 2)
    parameters, position = tf.constant(normal(members, network.num_parameters)), [3, 0, 3, 5]
    results = []
    for inputs in (OneHot(tf.constant(position)), tf.one_hot(position, 6)):
        with tf.GradientTape() as tape:
            tape.watch(parameters)
            outputs = network(parameters, inputs)
            loss = tf.reduce_sum(outputs**2)
        results.append((outputs, tape.gradient(loss, parameters)))
    for fast, plain in zip(*results, strict=True):
        np.testing.assert_allclose(fast, plain, rtol=1e-5, atol=1e-5)


MODELS = {
    "QNetwork": (VECTOR, lambda: q_network.QNetwork(VECTOR, ACTIONS, fc_layer_params=(5,))),
    "convolutional": (
        IMAGE,
        lambda: q_network.QNetwork(
            IMAGE, ACTIONS, layers.Rescaling(1 / 255), conv_layer_params=[(2, 3, 1)]
        ),
    ),
    "Sequential": (VECTOR, lambda: sequential.Sequential([layers.Dense(5), layers.Dense(3)])),
    "Keras": (
        VECTOR,
        lambda: tf.keras.Sequential(
            [layers.Dense(5), layers.LayerNormalization(), layers.Dropout(0.5), layers.Dense(3)]
        ),
    ),
}


@pytest.mark.parametrize("kind", MODELS)
def test_a_template_matches_assignment_and_leaves_the_model_alone(kind):
    spec, build = MODELS[kind]
    model = build()
    network = Template(model, spec)
    before = model.get_weights()
    parameters = normal(2, network.num_parameters)
    inputs = tf.cast(np.abs(normal(5, *spec.shape)), spec.dtype)
    outputs = tf.function(network.__call__, autograph=False)(parameters, inputs)
    for old, new in zip(before, model.get_weights(), strict=True):
        np.testing.assert_array_equal(old, new)
    for member in range(2):
        for variable, part in zip(
            model.trainable_variables, network.unflatten(parameters), strict=True
        ):
            variable.assign(part[member])
        expected = tf.nest.flatten(model(inputs))[0]
        np.testing.assert_allclose(outputs[member], expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: q_rnn_network.QRnnNetwork(VECTOR, ACTIONS, lstm_size=(4,)), "Recurrent"),
        (lambda: tf.keras.Sequential([layers.Reshape([4, 1]), layers.GRU(3)]), "Recurrent"),
        (lambda: tf.keras.Sequential([layers.BatchNormalization()]), "Batch normalisation"),
        (lambda: tf.keras.Sequential([layers.Dense(3, trainable=False)]), "no trainable"),
        (lambda: np.tanh, "must be a Keras model"),
    ],
)
def test_unsuitable_templates_are_refused(build, reason):
    with pytest.raises(ValueError, match=reason):
        Template(build(), VECTOR)


def test_a_keras_3_model_is_told_how_to_get_keras_2():
    keras = pytest.importorskip("keras", minversion="3")
    with pytest.raises(ValueError, match="TF_USE_LEGACY_KERAS"):
        Template(keras.Sequential([keras.layers.Dense(3)]), VECTOR)
