"""What releases since 0.2.0 stored, beyond the kinds of 0.1.0, still opens whole."""

import pathlib

import numpy as np
import pytest

from tests.stored import make_newer as made
from tfp_dprl import bnn, mixtures

FOLDERS = sorted(pathlib.Path(__file__).parent.glob("*/newer"))
pytestmark = pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: path.parent.name)


def assert_expected(folder, name, actual):
    with np.load(folder / "expected.npz") as expected:
        np.testing.assert_allclose(actual, expected[name], rtol=1e-4, atol=1e-5)


def test_a_thompson_policy_gives_its_probabilities(folder):
    assert_expected(folder, "thompson", made.probabilities(folder))


def test_a_fit_to_a_table_with_text_and_gaps_predicts(folder):
    assert_expected(folder, "table", bnn.load(folder / "table.npz").functions(made.TABLE))


def test_a_mixture_gives_its_density(folder):
    density = mixtures.load(folder / "mixture.npz").predictive()
    assert_expected(folder, "mixture", density.log_prob(made.POINTS))
