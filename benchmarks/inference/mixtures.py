"""Measures `mixtures.fit`. Times are CPU seconds.

peer      held-out density and adjusted Rand index, beside scikit-learn's BayesianGaussianMixture
samplers  effective draws a second, for each choice of moves
scale     time and peak memory on ten columns, as the rows grow
"""

import argparse
import itertools
import resource
import time
import warnings
from unittest import mock

import arviz
import numpy as np
import pandas as pd
from sklearn import datasets, metrics, mixture, model_selection

from tfp_dprl import distributions, mixtures
from tfp_dprl.mixtures import _chain, _split_merge, fitting


def redraw_in_turn(chain):
    """Collapsed Gibbs steps on 48 rows, one after another: Neal's (2000) Algorithm 3.

    All the waiting rows draw at once. The draws hold up to the first that changes a label.
    """
    base, rng = chain.base, chain.rng
    waiting = rng.choice(len(chain.rows), min(48, len(chain.rows)), replace=False)
    while len(waiting):
        moments, own = chain.with_empty(1), chain.labels[waiting]
        counts, posteriors, places = moments[:, 0, 0], base.updated(moments), np.arange(len(own))
        is_own = np.arange(len(moments))[:, None] == own
        sign = np.where(is_own, -1, 1)
        # Adding or removing v multiplies a determinant by 1 + or - v' M^-1 v.
        leverages = chain.rows.forms(np.linalg.inv(posteriors), waiting)
        changes = np.log(np.maximum(1 + sign * leverages, 1e-300))
        near = np.maximum(counts + np.c_[-1:2], 0)
        fewer, now, more = base.log_marginal_at(near, np.linalg.slogdet(posteriors)[1])
        with np.errstate(divide="ignore"):
            joining = more - now + np.log(np.r_[counts[:-1], chain.concentration])
            staying = now - fewer + np.log(near[0])
        terms = joining[:, None] - (base.dof + near[2, :, None]) / 2 * changes
        terms[own, places] = staying[own] + (base.dof + near[0, own]) / 2 * changes[own, places]
        chosen, _ = _chain.choose(terms, rng)
        changed = np.flatnonzero(chosen != own)
        if not len(changed):
            return
        move_row(chain, moments, waiting[changed[0]], chosen[changed[0]])
        waiting = waiting[changed[0] + 1 :]


def move_row(chain, moments, row, label):
    vector, old = chain.rows.vectors[row], chain.labels[row]
    moments[label] += np.outer(vector, vector)
    moments[old] -= np.outer(vector, vector)
    chain.labels[row] = label
    chain.moments = moments[moments[:, 0, 0] > 0]
    if not moments[old, 0, 0]:
        chain.labels -= chain.labels > old


MOVES = {
    "all labels at once": [],
    "with collapsed Gibbs": [redraw_in_turn],
    "with 2 split-merges": [_split_merge.split_or_merge] * 2,
    "with both": [*[_split_merge.split_or_merge] * 2, redraw_in_turn],
}


def tables():
    yield "galaxies", distributions.galaxy_velocities().astype(float)[:, None], None
    yield "iris", *datasets.load_iris(return_X_y=True)
    yield "wine", *datasets.load_wine(return_X_y=True)


def blobs(rows, seed):
    """Eight clusters in ten columns, of unequal sizes and shapes."""
    rng = np.random.default_rng(seed)
    centres, shapes = 2 * rng.normal(size=(8, 10)), rng.normal(size=(8, 10, 10)) / 3
    labels = rng.choice(8, rows, p=np.arange(1, 9) / 36)
    noise = rng.normal(size=(rows, 10))
    return centres[labels] + np.einsum("rij,rj->ri", shapes[labels], noise) + noise / 2, labels


def timed(fn, *arguments, **options):
    start = time.process_time()
    return fn(*arguments, **options), time.process_time() - start


def peer(seed):
    """Five-fold cross-validation. The Rand index is of the held-out rows' clusters."""
    for name, x, truth in tables():
        for train, test in model_selection.KFold(5, shuffle=True, random_state=seed).split(x):
            ours, seconds = timed(mixtures.fit, x[train], seed=seed, progress=False)
            density = ours.predictive().log_prob(x[test].squeeze())
            results = {"mixtures.fit": (density, ours.classify(x[test]), seconds, ours.converged)}
            # It is not indifferent to units, so it gets standard ones.
            z = (x - x[train].mean(0)) / x[train].std(0)
            for size in (3, 10):
                model = mixture.BayesianGaussianMixture(
                    n_components=size, n_init=5, max_iter=1000, random_state=seed
                )
                _, seconds = timed(model.fit, z[train])
                density = model.score_samples(z[test]) - np.log(x[train].std(0)).sum()
                results[f"scikit-learn, {size}"] = (
                    density,
                    model.predict(z[test]),
                    seconds,
                    model.converged_,
                )
            for method, (density, labels, seconds, converged) in results.items():
                rand = np.nan if truth is None else metrics.adjusted_rand_score(truth[test], labels)
                scores = {"log density": np.mean(density), "Rand": rand, "seconds": seconds}
                yield {"data": name, "method": method, **scores, "converged": float(converged)}


def samplers(seed):
    """The least effective sample size among the traces, across chains, over the time."""
    for name, x, _ in [*tables(), ("blobs", *blobs(2000, seed))]:
        for method, moves in MOVES.items():

            def sweep(chains, moves=moves):
                for chain, move in itertools.product(chains, moves):
                    move(chain)
                return _chain.redraw_all(chains)

            with mock.patch.object(fitting, "sweep", sweep):
                fit, seconds = timed(mixtures.fit, x, num_draws=600, seed=seed, progress=False)
            traces = fit._draws.traces
            sizes = [arviz.ess(trace) for trace in np.moveaxis(traces, 2, 0) if np.ptp(trace)]
            size = min(sizes)
            yield {"data": name, "method": method, "ESS": size, "ESS a second": size / seconds}


def scale(seed):
    for rows in (10_000, 30_000, 100_000):
        x, truth = blobs(rows, seed)
        fit, seconds = timed(mixtures.fit, x, seed=seed, progress=False)
        yield {
            "data": rows,
            "method": "mixtures.fit",
            "seconds": seconds,
            "peak MiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
            "clusters": fit.labels.max() + 1,
            "Rand": metrics.adjusted_rand_score(truth, fit.labels),
            "R-hat": max(fit.r_hat.values()),
        }


def main():
    studies = {study.__name__: study for study in (peer, samplers, scale)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("study", choices=studies)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The chains disagree")
    results = pd.DataFrame(studies[options.study](options.seed))
    print(results.groupby(["data", "method"], sort=False).mean().round(3).to_string())


if __name__ == "__main__":
    main()
