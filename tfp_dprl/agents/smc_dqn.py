"""SMC-DQN: Thompson sampling with particles that track a posterior over Q-networks."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl._progress import users_level
from tfp_dprl.agents._particles import Particles
from tfp_dprl.agents._posterior import Parts
from tfp_dprl.agents.base import EnsembleAgent
from tfp_dprl.agents.smc_settings import SmcDqnSettings

tfd = tfp.distributions


class SmcDqnAgent(EnsembleAgent):
    """Algorithm 3 of van der Vaart, Yorke-Smith and Spaan (2024).

    The members are weighted particles of a posterior over the Q-network, given the data and the
    targets. When either changes, tempered SMC carries them to the new posterior. Each episode
    follows one particle.

    `SmcDqnSettings` has the settings, each of which may also be given as a keyword, and
    `EnsembleAgent` the other arguments. `optimizer` is that of the guide.

    Args:
      prior: A scalar TFP distribution on the real line, for each parameter in units of its
        layer's deviation. By default, the standard normal.
      make_kernel_fn: As for `smc.temper`, on `[particles, parameters]` in those units. By
        default, `mcmc.SymplecticEulerLangevin`.
      resample_fn: As for `smc.temper`.
    """

    _settings_type = SmcDqnSettings

    def __init__(
        self,
        *args: Any,
        prior: tfp.distributions.Distribution | None = None,
        make_kernel_fn: Callable[..., tfp.mcmc.TransitionKernel] | None = None,
        resample_fn: Callable[..., tf.Tensor] | None = None,
        **kwargs: Any,
    ) -> None:
        if prior is not None and not (
            isinstance(prior, tfd.Distribution) and prior.event_shape == prior.batch_shape == []
        ):
            raise ValueError(
                f"prior must be a scalar TFP distribution, like tfd.Laplace(0., 1.); got {prior}."
            )
        prior = tfd.Normal(0.0, 1.0) if prior is None else prior
        # Behind a function: they are not the agent's state.
        self._sampler = lambda: (prior, make_kernel_fn, resample_fn)
        super().__init__(*args, **kwargs)

    @property
    def member_weights(self) -> tf.Tensor:
        """The weight of each member in `q_values`, `[members]`. They sum to 1."""
        return tf.nn.softmax(self.posterior.members.log_weights)

    def _default_width(self, num_inputs: int) -> int:
        return 64  # Every particle pays for it.

    def _make_posterior(self, parts: Parts, seed: tf.Tensor) -> Particles:
        settings, torso = parts.settings, parts.function.torso
        if torso is not None and torso.tensors and not settings.guided:
            raise ValueError(
                "With guided=False nothing would train the torso. Freeze it, or for the built-in "
                "one set convolutional=False."
            )
        if parts.optimizer is not None and not settings.guided:
            message = "With guided=False, SmcDqnAgent only samples, and ignores optimizer."
            warnings.warn(message, stacklevel=users_level())
        threshold = settings.resample_threshold
        if threshold is None:
            threshold = 0.0 if settings.likelihood == "own" else 0.5
        if self._replay_size is not None:
            settings = dataclasses.replace(settings, tempering="none")
        if settings.tempering == "none":
            threshold = 0.0
        if settings.likelihood == "auto":
            settings = dataclasses.replace(settings, likelihood="shared" if threshold else "own")
        settings = dataclasses.replace(settings, resample_threshold=threshold)
        return Particles(parts._replace(settings=settings), seed, *self._sampler())
