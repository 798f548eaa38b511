"""The sampler against exact enumeration, and its updates against SciPy's distributions."""

import functools

import numpy as np
import pytest
from scipy import special, stats

from tfp_dprl import mixtures
from tfp_dprl.mixtures import _chain, _moments, _split_merge, priors

X = np.array([[-2, -1.7, -1.1, 0.1, 0.4, 1.9, 2.6, 3.0], [10, 14, 9, 22, 19, 31, 24, 33]]).T
MEAN, PRECISION, SCALE, DF = np.array([0.5, 20]), 0.2, np.array([[1.5, 2], [2, 40]]), 4.0
BASE = mixtures.NormalInverseWishart(mean=MEAN, mean_precision=PRECISION, scale=SCALE, df=DF)


def next_row(rows):
    count, centre = len(rows), rows.mean(0) if len(rows) else MEAN
    precision, df = PRECISION + count, DF + count - 1
    scale = SCALE + (rows - centre).T @ (rows - centre)
    scale += PRECISION * count / precision * np.outer(centre - MEAN, centre - MEAN)
    mean = (PRECISION * MEAN + count * centre) / precision
    return stats.multivariate_t(mean, scale * (precision + 1) / (precision * df), df)


@functools.cache
def log_marginal(block):
    rows = X[list(block)]
    return sum(next_row(rows[:i]).logpdf(row) for i, row in enumerate(rows))


def partitions(size):
    if not size:
        yield []
        return
    for blocks in partitions(size - 1):
        yield [*blocks, (size - 1,)]
        for i, block in enumerate(blocks):
            yield [*blocks[:i], (*block, size - 1), *blocks[i + 1 :]]


def enumerated(concentrations, masses):
    """Each partition, and its posterior probability at each concentration."""
    every = list(partitions(len(X)))
    assert len(every) == 4140
    logs = [sum(log_marginal(b) + special.gammaln(len(b)) for b in blocks) for blocks in every]
    sizes = np.array([len(blocks) for blocks in every])
    table = np.exp(logs)[:, None] * concentrations ** sizes[:, None] * masses
    table /= special.poch(concentrations, len(X))
    return every, sizes, table / table.sum()


@pytest.mark.medium
def test_eight_points_match_all_their_partitions():
    grid = np.linspace(0.005, 12, 1200)
    every, sizes, table = enumerated(grid, stats.gamma(2, scale=0.5).pdf(grid))
    chances = table.sum(1)
    fit = mixtures.fit(X, base=BASE, num_warmup=50, num_draws=1000, seed=0)
    # About four standard errors, for 1,500 effective draws.
    shares = np.bincount(fit.num_clusters, minlength=9) / 4000
    np.testing.assert_allclose(shares, np.bincount(sizes, chances), atol=0.045)
    assert fit.concentration.mean() == pytest.approx(table.sum(0) @ grid, abs=0.07)

    together = np.zeros([8, 8])
    for blocks, chance in zip(every, chances, strict=True):
        for block in blocks:
            together[np.ix_(block, block)] += chance
    np.testing.assert_allclose(fit.similarity(), together, atol=0.06)

    point = [0.0, 18.0]
    density = functools.cache(lambda block: next_row(X[list(block)]).pdf(point))
    old = np.array([sum(len(block) * density(block) for block in blocks) for blocks in every])
    expected = np.sum(table * (old[:, None] + grid * density(())) / (8 + grid))
    assert float(fit.predictive(200).prob(point)) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    "move",
    [
        _split_merge.split_or_merge,
        pytest.param(lambda chain: _chain.redraw_all([chain]), marks=pytest.mark.slow),
    ],
)
def test_each_move_alone_has_that_posterior(move):
    _, sizes, table = enumerated(np.array([1.5]), 1)
    _, base = BASE._in_units(np.ones(2))
    fixed = priors.Concentration.of(1.5)
    chain = _chain.Chain(_moments.Rows(X - MEAN), fixed, False, np.random.default_rng(0), base, 1.5)
    counts = np.zeros(9)
    for _ in range(8000):
        move(chain)
        counts[len(chain.counts)] += 1
    np.testing.assert_allclose(counts / 8000, np.bincount(sizes, table[:, 0]), atol=0.05)


@pytest.mark.medium
def test_updating_the_base_keeps_its_prior():
    """Parameters from the prior, then data from those, then an update: still the prior."""
    rng, results = np.random.default_rng(0), []
    for _ in range(1500):
        precision, dof = rng.exponential(1 / 3), 3 * (1 + np.exp(1.5 * rng.normal()))
        base = _moments.Base(precision, dof * stats.wishart.rvs(2, np.eye(2) / 8, 1, rng), dof)
        gaussians, moments = [], []
        for covariance in stats.invwishart.rvs(dof, base.scatter, 2, rng):
            mean = rng.multivariate_normal([0, 0], covariance / precision)
            offset = np.c_[-mean, np.eye(2)]
            gaussians.append(offset.T @ np.linalg.inv(covariance) @ offset)
            rows = np.c_[np.ones(5), rng.multivariate_normal(mean, covariance, 5)]
            moments.append(rows.T @ rows)
        new = priors.update_base(base, np.array(gaussians), np.array(moments), rng)
        results.append([new.precision, np.log(new.dof / 3 - 1), new.scatter[0, 0] / new.dof])
    expected = [stats.expon(scale=1 / 3), stats.norm(0, 1.5), stats.chi2(2, scale=1 / 8)]
    for values, prior in zip(np.transpose(results), expected, strict=True):
        assert stats.kstest(values, prior.cdf).pvalue > 1e-3
