"""The part of SMC-DQN that is not its algorithm: data in, policies out."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.agents import tf_agent
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step as ts

from tfp_dprl import _seeds
from tfp_dprl.agents import _specs
from tfp_dprl.agents._settings import resolve
from tfp_dprl.agents._smc.frames import RealValuedFrameStream, is_real_valued
from tfp_dprl.agents._smc.mazes import MazeDetector
from tfp_dprl.agents._smc.policies import SmcGreedyPolicy, SmcThompsonPolicy
from tfp_dprl.agents._smc.q_function import QFunction, Splitter
from tfp_dprl.agents._smc.scaling import ReturnScale, value_range, widest
from tfp_dprl.agents.base import write_summaries
from tfp_dprl.rl import transitions as tr
from tfp_dprl.rl._checks import check_choice, check_count, check_number
from tfp_dprl.rl._loops import when
from tfp_dprl.rl.data import LOST_FRAMES
from tfp_dprl.rl.frames import Frames, FrameStream, sampled_transitions
from tfp_dprl.rl.resizable import Resizable
from tfp_dprl.rl.store import ROWS_PER_FIT, Reader, TransitionStore


@dataclasses.dataclass(frozen=True, kw_only=True)
class BaseSettings:
    """Settings of SMC-DQN's scales, targets and policy.

    Attributes:
      num_members: The size of the ensemble.
      normalize: Scale the network's inputs by the range seen so far, and its outputs by an
        estimate of the size of returns.
      clip_targets: Keep bootstrapped values within the range that the rewards seen and the
        prior allow. True values lie in it, and it stops errors from feeding on themselves.
      real_valued_steps: Rewards in the target of a real-valued observation, unless
        `n_step_update` or `replay_size` is given. A network's error is added at each
        bootstrap, so fewer are better. Whole-number observations keep one-step targets: they
        can be fitted exactly, and a longer target would blame them for later exploration.
      real_valued_gain: Multiplies the built-in MLP's inputs once an observation has been
        real-valued, so that values can change sharply between nearby states.
      real_valued_gap: From then on, a target is lowered by this share of what its action
        falls short of the best one (advantage learning). The best action keeps its value,
        and the gaps to the others grow by 1 / (1 - share), clear of the network's error.
        `q_values` narrows them again.
      detect_mazes: Watch for a deterministic task with whole-number observations, walls, and
        no gain before an episode's end. In one, make walking in circles look as bad as it is.
      redraw_period: Where episodes do not end, learn and redraw every so many steps.
    """

    num_members: int = 10
    normalize: bool = True
    clip_targets: bool = True
    real_valued_steps: int = 5
    real_valued_gain: float = 3.0
    real_valued_gap: float = 0.7
    detect_mazes: bool = True
    redraw_period: int = 200

    def __post_init__(self) -> None:
        check_count("num_members", self.num_members, high=100_000)
        check_choice("normalize", self.normalize, (True, False))
        check_choice("clip_targets", self.clip_targets, (True, False))
        check_count("real_valued_steps", self.real_valued_steps, high=100)
        check_number("real_valued_gain", self.real_valued_gain, positive=True)
        check_number("real_valued_gap", self.real_valued_gap, low=0, high=0.99)
        check_choice("detect_mazes", self.detect_mazes, (True, False))
        check_count("redraw_period", self.redraw_period)


class SmcBase(tf_agent.TFAgent):
    """Stores and scales SMC-DQN's experience. Its arguments are those of `EnsembleAgent`."""

    _settings_type: type[BaseSettings]
    _default_hidden_sizes: Sequence[int] = (50, 50)

    def __init__(
        self,
        time_step_spec: ts.TimeStep,
        action_spec: Any,
        q_network: Any = None,
        optimizer: Any = None,
        *,
        seed: _seeds.Seed | None = None,
        settings: BaseSettings | None = None,
        hidden_sizes: Sequence[int] | None = None,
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
        time_step_spec, action_spec = tensor_spec.from_spec((time_step_spec, action_spec))
        num_actions = _specs.check_specs(time_step_spec, action_spec)
        _specs.check_arguments(
            gamma, n_step_update, reward_scale_factor, return_scale, num_environments, replay_size
        )
        if q_network is not None and hidden_sizes is not None:
            raise ValueError("Give q_network or hidden_sizes, not both.")
        self._gamma, self._n_step_update = float(gamma), n_step_update or 1
        self._reward_scale_factor = float(reward_scale_factor)
        self._replay_size, self._num_environments = replay_size, num_environments

        observation_spec = time_step_spec.observation
        self._q = self._make_q_function(
            observation_spec,
            num_actions,
            q_network=q_network,
            hidden_sizes=self._default_hidden_sizes if hidden_sizes is None else hidden_sizes,
            splitter=observation_and_action_constraint_splitter,
            input_gain=self._settings.real_valued_gain,
            gap_weight=self._settings.real_valued_gap,
        )
        _specs.check_ensemble(self._settings.num_members, self._q.num_parameters)
        self._q.unit.assign(return_scale or 1.0)
        estimates_scale = return_scale is None and self._settings.normalize
        self._return_scale = ReturnScale(self._gamma) if estimates_scale else None
        self._value_range = tf.Variable([0.0, 0.0], trainable=False)
        self._mazes = MazeDetector() if self._settings.detect_mazes else None
        self._stream = (FrameStream if n_step_update else RealValuedFrameStream)(
            observation_spec, n_step_update or self._settings.real_valued_steps, self._gamma
        )
        self._store = TransitionStore(
            observation_spec, capacity=capacity, sliding_window=sliding_window
        )
        self._new_rows = Resizable(tf.int32)
        self._diagnostics: dict[str, tf.Variable] = {}

        build_seed, policy_seed, train_seed = _seeds.split(_seeds.as_pair(seed), 3)
        self._seeds = _seeds.Stream(train_seed)
        self._members = tf.Variable(
            self._build(optimizer, build_seed), trainable=False, name="members"
        )
        if train_step_counter is None:
            train_step_counter = tf.Variable(0, dtype=tf.int64, trainable=False)
        shared = (time_step_spec, action_spec, self._q, self._members)
        super().__init__(
            time_step_spec,
            action_spec,
            policy=SmcGreedyPolicy(*shared),
            collect_policy=SmcThompsonPolicy(
                *shared,
                redraw_period=self._settings.redraw_period,
                seed=policy_seed,
            ),
            train_sequence_length=None if replay_size is None else self._n_step_update + 1,
            debug_summaries=debug_summaries,
            train_step_counter=train_step_counter,
        )
        signature = [*_specs.frame_signature(self.collect_data_spec), tf.TensorSpec([None])]
        self._compiled_train, self._compiled_loss = (
            tf.function(function, input_signature=[signature], autograph=False)
            for function in (self._train_on_leaves, self._loss_on_leaves)
        )
        # Apart from the rest, so that an eager `train` builds only the form that it meets.
        self._compiled_learn = tf.function(self._learn_from_store, autograph=False)

    @property
    def settings(self) -> Any:
        """The settings in use, with any keywords applied."""
        return self._settings

    @property
    def store(self) -> TransitionStore:
        """Everything the agent has been given. It stays empty with `replay_size`."""
        return self._store

    def q_values(self, observations: Any) -> tf.Tensor:
        """Each member's action values in the rewards' units, `[members, batch, actions]`."""
        return self.policy.q_values(observations)

    # The algorithm.

    def _make_q_function(self, *args: Any, **kwargs: Any) -> QFunction:
        return QFunction(*args, **kwargs)

    @abc.abstractmethod
    def _build(self, optimizer: Any, seed: tf.Tensor) -> tf.Tensor:
        """Makes the algorithm's state, and returns the first `[members, parameters]`."""

    @abc.abstractmethod
    def _learn(self, new_rows: tf.Tensor, episodes: tf.Tensor, read: Reader) -> None:
        """Updates `_members` from the store.

        Args:
          new_rows: The row of each transition since the last call; at least one.
          episodes: How many episodes have ended since then; 0 where they never do.
          read: Gives the transitions in some rows.
        """

    @abc.abstractmethod
    def _learn_from_sample(self, batch: tr.Transition, counts: tf.Tensor) -> None:
        """Makes one step on a replay sample, whose row i stands for `counts[i]` transitions."""

    def _report(self, *names: str) -> None:
        """Declares diagnostics, which the algorithm then assigns in `_diagnostics`."""
        self._diagnostics.update({name: tf.Variable(0.0, trainable=False) for name in names})

    def _limit_values(self, of_prior: Any) -> None:
        """Clips targets to the data's range of values and the prior's, given in return units."""
        if self._settings.clip_targets:
            self._q.limits.assign(widest(self._value_range / self._q.unit, of_prior))

    # Everything else.

    def _train(self, experience: Any, weights: Any = None) -> tf_agent.LossInfo:
        loss, spread, is_due, episodes = self._compiled_train(self._leaves(experience, weights))
        if self._replay_size is None:
            learn = functools.partial(self._compiled_learn, episodes)
            when(is_due, lambda: self._store._in_cheapest_form(learn))
        extra = self._extra(spread)
        write_summaries(self, loss, extra)
        return tf_agent.LossInfo(loss, extra)

    def _loss(
        self, experience: Any, weights: Any = None, training: bool = False
    ) -> tf_agent.LossInfo:
        """The members' mean squared TD error on `experience`, before learning from it."""
        return tf_agent.LossInfo(*self._compiled_loss(self._leaves(experience, weights)))

    def _leaves(self, experience: Any, weights: Any) -> list[tf.Tensor]:
        return _specs.train_leaves(experience, weights, self.collect_data_spec, self._replay_size)

    def _read(self, leaves: list[tf.Tensor]) -> tuple[Frames, tr.Transition, tf.Tensor]:
        """Checks the experience, and finds its transitions and their weights."""
        *leaves, weights = leaves
        frames = _specs.checked_frames(leaves, self.collect_data_spec, self._reward_scale_factor)
        if self._replay_size is not None:
            frames = _specs.as_replay_sample(frames, self._n_step_update)
            batch, valid = sampled_transitions(frames, self._n_step_update, self._gamma)
            return frames, batch, weights * tf.cast(valid, tf.float32)
        expected = self._num_environments or self._stream.num_environments
        acting = self.collect_policy._num_environments
        frames = _specs.as_next_chunk(frames, self._n_step_update, expected, acting)
        batch = self._stream.transitions(frames)
        return frames, batch, tf.ones_like(batch.reward)

    def _loss_on_leaves(self, leaves: list[tf.Tensor]) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        _, batch, weights = self._read(leaves)
        loss, spread = self._errors(batch, weights)
        return loss, self._extra(spread)

    def _train_on_leaves(self, leaves: list[tf.Tensor]) -> tuple[tf.Tensor, ...]:
        """Returns `_errors`, whether it is time to learn from the store, and the episodes ended."""
        frames, batch, weights = self._read(leaves)
        loss, spread = self._errors(batch, weights)
        if self._replay_size is None:
            when(tf.size(frames.reward) > 0, lambda: self._take_in_order(frames, batch))
        else:
            when(tf.reduce_any(weights > 0), lambda: self._take_sample(batch, weights))
        with tf.control_dependencies([loss]):  # Refused experience is not a step.
            self.train_step_counter.assign_add(1)
        episodes = tf.reduce_sum(tf.cast(frames.ends_episode, tf.int32))
        period = self.collect_policy._period * tf.maximum(tf.shape(frames.reward)[0], 1)
        return loss, spread, self._new_rows.length >= tf.where(episodes > 0, 1, period), episodes

    def _errors(self, batch: tr.Transition, weights: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The mean squared TD error, and the members' mean spread, in the rewards' units."""

        def measure() -> tuple[tf.Tensor, tf.Tensor]:
            values = self._q.taken(self._members, batch)
            errors = values - self._q.targets(self._members, batch, self._gamma)
            loss = tf.reduce_mean(weights * errors**2) * self._q.unit**2
            return loss, tf.reduce_mean(tf.math.reduce_std(values, 0)) * self._q.unit

        return tf.cond(tf.size(weights) > 0, measure, lambda: (0.0, 0.0))

    def _extra(self, spread: tf.Tensor) -> dict[str, tf.Tensor]:
        diagnostics = {name: value.read_value() for name, value in self._diagnostics.items()}
        return {"q_spread": spread, "return_scale": self._q.unit.read_value(), **diagnostics}

    def _take_in_order(self, frames: Frames, batch: tr.Transition) -> None:
        rows = self._store.add(batch)
        with tf.control_dependencies([rows]):  # A full store must leave everything as it was.
            frames = tf.nest.map_structure(tf.identity, frames)
            batch = tf.nest.map_structure(tf.identity, batch)
        self._new_rows.assign(tf.concat([self._new_rows.read(), rows], 0))
        when(self._stream.misses_a_start(frames), lambda: tf.print(LOST_FRAMES))
        self._stream.advance(frames)
        if self._return_scale is not None:
            self._return_scale.observe_frames(frames)

    def _learn_from_store(self, episodes: tf.Tensor, by_position: bool) -> None:
        new_rows, read = self._new_rows.read(), self._store._reader(by_position)
        batch = read(new_rows)
        self._rescale(tr.written_out(batch, self.time_step_spec.observation))
        if self._mazes is not None:
            self._detect_maze(self._mazes, batch, read)
        self._learn(new_rows, episodes, read)
        self._new_rows.assign(new_rows[:0])

    def _detect_maze(self, mazes: MazeDetector, batch: tr.Transition, read: Reader) -> None:
        def observe_outcomes() -> None:
            rows = self._store._rows(ROWS_PER_FIT, read, self._seeds())
            mazes.observe_outcomes(rows, self._q.num_actions)

        mazes.observe(batch)
        when(mazes.is_maze, observe_outcomes)
        self._q.is_maze.assign(mazes.is_maze)

    def _take_sample(self, batch: tr.Transition, weights: tf.Tensor) -> None:
        assert self._replay_size is not None
        if self._return_scale is not None:
            self._return_scale.observe_sample(batch, weights > 0)
        # A boundary frame weighs nothing, but its observation could still attract prior atoms.
        rows = tf.where(weights > 0, tf.range(tf.size(weights)), tf.argmax(weights, 0, tf.int32))
        batch = tr.take(batch, rows)
        self._rescale(batch)
        size = tf.cast(self._replay_size(), tf.float32)
        counts = weights * size / tf.cast(tf.size(weights), tf.float32)
        tr.in_cheapest_form(
            batch, self.time_step_spec.observation, lambda b: self._learn_from_sample(b, counts)
        )

    def _rescale(self, batch: tr.Transition) -> None:
        self._value_range.assign(widest(self._value_range, value_range(batch, self._gamma)))
        is_real = tf.reduce_any(is_real_valued(batch.observation))
        self._q.is_real_valued.assign(self._q.is_real_valued | is_real)
        if self._settings.normalize:
            self._q.observe(batch.observation)
            self._q.observe(batch.next_observation)
        if self._return_scale is not None:
            self._q.unit.assign(self._return_scale.value())
