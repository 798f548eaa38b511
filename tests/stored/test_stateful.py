"""What releases since 0.3.0 stored still opens whole, and their checkpoints need no migration."""

import json
import pathlib

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.utils import common

from tests.stored import make, make_newer, make_stateful
from tests.stored.test_newer import assert_expected
from tfp_dprl import bnn

FOLDERS = sorted(pathlib.Path(__file__).parent.glob("*/stateful"))
pytestmark = pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: path.parent.name)


def test_a_checkpointer_restores_its_agent(folder):
    agent = make.small_agent(1)
    restored = common.Checkpointer(str(folder.parent / "checkpointer"), agent=agent)
    restored.initialize_or_restore().assert_consumed()
    expected = json.loads((folder.parent / "expected.json").read_bytes())["checkpointer"]
    np.testing.assert_allclose(agent.q_values(make.OBSERVATIONS), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", make_newer.AGENTS)
def test_agents_of_images_and_continuous_actions_are_restored(folder, name):
    agent, newer = make_newer.build(name, seed=1), folder.parent / "newer"
    tf.train.Checkpoint(agent=agent).read(str(newer / name)).assert_consumed()
    assert_expected(newer, name, make_newer.values(agent, name))


def test_an_agent_with_memory_is_restored(folder):
    agent = make_stateful.build(seed=1)
    tf.train.Checkpoint(agent=agent).read(str(folder / "memory")).assert_consumed()
    assert_expected(folder, "memory", make_stateful.values(agent))


def test_a_thompson_export_repeats_the_decisions_of_its_seeds(folder):
    assert_expected(folder, "thompson", make_stateful.served(folder))


def test_a_fit_to_counts_with_an_exposure_predicts(folder):
    fit = bnn.load(folder / "counts.npz")
    assert_expected(folder, "counts", fit.predict(make_stateful.CLAIMS).mean())
