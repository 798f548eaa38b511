import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tfp_dprl.distributions import DiscreteMeasure

WEIGHTS = np.array([[0.5, 0.125, 0.25, 0.125], [0.0, 0.25, 0.25, 0.5]], np.float32)
ATOMS = np.array([[3, 1, 2, 1], [-1, 0, 5, 7]], np.float32)


def measure(atoms=ATOMS):
    return DiscreteMeasure(tf.math.log(WEIGHTS), atoms)


@pytest.mark.parametrize("jit", [None, False, True])
def test_values_worked_out_by_hand(jit):
    def evaluate(g):
        return {
            "mean": g.mean(),
            "variance": g.variance(),
            "square": g.expectation(tf.square),
            "prob": g.prob([1.0, 6.0]),
            "cdf": g.cdf([[-5.0], [1.0], [2.5], [9.0]]),
            "quantile": g.quantile([[0.0], [0.3], [1.0]]),
        }

    expected = {
        "mean": [2.25, 4.75],
        "variance": [0.6875, 8.1875],
        "square": [5.75, 30.75],
        "prob": [0.25, 0],
        "cdf": [[0, 0], [0.25, 0.25], [0.5, 0.25], [1, 1]],
        "quantile": [[1, 0], [2, 5], [3, 7]],
    }
    result = (evaluate if jit is None else tf.function(evaluate, jit_compile=jit))(measure())
    for name, value in expected.items():
        np.testing.assert_allclose(result[name], value, rtol=1e-5, err_msg=name)


def test_integer_atoms():
    g = measure(ATOMS.astype(np.int32))
    np.testing.assert_array_equal(g.quantile(0.3), [2, 5])
    np.testing.assert_allclose(g.cdf(2), [0.5, 0.25])
    np.testing.assert_allclose(g.mean(), [2.25, 4.75])


def test_an_atom_of_weight_zero_does_not_spoil_an_expectation():
    assert np.isfinite(measure().expectation(tf.sqrt)).all()


def test_samples_follow_the_weights_and_keep_nested_atoms_together():
    index = np.arange(4)[None]
    g = measure({"index": index, "pair": np.stack([ATOMS, -ATOMS], -1)})
    assert g.event_shape == {"index": [], "pair": [2]}
    samples = g.sample(4000, seed=(0, 1))
    chosen = samples["index"].numpy()
    np.testing.assert_array_equal(samples["pair"][..., 0], ATOMS[np.arange(2), chosen])
    assert stats.chisquare(np.bincount(chosen[:, 0]), 4000 * WEIGHTS[0]).pvalue > 1e-3
    assert chosen[:, 1].min() == 1
    np.testing.assert_allclose(g.prob(samples), WEIGHTS[np.arange(2), chosen], rtol=1e-6)


def test_slicing_nested_atoms():
    g = measure((ATOMS, np.arange(4.0)[None]))
    assert g[1].batch_shape == []
    np.testing.assert_allclose(g[1].mean(), [4.75, 2.25])
    assert g[None, :1].batch_shape == [1, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DiscreteMeasure([0.0, 0.0], [1.0, 2.0, 3.0]), "leading axes"),
        (lambda: DiscreteMeasure([0.0, np.nan], [1.0, 2.0]), "finite"),
        (lambda: measure({"a": ATOMS}).quantile(0.5), "scalar atoms"),
        (lambda: measure().quantile(50), r"\[0, 1\]"),
        (lambda: measure().expectation(tf.reduce_sum), "result of `fn`"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
