"""A TensorFlow checkpoint as a graph of plain arrays, and a copy of one with new parts."""

import collections
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

_VARIABLE, _PYTHON_STATE = "VARIABLE_VALUE", "py_state"


class Checkpoint:
    """Reads the files with this prefix.

    Attributes:
      paths: By the number of each object, the names that lead to it. Nearer ones come first.
    """

    def __init__(self, prefix: str) -> None:
        try:
            self.view = tf.train.CheckpointView(prefix)
            self.reader = tf.train.load_checkpoint(prefix)
        except (tf.errors.OpError, ValueError) as error:
            raise ValueError(
                f"There is no readable checkpoint at {prefix}. Give a Checkpointer's folder, or a "
                "prefix such as folder/ckpt-100. For a run's folder, use experiments.load_agent."
            ) from error
        self.shapes = self.reader.get_variable_to_shape_map()
        # TensorFlow keys each tensor on the first path that a breadth-first search finds to it.
        self.paths: dict[int, tuple[str, ...]] = {0: ()}
        waiting = collections.deque([0])
        while waiting:
            for name, child in self.view.children(parent := waiting.popleft()).items():
                if child not in self.paths:
                    self.paths[child] = (*self.paths[parent], name)
                    waiting.append(child)

    def __iter__(self) -> Iterator["Saved"]:
        return (Saved(self, number) for number in self.paths)


class Saved:
    """One object of a checkpoint. Paths from it are such as "_q/unit"."""

    def __init__(self, checkpoint: Checkpoint, number: int) -> None:
        self.checkpoint, self.number, self.path = checkpoint, number, checkpoint.paths[number]
        self.children: dict[str, int] = checkpoint.view.children(number)
        self.key = "".join(x.replace(".", "..").replace("/", ".S") + "/" for x in self.path)

    def __contains__(self, path: str) -> bool:
        name, _, rest = path.partition("/")
        return name in self.children and (not rest or rest in self.at(name))

    def __getitem__(self, path: str) -> Any:
        return self.at(path).value()

    def at(self, path: str) -> "Saved":
        name, _, rest = path.partition("/")
        child = Saved(self.checkpoint, self.children[name])
        return child.at(rest) if rest else child

    def each(self, path: str) -> list["Saved"]:
        """The items of a list."""
        items = self.at(path)
        return [items.at(str(i)) for i in range(len(items.children))]

    def value(self, attribute: str = _VARIABLE) -> Any:
        """Of a variable, or of a module that wraps one."""
        if "variable" in self.children:
            return self["variable"]
        return self.checkpoint.reader.get_tensor(f"{self.key}.ATTRIBUTES/{attribute}")

    def descendants(self) -> set[int]:
        """Their numbers, and its own."""
        found, waiting = set(), {self.number}
        while waiting:
            found.add(number := waiting.pop())
            waiting |= set(self.checkpoint.view.children(number).values()) - found
        return found


def copied(checkpoint: Checkpoint, replacements: Mapping[int, Any]) -> tf.train.Checkpoint:
    """What saves the same again, with these objects by number in place of the saved ones.

    An object that is replaced by None is left out.
    """
    made = dict(replacements)

    def copy(saved: Saved) -> Any:
        if saved.number not in made:
            made[saved.number] = own = _stand_in(saved)
            for name, number in saved.children.items():
                if (child := copy(Saved(checkpoint, number))) is not None:
                    setattr(own, name, child)
        return made[saved.number]

    return tf.train.Checkpoint(copy(Saved(checkpoint, 0)))


def _stand_in(saved: Saved) -> Any:
    own = [key for key in saved.checkpoint.shapes if key.startswith(f"{saved.key}.")]
    kinds = [key.removeprefix(f"{saved.key}.ATTRIBUTES/") for key in own]
    if kinds == [_VARIABLE]:
        return tf.Variable(saved.value())
    if kinds == [_PYTHON_STATE]:
        return _Bytes(saved.value(_PYTHON_STATE))
    if kinds:
        raise ValueError(
            f"The checkpoint also holds {'/'.join(saved.path)}, which cannot be copied. Give "
            "migrate the checkpoint's prefix in place of its folder, and save in a new folder."
        )
    return tf.Module()


class _Bytes(tf.train.experimental.PythonState):
    def __init__(self, value: bytes) -> None:
        self._value = value

    def serialize(self) -> bytes:
        return self._value

    def deserialize(self, value: bytes) -> None:
        self._value = value
