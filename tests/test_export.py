import json
import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from tf_agents.networks import q_network
from tf_agents.policies import policy_saver
from tf_agents.specs import tensor_spec

from tests.support import episode, specs, step_of
from tfp_dprl import _signatures, export
from tfp_dprl.agents import BootDqnAgent, DpDqnAgent, SmcDqnAgent

POINTS = np.random.default_rng(0).normal(size=[40, 3]).astype(np.float32)


@pytest.fixture(scope="module", params=["dp", "smc", "template"])
def agent(request):
    """Members with random parameters disagree, which tests an export better than trained ones."""
    (step, action), rng = specs(actions=4), np.random.default_rng(0)
    if request.param == "template":
        network = q_network.QNetwork(step.observation, action)
        return BootDqnAgent(step, action, network, normalize=False, prior_scale=0.1, seed=0)
    agent = {"dp": DpDqnAgent, "smc": SmcDqnAgent}[request.param](step, action, seed=0)
    members, optimism = agent.policy.members, agent.policy.optimism
    heads = [members.network.head, members.greedy.head, optimism.ahead.head, members.shifts]
    for variable in tf.nest.flatten(heads):
        variable.assign(rng.normal(size=variable.shape))
    for network in (members.network, optimism.ahead):
        network.units.assign([1.0, 0.7, 0.5])
    optimism.price.assign(3.0)
    optimism.frontier.assign(0.25)
    optimism.prior_count.assign(0.0)
    return agent


def choices(agent, points):
    """The action of each draw at each point, and the chance of each draw."""
    members, optimism = agent.policy.members, agent.policy.optimism
    batch = members.encoder(points)
    values, chances = members.exploring(batch).numpy(), np.full(members.count, 1 / members.count)
    if optimism is not None:
        values = np.r_[values, values + 3.0 * optimism.ahead.widened(batch).numpy()]
        chances = np.r_[0.75 * chances, 0.25 * chances]
    return values.argmax(2), chances


def greedy(agent, points=POINTS):
    return agent.policy.action(step_of(points)).action.numpy()


def act_elsewhere(path, **arguments):
    """Loads in a process with TensorFlow alone: that of NEWEST_PYTHON, which CI sets, or ours."""
    code = """
import json, sys, tensorflow as tf
policy = tf.saved_model.load(sys.argv[1])
arguments = {name: tf.constant(value) for name, value in json.load(sys.stdin).items()}
print(policy.signatures["action"](**arguments)["action"].numpy().tolist())
assert not {"tfp_dprl", "tf_agents", "tensorflow_probability"} & set(sys.modules)
"""
    output = subprocess.check_output(
        [os.environ.get("NEWEST_PYTHON", sys.executable), "-c", code, str(path)],
        input=json.dumps({name: value.tolist() for name, value in arguments.items()}),
        text=True,
    )
    return json.loads(output.splitlines()[-1])


@pytest.mark.slow
def test_an_export_acts_alike_in_another_process(agent, tmp_path):
    export.save_policy(agent.policy, tmp_path)
    assert act_elsewhere(tmp_path, observation=POINTS) == greedy(agent).tolist()


def test_the_greedy_export_acts_alike_at_any_batch_size(agent, tmp_path):
    export.save_policy(agent.policy, tmp_path)
    loaded = tf.saved_model.load(str(tmp_path))
    assert loaded.format_version == 1 and len(set(greedy(agent))) > 1
    for points in (POINTS, POINTS[:1]):
        found = loaded.signatures["action"](observation=points)
        np.testing.assert_array_equal(found["action"], greedy(agent, points))
    moments, values = loaded.signatures["q_values"](observation=POINTS), agent.q_values(POINTS)
    np.testing.assert_allclose(moments["mean"], np.mean(values, 0), atol=1e-4)
    np.testing.assert_allclose(moments["std"], np.std(values, 0), atol=1e-4)


def test_an_export_refuses_observations_that_it_cannot_read(agent, tmp_path):
    with pytest.raises(ValueError, match=r"pass agent\.policy"):
        export.save_policy(agent, tmp_path)
    export.save_policy(agent.policy, tmp_path)
    loaded = tf.saved_model.load(str(tmp_path))
    for shape in ([3], [1, 1], [1, 2, 3]):
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"expected shape \[\?,3\]"):
            loaded.signatures["action"](observation=tf.zeros(shape))
    with pytest.raises(tf.errors.InvalidArgumentError, match="observation must be finite"):
        loaded.signatures["action"](observation=POINTS * np.nan)


def test_the_thompson_export_holds_a_draw_in_its_state_and_takes_a_seed_for_each_row(
    agent, tmp_path
):
    export.save_policy(agent.collect_policy, tmp_path)
    act, seeds = tf.saved_model.load(str(tmp_path)).signatures["action"], np.arange(40, dtype="i")

    def start(rows, shift=0):
        fresh, seen = 0 * seeds[rows], POINTS[rows]
        return act(observation=seen, policy_state=fresh, seed=seeds[rows] + shift)["policy_state"]

    state = start(seeds).numpy()
    assert len(set(state)) >= 4 and np.any(start(seeds, 40) != state)
    np.testing.assert_array_equal(start([31, 2, 7]), state[[31, 2, 7]])  # In any batch.
    with pytest.raises(tf.errors.InvalidArgumentError, match="one seed for each observation"):
        act(observation=POINTS, policy_state=state, seed=seeds[:1])
    later = act(observation=-POINTS, policy_state=state, seed=seeds + 40)
    np.testing.assert_array_equal(later["policy_state"], state)
    best = choices(agent, -POINTS)[0]
    np.testing.assert_array_equal(later["action"], best[state - 1, np.arange(40)])


@pytest.mark.medium
def test_served_decisions_have_the_exported_probabilities(agent, tmp_path):
    """So a bandit's log, weighted by them, gives the value of another policy."""
    best, weights = choices(agent, POINTS)
    expected = np.tensordot(weights, np.eye(4)[best], 1)
    ask = tf.function(lambda step: agent.collect_policy.distribution(step).action)
    np.testing.assert_allclose(ask(step_of(POINTS)).probs_parameter(), expected, atol=1e-6)

    export.save_policy(agent.collect_policy, tmp_path, epsilon=0.2)
    served, points = tf.saved_model.load(str(tmp_path)), np.tile(POINTS[:4], [2500, 1])
    chances = served.signatures["action_probabilities"](observation=points)["probabilities"].numpy()
    np.testing.assert_allclose(chances[:4], 0.8 * expected[:4] + 0.05, atol=1e-6)
    fresh = tf.zeros(len(points), tf.int32)
    step = served.signatures["action"](
        observation=points, policy_state=fresh, seed=tf.range(10_000)
    )
    taken = step["action"].numpy()
    np.testing.assert_allclose(np.eye(4)[taken].reshape(-1, 4, 4).mean(0), chances[:4], atol=0.04)

    rewards = points[:, 0] + taken + np.random.default_rng(0).normal(size=len(taken))
    weighted = rewards * (taken == 3) / chances[np.arange(len(taken)), taken]
    assert abs(weighted.mean() - (points[:, 0].mean() + 3)) < 3 * weighted.std() / 100


@pytest.mark.medium
@pytest.mark.parametrize(
    "action",
    [
        tensor_spec.BoundedTensorSpec([], tf.int64, -1, 1),
        tensor_spec.BoundedTensorSpec([2], tf.int32, 0, 5),
        tensor_spec.BoundedTensorSpec([2], tf.float32, -1, 1),
    ],
    ids=["shifted", "integers", "floats"],
)
def test_other_actions_have_a_distribution(action, tmp_path):
    policy = BootDqnAgent(specs()[0], action, num_members=3, seed=0).collect_policy
    step = step_of(np.tile(POINTS[:1], [3000, 1]))
    found, taken = policy.distribution(step).action, policy.action(step).action
    distinct, first, counts = np.unique(taken, axis=0, return_index=True, return_counts=True)
    assert len(distinct) > 1 and found.sample(seed=(0, 0)).shape == taken.shape
    if action.dtype.is_floating:
        np.testing.assert_allclose(found.mean()[0], np.mean(taken, 0), atol=0.06)
        return
    np.testing.assert_allclose(found.prob(taken).numpy()[first], counts / 3000, atol=0.04)
    if action.shape.rank:
        export.save_policy(policy, tmp_path)
        served = tf.saved_model.load(str(tmp_path))
        chances = served.signatures["action_probabilities"](observation=step[3], action=taken)
        np.testing.assert_allclose(chances["probabilities"], found.prob(taken), atol=1e-6)


@pytest.mark.medium
def test_the_stock_policy_saver_takes_both_policies(agent, tmp_path):
    for name in ("policy", "collect_policy"):
        policy_saver.PolicySaver(getattr(agent, name)).save(str(tmp_path / name))
    loaded, step = tf.saved_model.load(str(tmp_path / "policy")), step_of(POINTS)
    np.testing.assert_array_equal(loaded.action(step).action, greedy(agent))
    loaded = tf.saved_model.load(str(tmp_path / "collect_policy"))
    graph = (tmp_path / "collect_policy/saved_model.pb").read_bytes()
    assert not graph.count(b"tfp.distributions")  # Or loading it would need TFP.
    expected = agent.collect_policy.action(step).action
    np.testing.assert_array_equal(loaded.action(step).action, expected)


@pytest.mark.medium
def test_the_greedy_policy_converts_to_tflite(agent, tmp_path):
    export.save_tflite(agent.policy, tmp_path / "policy.tflite")
    run = Interpreter(str(tmp_path / "policy.tflite")).get_signature_runner("action")
    assert [run(observation=x[None])["action"].item() for x in POINTS] == greedy(agent).tolist()
    with pytest.raises(ValueError, match="Only the greedy policy"):
        export.save_tflite(agent.collect_policy, tmp_path / "other.tflite")


@pytest.mark.medium
def test_a_trained_export_leaves_the_store_out_and_needs_tensorflow_alone(tmp_path):
    spec = {"x": tf.TensorSpec([3]), "mask": tf.TensorSpec([2], tf.int32)}
    agent = DpDqnAgent(
        *specs(spec),
        seed=0,
        hidden_sizes=[8],
        observation_and_action_constraint_splitter=lambda o: (o["x"], o["mask"]),
    )
    rng, size = np.random.default_rng(0), 5000
    x, mask = rng.normal(size=[size + 1, 3]), np.ones([size + 1, 2], np.int32)
    actions = rng.integers(2, size=size)
    export.save_policy(agent.policy, tmp_path / "untrained")
    agent.train(episode({"x": x, "mask": mask}, actions, x[:-1, 0] * (2 * actions - 1)))
    export.save_policy(agent.policy, tmp_path)
    trained, untrained = (
        sum(path.stat().st_size for path in (folder / "variables").iterdir())
        for folder in (tmp_path, tmp_path / "untrained")
    )
    shown = sum(variable.numpy().nbytes for variable in agent.policy.members.variables)
    assert trained < untrained + size and trained < 1.5 * shown

    mask = np.int32([[1, 1]] * 30 + [[0, 1]] * 10)
    found = act_elsewhere(tmp_path, observation_x=POINTS, observation_mask=mask)
    assert found == greedy(agent, {"x": POINTS, "mask": mask}).tolist() and set(found[30:]) == {1}


@pytest.mark.medium
def test_any_key_gives_an_argument(tmp_path):
    keys = ["a b", "a-b", "a.b", "a/b", "a_b", "A_b", "höhe", "水", "火", "", "x:0"]
    spec = {key: tf.TensorSpec([]) for key in keys}
    agent = BootDqnAgent(*specs(spec, actions=4), num_members=2, hidden_sizes=[8], seed=0)
    points = np.random.default_rng(0).normal(size=[len(keys), 30]).astype(np.float32)
    seen = dict(zip(keys, points, strict=True))
    names = export.argument_names(spec)
    assert names["höhe"] == "observation_h_he" and names["A_b"] == "observation_A_b"
    arguments, expected = {names[key]: x for key, x in seen.items()}, agent.q_values(seen)

    export.save_policy(agent.policy, tmp_path)
    loaded = tf.saved_model.load(str(tmp_path))
    served = loaded.signatures["q_values"](**arguments)
    declared = loaded.signatures["action"].structured_input_signature[1]
    assert declared.keys() == set(map(_signatures.as_identifier, arguments))
    np.testing.assert_allclose(served["mean"], np.mean(expected, 0), atol=1e-4)
    export.save_tflite(agent.policy, tmp_path / "policy.tflite")
    run = Interpreter(str(tmp_path / "policy.tflite")).get_signature_runner("q_values")
    found = run(**{name: x[:1] for name, x in arguments.items()})
    np.testing.assert_allclose(found["mean"], served["mean"][:1], atol=1e-4)
