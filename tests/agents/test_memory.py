"""A cue, then blank steps, and then a reward for the action that the cue named."""

import functools
import json

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.drivers.dynamic_episode_driver import DynamicEpisodeDriver
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.metrics import tf_metrics
from tf_agents.networks import q_network, q_rnn_network
from tf_agents.policies import policy_saver, py_tf_eager_policy
from tf_agents.utils import common

from tests.support import FIRST, LAST, MID, buffer_for, episode, in_a_row, specs, step_of
from tfp_dprl import environments, experiments, export, offline, rl
from tfp_dprl.agents import BootDqnAgent, DpDqnAgent, DpDqnSettings, SmcDqnAgent

STEP, ACTION = specs((2,))
STEPS, CUES = 5, np.array([0, 1])


def shown(cue, time):
    return np.float32([(2 * cue - 1) * (time == 0), time / STEPS])


class Cued(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = self.np_random.integers(2), 0
        return shown(self.cue, 0), {}

    def step(self, action):
        self.time += 1
        is_over = self.time == STEPS
        return shown(self.cue, self.time), float(is_over and action == self.cue), is_over, False, {}


gymnasium.register("Cued-v0", Cued)


def at_random(count, seed=0):
    rng, episodes = np.random.default_rng(seed), []
    for cue in rng.integers(2, size=count):
        actions = rng.integers(2, size=STEPS)
        seen = np.stack([shown(cue, time) for time in range(STEPS + 1)])
        episodes.append(episode(seen, actions, [0] * (STEPS - 1) + [actions[-1] == cue]))
    return in_a_row(episodes)


def steps():
    """Of both cues' episodes, up to the choice."""
    for time in range(STEPS):
        yield step_of(np.stack([shown(cue, time) for cue in CUES]), MID if time else FIRST)


def last_step(policy):
    """The choice's time step, the state that comes with it, and the choice."""
    after = policy.get_initial_state(2)
    for step in steps():
        action, after, _ = policy.action(step, state := after)
    return step, state, action.numpy()


def trained(agent, updates=3):
    for seed in range(updates):
        agent.train(at_random(30, seed))
    return agent


@pytest.fixture(scope="module")
def agent():
    return trained(DpDqnAgent(STEP, ACTION, memory=True, seed=0))


def test_it_recalls_the_cue_and_values_each_choice_by_it(agent):
    step, state, action = last_step(agent.policy)
    np.testing.assert_array_equal(action, CUES)
    draws = agent.q_values(step.observation, policy_state=state)
    np.testing.assert_allclose(np.mean(draws, 0), np.eye(2), atol=0.2)
    assert np.min(agent.visits(step.observation, state)) > 5


def test_a_greedy_loop_that_drops_the_state_gets_an_error(agent):
    first, second, *_ = steps()
    with pytest.raises(ValueError, match="needs its state"):
        agent.policy.action(first)
    with pytest.raises(tf.errors.InvalidArgumentError, match="needs its state"):
        agent.policy.action(second, agent.policy.get_initial_state(2))
    with pytest.raises(ValueError, match="needs its state"):
        agent.q_values(first.observation)
    with pytest.raises(tf.errors.InvalidArgumentError, match="one policy_state for each"):
        agent.policy.action(first, agent.policy.get_initial_state(1))


@pytest.mark.parametrize("dropped", ["nothing", "zeros"])
def test_a_collect_loop_that_drops_the_state_still_remembers(agent, dropped):
    policy, memory = agent.collect_policy, agent.policy.memory
    expected = zeros = policy.get_initial_state(2)
    for step in steps():
        action, state, _ = policy.action(step, () if dropped == "nothing" else zeros)
        expected = memory.after(step.observation, expected, action, ())
    np.testing.assert_allclose(state, expected, atol=1e-6)
    assert not np.any(policy.action(step_of(step.observation, LAST)).state)


@pytest.mark.medium
def test_the_store_has_what_a_policy_would_however_the_frames_are_cut():
    experience, agent = at_random(3), DpDqnAgent(STEP, ACTION, memory=True, seed=0)
    for start, end in [(0, 1), (1, 4), (4, 6), (6, 14), (14, 18)]:
        chunk = tf.nest.map_structure(lambda x, cut=slice(start, end): x[:, cut], experience)
        agent.loss(chunk)
        agent.train(chunk)
    memory, stored = agent.policy.memory, agent.store.read(tf.range(3 * STEPS)).observation
    seen, actions = (x.reshape(3, STEPS + 1, *x.shape[2:]) for x in experience[1:3])
    state = tf.zeros([3, memory.size])
    for time in range(STEPS):
        expected = memory.recalled(seen[:, time], state).history
        np.testing.assert_allclose(stored.history[time::STEPS], expected, atol=1e-6)
        state = memory.after(seen[:, time], state, actions[:, time], ())


@pytest.mark.medium
def test_a_checkpoint_in_mid_episode_keeps_both_memories(agent, tmp_path):
    experience = at_random(1, seed=9)
    early, late = (
        tf.nest.map_structure(lambda x, cut=cut: x[:, cut], experience)
        for cut in (slice(2), slice(2, None))
    )
    first, second, *_ = steps()
    agent.train(early)
    agent.collect_policy.action(first)
    common.Checkpointer(str(tmp_path), agent=agent).save(0)
    other = DpDqnAgent(STEP, ACTION, memory=True, seed=1)
    common.Checkpointer(str(tmp_path), agent=other)
    states = [own.collect_policy.action(second).state for own in (agent, other)]
    np.testing.assert_array_equal(*states)
    np.testing.assert_array_equal(states[0][:, 0], 2)
    assert float(other.loss(late).loss) == pytest.approx(float(agent.train(late).loss))


def served(signature, size, cues=CUES):
    state = np.zeros([len(cues), size], np.float32)
    for step in steps():
        seen = step.observation.numpy()[cues]
        answer = signature(observation=seen, policy_state=(before := state))
        state = np.asarray(answer["policy_state"])
    return np.asarray(answer["action"]), seen, before


def check_exports(agent, folder):
    export.save_policy(agent.policy, folder / "greedy")
    model = tf.saved_model.load(str(folder / "greedy"))
    action, seen, state = served(model.signatures["action"], int(model.state_size))
    np.testing.assert_array_equal(action, CUES)
    np.testing.assert_allclose(state, last_step(agent.policy)[1], atol=1e-5)
    mean = model.signatures["q_values"](observation=seen, policy_state=state)["mean"]
    np.testing.assert_allclose(mean, np.mean(agent.q_values(seen, None, state), 0), atol=1e-3)
    with pytest.raises(TypeError, match="policy_state"):
        model.signatures["action"](observation=seen)

    export.save_tflite(agent.policy, folder / "policy.tflite")
    runner = tf.lite.Interpreter(str(folder / "policy.tflite")).get_signature_runner("action")
    for cue in CUES:
        action, _, kept = served(runner, state.shape[1], cues=[cue])
        assert action == [cue]
        np.testing.assert_allclose(kept[0], state[cue], atol=1e-4)


@pytest.mark.medium
def test_savedmodel_and_tflite_carry_the_state(agent, tmp_path):
    check_exports(agent, tmp_path)


@pytest.mark.medium
def test_the_thompson_export_keeps_its_draw_beside_its_memory(agent, tmp_path):
    export.save_policy(agent.collect_policy, tmp_path)
    model = tf.saved_model.load(str(tmp_path))
    serve, size = model.signatures["action"], int(model.state_size)
    state, expected, draws = tf.zeros([2, size]), tf.zeros([2, size - 1]), []
    for time, step in enumerate(steps()):
        answer = serve(
            observation=step.observation, policy_state=state, seed=tf.range(2) + 9 * time
        )
        state = answer["policy_state"]
        expected = agent.policy.memory.after(step.observation, expected, answer["action"], ())
        draws.append(tuple(state[:, -1].numpy()))
    np.testing.assert_allclose(state[:, :-1], expected, atol=1e-6)
    assert len(set(draws)) == 1 and min(draws[0]) >= 1


@pytest.mark.slow
def test_tf_agents_tools_carry_the_state(agent, tmp_path):
    policy_saver.PolicySaver(agent.policy).save(str(tmp_path))
    np.testing.assert_array_equal(last_step(tf.saved_model.load(str(tmp_path)))[2], CUES)
    policy, task = py_tf_eager_policy.PyTFEagerPolicy(agent.policy), environments.from_gym(Cued())
    for _ in range(4):
        step, state = task.reset(), policy.get_initial_state(1)
        while not step.is_last():
            action, state, _ = policy.action(step, state)
            step = task.step(action)
        assert step.reward == 1


@pytest.mark.slow
def test_a_learnt_cue_is_kept_while_training_goes_on():
    agent = DpDqnAgent(STEP, ACTION, memory=True, seed=0)
    task = environments.load("gym:Cued-v0", batch_size=3)
    buffer = buffer_for(agent, task)
    run = common.function(
        DynamicStepDriver(task, agent.collect_policy, [buffer.add_batch], num_steps=12).run
    )
    for chunk in range(100):
        run()
        agent.train(buffer.gather_all())
        buffer.clear()
        state = agent.policy.get_initial_state(2)
        for step in steps():
            action, state, _ = agent.policy.action(step, state)
        assert chunk < 20 or action.numpy().tolist() == CUES.tolist(), chunk


@pytest.mark.slow
def test_it_learns_from_a_compiled_step_driver_that_drops_the_state_on_several_environments():
    task = environments.load("gym:Cued-v0", batch_size=3)
    agent = DpDqnAgent(task.time_step_spec(), task.action_spec(), memory=True, seed=0)
    buffer = buffer_for(agent, task)
    run = common.function(
        DynamicStepDriver(task, agent.collect_policy, [buffer.add_batch], num_steps=12).run
    )
    for _ in range(40):
        run()
        agent.train(buffer.gather_all())
        buffer.clear()
    returns = tf_metrics.AverageReturnMetric(batch_size=3)
    task.reset()
    common.function(DynamicEpisodeDriver(task, agent.policy, [returns], num_episodes=12).run)()
    assert returns.result() == 1


@pytest.mark.slow
def test_a_run_with_memory_resumes_and_is_evaluated_with_it(tmp_path):
    config = functools.partial(
        experiments.RunConfig,
        "dp-dqn",
        "gym:Cued-v0",
        settings={"memory": True},
        evaluate_every=150,
    )
    experiments.run(config(steps=152), tmp_path, progress=False)
    experiments.run(config(steps=450), tmp_path, resume=True, progress=False)
    assert experiments.evaluate(tmp_path, episodes=20, progress=False)["mean_return"] == 1
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["best_evaluation"]["mean_return"] == 1


NETWORKS = {
    "gru cell": lambda: {"torso": tf.keras.layers.GRUCell(8)},
    "lstm layer": lambda: {"torso": tf.keras.layers.LSTM(8)},
    "QRnnNetwork": lambda: {
        "q_network": q_rnn_network.QRnnNetwork(
            STEP.observation,
            ACTION,
            input_fc_layer_params=[8],
            lstm_size=[8],
            output_fc_layer_params=[16],
        )
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_a_users_recurrent_network_learns_the_cue_and_is_exported(name, tmp_path):
    tf.keras.utils.set_random_seed(0)
    agent = DpDqnAgent(STEP, ACTION, **NETWORKS[name](), seed=0, min_steps=256, learning_rate=3e-3)
    step, state, action = last_step(trained(agent, 8).policy)
    np.testing.assert_array_equal(action, CUES)
    members = agent.policy.members
    values = members.mean(members.encoder(agent.policy.memory.recalled(step.observation, state)))
    np.testing.assert_allclose(values, np.eye(2), atol=0.25)
    check_exports(agent, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        SmcDqnAgent,
        functools.partial(BootDqnAgent, num_members=2, prior_scale=0.1),
        lambda *a, **k: DpDqnAgent(
            *a,
            q_network=tf.keras.Sequential(
                [tf.keras.layers.Dense(32, "relu"), tf.keras.layers.Dense(2)]
            ),
            **k,
        ),
        lambda *a, **k: DpDqnAgent(*a, torso=q_network.QNetwork(STEP.observation, ACTION), **k),
    ],
    ids=["smc", "boot", "own head", "own torso"],
)
def test_other_agents_and_feed_forward_networks_remember_too(make):
    agent = trained(make(STEP, ACTION, memory=True, seed=0), 5)
    np.testing.assert_array_equal(last_step(agent.policy)[2], CUES)


@pytest.mark.slow
def test_one_hot_observations_are_still_kept_by_position():
    step, action = specs((20,))
    agent, rng = DpDqnAgent(step, action, memory=True, seed=0), np.random.default_rng(0)
    states = np.eye(20, dtype=np.float32)
    for _ in range(4):
        pairs = rng.integers(2, size=(30, 3))
        agent.train(
            in_a_row([episode(states[[c, 7, 8]], [a, b], [0, b == c]) for c, a, b in pairs])
        )
    assert agent.store.observations.is_one_hot
    state = agent.policy.action(step_of(states[:2]), agent.policy.get_initial_state(2)).state
    np.testing.assert_array_equal(agent.policy.action(step_of(states[[7, 7]], MID), state)[0], CUES)


def test_data_without_their_episodes_are_refused(agent):
    seen = np.zeros([3, 2], np.float32)
    log = rl.Transition(seen, np.int32([0, 1, 0]), np.zeros(3), np.ones(3), seen)
    make = functools.partial(DpDqnAgent, STEP, ACTION, memory=True)
    for call in (
        lambda: agent.fit(log),
        lambda: agent.train(log),
        lambda: make(replay_size=lambda: 5),
        lambda: make(base_measure=log),
        lambda: make(settings=DpDqnSettings.paper()),
        lambda: SmcDqnAgent(STEP, ACTION, memory=True, guided=False),
    ):
        with pytest.raises(ValueError, match="memory"):
            call()
    with pytest.raises(ValueError, match="episode so far"):
        offline.evaluate(log, agent.policy, seen, 0.9)
    with pytest.raises(ValueError, match="as torso="):
        make(memory=tf.keras.layers.GRUCell(4))
