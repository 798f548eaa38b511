"""Bootstrapped DQN, with or without randomized prior functions: both papers' baseline."""

import dataclasses
from typing import Any

import tensorflow as tf

from tfp_dprl import _seeds
from tfp_dprl.agents._descent import ROWS_PER_FIT, STEPS_PER_CALL, TdDescent, draw_by_weight
from tfp_dprl.agents._loops import repeat
from tfp_dprl.agents.base import EnsembleAgent, Settings
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl._checks import check_count, check_number
from tfp_dprl.rl.q_function import QFunction
from tfp_dprl.rl.store import Reader


@dataclasses.dataclass(frozen=True, kw_only=True)
class BootDqnSettings(Settings):
    """The settings of `BootDqnAgent`. The defaults are bsuite's, with 10 members.

    Attributes:
      prior_scale: Multiplies each member's fixed random network; 0 leaves it out.
      mask_probability: The chance that a member trains on a given distinct transition.
      learning_rate: Of the default optimizer.
      batch_size: Transitions in a step, shared by the members.
      steps_per_transition: Gradient steps for each new transition.
      target_period: Steps between refreshes of the targets.
    """

    normalize: bool = False
    clip_targets: bool = False
    real_valued_steps: int = 1
    real_valued_gain: float = 1.0
    real_valued_gap: float = 0.0
    detect_mazes: bool = False
    prior_scale: float = 5.0
    mask_probability: float = 1.0
    learning_rate: float = 1e-3
    batch_size: int = 128
    steps_per_transition: float = 1.0
    target_period: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("prior_scale", self.prior_scale, low=0)
        check_number("mask_probability", self.mask_probability, positive=True, high=1)
        check_number("learning_rate", self.learning_rate, positive=True)
        check_count("batch_size", self.batch_size, high=65_536)
        check_number("steps_per_transition", self.steps_per_transition, positive=True, high=1000)
        check_count("target_period", self.target_period)

    @classmethod
    def paper(cls) -> "BootDqnSettings":
        """The defaults: both papers take this baseline from bsuite."""
        return cls()


class _WithPrior(QFunction):
    """The sum of two networks; the flat vector is the trained one, then the fixed one."""

    def __init__(self, *args: Any, prior_scale: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._prior_scale = prior_scale

    @property
    def num_parameters(self) -> int:
        return 2 * self.network.num_parameters

    def __call__(self, parameters: Any, observation: Any, *, shared: bool = True) -> tf.Tensor:
        """`parameters` may also be the pair of halves, which spares joining them."""
        trained, fixed = parameters if isinstance(parameters, tuple) else tf.split(parameters, 2, 1)
        prior = super().__call__(fixed, observation, shared=shared)
        return super().__call__(trained, observation, shared=shared) + self._prior_scale * prior


class BootDqnAgent(EnsembleAgent):
    """An ensemble of DQNs, each with its own target and its own fixed random prior function.

    After Osband et al. (2016) and Osband, Aslanides and Cassirer (2018). The gradient steps
    for an episode are made when it ends. For the arguments, see `EnsembleAgent`.
    """

    _settings_type = BootDqnSettings

    def _make_q_function(self, *args: Any, **kwargs: Any) -> QFunction:
        scale = self._settings.prior_scale
        return (
            _WithPrior(*args, prior_scale=scale, **kwargs) if scale else QFunction(*args, **kwargs)
        )

    def _build(self, optimizer: Any, seed: tf.Tensor) -> tf.Tensor:
        settings, network = self._settings, self._q.network
        trained_seed, prior_seed, mask_seed = _seeds.split(seed, 3)
        self._mask_seed = tf.Variable(mask_seed, trainable=False)
        self._descent = TdDescent(
            self._q,
            network.initial_parameters(settings.num_members, seed=trained_seed),
            optimizer,
            learning_rate=settings.learning_rate,
            gamma=self._gamma,
            target_period=settings.target_period,
            fixed=network.initial_parameters(settings.num_members, seed=prior_seed)
            if settings.prior_scale
            else None,
        )
        return self._descent.parameters()

    def _learn(self, new_rows: tf.Tensor, episodes: tf.Tensor, read: Reader) -> None:
        size = self._settings.batch_size
        steps = self._settings.steps_per_transition * tf.cast(tf.size(new_rows), tf.float32)
        calls = tf.cast(tf.math.ceil(steps / STEPS_PER_CALL), tf.int32)
        self._limit_values([0.0, 0.0])
        rows = self._store._rows(ROWS_PER_FIT, read, self._seeds())

        def call(_: tf.Tensor) -> None:
            chosen = draw_by_weight(rows.count, [STEPS_PER_CALL, size], self._seeds())
            batch = read(tf.gather(rows.ids, tf.reshape(chosen, [-1])))
            masks = tf.reshape(self._masks(batch), [-1, STEPS_PER_CALL, size])
            self._descent.step(batch, tf.transpose(masks, [1, 0, 2]) / size)

        repeat(calls, call)
        self._members.assign(self._descent.parameters())

    def _learn_from_sample(self, batch: tr.Transition, counts: tf.Tensor) -> None:
        self._limit_values([0.0, 0.0])
        self._descent.step(batch, (self._masks(batch) * counts / tf.reduce_sum(counts))[None])
        self._members.assign(self._descent.parameters())

    def _masks(self, batch: tr.Transition) -> tf.Tensor:
        """`[members, batch]`. A hash of the transition decides, so no mask has to be stored."""
        settings = self._settings
        if settings.mask_probability == 1:
            return tf.ones([1, tr.batch_size(batch)])
        salts = tf.random.stateless_uniform(
            [settings.num_members, 1], self._mask_seed, None, None, tf.int64
        )
        keys = tr.fingerprint(
            batch._replace(
                observation=tr.state_keys(batch.observation),
                next_observation=tr.state_keys(batch.next_observation),
            )
        )
        lots = tr.fingerprint(tf.reshape(tf.bitwise.bitwise_xor(keys, salts), [-1, 1])) % 2**16
        lots = tf.reshape(tf.cast(lots, tf.float32), [settings.num_members, -1])
        return tf.cast(lots < settings.mask_probability * 2**16, tf.float32)
