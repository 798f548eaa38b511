import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _xla, mcmc, smc


@pytest.fixture
def without_xla(monkeypatch):
    """Asking for XLA fails, as it does on a plug-in device."""
    function = tf.function

    def refuse(*args, **kwargs):
        raise tf.errors.NotFoundError(None, None, "could not find registered platform")

    def plain_only(*args, jit_compile=None, **options):
        return refuse if jit_compile else function(*args, **options)

    monkeypatch.setattr(tf, "function", plain_only)
    monkeypatch.setattr(tf.xla.experimental, "jit_scope", refuse)
    _xla.available.cache_clear()
    yield
    _xla.available.cache_clear()


def test_xla_is_found_even_while_a_graph_is_traced():
    _xla.available.cache_clear()
    assert tf.function(lambda: tf.constant(_xla.available()), autograph=False)()


def test_the_sampler_runs_without_xla(without_xla):
    model = tfp.distributions.Normal(0.0, 1.0), lambda x: -0.5 * (x - 1) ** 2
    state, _ = smc.sample(*model, num_particles=1000, num_moves=3, seed=0)
    assert np.exp(state.log_weights) @ state.particles.numpy() == pytest.approx(0.5, abs=0.12)
    with pytest.raises(ValueError, match="drop jit_compile=True"):
        smc.sample(*model, jit_compile=True)


def test_langevin_takes_the_same_step_without_xla(request):
    def step():
        kernel, start = (
            mcmc.SymplecticEulerLangevin(lambda x: -0.5 * x**2, 0.1, friction=1.0),
            tf.zeros(100),
        )
        return kernel.one_step(start, kernel.bootstrap_results(start), seed=(0, 1))[0]

    compiled = step()
    request.getfixturevalue("without_xla")
    np.testing.assert_allclose(step(), compiled, atol=1e-5)
    assert not _xla.available() and np.std(compiled) > 0
