"""DP-DQN as its paper prints it: one network, fitted to one whole draw for each episode."""

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _constants as constants
from tfp_dprl import _seeds
from tfp_dprl._graph import repeat
from tfp_dprl.agents._posterior import Parts, Posterior
from tfp_dprl.distributions import DirichletProcess
from tfp_dprl.learning.base_measures import BaseMeasure
from tfp_dprl.learning.learner import Sample
from tfp_dprl.replay import sequences
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.sampling import View, draw_by_weight, stratified
from tfp_dprl.values.members import Members

ATOMS = 100  # The paper's truncation.
_MOST_ROWS = 16_384  # A fit looks at a random part of a larger store, which keeps its cost flat.
_ROWS_PER_ATOM = 4  # In a minibatch. Atoms are drawn apart, so even a small share is in each one.


class LiteralDraws(Posterior):
    """Algorithm 2: draw a measure over transitions (Eq. 15), and fit the network to it (Eq. 16)."""

    def __init__(self, parts: Parts, base: BaseMeasure, seed: tf.Tensor) -> None:
        super().__init__(parts.learner(seed), parts.settings)
        self._base, self._spec = lambda: base, lambda: parts.spec
        self.members = Members(parts.encoder, 1, self.learner.values.online)
        self.diagnostics["prior_mass"] = tf.Variable(0.0, trainable=False)

    def update(self, data: View) -> None:
        learner, size, steps = self.learner, self._settings.batch_size, constants.SEQUENCE
        learner.rescale(data)
        rows, counts = stratified(data.store.size, _MOST_ROWS, learner.seeds())
        seen = data.sample(learner.encoder.block_rows, learner.seeds())
        self._scale_by(seen.reward)
        row_weights, atoms, atom_weights = self._draw(counts, seen.observation)

        def fit(_: tf.Tensor) -> None:
            row_seed, atom_seed = _seeds.split(learner.seeds())
            sizes = [size, max(size // _ROWS_PER_ATOM, 1)]
            batch = self._joined(
                data.read(tf.gather(rows, draw_by_weight(row_weights, [steps * size], row_seed))),
                tr.take(atoms, draw_by_weight(atom_weights, [steps * sizes[1]], atom_seed)),
            )
            masses = [tf.reduce_sum(row_weights), tf.reduce_sum(atom_weights)]
            weights = tf.concat(
                [
                    tf.fill([steps * n], m * sum(sizes) / n)
                    for n, m in zip(sizes, masses, strict=True)
                ],
                0,
            )
            # Each minibatch takes every eighth of the rows, and of the atoms.
            order = tf.reshape(
                tf.transpose(tf.reshape(tf.range(steps * sum(sizes)), [-1, steps])), [-1]
            )
            learner.step(
                sequences.of_transitions(*tr.take((batch, weights), order)), steps, data.is_log
            )

        repeat(tf.cast(tf.math.ceil(learner.num_steps(data) / steps), tf.int32), fit)
        self._scale_by(seen.reward)
        learner.check()

    def update_from_sample(self, sample: Sample) -> None:
        """Sampling has already weighted the data, so only the prior's part is drawn."""
        batch, weights = sample.first_steps()
        counts = weights * sample.size / tf.reduce_sum(weights)
        _, atoms, atom_weights = self._draw(counts, batch.observation)
        self.learner.fit_sample(sample)
        self.learner.nudge(atoms, atom_weights * tf.cast(tf.size(atom_weights), tf.float32))

    def _draw(
        self, counts: tf.Tensor, seen: tf.Tensor
    ) -> tuple[tf.Tensor, tr.Transition, tf.Tensor]:
        """The weights of rows that stand for `counts` transitions each, the atoms, and theirs."""
        settings, learner = self._settings, self.learner
        alpha, count = float(settings.concentration), settings.truncation or ATOMS
        total = tf.reduce_sum(counts) + alpha
        of_rows, of_atoms = counts / total, tf.fill([count], alpha / count / total)
        if settings.random_weights:
            # Weights do not depend on atoms, so the process can be over row numbers, with -1 for
            # "an atom from the base measure", and no stored transition has to be read.
            prior = DirichletProcess(alpha, tfp.distributions.Deterministic(-1), count)
            posterior = prior.posterior(tf.range(tf.size(counts)), counts=counts)
            draw = posterior.sample_factored(seed=learner.seeds())
            of_rows, of_atoms = tf.exp(draw.data_log_weights), tf.exp(draw.prior_log_weights)
        self.diagnostics["prior_mass"].assign(tf.reduce_sum(of_atoms))
        atoms, usable = self._base().sample(count, seen, learner.return_scale(), learner.seeds())
        return of_rows, atoms, tf.where(usable, of_atoms, 0.0)

    def _scale_by(self, rewards: tf.Tensor) -> None:
        """By the data alone. Atoms are stated in the return scale, and would feed on it."""
        if self._settings.normalize:
            rewards = self.learner.limited(rewards, 0.0)
            self.learner.returns.follow(rewards, tf.ones_like(rewards), tf.constant(1.0))

    def _joined(self, *parts: tr.Transition) -> tr.Transition:
        written = [tr.written_out(part, self._spec()) for part in parts]
        return tf.nest.map_structure(lambda *x: tf.concat(x, 0), *written)
