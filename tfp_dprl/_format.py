"""The number of today's checkpoint format, and the refusal to restore any other in part."""

import logging
import re
from typing import Any

import tensorflow as tf

NUMBER = 3  # Releases 0.1.0 and 0.2.0 wrote formats 1 and 2, without saying so.
NAME = f"format_{NUMBER}"
NEWER = "This checkpoint has a newer format than this tfp-dprl reads. Upgrade tfp-dprl."

# A child that the agents, the policies or the stores of those two had, and that none has now.
_UNNUMBERED = {"_q": 1, "_num_written": 1, "scales": 2, "model": 2, "_num_rows": 2}


class OldFormat(ValueError):
    """A checkpoint has to be migrated."""


def number_of(child: str) -> int | None:
    """The format that a saved agent, policy or store has if it has a child of this name."""
    found = re.fullmatch(r"format_(\d+)", child)
    return int(found[1]) if found else _UNNUMBERED.get(child)


class Numbered:
    """For a `tf.Module`: saves the format's number, and refuses checkpoints that have another."""

    def _add_format_number(self) -> None:
        # In the name too, which is seen before any variable is assigned.
        setattr(self, NAME, tf.Variable(NUMBER, dtype=tf.int64, trainable=False))

    def _lookup_dependency(self, name: str, cached_dependencies: Any = None) -> Any:
        """A restoration asks this for each saved child, and alone gives the second argument."""
        child = super()._lookup_dependency(name, cached_dependencies)  # type: ignore[misc]
        if child is None and cached_dependencies and (number := number_of(name)):
            tf.get_logger().addFilter(_WithoutOneListing())
            if number > NUMBER:
                raise ValueError(NEWER)
            raise OldFormat(
                "This checkpoint is of an earlier tfp-dprl, and nothing was restored. First call "
                "tfp_dprl.stored.migrate(agent, path), with its folder or its prefix as the path. "
                "For a store of your own, give that in place of the agent."
            )
        return child


class _WithoutOneListing(logging.Filter):
    """TensorFlow logs each variable of a restoration that failed, which would bury the reason."""

    listings = 0

    def filter(self, record: logging.LogRecord) -> bool:
        text = str(record.msg)
        starts = "is being deleted with unrestored values" in text
        self.listings += starts
        return self.listings != 1 or not (starts or text.startswith("Value in checkpoint could"))
