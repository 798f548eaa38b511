"""Using a run that has been played: its agent, and the score of its policy."""

import contextlib
import dataclasses
import os
import pathlib
import re
import warnings
from typing import Any

import tensorflow as tf
from tf_agents.specs import tensor_spec

from tfp_dprl import _progress, _signatures
from tfp_dprl._checks import check_count
from tfp_dprl.environments import names
from tfp_dprl.experiments.loops import collecting, playing
from tfp_dprl.experiments.run_folders import (
    checkpoints,
    config,
    files,
    folders,
    running,
    saved_models,
    upgrades,
)
from tfp_dprl.experiments.run_folders.training import Training
from tfp_dprl.replay import transitions as tr


class UnnamedEnvironment(ValueError):
    """A run's environment that only the user may name, since building it could run any code."""

    def __init__(self, folder: pathlib.Path, environment: str, mend: str) -> None:
        self.environment = environment
        self.cause = (
            f"The environment of {folder} names a module or a path, and a run folder is not "
            "trusted with those. If you trust it, name it yourself"
        )
        super().__init__(f"{self.cause}: {mend}")

    def __reduce__(self) -> Any:
        return ValueError, self.args


def load_agent(folder: str | os.PathLike[str], *, environment: str | None = None) -> Any:
    """The agent of a run, with its data, as its last checkpoint holds it. No file is changed.

    That of an earlier release is migrated, as by `stored.migrate`.

    It builds the run's environment, for the specs. `train` takes as many environments as the run
    had, with the same mask and frame stack.

    Args:
      folder: The run's. None of its code is run, so it may come from anyone.
      environment: The name of the run's environment. It is needed if that names a path, or a
        module that has not been imported.
    """
    folder = pathlib.Path(folder)
    summary = folders.summary_of_run(folder)
    stored = upgrades.upgraded(summary)
    if not checkpoints.exists(folder):
        raise ValueError(f"The run in {folder} has no checkpoint. Resume it until it saves one.")
    asked = config.config_of(stored)
    description = running.continued(asked, config.describe(asked), stored)
    if environment is None:
        description["environment"] = _own_environment(folder, stored, "load_agent")
    elif environment != stored["environment"]:
        arguments = names.parse(environment, stored["seed"]).arguments
        description |= {"environment": environment, "environment_arguments": arguments}
    with Training(description, summaries=False) as training:
        upgrades.announce(summary)
        checkpoints.restore(folder, training.variables, training.migrate)
    return training.agent


def _own_environment(folder: pathlib.Path, run: dict[str, Any], function: str) -> str:
    name = run["environment"]
    if harmless := config.harmless_name(name):
        return harmless
    raise UnnamedEnvironment(folder, name, f"{function}({str(folder)!r}, environment={name!r})")


def task_to_play(
    folder: pathlib.Path, run: dict[str, Any], environment: str | None, function: str
) -> tuple[str, names.Task]:
    """The one that the user named, or else the run's own if that is harmless; and its name."""
    name = _own_environment(folder, run, function) if environment is None else environment
    return name, config.task_of(run) if name == run["environment"] else names.parse(
        name, run["seed"]
    )


def evaluate(
    folder: str | os.PathLike[str],
    *,
    episodes: int = 20,
    seed: int = 0,
    environment: str | None = None,
    video: str | os.PathLike[str] | None = None,
    best: bool = False,
    max_steps: int = playing.MOST_STEPS,
    progress: bool = False,
) -> dict[str, Any]:
    """Plays a run's greedy policy, writes `evaluation.json` in its folder, and returns the same.

    Args:
      folder: The run's. None of its code is run, so it may come from anyone.
      episodes: How many to play.
      seed: For the environment's noise, below 2**31. No seed repeats the episodes of training.
      environment: Another name to play on, with the same specs. By default the run's own,
        unless that names a path, or a module that has not been imported.
      video: A .gif or .mp4 file for the first episode, or its first 1,000 frames.
      best: Play the best policy that `evaluate_every` kept, and not the last.
      max_steps: An episode is cut here, and counted under "cut".
      progress: Show a progress bar on standard error.
    """
    check_count("episodes", episodes, high=10**7)
    check_count("max_steps", max_steps)
    playing.check_seed(seed)
    folder = pathlib.Path(folder)
    summary = folders.summary_of_run(folder)
    run = summary["config"]
    name, task = task_to_play(folder, run, environment, "evaluate")
    renders = task.family == names.GYM
    with contextlib.ExitStack() as stack:
        played = stack.enter_context(playing.environment(task, run, seed))
        act = _policy(folder, summary, best, played, name)
        if video is not None:
            from tfp_dprl.experiments.run_folders.videos import Video

            drawn = task.arguments | ({"render_mode": "rgb_array"} if renders else {})
            shown = playing.environment(dataclasses.replace(task, arguments=drawn), run, seed)
            stack.enter_context(shown)
            film = Video(
                pathlib.Path(video), shown, renders=renders, stacked=run["frame_stack"] > 1
            )
            with contextlib.closing(film):
                playing.play(shown, act, max_steps, film.add)
        with running._plain_errors():
            turns = _progress.bar(
                progress, iterable=range(episodes), total=episodes, unit=" episodes", delay=2
            )
            found = [playing.play(played, act, max_steps) for _ in turns]
    mean, error = playing.mean_and_error([episode.total for episode in found])
    result = {
        "format_version": folders.FORMAT_VERSION,
        "environment": environment or run["environment"],
        "policy": folders.BEST_POLICY if best else folders.POLICY,
        "seed": seed,
        "mean_return": mean,
        "standard_error": error,
        "returns": [episode.total for episode in found],
        "steps": [episode.steps for episode in found],
        "cut": sum(episode.is_cut for episode in found),
    }
    files.write_json(folder / folders.EVALUATION, result)
    return result


def stored_policy(
    folder: pathlib.Path, summary: dict[str, Any], best: bool, spec: Any, name: str
) -> Any:
    """The SavedModel, or the checkpoint's policy if the run never got to export that.

    Args:
      spec: Of the observations that it will be given, in the environment of this `name`.
    """
    path = folder / (folders.BEST_POLICY if best else folders.POLICY)
    if best and not path.exists():
        raise ValueError(f"{folder} has no best policy. A run keeps one with --evaluate-every.")
    # Up to 0.2.0 there was no such key, and a failed run may have kept an older export.
    had_stopped = summary["status"] in ("finished", "interrupted")
    is_current = summary.get("policy_is_current", had_stopped or not checkpoints.exists(folder))
    if best or (is_current and path.exists()):
        return _loaded(path, spec)
    own = config.harmless_name(summary["config"]["environment"])
    policy = load_agent(folder, environment=own or name).policy
    warnings.warn(
        f"{folder} has no export of its latest policy, so its checkpoint is played.",
        _progress.Notice,
        stacklevel=1,
    )
    _check_specs(_layout(policy.time_step_spec.observation), _layout(spec))
    return policy


def _policy(
    folder: pathlib.Path, summary: dict[str, Any], best: bool, played: Any, name: str
) -> playing.Act:
    spec = tensor_spec.from_spec(played.observation_spec())
    policy = stored_policy(folder, summary, best, spec, name)
    if hasattr(policy, "signatures"):
        choose = _served(policy, spec)
    else:
        act = collecting.actor(policy, 1)
        choose = lambda step: act([step])[0]  # noqa: E731
    bounds = played.action_spec()

    def checked(step: Any) -> Any:
        action = choose(step)
        if not bounds.check_array(action.astype(bounds.dtype)):
            raise ValueError(
                f"The policy's action {action} does not fit this environment's, {bounds}. "
                "Evaluate on one with the run's actions."
            )
        return action

    return checked


def _loaded(path: pathlib.Path, spec: Any) -> Any:
    try:
        model = saved_models.load(path)
        arguments = model.signatures["action"].structured_input_signature[1]
    except saved_models.Unsafe:
        raise
    except Exception as error:
        raise ValueError(
            f"The policy in {path} cannot be loaded ({type(error).__name__}). Resume the run, "
            "which writes its last policy again."
        ) from error
    taken = {key: (x.shape[1:].as_list(), x.dtype.name) for key, x in arguments.items()}
    taken.pop("policy_state", None)
    _check_specs(taken, _layout(spec))
    return model


def _served(model: Any, spec: Any) -> playing.Act:
    layout, serve = _layout(spec), model.signatures["action"]
    state_spec, state = serve.structured_input_signature[1].get("policy_state"), {}

    def act(step: Any) -> Any:
        if state_spec is not None and step.is_first():
            state["policy_state"] = tf.zeros([1, *state_spec.shape[1:]], state_spec.dtype)
        leaves = (tf.constant(leaf[None]) for leaf in tf.nest.flatten(step.observation))
        served = serve(**dict(zip(layout, leaves, strict=True)), **state)
        state.update({name: served[name] for name in state})
        return served["action"].numpy()[0]

    return act


def _layout(spec: Any) -> dict[str, tuple[list[int], str]]:
    # A loaded signature has "_" for the ".", "/" and "-" that a name may keep in the graph.
    keys = [re.sub(r"\W", "_", name) for name in _signatures.input_names(tr.leaf_names(spec))]
    leaves = zip(keys, tf.nest.flatten(spec), strict=True)
    return {name: (leaf.shape.as_list(), leaf.dtype.name) for name, leaf in leaves}


def _check_specs(taken: dict[str, Any], given: dict[str, Any]) -> None:
    if taken != given:
        raise ValueError(
            f"The policy takes {taken}, and this environment gives {given}. Evaluate on one "
            "with the run's observations."
        )
