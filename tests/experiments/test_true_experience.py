"""What a random environment emitted is what the agent is handed, and what its store holds."""

import collections
import functools
import json
import types

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from tf_agents.policies import tf_policy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import policy_step, trajectory

from tests.support import FIRST, LAST
from tfp_dprl import agents, environments
from tfp_dprl.experiments import RunConfig, agent_table, dqn
from tfp_dprl.experiments.run_folders import config
from tfp_dprl.experiments.run_folders.training import Training

COPIES = 3
Step = collections.namedtuple("Step", "seen action reward discount following")


class Unruly(gymnasium.Env):
    """Ignores seeds, counts from 1, reuses its buffers, and logs each step as it happened."""

    observation_space = spaces.Dict(place=spaces.Discrete(3, start=1), x=spaces.Box(0, 9, (1,)))
    action_space = spaces.Discrete(3)
    # Shared by the copies that a run builds, so that a resumed one cannot repeat itself.
    chance, log, failure_rate = None, None, 0.0

    def __init__(self, seed=None, reuses=True):
        if seed is not None:
            self.chance, self.log = np.random.default_rng(seed), []
        self.x, self.legal, self.reward = np.zeros(1, np.float32), [], np.zeros(1, np.float32)
        self.reuses = reuses

    def reset(self, *, seed=None, options=None):
        self.maybe_fail()
        self.is_over = False
        return self.show()

    def step(self, action):
        assert self.legal[action] and not self.is_over
        self.maybe_fail()
        seen, self.reward[0] = self.seen(), self.chance.integers(2)
        terminated, truncated = self.chance.random(2) < 0.12
        self.is_over = terminated or truncated
        observation, info = self.show()
        following = None if terminated else self.seen()
        self.log.append(Step(seen, int(action), self.reward[0], 1 - terminated, following))
        reward = self.reward if self.log is Unruly.log else self.reward[0]
        return observation, reward, terminated, truncated, {} if terminated else info

    def maybe_fail(self):
        if self.chance.random() < self.failure_rate:
            raise ConnectionError

    def show(self):
        self.place, self.x[0] = 1 + int(self.chance.integers(3)), self.chance.integers(9)
        self.legal[:] = self.chance.permutation([1, 0, self.chance.integers(2)]).tolist()
        if self.reuses:
            return {"place": self.place, "x": self.x}, {"legal": self.legal}
        return {"place": self.place, "x": self.x.copy()}, {"legal": tuple(self.legal)}

    def seen(self):
        return (*self.legal, self.place, self.x[0])


class Restorable(Unruly):
    def get_state(self):
        return self.place, self.x, self.legal, self.is_over

    def set_state(self, state):
        self.place, self.x, self.legal, self.is_over = state


for task in (Unruly, Restorable):
    gymnasium.register(f"{task.__name__}-v0", task, disable_env_checker=True)


def rows(observation):
    """Each observation of a batch as `Unruly.seen` gives it."""
    columns = [np.asarray(observation[key]) for key in ("legal", "place", "x")]
    return list(map(tuple, np.column_stack(columns).tolist()))


def handed(chunks):
    """The steps in each copy's frames, which must follow on from each other."""
    whole = tf.nest.map_structure(lambda *x: np.concatenate(x, 1), *chunks)
    steps = []
    for copy in range(len(whole.reward)):
        own = tf.nest.map_structure(lambda x, copy=copy: x[copy], whole)
        seen = rows(own.observation)
        starts = np.append(LAST, own.step_type[:-1]) == LAST
        assert set(own.step_type[starts]) <= {FIRST, LAST}
        for t in np.flatnonzero(own.step_type != LAST):
            assert own.next_step_type[t] == own.step_type[t + 1] != FIRST
            following = seen[t + 1] if own.discount[t] else None
            steps.append(Step(seen[t], own.action[t], own.reward[t], own.discount[t], following))
    return collections.Counter(steps)


def played_in_a_vector(kind, mode, seed):
    """Plays until all copies have just ended an episode. Returns frames, and the copies' logs."""
    # An async worker overwrites a reused last observation before anyone outside can see it.
    reuses = kind is SyncVectorEnv or mode != AutoresetMode.SAME_STEP
    makers = [functools.partial(Unruly, [seed, copy], reuses) for copy in range(COPIES)]
    vector, rng = kind(makers, autoreset_mode=mode), np.random.default_rng(seed)
    with environments.from_gym(vector, mask="legal") as env:
        step, frames = env.reset(), []
        while len(frames) < 30 or not np.all(frames[-1].is_boundary()):
            # After an episode's end the action is ignored, so a forbidden one is sent.
            sign = np.where(step.is_last(), -1, 1)[:, None]
            action = np.argmax(sign * step.observation["legal"] + rng.random([COPIES, 3]) / 2, 1)
            following = env.step(action)
            frames.append(
                trajectory.from_transition(step, policy_step.PolicyStep(action), following)
            )
            step = following
        emitted = [entry for log in vector.get_attr("log") for entry in log]
    return [tf.nest.map_structure(lambda *x: np.stack(x, 1), *frames)], emitted


class Allowed(tf_policy.TFPolicy):
    def _action(self, time_step, policy_state, seed):
        seen = time_step.observation
        return policy_step.PolicyStep(tf.argmax(tf.cast(seen["legal"], tf.int32), 1))


def played_with_stops(task, copies, seed, monkeypatch):
    """A run that is killed, stopped or failed by its environment, and resumed, again and again."""
    rng, chunks = np.random.default_rng(seed), []

    def recorder(name, settings, specs, **_):
        agent = tf.Module()
        agent.train, agent.train_step_counter = (lambda chunk: chunks.append(chunk)), 0
        agent.collect_policy = Allowed(*specs)
        agent.settings = types.SimpleNamespace(refit_period=3)
        return agent

    monkeypatch.setattr(agent_table, "build", recorder)
    monkeypatch.setattr(Unruly, "chance", rng)
    monkeypatch.setattr(Unruly, "log", [])
    wanted = RunConfig("dqn", f"gym:{task.__name__}-v0", mask="legal", num_envs=copies)
    state, logged = None, 0
    for ending in [*rng.permutation(["kill", "stop", "failure"] * 2), "failure"]:
        monkeypatch.setattr(Unruly, "failure_rate", 0.0)
        run = Training(config.describe(wanted), summaries=False)
        if state:
            run.set_state(json.loads(state))
        monkeypatch.setattr(Unruly, "failure_rate", 0.1 * (ending == "failure"))
        try:
            for _ in range(10**4 if ending == "failure" else rng.integers(1, 6)):
                logged += (run.advance(int(rng.integers(1, 9))) or {"steps": 0})["steps"]
        except ConnectionError:
            assert ending == "failure"
        if ending != "kill":
            run.pause()
        state = json.dumps(run.get_state())
        assert logged + run.episode["steps"] == len(Unruly.log)
    return chunks, Unruly.log


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    "kind",
    [SyncVectorEnv, AsyncVectorEnv, functools.partial(AsyncVectorEnv, shared_memory=False)],
    ids=["sync", "async", "piped"],
)
def test_every_autoreset_mode_hands_over_what_was_emitted(kind, mode):
    for seed in range(3 if kind is SyncVectorEnv else 1):
        chunks, emitted = played_in_a_vector(kind, mode, seed)
        assert handed(chunks) == collections.Counter(emitted)


@pytest.mark.medium
@pytest.mark.parametrize("task", [Unruly, Restorable])
@pytest.mark.parametrize(("copies", "seed"), [(1, 0), (1, 1), (COPIES, 2), (COPIES, 3)])
def test_resuming_hands_over_what_was_emitted(task, copies, seed, monkeypatch):
    chunks, emitted = played_with_stops(task, copies, seed, monkeypatch)
    assert handed(chunks) == collections.Counter(emitted)


@pytest.mark.medium
def test_the_store_holds_what_was_emitted(monkeypatch):
    env = environments.from_gym(Unruly(0), mask="legal")
    agent = agents.DpDqnAgent(
        *tensor_spec.from_spec((env.time_step_spec(), env.action_spec())),
        observation_and_action_constraint_splitter=lambda o: ((o["place"], o["x"]), o["legal"]),
        n_step_update=1,
        hidden_sizes=(4,),
        num_environments=COPIES,
        seed=0,
    )
    plays = [played_in_a_vector(SyncVectorEnv, mode, i) for i, mode in enumerate(AutoresetMode)]
    plays += [played_with_stops(task, COPIES, 4, monkeypatch) for task in (Unruly, Restorable)]
    for chunks, _ in plays:
        for chunk in chunks:
            agent.train(tf.nest.map_structure(tf.constant, chunk))
    found = agent.store.read(tf.range(agent.store.size))
    discounts = found.discount.numpy()
    following = [
        x if d else None for x, d in zip(rows(found.next_observation), discounts, strict=True)
    ]
    columns = rows(found.observation), found.action.numpy(), found.reward.numpy(), discounts
    stored = collections.Counter(map(Step, *columns, following))
    emitted = collections.Counter(step for _, log in plays for step in log)
    # A store may merge equal transitions, or keep them apart.
    assert stored.keys() == emitted.keys() and stored <= emitted


def test_the_baseline_joins_no_episode_to_an_unfinished_one():
    env = environments.load_py("gym:FrozenLake-v1")
    specs = tensor_spec.from_spec((env.time_step_spec(), env.action_spec()))
    agent = dqn.DqnAgent(*specs, seed=0, settings=dqn.DqnSettings())
    zeros, ones = tf.zeros([1, 2], tf.int64), tf.ones([1, 2])
    for _ in range(2):
        kinds = tf.constant([[0, 1]]), tf.constant([[1, 1]])
        agent.train(trajectory.Trajectory(kinds[0], zeros, zeros, (), kinds[1], ones, ones))
    assert agent._replay[0][:4].numpy().tolist() == [FIRST, LAST, FIRST, 1]
