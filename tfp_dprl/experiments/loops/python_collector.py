"""Plays copies of a `PyEnvironment`, and keeps their frames true when one fails or is resumed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import time_step as ts
from tf_agents.trajectories import trajectory

from tfp_dprl.environments import plain
from tfp_dprl.experiments.loops import collecting, playing

_FIRST, _MID, _LAST = ts.StepType.FIRST, ts.StepType.MID, ts.StepType.LAST


class _Frame(NamedTuple):
    """One copy's step, with the observation's leaves. `totals` are set if it ended an episode."""

    step_type: np.ndarray
    leaves: list[np.ndarray]
    action: np.ndarray
    next_step_type: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    totals: dict[str, float] | None = None


class PythonCollector:
    """One compiled call per step, around copies of a `PyEnvironment` that take it in turn.

    A frame says whether its step ended the episode, and the agent cannot be told otherwise later.
    So with `holds_back`, an open episode's newest frame waits: a failure or a resume may end it.
    Without `resumes`, so does every pause.
    """

    def __init__(
        self, copies: Sequence[Any], policy: Any, *, holds_back: bool, resumes: bool = True
    ) -> None:
        self.trackable, self.failed_steps, self._has_failed = tf.Module(), 0, False
        self._resumes = resumes
        self.lag = len(copies) * holds_back
        self._copies, self._act = copies, collecting.actor(policy, len(copies))
        self._spec = policy.time_step_spec.observation
        self._check = playing.Check(copies[0].observation_spec())
        self._any_action = np.full(
            policy.action_spec.shape,
            policy.action_spec.minimum,
            policy.action_spec.dtype.as_numpy_dtype,
        )
        self._longest = max(collecting.chunk_length(policy), len(copies))
        self._totals: list[dict[str, float]] = [{} for _ in copies]  # After the last episode.
        self._steps: list[Any] = [None] * len(copies)  # None where a reset is due.
        self._frames: list[list[_Frame]] = [[] for _ in copies]  # Not yet handed over.

    @property
    def held(self) -> int:
        return sum(int(frame.step_type != _LAST) for own in self._frames for frame in own)

    def start(self) -> None:
        for index, copy in enumerate(self._copies):
            if self._steps[index] is None:
                self._steps[index] = self._check(copy.reset())

    def collect(self, limit: int | None = None) -> collecting.Collected | None:
        limit, count = collecting.within(self._longest, limit), len(self._copies)
        self._has_failed = True  # Unless this call comes to its end.
        self.start()
        taken = ended = 0
        while (taken < limit and ended < count) or all(s.step_type == _LAST for s in self._steps):
            for index, action in enumerate(self._act(self._steps)):
                frame = self._step(index, action)
                taken += int(frame.step_type != _LAST)
                ended += frame.totals is not None
        self._has_failed = False
        return self._hand_over(keep=int(self.lag > 0 and self._is_open()))

    def pause(self, *, flush: bool) -> collecting.Collected | None:
        can_go_on = self._resumes and all(copy.is_restorable for copy in self._copies)
        if self._has_failed or (self._is_open() and not can_go_on):
            self._cut()
        return self._hand_over(keep=int(self._is_open() and not flush))

    def get_state(self) -> Any:
        return {
            "copies": [copy.get_state() for copy in self._copies],
            "totals": self._totals,
            "step_types": [step and int(step.step_type) for step in self._steps],
            "frames": plain.encode([[tuple(frame) for frame in own] for own in self._frames]),
        }

    def set_state(self, state: Any) -> None:
        if "copies" not in state:  # Up to 0.2.0, a lone copy's state stood alone.
            state = {"copies": [state], "totals": self._totals}
        self._totals = state["totals"]
        for copy, own in zip(self._copies, state["copies"], strict=True):
            copy.set_state(own)
        kinds = state.get("step_types", [_FIRST] * len(self._copies))
        self._steps = [
            None if kind is None else copy.current_time_step()
            for kind, copy in zip(kinds, self._copies, strict=True)
        ]
        if "frames" in state:
            self._frames = [[_Frame(*one) for one in own] for own in plain.decode(state["frames"])]
        pairs = zip(kinds, self._steps, strict=True)
        if any(kind == _MID and step.step_type != _MID for kind, step in pairs):
            self._cut()

    def _step(self, index: int, action: np.ndarray) -> _Frame:
        before = self._steps[index]
        self.failed_steps = int(before.step_type != _LAST)
        after = self._steps[index] = self._check(self._copies[index].step(action))
        self.failed_steps = 0
        frame = _Frame(
            before.step_type,
            tf.nest.flatten(before.observation),
            action,
            after.step_type,
            after.reward,
            after.discount,
            self._totals_after(index) if after.step_type == _LAST else None,
        )
        self._frames[index].append(frame)
        return frame

    def _totals_after(self, index: int) -> dict[str, float]:
        own = self._totals[index] = getattr(self._copies[index], "bsuite_info", dict)()
        each = {key: [other[key] for other in self._totals if other] for key in own}
        return {key: max(x) if key == "best_episode" else sum(x) for key, x in each.items()}

    def _is_open(self) -> bool:
        return any(step and step.step_type == _MID for step in self._steps)

    def _cut(self) -> None:
        """Ends each open episode at its last good observation, as a time limit would."""
        for index, (step, frames) in enumerate(zip(self._steps, self._frames, strict=True)):
            if step is None or step.step_type == _FIRST:
                continue
            if frames and frames[-1].next_step_type == _MID:
                frames[-1] = frames[-1]._replace(next_step_type=_LAST)
            leaves, zero = tf.nest.flatten(step.observation), np.zeros((), np.float32)
            frames.append(_Frame(_LAST, leaves, self._any_action, _FIRST, zero, np.ones_like(zero)))
            self._steps[index] = None
        # Every copy's frames now end in a boundary, which is no step, so more of them can pad.
        longest = max(self._frames, key=len)
        for frames in self._frames:
            frames += (frames or longest)[-1:] * (len(longest) - len(frames))

    def _hand_over(self, keep: int) -> collecting.Collected | None:
        length = len(self._frames[0]) - keep
        if length < 1:
            return None
        frames = [frame for own in self._frames for frame in own[:length]]
        by_time = [own[time] for time in range(length) for own in self._frames]
        self._frames = [own[length:] for own in self._frames]

        def stacked(values: Sequence[Any]) -> tf.Tensor:
            shape = len(self._copies), length, *values[0].shape
            return tf.constant(np.reshape(values, shape))

        step_type, leaves, action, *outcome, _ = zip(*frames, strict=True)
        leaves = tuple(map(stacked, zip(*leaves, strict=True)))
        chunk = trajectory.Trajectory(
            stacked(step_type),
            tf.nest.pack_sequence_as(self._spec, leaves),
            stacked(action),
            (),
            *map(stacked, outcome),
        )
        return chunk, [frame.totals for frame in by_time if frame.next_step_type == _LAST]
