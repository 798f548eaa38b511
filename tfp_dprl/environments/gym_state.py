"""The state of a Gymnasium or Gym environment that offers one, with that of `make`'s wrappers."""

from typing import Any

import numpy as np

# The wrappers that `make` adds. Only TimeLimit has anything to save.
_OF_MAKE = ("TimeLimit", "OrderEnforcing", "PassiveEnvChecker")

# Gymnasium's simplest tasks have no methods for it, and keep all their state in these attributes.
_SIMPLE_TASKS = ("gymnasium.envs.classic_control.", "gymnasium.envs.toy_text.")
_SIMPLE_STATE = ("state", "steps_beyond_terminated", "s", "fickle_step", "player", "dealer")


def is_offered(environment: Any) -> bool:
    """False too if a wrapper hides it, since that may have a state of its own."""
    holder = _layers(environment)[-1]
    return _has_methods(holder) or type(holder).__module__.startswith(_SIMPLE_TASKS)


def read(environment: Any) -> dict[str, Any]:
    *wrappers, holder = _layers(environment)
    generator = _generator(environment)
    return {
        "own": holder.get_state() if _has_methods(holder) else _simple_state(holder),
        "elapsed": [vars(wrapper).get("_elapsed_steps") for wrapper in wrappers],
        "generator": generator and generator.bit_generator.state,
    }


def write(environment: Any, state: dict[str, Any]) -> None:
    """Gives what `read` returned to an environment that has been reset."""
    *wrappers, holder = _layers(environment)
    if _has_methods(holder):
        holder.set_state(state["own"])
    else:
        vars(holder).update({key: state["own"][key] for key in _simple_state(holder)})
    for wrapper, elapsed in zip(wrappers, state["elapsed"], strict=True):
        if elapsed is not None:
            wrapper._elapsed_steps = elapsed
    if state["generator"] and (generator := _generator(environment)):
        generator.bit_generator.state = state["generator"]


def _layers(environment: Any) -> list[Any]:
    """From the outside in, as far as the first that is not one of `make`'s wrappers."""
    kind = type(environment)
    if kind.__name__ in _OF_MAKE and kind.__module__.startswith(("gym.", "gymnasium.")):
        return [environment, *_layers(environment.env)]
    return [environment]


def _has_methods(layer: Any) -> bool:
    # Asked of the class, because Gym's wrappers pass on the attributes of what they wrap.
    return all(callable(getattr(type(layer), name, None)) for name in ("get_state", "set_state"))


def _simple_state(task: Any) -> dict[str, Any]:
    return {key: value for key, value in vars(task).items() if key in _SIMPLE_STATE}


def _generator(environment: Any) -> np.random.Generator | None:
    found = getattr(getattr(environment, "unwrapped", environment), "_np_random", None)
    return found if isinstance(found, np.random.Generator) else None
