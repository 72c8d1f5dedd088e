"""An ONNX graph under construction, whose arrays may have symbolic sizes, such as that of the batch."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from onnx import helper, numpy_helper

from pclp_jax.errors import UserError

# An ONNX file is one protobuf message, which holds less than 2 GiB. The rest is room for the nodes and the metadata.
MOST_BYTES = 2**31 - 2**24

_ARITHMETIC = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.FloorDiv: "Div", ast.Pow: "Pow"}
_FUNCTIONS = {"min": "Min", "max": "Max"}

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
      axes: for each symbolic size that is an axis of an input, that input's name and the axis.
      formulas: for each of the others, its value in terms of those, as in "min(tokens, 254)".
    """

    def __init__(
        self, proto: onnx.GraphProto, axes: Mapping[str, tuple[str, int]], formulas: Mapping[str, str]
    ) -> None:
        self.proto, proto.name = proto, "model"
        self._axes, self._formulas, self._bytes = axes, formulas, 0
        self._sizes: dict[str, Value] = {}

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
        """Returns a vector of `sizes`. Those that are symbolic are computed from the inputs' shapes."""
        if not any(map(jax.export.is_symbolic_dim, sizes)):
            return integers(sizes)
        return self.add("Concat", *(self._size(str(size)) for size in sizes), axis=0)

    def _size(self, formula: str) -> Value:
        """Returns a vector of one size, from its formula as JAX prints it. Each is computed once."""
        if formula not in self._sizes:
            self._sizes[formula] = self._compute_size(ast.parse(formula.replace("^", "**"), mode="eval").body)
        return self._sizes[formula]

    def _compute_size(self, term: ast.expr) -> Value:
        match term:
            case ast.Constant(value=int(number)):
                return integers([number])
            case ast.Name(id=name) if name in self._axes:
                source, axis = self._axes[name]
                return self.add("Shape", source, start=axis, end=axis + 1)
            case ast.Name(id=name):
                return self._size(self._formulas[name])
            case ast.UnaryOp(op=ast.USub()):
                return self.add("Neg", self._compute_size(term.operand))
            case ast.BinOp() if type(term.op) in _ARITHMETIC:
                return self.add(_ARITHMETIC[type(term.op)], *map(self._compute_size, (term.left, term.right)))
            case ast.Call(func=ast.Name(id=name)) if name in _FUNCTIONS:
                return self.add(_FUNCTIONS[name], *map(self._compute_size, term.args))
        raise Unsupported(f"with the size {ast.unparse(term)}")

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
