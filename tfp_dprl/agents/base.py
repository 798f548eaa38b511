"""An agent wires its parts together: the data, a posterior over values, and two policies."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.agents import tf_agent
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step as ts

from tfp_dprl import _seeds
from tfp_dprl._checks import check_count
from tfp_dprl._format import Numbered
from tfp_dprl._graph import by_blocks, plain_variables, when
from tfp_dprl.agents import _logs, _networks, _settings, _specs
from tfp_dprl.agents._posterior import Parts, Posterior, default_width
from tfp_dprl.agents._settings import Settings
from tfp_dprl.learning import evidence
from tfp_dprl.learning.learner import Sample
from tfp_dprl.policies import GreedyPolicy, ThompsonPolicy
from tfp_dprl.policies.baseline import Baseline
from tfp_dprl.policies.episodes import Episodes
from tfp_dprl.replay import sequences
from tfp_dprl.replay import transitions as tr
from tfp_dprl.replay.data import Data
from tfp_dprl.replay.frames import Frames
from tfp_dprl.replay.resizable import Resizable
from tfp_dprl.replay.sampling import stratified
from tfp_dprl.replay.store import TransitionStore
from tfp_dprl.values.action_spaces import from_spec
from tfp_dprl.values.q_functions import Encoded, Encoder, QFunction
from tfp_dprl.values.recurrent import RecurrentTorso
from tfp_dprl.values.splitters import Splitter


class EnsembleAgent(Numbered, tf_agent.TFAgent):
    """An ensemble of Q-functions that explores by Thompson sampling.

    `train` takes new experience, in order, once, as `[environments, time]` trajectories cut
    anywhere; or as an `rl.Transition` like that of `fit`, with rows in any order, for feedback that
    comes late. The agent stores it, and learns when enough has come. With `replay_size`
    it takes batches sampled from your replay buffer instead, and makes a step on each.

    A subclass gives its algorithm in `_make_posterior`.

    Args:
      time_step_spec: Observations may be nested, of any numeric dtype.
      action_spec: One bounded integer, or one array of bounded integers or floats.
      seed: The same seed gives the same agent. None takes one from the system.
      settings: The algorithm's own settings.
      q_network: A TF-Agents network or Keras 2 model to use as a template; see
        `networks.Template`. By default, an MLP over the flattened observation. A TF-Agents
        network with a state is trained in place, as a recurrent `torso`.
      hidden_sizes: Of that default MLP.
      torso: A TF-Agents network or Keras 2 model that all members share. It is trained in place
        by gradient descent, and `q_network` or the MLP sees its output, flattened. It gets the
        observations unscaled. By default images get a small convolutional one. It may be recurrent:
        a Keras cell or layer, which gets them scaled, or a TF-Agents network with a state.
      optimizer: A Keras 2 or `tf.compat.v1` optimizer. By default, AdamW.
      gamma: The discount factor.
      n_step_update: The most rewards in a target. By default `lookahead`, or with `replay_size` 1.
      observation_and_action_constraint_splitter: Maps a batch of observations to the
        network's input and a mask of allowed actions.
      reward_scale_factor: Multiplies every reward.
      return_scale: By how much returns may differ, after `reward_scale_factor`, if you know it.
        Priors are stated in this unit. By default it is estimated from the rewards seen.
      replay_size: Gives the number of frames in your replay buffer. Called in each `train`.
      num_environments: The batch size of the experience. By default, that of the collect
        policy's calls. If it is given, the default numbers of gradient steps are divided by its
        square root, so that more environments take less time for a step.
      capacity: The most transitions to store; see `rl.TransitionStore`.
      sliding_window: When the store is full, forget the oldest instead of raising.
      train_step_counter: Counts calls of `train`. By default, a variable of this agent's own.
      debug_summaries: Write the diagnostics in `LossInfo.extra` as summaries, beside the loss.
      name: The module's name.
    """

    _settings_type: type[Settings]

    @plain_variables()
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
        self._add_format_number()
        settings = _settings.resolve(self._settings_type, settings, overrides, type(self).__name__)
        assert settings is not None
        _specs.check_time_steps(time_step_spec)
        specs = time_step_spec, action_spec = tensor_spec.from_spec((time_step_spec, action_spec))
        _specs.check_arguments(
            gamma, n_step_update, reward_scale_factor, return_scale, num_environments, replay_size
        )
        if optimizer is not None:
            _settings.warn_of_optimizer_settings(overrides)
        self._n_step_update = n_step_update or 1
        self._reward_scale_factor = float(reward_scale_factor)
        self._replay_size, self._num_environments = replay_size, num_environments
        torso_seed, posterior_seed, policy_seed = _seeds.split(_seeds.as_pair(seed), 3)

        spec = time_step_spec.observation
        splitter = observation_and_action_constraint_splitter
        actions = from_spec(action_spec, spec, splitter, settings.action_bins)
        q_network, hidden_sizes, torso = _networks.resolved(
            q_network, hidden_sizes, torso, actions.input_spec, settings.convolutional, torso_seed
        )
        if isinstance(torso, RecurrentTorso):
            settings = dataclasses.replace(settings, memory=True)
        lookahead = self._n_step_update if replay_size else n_step_update
        self._settings = _settings.completed(
            settings, torso is not None, num_environments or 1, lookahead
        )
        if replay_size is not None:
            self._refuse_memory("A replay sample")
        keeps_raw = torso is not None or q_network is not None
        encoder = Encoder(actions, torso, keeps_raw=keeps_raw, remembers=settings.memory)
        memory = encoder.memory
        width = self._default_width(encoder.input_scale.size if torso is None else torso.size)
        if hidden_sizes is None:
            hidden_sizes = [width] * (2 if torso is None else 1)
        function = QFunction(encoder, hidden_sizes, q_network, torso, self._settings.architecture)
        networks = self._settings.num_members if settings._has_networks else 1
        _specs.check_ensemble(networks, function.network.num_parameters)
        log, worth = None, (0, 1.0)
        if prior := self._prior_rows(settings):
            log = _logs.checked(prior[0], spec, actions)
            worth = len(log.reward), prior[1] / len(log.reward)

        # Checkpoints are keyed on the names of these two, and of their own attributes.
        self.data = Data(
            spec if memory is None else memory.spec(spec),
            actions.stored_spec,
            worth,
            capacity=capacity,
            sliding_window=sliding_window,
        )
        self.open_episodes = None if memory is None else Resizable(tf.float32, [memory.size])
        self.posterior = self._make_posterior(
            Parts(spec, encoder, function, self._settings, optimizer, float(gamma), return_scale),
            posterior_seed,
        )

        members, learner, data = self.posterior.members, self.posterior.learner, self.data
        if (draws := members.calibrated) is not None:
            members.refresh = lambda: evidence.refresh(draws, data, learner, members)
        max_loss = getattr(settings, "max_loss", None)
        baseline = None if max_loss is None else Baseline(members, max_loss * reward_scale_factor)

        if train_step_counter is None:
            train_step_counter = tf.Variable(0, dtype=tf.int64, trainable=False)
        episodes = Episodes(
            settings.redraw_period,
            self.posterior.optimism,
            policy_seed,
            memory.size if memory else 0,
        )
        shown = time_step_spec, action_spec, members, self.posterior.optimism, episodes, baseline
        super().__init__(
            *specs,
            policy=GreedyPolicy(*shown),
            collect_policy=ThompsonPolicy(*shown),
            train_sequence_length=None if replay_size is None else self._n_step_update + 1,
            debug_summaries=debug_summaries,
            train_step_counter=train_step_counter,
        )
        signature = [[*_specs.frame_signature(self.collect_data_spec), *_specs.EXTRA_SIGNATURE]]
        take = self._take_chunk if replay_size is None else self._take_sample
        self._compiled_train, self._compiled_loss = (
            tf.function(function, input_signature=signature, autograph=False)
            for function in (take, self._loss_on_leaves)
        )
        # Apart from the rest, so that an eager `train` builds only the form that it meets.
        self._compiled_learn = tf.function(self._learn_from_store, autograph=False)
        self._compiled_rows = tf.function(self._take_rows, autograph=False, reduce_retracing=True)
        if log is not None:
            self._fit(log, progress=False)

    @property
    def settings(self) -> Any:
        """The settings in use, with any keywords applied."""
        return self._settings

    @property
    def store(self) -> TransitionStore:
        """Everything the agent has been given. It stays empty with `replay_size`."""
        return self.data.store

    def q_values(self, observations: Any, actions: Any = None, policy_state: Any = ()) -> tf.Tensor:
        """Draws from the posterior over the values, in the rewards' units.

        A value is the return of an action and of `policy` after it. The first call after an update
        works the posterior out from the store, which takes up to a few seconds. BootDQN and the
        papers' presets give their networks' values, which make no calibrated interval.

        Args:
          observations: A batch.
          actions: One for each observation, as the environment takes them. They may be left out
            if an action is one integer.
          policy_state: With `memory`, the state that `policy.action` would get beside each.

        Returns:
          `[members, batch]`, or without `actions`, `[members, batch, all actions]`. An action
          that the mask forbids has minus infinity.
        """
        return self.policy.q_values(observations, actions, policy_state)

    def visits(self, observations: Any, policy_state: Any = ()) -> tf.Tensor:
        """The effective count of each action, `[batch, actions]`, as of the last update.

        On a table it is the number of visits. Elsewhere like states count for each other. An array
        or a float has a column for each choice of each entry. `policy_state` is as for `q_values`.
        """
        if (exploration := self.posterior.learner.exploration) is None:
            raise ValueError("This agent keeps no counts. Use DP-DQN or SMC-DQN on its defaults.")
        observations = self.policy._recalled(observations, policy_state)
        return exploration.tally.visits(exploration.encoder(observations).vectors)

    def fit(
        self,
        transitions: tr.Transition,
        *,
        progress: bool = True,
        min_updates: int = _logs.FEWEST_UPDATES,
    ) -> tf_agent.LossInfo:
        """Stores logged transitions, and learns from all that it holds until the values settle.

        `policy` then leaves the logged behaviour only where a lower quantile of the gain is above
        0. If `train` follows, the agent explores as usual, or within `max_loss` of this policy.

        Args:
          transitions: NumPy arrays, with rows in any order. Each row is one step, with the action
            as the environment took it, and discount 0 only where the episode terminated.
          progress: Show a progress bar on standard error.
          min_updates: The fewest updates, of 256 gradient steps each.

        Returns:
          As from `train`, with the loss on a sample of the store after the fit.
        """
        check_count("min_updates", min_updates)
        self._refuse_memory("A Transition")
        if self._replay_size is not None or not getattr(self._settings, "guided", True):
            raise ValueError("fit needs an agent without replay_size= and without guided=False.")
        spec = self.time_step_spec.observation
        return self._fit(
            _logs.checked(transitions, spec, self.policy.actions), progress, min_updates
        )

    def _fit(
        self, batch: tr.Transition, progress: bool, min_updates: int = _logs.FEWEST_UPDATES
    ) -> tf_agent.LossInfo:
        learner, members = self.posterior.learner, self.posterior.members
        self._add_log(batch._replace(reward=self._reward_scale_factor * batch.reward))
        sample = self.store.read(stratified(self.store.size, 1024, (0, 0))[0])

        @tf.function(autograph=False)
        def measure() -> tf.Tensor:
            loss, extra = self._errors(sample, tf.ones_like(sample.reward))
            values = by_blocks(self._best_values, sample.observation, learner.encoder.block_rows)
            centred = values - learner.returns.horizon * learner.returns.moments[0]
            size = tf.sqrt(tf.reduce_mean(tf.square(centred))) + learner.returns.value()
            return tf.stack([loss, tf.reduce_mean(values), size, extra["q_spread"]])

        def update() -> tf.Tensor:
            self._compiled_learn(bool(self.store.observations.is_one_hot), True)
            return measure()[:3]

        _logs.settle(update, min_updates, progress)
        evidence.make_cautious(self.data, learner, members)
        if self.policy.baseline is not None:
            self.policy.baseline.set_to_greedy()
        loss, _, _, spread = tf.unstack(measure())
        return tf_agent.LossInfo(loss, {"q_spread": spread} | self._diagnostics())

    def _add_log(self, batch: tr.Transition) -> None:
        """Stores transitions that are in no order."""
        self.data.add_log(batch)
        self._observe(batch)

    def _observe(self, batch: tr.Transition) -> None:
        returns = self.posterior.learner.returns
        returns.observe(batch.reward, batch.discount, tf.ones_like(batch.reward))

    def _best_values(self, observation: Any) -> tf.Tensor:
        """The greedy policy's value of each state."""
        members = self.posterior.members
        batch = members.encoder(observation)
        return members.encoder.actions.highest(members.mean(batch), batch.allowed)

    def _refuse_memory(self, given: str) -> None:
        if self._settings.memory:
            raise ValueError(
                f"{given} does not show the episode before each step, which an agent with memory "
                "needs. Give train whole trajectories in order, or leave memory out."
            )

    def _default_width(self, num_inputs: int) -> int:
        """Of the built-in network's hidden layers: two, or one after a torso."""
        return default_width(num_inputs)

    def _prior_rows(self, settings: Any) -> tuple[tr.Transition, float] | None:
        """Transitions that are prior knowledge, and for how many real ones they count in all."""
        return None

    @abc.abstractmethod
    def _make_posterior(self, parts: Parts, seed: tf.Tensor) -> Posterior:
        """The algorithm."""

    def _train(self, experience: Any, weights: Any = None) -> tf_agent.LossInfo:
        if isinstance(experience, tr.Transition):
            loss, extra, is_due = self._compiled_rows(self._rows(experience, weights))
        else:
            loss, extra, is_due = self._compiled_train(self._leaves(experience, weights))
        if self._replay_size is None:
            when(is_due, lambda: self.store.observations.in_cheapest_form(self._compiled_learn))
        extra |= self._diagnostics()
        self._write_summaries(loss, extra)
        return tf_agent.LossInfo(loss, extra)

    def _loss(
        self, experience: Any, weights: Any = None, training: bool = False
    ) -> tf_agent.LossInfo:
        """The mean values' mean squared TD error on `experience`, before learning from it."""
        if isinstance(experience, tr.Transition):
            loss, extra = self._errors(self._rows(experience, weights))
        else:
            loss, extra = self._compiled_loss(self._leaves(experience, weights))
        return tf_agent.LossInfo(loss, extra | self._diagnostics())

    def _leaves(self, experience: Any, weights: Any) -> list[tf.Tensor]:
        return _specs.train_leaves(experience, weights, self.collect_data_spec, self._replay_size)

    def _rows(self, rows: tr.Transition, weights: Any) -> tr.Transition:
        if self._replay_size is not None or weights is not None:
            raise ValueError("A Transition is new data, so it takes no weights and no replay_size.")
        self._refuse_memory("A Transition")
        batch = _logs.checked_in_any_mode(
            rows, self.time_step_spec.observation, self.policy.actions
        )
        return batch._replace(reward=self._reward_scale_factor * batch.reward)

    def _take_rows(self, batch: tr.Transition) -> tuple[tf.Tensor, Any, tf.Tensor]:
        loss, extra = self._errors(batch)
        with tf.control_dependencies([loss, self.data.add_log(batch)]):
            self._observe(batch)
            self.train_step_counter.assign_add(1)
        return loss, extra, self.posterior.is_due(self.data)

    def _diagnostics(self) -> dict[str, tf.Tensor]:
        return {name: value.read_value() for name, value in self.posterior.diagnostics.items()}

    def _frames(self, leaves: list[tf.Tensor]) -> Frames:
        actions = self.posterior.learner.encoder.actions
        return _specs.checked_frames(
            leaves[: -len(_specs.EXTRA_SIGNATURE)],
            self.collect_data_spec,
            actions,
            self._reward_scale_factor,
        )

    def _chunk(self, leaves: list[tf.Tensor]) -> Frames:
        expected = self._num_environments or self.data.stream.num_environments
        acting = self.collect_policy.episodes.num_environments
        return _specs.as_next_chunk(self._frames(leaves), self._n_step_update, expected, acting)

    def _sample(self, leaves: list[tf.Tensor]) -> Sample:
        frames = _specs.as_replay_sample(self._frames(leaves), self._n_step_update)
        return Sample(sequences.of_frames(frames, leaves[-2]), leaves[-1])

    def _loss_on_leaves(self, leaves: list[tf.Tensor]) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        if self._replay_size is not None:
            return self._errors(*self._sample(leaves).first_steps())
        frames, _, _ = self.data.repeats.without(self._chunk(leaves), self._calls())
        return self._errors(self.data.stream.completed(self._recalled(frames)[0]).transitions)

    def _recalled(self, frames: Frames) -> tuple[Frames, tf.Tensor | None]:
        """With `memory`, adds it to the observations, and gives the state after the chunk."""
        if (memory := self.policy.memory) is None or self.open_episodes is None:
            return frames, None
        state = self.open_episodes.read_like(tf.zeros([tr.batch_size(frames), memory.size]))
        return memory.along(frames, state, self.posterior.members.network.torso)

    def _calls(self) -> tf.Tensor:
        return self.collect_policy.episodes.calls.read_value()

    def _take_chunk(self, leaves: list[tf.Tensor]) -> tuple[tf.Tensor, Any, tf.Tensor]:
        data, calls = self.data, self._calls()
        frames, repeated, keys = data.repeats.without(self._chunk(leaves), calls)
        frames, state = self._recalled(frames)
        completed = data.stream.completed(frames)
        loss, extra = self._errors(completed.transitions)
        rows = data.add(completed, self.collect_policy.episodes.period)
        with tf.control_dependencies([loss, rows]):  # Refused experience changes nothing.
            self._observe(completed.transitions)
            data.repeats.note(repeated, keys, calls)
            if self.open_episodes is not None:
                self.open_episodes.assign(state)
            self.train_step_counter.assign_add(1)
        return loss, extra, self.posterior.is_due(data)

    def _take_sample(self, leaves: list[tf.Tensor]) -> tuple[tf.Tensor, Any, tf.Tensor]:
        sample = self._sample(leaves)
        batch, weights = sample.first_steps()
        loss, extra = self._errors(batch, weights)

        def learn() -> None:
            self.posterior.update_from_sample(sample)
            self.posterior.finish_update()

        with tf.control_dependencies([loss]):
            when(tf.reduce_any(weights > 0), learn)
            self.train_step_counter.assign_add(1)
        return loss, extra, tf.constant(False)

    def _learn_from_store(self, by_position: bool, is_log: bool = False) -> None:
        self.posterior.update(self.data.take_view(by_position, is_log))
        self.posterior.finish_update()

    def _errors(self, batch: tr.Transition, weights: Any = 1.0) -> tuple[tf.Tensor, Any]:
        """The mean squared TD error, and the members' mean spread, in the rewards' units."""
        learner, members = self.posterior.learner, self.posterior.members

        def mean_and_draws(batch: Encoded) -> tf.Tensor:
            draws = members.draws(batch)
            return tf.concat([members.average(draws)[None], draws], 0)

        def of_each(batch: tr.Transition) -> tf.Tensor:
            errors, values = learner.errors(mean_and_draws, batch)
            return tf.stack([errors[0] ** 2, tf.math.reduce_std(values[1:], 0)], 1)

        def measure() -> tuple[tf.Tensor, tf.Tensor]:
            block = None if learner.encoder.torso is None else learner.encoder.block_rows
            squares, spread = tf.unstack(by_blocks(of_each, batch, block), 2, 1)
            return tf.reduce_mean(weights * squares), tf.reduce_mean(spread)

        loss, spread = tf.cond(tf.size(batch.reward) > 0, measure, lambda: (0.0, 0.0))
        return loss, {"q_spread": spread}

    def _write_summaries(self, loss: tf.Tensor, extra: dict[str, tf.Tensor]) -> None:
        if self.summaries_enabled:
            tf.summary.scalar("Losses/loss", loss, step=self.train_step_counter)
            for name in extra if self.debug_summaries else ():
                tf.summary.scalar(f"Posterior/{name}", extra[name], step=self.train_step_counter)
