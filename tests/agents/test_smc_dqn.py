import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.networks import q_network

from tests.support import (
    episode,
    episode_loop,
    in_tf,
    random_episode,
    real_deep_sea,
    solved_episode,
    specs,
)
from tfp_dprl.agents import SmcDqnAgent, SmcDqnSettings

slow = pytest.mark.slow


class Counting(tfp.mcmc.TransitionKernel):
    """Counts its steps, and stays where it is."""

    is_calibrated = True

    def __init__(self):
        self.steps = tf.Variable(0)

    def bootstrap_results(self, init_state):
        return ()

    def one_step(self, current_state, previous_kernel_results, seed=None):
        self.steps.assign_add(1)
        return current_state, ()


@pytest.mark.medium
def test_spread_falls_where_the_agent_has_been_and_nowhere_else():
    states = np.eye(8, dtype=np.float32)
    agent = SmcDqnAgent(*specs((8,), actions=1), seed=0, return_scale=1.0)
    for _ in range(40):
        info = agent.train(episode(states[:5], [0] * 4, [0, 0, 0, 1]))
    spread = np.std(agent.q_values(states), 0)[:, 0]
    assert spread[:4].max() < 0.05 and spread[4:].min() > 0.2
    np.testing.assert_allclose(np.mean(agent.q_values(states[:4]), 0), 1, atol=0.15)
    assert info.extra["resamplings"] > 0
    assert info.extra["stage_cap_hits"] <= info.extra["steps"] / 10


@slow
def test_the_parameters_of_the_users_network_are_the_values():
    """Without the guide, a particle is that network's parameters."""
    step, action = specs((16,), actions=1)
    network = q_network.QNetwork(step.observation, action, fc_layer_params=[20])
    settings = {"noise_std": 0.03, "refit_period": 4, "target_period": 4, "likelihood": "own"}
    agent = SmcDqnAgent(step, action, network, seed=0, settings=SmcDqnSettings.paper(), **settings)
    states = np.eye(16, dtype=np.float32)
    for _ in range(30):
        agent.train(episode(states[:5], [0] * 4, [0, 0, 0, 1]))
    particles = agent.posterior.particles
    tensors = particles.function.network.unflatten(particles.head)
    for variable, tensor in zip(network.variables, tensors, strict=True):
        variable.assign(tensor[0])
    expected = particles.units[0] + particles.units[1] * network(states[:4])[0][:, 0]
    found = particles(agent.policy.members.encoder(states[:4]))[0, :, 0]
    np.testing.assert_allclose(found, expected, atol=1e-3)
    np.testing.assert_allclose(expected, 1, atol=0.15)


@pytest.mark.medium
def test_the_preset_follows_algorithm_3():
    """A step for each batch, whatever the episodes do, and one more for new targets."""
    kernel, rng = Counting(), np.random.default_rng(0)
    changes = {"refit_period": 4, "target_period": 8, "resample_threshold": 0, "noise_std": 3.0}
    changes |= {"prior_input_std": 1.0, "max_stages": 10}
    agent = SmcDqnAgent(
        *specs(),
        seed=0,
        settings=SmcDqnSettings.paper(),
        make_kernel_fn=lambda *_: kernel,
        **changes,
    )
    states, values = np.eye(3, dtype=np.float32), agent.q_values(np.eye(3)).numpy()
    steps, log_likelihood = [], 0
    for _ in range(4):
        experience = random_episode(rng, steps=2)
        steps.append(int(agent.train(experience).extra["steps"]))
        seen = experience.observation[0].argmax(1)
        for t in range(2):
            aims = experience.reward[0, t] + 0.99 * (1 - t) * values[:, seen[t + 1]].max(1)
            errors = values[:, seen[t], experience.action[0, t], None] - aims
            log_likelihood += np.log(np.exp(-0.5 * (errors / 3) ** 2).mean(1))
    assert steps == [0, 1, 1, 3]
    assert kernel.steps == 3 * (100 + 5 * 9)
    # Nothing has moved, so the weights have gathered Eq. 7 of all the data over the steps.
    np.testing.assert_allclose(agent.q_values(states), values, atol=1e-5)
    np.testing.assert_allclose(agent.member_weights, tf.nn.softmax(log_likelihood), rtol=1e-3)
    assert not agent.collect_policy.members.acting_log_weights.numpy().any()


@slow
def test_the_ablations_get_as_many_kernel_steps_and_target_changes():
    counts = set()
    for tempering in ("both", "data", "none"):
        kernel, rng = Counting(), np.random.default_rng(0)
        agent = SmcDqnAgent(
            *specs(), seed=0, tempering=tempering, make_kernel_fn=lambda *_, k=kernel: k
        )
        for _ in range(5):
            agent.train(random_episode(rng))
        counts.add((int(kernel.steps), int(agent.posterior.learner.values.steps)))
    assert len(counts) == 1 and min(counts.pop()) > 0


@pytest.mark.medium
def test_a_diverging_chain_names_the_step_size():
    settings = {"settings": SmcDqnSettings.paper(), "refit_period": 2, "hidden_sizes": []}
    agent = SmcDqnAgent(*specs((2,), actions=1), seed=0, step_size=50.0, **settings)
    walk = episode(np.float32([[0, 0.5], [0.3, 1], [0, 0]]), [0, 0], [0, 1])
    with pytest.raises(tf.errors.InvalidArgumentError, match="diverged with step_size 50"):
        for _ in range(5):
            agent.train(walk)
    assert np.isfinite(agent.q_values(walk.observation[0])).all()


@slow
def test_stock_hmc_as_the_kernel_learns_a_small_deep_sea():
    environment = in_tf(real_deep_sea(5))
    agent = SmcDqnAgent(
        environment.time_step_spec(),
        environment.action_spec(),
        seed=0,
        make_kernel_fn=lambda target, _: tfp.mcmc.HamiltonianMonteCarlo(target, 0.3, 3),
    )
    assert solved_episode(episode_loop(agent, environment), 200)
