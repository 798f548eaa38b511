"""Training in one call, with no run folder."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from tf_agents.environments import py_environment
from tf_agents.specs import tensor_spec

from tfp_dprl import environments
from tfp_dprl._checks import check_count, check_number
from tfp_dprl.agents.base import EnsembleAgent
from tfp_dprl.environments import loading, names
from tfp_dprl.experiments import agent_table
from tfp_dprl.experiments.loops import playing
from tfp_dprl.experiments.loops.loop import EVALUATION_EPISODES, Callback, Evaluator, Loop, Progress
from tfp_dprl.experiments.loops.python_collector import PythonCollector
from tfp_dprl.experiments.loops.trainer import Trainer


@dataclasses.dataclass(frozen=True)
class Trained:
    """What `train` returns.

    Attributes:
      agent: As training left it.
      best_policy: A copy of the greedy policy at its best evaluation; without any, `agent.policy`.
      steps: That were played.
      episodes: A row for each, with its `return`, `steps` and `seconds`.
      evaluations: A row for each, with its `step`, `episode`, `mean_return` and `standard_error`.
      stopped_by: "budget", "target_return", "patience" or "callback".
    """

    agent: Any
    best_policy: Any
    steps: int
    episodes: pd.DataFrame = dataclasses.field(repr=False)
    evaluations: pd.DataFrame = dataclasses.field(repr=False)
    stopped_by: str


def train(
    agent: EnsembleAgent | str,
    environment: Any,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    evaluate_every: int | None = None,
    evaluation_episodes: int = EVALUATION_EPISODES,
    evaluation_environment: Any = None,
    target_return: float | None = None,
    patience: int | None = None,
    callbacks: Sequence[Callback] = (),
    seed: int = 0,
    progress: bool = True,
) -> Trained:
    """Trains an agent in the loop of `tfp-dprl run`. It writes no file; `run` does that.

    An episode that is open at the end counts as truncated, so another call may follow.

    Args:
      agent: One of this package's, or the name of one to build on its defaults, such as "dp-dqn".
      environment: A name as for `environments.load`, a Gymnasium environment, an unbatched
        `PyEnvironment`, or a function that makes one of the last two.
      steps: The most to play.
      episodes: Likewise. Give either, or both.
      evaluate_every: Play the greedy policy every so many steps, and keep the best.
      evaluation_episodes: In each evaluation.
      evaluation_environment: Where, if `environment` is an object of which no copy can be made.
      target_return: Stop once an evaluation's mean reaches this.
      patience: Stop after so many evaluations in a row without a higher mean.
      callbacks: Each is called with a `Progress`. If one returns True, training stops.
      seed: For the environments that this makes or adapts, and for an agent that it builds.
      progress: Show a progress bar on standard error.
    """
    counts = {"steps": steps, "episodes": episodes, "evaluate_every": evaluate_every}
    for name, count in (counts | {"patience": patience}).items():
        if count is not None:
            check_count(name, count)
    check_count("evaluation_episodes", evaluation_episodes)
    if target_return is not None:
        check_number("target_return", target_return)
    if steps is None and episodes is None:
        raise ValueError("Give a budget: steps= or episodes=.")
    if evaluate_every is None and (patience or target_return is not None):
        raise ValueError("target_return and patience judge evaluations. Give evaluate_every= too.")
    judged = environment if evaluation_environment is None else evaluation_environment
    if evaluate_every and judged is environment and not _can_be_made(environment):
        raise ValueError(
            "Evaluating would interrupt the episode that is being trained on. Give a second "
            "environment as evaluation_environment=, or a function that makes them as environment."
        )

    kept, reasons = list[Any](), list[str]()

    def keep(policy: Any) -> None:
        kept[:] = [policy.frozen()]

    def judge(now: Progress) -> None:
        answers = [callback(now) for callback in callbacks]
        if now.evaluation:
            means = [row["mean_return"] for row in evaluator.evaluations]
            if target_return is not None and means[-1] >= target_return:
                reasons.append("target_return")
            if patience and len(means) - 1 - np.argmax(means) >= patience:
                reasons.append("patience")
        if any(answer is True or answer is np.True_ for answer in answers):
            reasons.append("callback")

    evaluator = Evaluator(
        evaluate_every,
        lambda: _opened(judged, seed, playing.MOST_SEEDS),
        keep,
        (),
        evaluation_episodes,
    )
    with _opened(environment, seed, 0) as played:
        learner = _agent(agent, played, seed)
        collector = PythonCollector(
            [played], learner.collect_policy, holds_back=True, resumes=False
        )
        trainer = Trainer(learner, collector, 1, learner.posterior.learner.returns.gamma)
        loop = Loop(trainer, counts, evaluator)
        try:
            loop.play([judge], lambda: bool(reasons), progress)
        except BaseException:  # The agent keeps what was played, and may be trained on.
            if not trainer.is_torn:
                loop.pause()
            raise
    columns = ["step", "episode", "mean_return", "standard_error"]
    return Trained(
        learner,
        kept[0] if kept else learner.policy,
        loop.played()["steps"],
        pd.DataFrame(loop.rows, columns=["return", "steps", "seconds"]),
        pd.DataFrame(evaluator.evaluations, columns=columns),
        reasons[0] if reasons else "budget",
    )


def _can_be_made(environment: Any) -> bool:
    return isinstance(environment, str) or callable(environment)


@contextlib.contextmanager
def _opened(environment: Any, seed: int, copy: int) -> Iterator[Any]:
    """As a `PyEnvironment`. One that is made here is also closed."""
    given = environment() if callable(environment) else environment
    if isinstance(given, str):
        given = loading.build(names.parse(given, seed), seed, copy, 1, None)
    elif hasattr(given, "action_space"):
        given = environments.from_gym(given, seed=copy * 2**32 + seed)
    if not isinstance(given, py_environment.PyEnvironment) or given.batched:
        raise ValueError(
            "environment must be a name, a single Gymnasium environment or an unbatched "
            f"PyEnvironment, as from environments.load_py; got {type(given).__name__}."
        )
    with given if _can_be_made(environment) else contextlib.nullcontext():
        yield given


def _agent(agent: EnsembleAgent | str, environment: Any, seed: int) -> EnsembleAgent:
    specs = tensor_spec.from_spec((environment.time_step_spec(), environment.action_spec()))
    if isinstance(agent, str):
        settings = agent_table.resolve(agent, None, {})
        agent = agent_table.build(agent, settings, specs, seed=seed, summaries=False)
    if not isinstance(agent, EnsembleAgent) or agent.train_sequence_length is not None:
        raise ValueError(
            "agent must be a DpDqnAgent, SmcDqnAgent or BootDqnAgent without replay_size, or the "
            f"name of one; got {type(agent).__name__}."
        )
    own = agent.time_step_spec.observation, agent.action_spec
    given = specs[0].observation, specs[1]
    if _shapes(own) != _shapes(given):
        raise ValueError(
            f"The agent's observations and actions are {own}, and the environment's {given}. Build "
            "the agent from this environment's specs."
        )
    return agent


def _shapes(specs: Any) -> list[Any]:
    return [(leaf.shape, leaf.dtype) for leaf in tf.nest.flatten(specs)]
