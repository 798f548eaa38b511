"""SMC-DQN: Thompson sampling with particles that track a posterior over Q-networks."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl._progress import users_level
from tfp_dprl.agents._posterior import Parts, Posterior
from tfp_dprl.agents._tempering import Choices
from tfp_dprl.agents.base import EnsembleAgent
from tfp_dprl.agents.smc_guided import GuidedParticles
from tfp_dprl.agents.smc_literal import NetworkParticles
from tfp_dprl.agents.smc_settings import SmcDqnSettings

tfd = tfp.distributions


class SmcDqnAgent(EnsembleAgent):
    """Algorithm 3 of van der Vaart, Yorke-Smith and Spaan (2024).

    Weighted particles follow a posterior over the values, given the data and the
    targets. When either changes, tempered SMC carries them to the new posterior. Each episode
    follows one particle. By default a particle is a linear correction to a fitted network, the
    guide. With `guided=False` it is a whole network, as in the paper.

    `SmcDqnSettings` has the settings, each of which may also be given as a keyword, and
    `EnsembleAgent` the other arguments. `optimizer` is that of the guide.

    Args:
      prior: A scalar TFP distribution on the real line, for each of a particle's parameters in
        units of its prior deviation. By default, the standard normal.
      make_kernel_fn: As for `smc.temper`, on `[particles, parameters]`. With the guide these are
        whitened, so that the posterior is near a standard normal, and the default is HMC. Without
        it they are in those units, and the default is `mcmc.SymplecticEulerLangevin`.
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
        # Behind a function: they are not the agent's state.
        self._choices = lambda: Choices(prior, make_kernel_fn, resample_fn)
        super().__init__(*args, **kwargs)

    @property
    def member_weights(self) -> tf.Tensor:
        """The weight of each member in `q_values`, `[members]`. With the guide they are equal."""
        return self.posterior.members.q_weights()

    def _default_width(self, num_inputs: int) -> int:
        return super()._default_width(num_inputs) if self._settings.guided else self._settings.width

    def _make_posterior(self, parts: Parts, seed: tf.Tensor) -> Posterior:
        settings, torso = parts.settings, parts.function.torso
        if settings.memory and not settings.guided:
            raise ValueError("memory needs the guide. Leave out guided=False.")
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
            threshold = 0.0 if settings.likelihood == "own" and not settings.guided else 0.5
        if self._replay_size is not None:
            settings = dataclasses.replace(settings, tempering="none")
        if settings.tempering == "none":
            threshold = 0.0
        if settings.likelihood == "auto":
            settings = dataclasses.replace(settings, likelihood="shared" if threshold else "own")
        settings = dataclasses.replace(settings, resample_threshold=threshold)
        kind = GuidedParticles if settings.guided else NetworkParticles
        return kind(parts._replace(settings=settings), self._choices(), seed)
