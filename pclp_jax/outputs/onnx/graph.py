"""An ONNX graph under construction, whose arrays may have the batch size, or a multiple of it, as a dimension."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import onnx
from onnx import helper, numpy_helper

from pclp_jax.errors import UserError

# An ONNX file is one protobuf message, which holds less than 2 GiB. The rest is room for the nodes and the metadata.
MOST_BYTES = 2**31 - 2**24

Value = Any
"""The name of an array that the graph computes, or an array that is known already."""


class Unsupported(Exception):
    """A form of an operation that has no translation. The message says which form."""


def element_type(dtype: Any) -> int:
    """Returns ONNX's number for a NumPy dtype."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def integers(values: Sequence[int]) -> np.ndarray:
    """Returns axes, sizes or indices in the type that ONNX takes them in."""
    return np.array(values, np.int64)


class Graph:
    """Adds nodes and constants to a graph.

    Args:
      proto: the graph, which is empty.
      source: the name of the graph's input.
      batch: the symbolic size of that input's first axis.
    """

    def __init__(self, proto: onnx.GraphProto, source: str, batch: Any) -> None:
        self.proto, proto.name = proto, "model"
        self._source, self._batch, self._bytes = source, batch, 0

    def add(self, operator: str, *inputs: Value, **attributes: Any) -> str:
        """Adds a node that has one output, and returns that output's name."""
        return self.add_with_outputs(1, operator, *inputs, **attributes)[0]

    def add_with_outputs(self, count: int, operator: str, *inputs: Value, **attributes: Any) -> list[str]:
        """Adds a node, and returns the names of its `count` outputs."""
        names = [f"{operator}_{len(self.proto.node)}_{place}" for place in range(count)]
        self.proto.node.append(helper.make_node(operator, list(map(self.name, inputs)), names, **attributes))
        return names

    def name(self, value: Value) -> str:
        """Returns the name by which a node reads `value`. A known array is stored in the graph."""
        if isinstance(value, str):
            return value
        array, name = np.asarray(value), f"constant_{len(self.proto.initializer)}"
        self._bytes += array.nbytes
        if self._bytes > MOST_BYTES:
            raise UserError(
                "This model's weights exceed the 2 GB that one ONNX file can hold. "
                "Train with a smaller backbone, or make a small model of this one with `pclp distill`."
            )
        self.proto.initializer.append(numpy_helper.from_array(array, name))
        return name

    def shape(self, sizes: Sequence[Any]) -> Value:
        """Returns a vector of `sizes`. Those that grow with the batch are computed from the input's shape."""
        factors = [size // self._batch if jax.export.is_symbolic_dim(size) else 0 for size in sizes]
        fixed = [size - factor * self._batch for size, factor in zip(sizes, factors, strict=True)]
        if any(map(jax.export.is_symbolic_dim, factors + fixed)):
            raise Unsupported(f"with the shape {tuple(sizes)}")
        if not any(factors):
            return integers(fixed)
        batch = self.add("Shape", self._source, end=1)
        return self.add("Add", self.add("Mul", batch, integers(factors)), integers(fixed))

    def reshape(self, x: Value, old: Sequence[Any], new: Sequence[Any]) -> Value:
        """Reshapes `x` from the shape `old`. One size that grows with the batch is left for the runtime to infer."""
        if tuple(old) == tuple(new):
            return x
        inferred = [-1 if jax.export.is_symbolic_dim(size) else size for size in new]
        return self.add("Reshape", x, integers(inferred) if inferred.count(-1) <= 1 else self.shape(new))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        """Puts the axes of `x` in this `order`."""
        axes = list(map(int, order))
        return x if axes == sorted(axes) else self.add("Transpose", x, perm=axes)

    def cast(self, x: Value, dtype: Any) -> str:
        """Converts `x` to a NumPy dtype."""
        return self.add("Cast", x, to=element_type(dtype))
