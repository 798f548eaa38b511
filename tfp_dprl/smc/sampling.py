"""From a model to its posterior, in one run or several."""

from collections.abc import Callable
from typing import Any, Literal

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_dprl import _seeds
from tfp_dprl._checks import MAX_VALUES, check_count
from tfp_dprl.smc import driver, joints, paths, runs
from tfp_dprl.smc.diagnostics import Info
from tfp_dprl.smc.state import State

_MAX_RUNS = 1000


@tf.autograph.experimental.do_not_convert
def sample(
    prior: tfp.distributions.Distribution | joints.Pinned,
    log_likelihood_fn: paths.LogLikelihood | None = None,
    *,
    num_particles: int = 1000,
    jit_compile: bool | Literal["density"] = "density",
    seed: _seeds.Seed | None = None,
    num_runs: int = 1,
    **options: Any,
) -> tuple[State, Info]:
    """Samples a posterior and estimates its evidence, by tempering from the prior.

    ```python
    prior = tfp.distributions.Normal(0.0, 1.0)
    state, info = sample(prior, lambda x: tfp.distributions.Normal(x, 1.0).log_prob(1.0), seed=0)
    state.expectation(), state.log_evidence  # About 0.5 and -1.52.
    ```

    Args:
      prior: a TFP distribution, which may be joint or constrained. Or the whole model, as
        `joint.experimental_pin(y=data)`.
      log_likelihood_fn: maps particles, shaped like `prior.sample(n)`, to `[n]`; or `Minibatched`.
        Left out for a pinned model.
      num_particles: in each run, at least 2. All together may hold up to 2**28 numbers.
      jit_compile: as for `temper`.
      seed: an integer or a seed pair.
      num_runs: independent runs, whose agreement gives `info.r_hat` and a better
        `info.log_evidence_error`. The state holds their particles one run after another.
      **options: as for `temper`.

    Returns:
      The weighted posterior sample and the diagnostics, as `temper` does.
    """
    check_count("num_particles", num_particles, low=2)
    check_count("num_runs", num_runs, high=_MAX_RUNS)
    if isinstance(prior, joints.Pinned) != (log_likelihood_fn is None):
        raise TypeError(
            "Give a prior and a log_likelihood_fn, or else only a joint distribution whose data "
            "are pinned: joint.experimental_pin(y=data)."
        )
    name: Callable[[Any], Any] = paths.unchanged
    if log_likelihood_fn is None:
        prior, of_named, name = joints.unpin(prior)
        log_likelihood_fn = paths.through(of_named, name)
    prior = paths.as_one_event(prior)
    size = num_runs * sum(s.num_elements() or 1 for s in tf.nest.flatten(prior.event_shape))
    if num_particles * size > MAX_VALUES:
        raise ValueError(
            f"num_particles={num_particles} of {size} numbers each, over all runs, is over the "
            f"limit of {MAX_VALUES} numbers. Use at most {MAX_VALUES // size} particles."
        )
    kernel_fn = options.get("make_kernel_fn", getattr(options.get("moves"), "make_kernel_fn", None))
    if kernel_fn is None and paths.default_bijector(prior) is None:
        raise ValueError(
            f"The prior {prior.name} has no default bijector; it may be discrete. "
            "Pass a make_kernel_fn whose proposals stay in its support."
        )
    path = paths.Path.from_prior(prior, log_likelihood_fn)
    decode: Callable[[Any], Any] = paths.unchanged
    if isinstance(path, paths.Recoded):
        (prior, _, decode), path = path.recoding, path.inner
    job = driver.Job(path, num_particles, jit_compile=jit_compile, **options)

    def one_run(seed: tf.Tensor) -> tuple[State, Info]:
        prior_seed, seed = _seeds.split(seed)
        particles = tf.nest.map_structure(
            lambda part: tf.ensure_shape(part, [num_particles, *part.shape[1:]]),
            prior.sample(num_particles, seed=prior_seed),
        )
        return job.sampler.run(State.from_particles(particles), seed)

    def all_runs(seed: tf.Tensor) -> tuple[State, Info]:
        state, info = one_run(seed) if num_runs == 1 else runs.pooled(one_run, num_runs, seed)
        return state._replace(particles=name(decode(state.particles))), info

    return job.launch(all_runs, _seeds.as_pair(seed))
