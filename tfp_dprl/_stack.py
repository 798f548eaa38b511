"""The one dependency that pip cannot always install by itself."""

import importlib.util


def require_tf_agents() -> None:
    """Raises an ImportError that says how to install TF-Agents, if it is missing."""
    if importlib.util.find_spec("tf_agents") is None:
        raise ImportError(
            "TF-Agents is not installed. From Python 3.12 on its own pins cannot be met, so "
            "install it without them: pip install --no-deps tf-agents==0.19.0"
        )
