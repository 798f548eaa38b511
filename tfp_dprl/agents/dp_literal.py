"""DP-DQN as its paper prints it: one network, fitted to one whole draw for each episode."""

from typing import Any, NamedTuple

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _constants as constants
from tfp_dprl._graph import repeat
from tfp_dprl.agents._posterior import Parts, Posterior
from tfp_dprl.distributions import DirichletProcess
from tfp_dprl.learning.base_measures import BaseMeasure
from tfp_dprl.learning.learner import Sample
from tfp_dprl.networks.mlp import OneHot
from tfp_dprl.replay import sequences
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.sampling import View, draw_by_weight, stratified
from tfp_dprl.values.members import Members

ATOMS = 100  # The paper's truncation.
_ROWS_PER_ATOM = 4  # In a minibatch. Atoms are drawn apart, so even a small share is in each one.


class Measure(NamedTuple):
    """A draw from the posterior: transitions from the data and from the prior, with weights."""

    rows: tr.Transition
    row_weights: tf.Tensor
    atoms: tr.Transition
    atom_weights: tf.Tensor


class LiteralDraws(Posterior):
    """Algorithm 2: draw a measure over transitions (Eq. 15), and fit the network to it (Eq. 16)."""

    def __init__(self, parts: Parts, base: BaseMeasure, seed: tf.Tensor) -> None:
        super().__init__(parts.learner(seed, follows_rewards=False), parts.settings)
        self._base, self._spec = lambda: base, lambda: parts.spec
        self.members = Members(parts.encoder, 1, self.learner.values.online)
        self.diagnostics["prior_mass"] = tf.Variable(0.0, trainable=False)

    def update(self, data: View) -> None:
        learner = self.learner
        learner.rescale(data)
        most = data.most_rows(learner.encoder.block_rows)
        ids, counts = stratified(data.store.size, most, learner.seeds())
        measure = self._draw(data.read(ids), counts)
        if self._settings.precondition:
            measure = self._preconditioned(measure)
        steps = min(constants.SEQUENCE, self._settings.target_period)
        rounds = tf.cast(tf.math.ceil(learner.num_steps(data) / steps), tf.int32)
        repeat(rounds, lambda _: learner.step(self._batches(measure, steps), steps, data.is_log))
        learner.check()

    def update_from_sample(self, sample: Sample) -> None:
        """Sampling has already weighted the data, so only the prior's part is drawn."""
        batch, weights = sample.first_steps()
        _, _, atoms, of_atoms = self._draw(batch, weights * sample.size / tf.reduce_sum(weights))
        self.learner.fit_sample(sample)
        self.learner.nudge(atoms, of_atoms * tf.cast(tf.size(of_atoms), tf.float32))

    def _draw(self, rows: tr.Transition, counts: tf.Tensor) -> Measure:
        """Given rows that stand for `counts` transitions each."""
        learner = self.learner
        if self._settings.normalize:  # Atoms are stated in the return scale, and must not move it.
            learner.returns.follow(learner.limited(rows.reward, 0.0), counts, tf.constant(1.0))
        of_rows, of_atoms = self._weights(counts)
        self.diagnostics["prior_mass"].assign(tf.reduce_sum(of_atoms))
        atoms, usable = self._atoms(rows.observation)
        return Measure(rows, of_rows, atoms, tf.where(usable, of_atoms, 0.0))

    def _weights(self, counts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Of the rows, and of the atoms."""
        settings = self._settings
        alpha, count = float(settings.concentration), settings.truncation or ATOMS
        if not settings.random_weights:
            total = tf.reduce_sum(counts) + alpha
            return counts / total, tf.fill([count], alpha / count / total)
        # Weights do not depend on atoms, so the process can be over row numbers, with -1 for "an
        # atom from the base measure".
        prior = DirichletProcess(alpha, tfp.distributions.Deterministic(-1), count)
        posterior = prior.posterior(tf.range(tf.size(counts)), counts=counts)
        draw = posterior.sample_factored(seed=self.learner.seeds())
        return tf.exp(draw.data_log_weights), tf.exp(draw.prior_log_weights)

    def _atoms(self, seen: Any) -> tuple[tr.Transition, tf.Tensor]:
        count, learner = self._settings.truncation or ATOMS, self.learner
        return self._base().sample(count, seen, learner.return_scale(), learner.seeds())

    def _preconditioned(self, measure: Measure) -> Measure:
        """Gives every distinct state and action the same total weight.

        That keeps the minimiser wherever the network can fit each pair by itself, and on a table it
        is Newton's method. Otherwise a short fit never feels an atom, which may weigh 1e-20.
        """
        rows, atoms = measure.rows, measure.atoms
        keys = tf.concat([self._pair_keys(part, rows.observation) for part in (rows, atoms)], 0)
        pairs, pair = tf.unique(keys)
        weights = tf.concat([measure.row_weights, measure.atom_weights], 0)
        totals = tf.math.unsorted_segment_sum(weights, pair, tf.size(pairs))
        shares = tf.math.divide_no_nan(weights, tf.gather(totals, pair))
        shares, count = shares / tf.reduce_sum(shares), tr.batch_size(rows)
        return Measure(rows, shares[:count], atoms, shares[count:])

    def _pair_keys(self, batch: tr.Transition, like: Any) -> tf.Tensor:
        """Equal for equal states and actions, among batches whose states are held `like` these."""
        if not isinstance(like, OneHot):
            return tr.fingerprint((tr.dense(batch.observation, self._spec()), batch.action))
        position = tr.one_hot_position(batch.observation)
        by_position = tr.fingerprint((position, batch.action))
        return tf.where(position < 0, tr.fingerprint(batch[:2]), by_position)

    def _batches(self, measure: Measure, steps: int) -> sequences.Sequences:
        """A minibatch for each step, one after the other, whose weighted loss is unbiased."""
        size, parts, shares = self._settings.batch_size, [], []
        sizes = size, max(size // _ROWS_PER_ATOM, 1)
        for batch, weights, count in zip(measure[::2], measure[1::2], sizes, strict=True):
            parts.append(
                tr.take(batch, draw_by_weight(weights, [steps * count], self.learner.seeds()))
            )
            shares.append(tf.fill([steps * count], tf.reduce_sum(weights) * sum(sizes) / count))
        if not all(isinstance(part.observation, OneHot) for part in parts):
            parts = [tr.written_out(part, self._spec()) for part in parts]
        joined = tf.nest.map_structure(lambda *x: tf.concat(x, 0), *parts), tf.concat(shares, 0)
        # Each minibatch takes an even part of the rows, and of the atoms.
        order = tf.transpose(tf.reshape(tf.range(steps * sum(sizes)), [-1, steps]))
        return sequences.of_transitions(*tr.take(joined, tf.reshape(order, [-1])))
