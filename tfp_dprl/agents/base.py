"""An agent wires its parts together: data, scales, values, actions, a posterior, two policies."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.agents import tf_agent
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step as ts

from tfp_dprl import _seeds
from tfp_dprl._checks import check_count
from tfp_dprl.agents import _logs, _migration, _specs
from tfp_dprl.agents._posterior import Posterior
from tfp_dprl.agents._settings import Settings, resolve, warn_of_optimizer_settings, with_steps
from tfp_dprl.policies import GreedyPolicy, ThompsonPolicy
from tfp_dprl.rl import images, inputs, targets
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl._loops import by_blocks, when
from tfp_dprl.rl.actions import Splitter, from_spec
from tfp_dprl.rl.data import Data
from tfp_dprl.rl.frames import Frames, FrameStream, NearbyFrameStream, sampled_transitions
from tfp_dprl.rl.scales import Scales
from tfp_dprl.rl.store import TransitionStore
from tfp_dprl.rl.torsos import ConvTorso, UsersTorso
from tfp_dprl.rl.values import ValueModel


class EnsembleAgent(tf_agent.TFAgent):
    """An ensemble of Q-functions that explores by Thompson sampling.

    `train` takes new experience, in order, once, as `[environments, time]` trajectories cut
    anywhere. The agent stores it, and learns when enough has come. With `replay_size`
    it takes batches sampled from your replay buffer instead, and makes one step on each.

    A subclass gives its algorithm in `_make_model` and `_make_posterior`.

    Args:
      time_step_spec: Observations may be nested, of any numeric dtype.
      action_spec: One bounded integer, or one array of bounded integers or floats.
      seed: The same seed gives the same agent. None takes one from the system.
      settings: The algorithm's own settings.
      q_network: A TF-Agents network or Keras 2 model to use as a template; see
        `networks.Template`. By default, an MLP over the flattened observation.
      hidden_sizes: Of that default MLP.
      torso: A TF-Agents network or Keras 2 model that all members share. It is trained in place
        by gradient descent, and `q_network` or the MLP sees its output, flattened. It gets the
        observations unscaled. By default images get a small convolutional one.
      optimizer: A Keras 2 or `tf.compat.v1` optimizer. By default, Adam.
      gamma: The discount factor.
      n_step_update: The number of rewards in a target. By default it varies; see the settings.
      observation_and_action_constraint_splitter: Maps a batch of observations to the
        network's input and a mask of allowed actions.
      reward_scale_factor: Multiplies every reward.
      return_scale: The size of a good return, after `reward_scale_factor`, if you know it.
        Priors are stated in this unit. By default it is estimated from the rewards seen.
      replay_size: Gives the number of frames in your replay buffer. First called in `train`.
      num_environments: The batch size of the experience. By default, that of the collect
        policy's calls. If it is given, the default numbers of gradient steps are divided by its
        square root, so that more environments take less time for a step.
      capacity: The most distinct transitions to store; see `rl.TransitionStore`.
      sliding_window: When the store is full, forget the oldest instead of raising.
      train_step_counter: Counts calls of `train`. By default, a variable of this agent's own.
      debug_summaries: Write the diagnostics in `LossInfo.extra` as summaries, beside the loss.
      name: The module's name.
    """

    _settings_type: type[Settings]

    def __init__(
        self,
        time_step_spec: ts.TimeStep,
        action_spec: Any,
        q_network: Any = None,
        optimizer: Any = None,
        *,
        seed: _seeds.Seed | None = None,
        settings: Settings | None = None,
        hidden_sizes: Sequence[int] | None = None,
        torso: Any = None,
        gamma: float = 0.99,
        n_step_update: int | None = None,
        observation_and_action_constraint_splitter: Splitter | None = None,
        reward_scale_factor: float = 1.0,
        return_scale: float | None = None,
        replay_size: Callable[[], Any] | None = None,
        num_environments: int | None = None,
        capacity: int | None = None,
        sliding_window: bool = False,
        train_step_counter: tf.Variable | None = None,
        debug_summaries: bool = False,
        name: str | None = None,
        **overrides: Any,
    ) -> None:
        tf.Module.__init__(self, name=name)
        self._settings = resolve(self._settings_type, settings, overrides, type(self).__name__)
        settings = self._settings
        assert settings is not None
        specs = time_step_spec, action_spec = tensor_spec.from_spec((time_step_spec, action_spec))
        _specs.check_time_steps(time_step_spec)
        _specs.check_arguments(
            gamma, n_step_update, reward_scale_factor, return_scale, num_environments, replay_size
        )
        if q_network is not None and hidden_sizes is not None:
            raise ValueError("Give q_network or hidden_sizes, not both.")
        if optimizer is not None:
            warn_of_optimizer_settings(overrides)
        self._gamma, self._n_step_update = float(gamma), n_step_update or 1
        self._reward_scale_factor = float(reward_scale_factor)
        self._replay_size, self._num_environments = replay_size, num_environments
        model_seed, posterior_seed, policy_seed = _seeds.split(_seeds.as_pair(seed), 3)

        spec = time_step_spec.observation
        splitter = observation_and_action_constraint_splitter
        actions = from_spec(action_spec, spec, splitter, settings.action_bins)
        if torso is not None:
            torso = UsersTorso(torso, actions.input_spec)
        elif q_network is None and settings.convolutional and any(images.find(actions.input_spec)):
            torso = ConvTorso(actions.input_spec, _seeds.fold_in(model_seed, 1))
        self._settings = with_steps(settings, torso is not None, num_environments or 1)
        if hidden_sizes is None and torso is None:
            hidden_sizes = [self._default_width(inputs.vector_size(actions.input_spec))] * 2
        elif hidden_sizes is None:
            hidden_sizes = [self._default_width(torso.size)]
        model = self._make_model(actions, q_network, hidden_sizes, torso, seed=model_seed)
        _specs.check_ensemble(settings.num_members, model.num_parameters)
        steps = n_step_update or (1 if replay_size else settings.lookahead)
        stream = (
            FrameStream(spec, steps, self._gamma, actions.stored_spec)
            if steps == self._n_step_update
            else NearbyFrameStream(spec, steps, self._gamma, model.locate, actions.stored_spec)
        )
        store = TransitionStore(
            spec, capacity=capacity, sliding_window=sliding_window, action_spec=actions.stored_spec
        )
        # Checkpoints are keyed on the names of these three, and of their own attributes.
        self.data = Data(stream, store)
        self.scales = Scales(self._gamma, return_scale, normalize=settings.normalize, steps=steps)
        self.posterior = self._make_posterior(model, spec, optimizer, posterior_seed)

        if train_step_counter is None:
            train_step_counter = tf.Variable(0, dtype=tf.int64, trainable=False)
        members, log_weights = self.posterior.members, self.posterior.log_weights
        super().__init__(
            *specs,
            policy=GreedyPolicy(time_step_spec, action_spec, model, members, log_weights),
            collect_policy=ThompsonPolicy(
                time_step_spec,
                action_spec,
                model,
                members,
                fits=self.posterior.fits,
                refit_period=self.posterior.refit_period,
                redraw_period=settings.redraw_period,
                seed=policy_seed,
                log_weights=log_weights,
            ),
            train_sequence_length=None if replay_size is None else self._n_step_update + 1,
            debug_summaries=debug_summaries,
            train_step_counter=train_step_counter,
        )
        # TF-Agents updates a saved collect policy from checkpoints of `policy`. The seeds there are
        # the posterior's, which move on, or every update would be followed by the same draws.
        self.policy._running = lambda: self.collect_policy._episode_state(self.posterior.seeds)
        signature = [*_specs.frame_signature(self.collect_data_spec), tf.TensorSpec([None])]
        self._compiled_train, self._compiled_loss = (
            tf.function(function, input_signature=[signature], autograph=False)
            for function in (self._train_on_leaves, self._loss_on_leaves)
        )
        # Apart from the rest, so that an eager `train` builds only the form that it meets.
        self._compiled_learn = tf.function(self._learn_from_store, autograph=False)
        _migration.watch(self)

    @property
    def settings(self) -> Any:
        """The settings in use, with any keywords applied."""
        return self._settings

    @property
    def store(self) -> TransitionStore:
        """Everything the agent has been given. It stays empty with `replay_size`."""
        return self.data.store

    def q_values(self, observations: Any, actions: Any = None) -> tf.Tensor:
        """Each member's values in the rewards' units.

        Args:
          observations: A batch.
          actions: One for each observation, as the environment takes them. They may be left out
            if an action is one integer.

        Returns:
          `[members, batch]`, or without `actions`, `[members, batch, all actions]`.
        """
        return self.policy.q_values(observations, actions)

    def fit(
        self, transitions: tr.Transition, *, progress: bool = True, min_updates: int = 12
    ) -> tf_agent.LossInfo:
        """Stores logged transitions, and learns from all that it holds until the values settle.

        What the log never tried counts against an action, so `policy` keeps to what it shows.
        `train` may follow, and the agent then explores as usual.

        Args:
          transitions: NumPy arrays, with rows in any order. Each row is one step, with the action
            as the environment took it, and discount 0 only where the episode terminated.
          progress: Show a progress bar on standard error.
          min_updates: The fewest updates, of 256 gradient steps each.

        Returns:
          As from `train`, with the loss on a sample of the store after the fit.
        """
        check_count("min_updates", min_updates)
        if self._replay_size is not None or not getattr(self._settings, "guided", True):
            raise ValueError("fit needs an agent without replay_size= and without guided=False.")
        model = self.posterior.model
        batch = _logs.checked(transitions, self.time_step_spec.observation, model.actions)
        batch = batch._replace(reward=self._reward_scale_factor * batch.reward)
        self.data.note(self.store.add(batch))
        self.scales.returns.observe_sample(batch, tf.ones_like(batch.reward), 1.0)
        sample = self.data.view(bool(self.store.observations.is_one_hot)).sample(1024, (0, 0))
        sample = tr.written_out(sample, self.time_step_spec.observation)

        @tf.function(autograph=False)
        def measure() -> tf.Tensor:
            loss, extra = self._errors(sample, tf.ones_like(sample.reward))
            values = by_blocks(self._best_values, sample.observation, model.block_rows)
            size = tf.sqrt(tf.reduce_mean(tf.square(values)))
            return tf.stack([loss, tf.reduce_mean(values), size, extra["q_spread"]])

        def update() -> tf.Tensor:
            self._compiled_learn(tf.constant(1), bool(self.store.observations.is_one_hot), True)
            return measure()[:3]

        _logs.settle(update, min_updates, progress)
        loss, _, _, spread = tf.unstack(measure())
        return tf_agent.LossInfo(loss, {"q_spread": spread} | self._diagnostics())

    def _best_values(self, observation: Any) -> tf.Tensor:
        """The members' mean fitted value of each state."""
        model = self.posterior.model
        batch = model.embed(observation)
        values = tf.reduce_mean(model.fitted(model.parts(self.posterior.members), batch), 0)
        return targets.next_value(values, values, batch.allowed, layout=model.actions.layout)

    @abc.abstractmethod
    def _default_width(self, num_inputs: int) -> int:
        """Of the built-in network's hidden layers: two, or one after a torso."""

    @abc.abstractmethod
    def _make_model(self, *parts: Any, seed: tf.Tensor) -> ValueModel:
        """How a member's parameters give values. `parts` are `ValueModel`'s first arguments."""

    @abc.abstractmethod
    def _make_posterior(self, model: Any, spec: Any, optimizer: Any, seed: tf.Tensor) -> Posterior:
        """How the members learn. `spec` is that of the observations."""

    def _train(self, experience: Any, weights: Any = None) -> tf_agent.LossInfo:
        leaves = _specs.train_leaves(experience, weights, self.collect_data_spec, self._replay_size)
        loss, extra, is_due, episodes = self._compiled_train(leaves)
        if self._replay_size is None:
            learn = functools.partial(self._compiled_learn, episodes)
            when(is_due, lambda: self.store.observations.in_cheapest_form(learn))
        extra |= self._diagnostics()
        self._write_summaries(loss, extra)
        return tf_agent.LossInfo(loss, extra)

    def _loss(
        self, experience: Any, weights: Any = None, training: bool = False
    ) -> tf_agent.LossInfo:
        """The members' mean squared TD error on `experience`, before learning from it."""
        leaves = _specs.train_leaves(experience, weights, self.collect_data_spec, self._replay_size)
        loss, extra = self._compiled_loss(leaves)
        return tf_agent.LossInfo(loss, extra | self._diagnostics())

    def _diagnostics(self) -> dict[str, tf.Tensor]:
        return {name: value.read_value() for name, value in self.posterior.diagnostics.items()}

    def _read(self, leaves: list[tf.Tensor]) -> tuple[Frames, tr.Transition, tf.Tensor]:
        """Checks the experience, and finds its transitions and their weights."""
        *leaves, weights = leaves
        frames = _specs.checked_frames(
            leaves, self.collect_data_spec, self.posterior.model.actions, self._reward_scale_factor
        )
        if self._replay_size is not None:
            frames = _specs.as_replay_sample(frames, self._n_step_update)
            batch, valid = sampled_transitions(frames, self._n_step_update, self._gamma)
            return frames, batch, weights * tf.cast(valid, tf.float32)
        expected = self._num_environments or self.data.stream.num_environments
        acting = self.collect_policy._num_environments
        frames = _specs.as_next_chunk(frames, self._n_step_update, expected, acting)
        batch = self.data.stream.transitions(frames)
        return frames, batch, tf.ones_like(batch.reward)

    def _loss_on_leaves(self, leaves: list[tf.Tensor]) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        return self._errors(*self._read(leaves)[1:])

    def _train_on_leaves(self, leaves: list[tf.Tensor]) -> tuple[Any, ...]:
        """Returns `_errors`, whether it is time to learn from the store, and the episodes ended."""
        frames, batch, weights = self._read(leaves)
        loss, extra = self._errors(batch, weights)

        def take_in_order() -> None:
            taken = self.data.add(frames, batch, self.collect_policy.period)
            self.scales.returns.observe_frames(taken)

        if self._replay_size is None:
            when(tf.size(frames.reward) > 0, take_in_order)
        else:
            when(tf.reduce_any(weights > 0), lambda: self._take_sample(batch, weights))
        # Refused experience is not a step.
        with tf.control_dependencies([loss, self.data.seen.read_value()]):
            self.train_step_counter.assign_add(1)
        episodes = tf.reduce_sum(tf.cast(frames.ends_episode, tf.int32))
        is_due = (self.data.pending.length > 0) & self.posterior.is_due(self.data)
        return loss, extra, is_due, episodes

    def _learn_from_store(
        self, episodes: tf.Tensor, by_position: bool, is_log: bool = False
    ) -> None:
        self.posterior.update(self.data.view(by_position, is_log), episodes)
        self.data.clear_pending()

    def _take_sample(self, batch: tr.Transition, weights: tf.Tensor) -> None:
        assert self._replay_size is not None
        # A boundary frame weighs nothing, but its observation could still move a scale.
        rows = tf.where(weights > 0, tf.range(tf.size(weights)), tf.argmax(weights, 0, tf.int32))
        size = tf.cast(self._replay_size(), tf.float32)
        self.posterior.update_from_sample(tr.take(batch, rows), weights, size)

    def _errors(self, batch: tr.Transition, weights: tf.Tensor) -> tuple[tf.Tensor, Any]:
        """The mean squared TD error, and the members' mean spread, in the rewards' units."""
        model = self.posterior.model

        def of_each(batch: tr.Transition) -> tf.Tensor:
            members = model.parts(self.posterior.members)
            before, after = model.embed(batch.observation), model.embed(batch.next_observation)
            values, later = (
                model.actions.at(model.fitted(members, before), batch.action),
                model.fitted(members, after),
            )
            later = targets.next_value(later, later, after.allowed, layout=model.actions.layout)
            errors = values - batch.reward - self._gamma * batch.discount * later
            return tf.stack([tf.reduce_mean(errors**2, 0), tf.math.reduce_std(values, 0)], 1)

        def measure() -> tuple[tf.Tensor, tf.Tensor]:
            squares, spread = tf.unstack(by_blocks(of_each, batch, model.block_rows), 2, 1)
            return tf.reduce_mean(weights * squares), tf.reduce_mean(spread)

        loss, spread = tf.cond(tf.size(weights) > 0, measure, lambda: (0.0, 0.0))
        return loss, {"q_spread": spread}

    def _write_summaries(self, loss: tf.Tensor, extra: dict[str, tf.Tensor]) -> None:
        if self.summaries_enabled:
            tf.summary.scalar("Losses/loss", loss, step=self.train_step_counter)
            for name in extra if self.debug_summaries else ():
                tf.summary.scalar(f"Posterior/{name}", extra[name], step=self.train_step_counter)
