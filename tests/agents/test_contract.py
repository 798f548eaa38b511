"""What TF-Agents expects of any agent, checked for each of ours."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.utils import common

from tests.support import in_a_row, operations, random_episode, specs, step_of
from tfp_dprl.agents import BootDqnAgent, DpDqnAgent, SmcDqnAgent

STATES = np.eye(3, dtype=np.float32)
KINDS = pytest.mark.parametrize("kind", [DpDqnAgent, SmcDqnAgent, BootDqnAgent])


def state_of(agent):
    return [variable.numpy() for variable in agent.variables]


def play(agent, episodes):
    actions = []
    for experience in episodes:
        actions.append(agent.collect_policy.action(step_of(STATES[:1])).action.numpy())
        agent.train(experience)
    return actions, agent.q_values(STATES).numpy()


@pytest.mark.medium
@KINDS
def test_graph_mode_loss_checkpoints_and_seeds(kind, tmp_path):
    """In one test, since building an agent's graph takes longer than all of these."""
    rng = np.random.default_rng(0)
    episodes = [random_episode(rng, steps=steps) for steps in range(2, 10)]
    agent = kind(*specs(), seed=3, n_step_update=2)
    agent.initialize()
    untrained = common.Checkpointer(str(tmp_path / "untrained"), agent=agent)
    untrained.save(0)
    opening = play(agent, episodes[:4])

    before = state_of(agent)
    loss = agent.loss(episodes[4]).loss
    np.testing.assert_equal(state_of(agent), before)
    # The cut is in mid-episode, so the checkpoint has to carry frames and pending rows.
    assert agent.train(episodes[4]).loss == loss > 0
    agent.train(tf.nest.map_structure(lambda x: x[:, :3], episodes[5]))
    common.Checkpointer(str(tmp_path / "trained"), agent=agent).save(0)
    rest = [tf.nest.map_structure(lambda x: x[:, 3:], episodes[5]), *episodes[6:]]
    ending = play(agent, rest)
    assert agent.train_step_counter == 9
    for function in (agent._compiled_train, agent._compiled_learn):
        assert function.experimental_get_tracing_count() == 1

    second = kind(*specs(), seed=3, n_step_update=2)
    np.testing.assert_equal(play(second, episodes[:4]), opening)
    common.Checkpointer(str(tmp_path / "trained"), agent=second).initialize_or_restore()
    np.testing.assert_equal(play(second, rest), ending)

    def both():
        return agent.train(episodes[0]).loss, agent.collect_policy.action(step_of(STATES[:1]))

    used = operations(tf.function(both, autograph=False).get_concrete_function())
    assert "AssignVariableOp" in used and not any("PyFunc" in name for name in used)


@pytest.mark.medium
def test_any_chunks_of_batched_experience_give_the_same_store():
    rng = np.random.default_rng(0)
    lanes = [
        in_a_row([random_episode(rng, steps=steps) for steps in lengths])
        for lengths in ([3, 5, 7], [9, 1, 5])
    ]
    experience = tf.nest.map_structure(lambda *x: np.concatenate(x), *lanes)
    stores = []
    for cuts in ([], [1, 2, 4, 9, 10, 17]):
        agent = BootDqnAgent(*specs(), seed=0, num_environments=2, n_step_update=2)
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            agent.train(tf.nest.map_structure(lambda x, a=start, b=end: x[:, a:b], experience))
        ids = tf.range(agent.store.size)
        stores.append(
            [x.numpy() for x in (*agent.store.read(ids), agent.store.successor.gather(ids))]
        )
    assert len(stores[0][-1]) == 30
    np.testing.assert_equal(*stores)


@pytest.mark.parametrize(
    ("kind", "tags"),
    [(DpDqnAgent, {"prior_mass"}), (SmcDqnAgent, {"ess", "stages"})],
)
@pytest.mark.slow
def test_summaries(kind, tags, tmp_path):
    agent = kind(*specs(), seed=0, debug_summaries=True)
    agent.train(random_episode(np.random.default_rng(1)))  # Before any data, values are flat.
    with tf.summary.create_file_writer(str(tmp_path)).as_default():
        agent.train(random_episode(np.random.default_rng(0)))
        tf.summary.flush()
    events = tf.compat.v1.train.summary_iterator(str(next(tmp_path.iterdir())))
    written = {v.tag.split("/")[-1]: v.tensor for event in events for v in event.summary.value}
    assert all(tf.make_ndarray(written[tag]) > 0 for tag in {"loss", "q_spread"} | tags)


@pytest.mark.parametrize("kind", [DpDqnAgent, SmcDqnAgent, BootDqnAgent])
@pytest.mark.slow
def test_the_one_hot_path_gives_what_the_plain_path_gives(kind, monkeypatch):
    rng, states = np.random.default_rng(0), np.eye(16, dtype=np.float32)
    episodes = [random_episode(rng, states=16, steps=8) for _ in range(4)]
    values = []
    for smallest in (16, 17):
        monkeypatch.setattr("tfp_dprl.replay.transitions._SMALLEST_ONE_HOT", smallest)
        agent = kind(*specs((16,)), seed=0)
        untrained = agent.q_values(states)
        for experience in episodes:
            agent.train(experience)
        assert agent.store.observations.is_one_hot == (smallest == 16)
        values.append(agent.q_values(states))
    assert np.abs(values[0] - untrained).max() > 0.1
    np.testing.assert_allclose(*values, atol=0.01)
