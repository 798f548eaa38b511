"""Loading a SavedModel from someone else, whose graph could read or write any file."""

import pathlib
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.framework import op_def_registry

_GRAPH, _VARIABLES = "saved_model.pb", "variables"

# Every SavedModel has these for TensorFlow Serving. Python reads the variables without them.
_SAVER = re.compile(r"__inference__traced_(save|restore)_\d+")

# The operations with a state that lies in memory alone.
_STATEFUL = re.compile(
    r"VarHandleOp|VarIsInitializedOp|VariableShape|DisableCopyOnRead|DestroyResourceOp"
    r"|(Read|Assign|AssignAdd|AssignSub)VariableOp|Resource(Gather|Scatter|StridedSlice)\w*"
    r"|If|While|Case|StatefulPartitionedCall"
    r"|Random(Uniform|UniformInt|StandardNormal|Gamma|PoissonV2|Shuffle)|Multinomial"
    r"|(Parameterized)?TruncatedNormal|RngReadAndSkip|StatelessRandomGet\w+"
    r"|Assert|CheckNumerics(V2)?"
    r"|(Anonymous)?(Mutable|MutableDense)?HashTable(OfTensors)?(V2)?|LookupTable\w+V2"
)

# TensorFlow calls ReadFile and PyFuncStateless stateless. But a file, an address or a Python
# function has to be named in text, so a stateless operation may take text only in these ways.
_ON_TEXT = re.compile(r"String\w+|AsString|ReduceJoin|Substr|Fingerprint")
_TEXT_ATTRIBUTES = {
    *("message", "equation", "data_format", "src_format", "dst_format", "padding"),
    *("interpolation", "fill_mode", "kernel_type", "config", "config_proto", "executor_type"),
}


class Unsafe(ValueError):
    """A SavedModel that could do more than compute."""


def load(path: pathlib.Path) -> Any:
    """As `tf.saved_model.load`, but raises `Unsafe` before anything of an impure model has run."""
    model = saved_model_pb2.SavedModel.FromString((path / _GRAPH).read_bytes())
    (meta,) = model.meta_graphs
    library = meta.graph_def.library
    for index in reversed(range(len(library.function))):
        if _SAVER.fullmatch(library.function[index].signature.name):
            del library.function[index]
    if found := sorted(set(_impurities(meta))):
        raise Unsafe(
            f"The policy in {path} was not loaded: it holds {', '.join(found)!r:.200}, which a "
            "policy has no need of, and which may reach files or run code. Delete that folder to "
            "evaluate the run's checkpoint."
        )
    # What is loaded is what was checked. TensorFlow would also read the path as a glob pattern.
    with tempfile.TemporaryDirectory() as scratch:
        pathlib.Path(scratch, _GRAPH).write_bytes(model.SerializeToString())
        shutil.copytree(path / _VARIABLES, pathlib.Path(scratch, _VARIABLES))
        return tf.saved_model.load(scratch)


def is_pure(operation: str) -> bool:
    """Whether an operation does no more than compute, on tensors and on state in memory."""
    definition = op_def_registry.get(operation)
    if definition is None or operation.startswith("_") or "Dataset" in operation:
        return False
    if _STATEFUL.fullmatch(operation) or _ON_TEXT.fullmatch(operation):
        return True
    takes_text = any(given.type == tf.string.as_datatype_enum for given in definition.input_arg)
    takes_text |= any(
        "string" in attribute.type
        and not attribute.HasField("allowed_values")
        and attribute.name not in _TEXT_ATTRIBUTES
        for attribute in definition.attr
    )
    return not (definition.is_stateful or takes_text)


def _impurities(meta: Any) -> Iterator[str]:
    if not meta.HasField("object_graph_def"):  # Loading such a graph runs it.
        yield "a graph of TensorFlow 1"
    if meta.asset_file_def or any(node.HasField("asset") for node in meta.object_graph_def.nodes):
        yield "the path of an asset"
    functions = meta.graph_def.library.function
    own = {function.signature.name for function in functions}
    inner = [node for function in functions for node in function.node_def]
    for operation in {node.op for node in [*meta.graph_def.node, *inner]}:
        is_call = operation in own and op_def_registry.get(operation) is None
        if not is_call and not is_pure(operation):
            yield operation
    # Any other name would be looked up among the functions of this process.
    yield from {name for node in inner for name in _called(node.attr.values())} - own


def _called(attributes: Iterable[Any]) -> Iterator[str]:
    for attribute in attributes:
        for function in [attribute.func, *attribute.list.func]:
            if function.name:
                yield function.name
                yield from _called(function.attr.values())
