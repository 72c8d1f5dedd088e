"""The ONNX nodes of each JAX primitive that the library's networks, and the usual layers of Flax, are made of.

A rule takes the graph, the primitive's equation and its inputs, and returns its output, or a list if it has several.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from pclp_jax.outputs.onnx.graph import Graph, Unsupported, Value, integers

OPSET = 18
_END = np.iinfo(np.int64).max  # A bound of a slice that lies beyond any axis.

Equation = Any
Rule = Callable[..., Value]

# Primitives that are one ONNX operator with the same inputs.
_OPERATORS = {
    "abs": "Abs",
    "add": "Add",
    "cos": "Cos",
    "div": "Div",
    "eq": "Equal",
    "erf": "Erf",
    "exp": "Exp",
    "floor": "Floor",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "log": "Log",
    "lt": "Less",
    "min": "Min",
    "mul": "Mul",
    "neg": "Neg",
    "pow": "Pow",
    "sign": "Sign",
    "sin": "Sin",
    "sqrt": "Sqrt",
    "sub": "Sub",
    "tanh": "Tanh",
}
_LOGICAL = {"and": "And", "not": "Not", "or": "Or"}
_REDUCTIONS = {"reduce_max": "ReduceMax", "reduce_min": "ReduceMin", "reduce_sum": "ReduceSum"}
_IDENTITIES = ("copy", "name", "optimization_barrier", "stop_gradient")


def _shape(variable: Any) -> tuple[Any, ...]:
    return variable.aval.shape


def _number(equation: Equation, value: float) -> np.ndarray:
    """Returns `value` in the type of the equation's output."""
    return np.array(value, equation.outvars[0].aval.dtype)


def _operator(name: str, graph: Graph, equation: Equation, *inputs: Value) -> Value:
    return graph.add(name, *inputs)


def _logical(name: str, graph: Graph, equation: Equation, *inputs: Value) -> Value:
    if equation.outvars[0].aval.dtype != bool:
        raise Unsupported("on integers")
    return graph.add(name, *inputs)


def _reduction(name: str, graph: Graph, equation: Equation, x: Value) -> Value:
    return graph.add(name, x, integers(equation.params["axes"]), keepdims=0, noop_with_empty_axes=1)


def _identity(graph: Graph, equation: Equation, *inputs: Value) -> Value:
    return list(inputs)


def _maximum(graph: Graph, equation: Equation, x: Value, y: Value) -> Value:
    """A maximum with 0 becomes Relu, which a runtime merges into the layer before it."""
    is_zero = not isinstance(y, str) and np.ndim(y) == 0 and y == 0
    return graph.add("Relu", x) if is_zero and equation.outvars[0].aval.dtype == np.float32 else graph.add("Max", x, y)


def _logistic(graph: Graph, equation: Equation, x: Value) -> Value:
    """ONNX Runtime's Sigmoid is an approximation. This quotient keeps small values, and never exceeds 1."""
    return graph.add("Reciprocal", graph.add("Add", _number(equation, 1), graph.add("Exp", graph.add("Neg", x))))


def _select(graph: Graph, equation: Equation, which: Value, *cases: Value) -> Value:
    if equation.invars[0].aval.dtype != bool:
        raise Unsupported("by an integer")
    return graph.add("Where", which, cases[1], cases[0])


def _convert(graph: Graph, equation: Equation, x: Value) -> Value:
    old, new = equation.invars[0].aval.dtype, equation.outvars[0].aval.dtype
    return x if old == new else graph.cast(x, new)


def _reshape(graph: Graph, equation: Equation, x: Value) -> Value:
    if equation.primitive.name == "reshape" and equation.params["dimensions"] is not None:
        raise Unsupported("in another order than row by row")
    return graph.reshape(x, _shape(equation.invars[0]), _shape(equation.outvars[0]))


def _broadcast(graph: Graph, equation: Equation, x: Value) -> Value:
    old, new = _shape(equation.invars[0]), _shape(equation.outvars[0])
    kept = dict(zip(equation.params["broadcast_dimensions"], old, strict=True))
    aligned = [kept.get(axis, 1) for axis in range(len(new))]
    x = graph.reshape(x, old, aligned)
    grown = [1 if size == wanted else wanted for size, wanted in zip(aligned, new, strict=True)]
    return x if tuple(aligned) == new else graph.add("Expand", x, graph.shape(grown))


def _cut(graph: Graph, x: Value, sizes: Any, starts: Any, ends: Any, steps: Any = None) -> Value:
    # An axis that is read to its end needs no size, so the runtime can still infer the shapes that follow.
    ends = [_END if end == size else end for end, size in zip(ends, sizes, strict=True)]
    axes, steps = integers(range(len(sizes))), integers(steps or [1] * len(sizes))
    return graph.add("Slice", x, graph.shape(starts), graph.shape(ends), axes, steps)


def _slice(graph: Graph, equation: Equation, x: Value) -> Value:
    bounds = (equation.params[name] for name in ("start_indices", "limit_indices", "strides"))
    return _cut(graph, x, _shape(equation.invars[0]), *bounds)


def _gather(graph: Graph, equation: Equation, x: Value, indices: Value) -> Value:
    """Looks up the rows of a table, or indexes by fixed numbers.

    With a symbolic batch size, even `x[:, 0]` and `x[:, ::2]` come here.
    """
    numbers, lengths = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    old, new, axes = _shape(equation.invars[0]), _shape(equation.outvars[0]), numbers.start_index_map
    is_lookup = axes == numbers.collapsed_slice_dims == (0,) and new == (*_shape(equation.invars[1])[:-1], *old[1:])
    if is_lookup and isinstance(indices, str) and not isinstance(x, str) and equation.params["mode"].name == "CLIP":
        bounds = np.array([0, old[0] - 1], equation.invars[1].aval.dtype)
        return graph.add("Gather", x, graph.add("Clip", graph.add("Squeeze", indices, integers([-1])), *bounds))
    if (
        isinstance(indices, str)
        or numbers.operand_batching_dims
        or any(jax.export.is_symbolic_dim(old[a]) for a in axes)
    ):
        raise Unsupported("at places that depend on the input")
    indices = np.asarray(indices)
    if ((indices < 0) | (indices > [old[axis] - lengths[axis] for axis in axes])).any():
        raise Unsupported("out of bounds")
    if indices.ndim == 1:
        start_of = dict(zip(axes, indices.tolist(), strict=True))
        starts = [start_of.get(axis, 0) for axis in range(len(old))]
        ends = [start + length for start, length in zip(starts, lengths, strict=True)]
        return graph.reshape(_cut(graph, x, old, starts, ends), lengths, new)

    # Several places: the indexed axes are merged into one, which the axes of the places then replace.
    first, stop = axes[0], axes[0] + len(axes)
    offsets = tuple(axis for axis in range(len(new)) if not first <= axis < first + indices.ndim - 1)
    is_in_place = axes == numbers.collapsed_slice_dims == tuple(range(first, stop)) and numbers.offset_dims == offsets
    if not is_in_place or new != (*old[:first], *indices.shape[:-1], *old[stop:]):
        raise Unsupported("with lists or steps in axes that are apart, or beside a range")
    merged = graph.reshape(x, old, [*old[:first], math.prod(old[first:stop]), *old[stop:]])
    return graph.add("Gather", merged, np.ravel_multi_index(np.moveaxis(indices, -1, 0), old[first:stop]), axis=first)


def _iota(graph: Graph, equation: Equation) -> Value:
    if len(shape := _shape(equation.outvars[0])) != 1:
        raise Unsupported("with several axes")
    count = graph.add("Squeeze", graph.shape(shape))
    return graph.cast(graph.add("Range", np.int64(0), count, np.int64(1)), equation.outvars[0].aval.dtype)


def _reverse(graph: Graph, equation: Equation, x: Value) -> Value:
    axes = integers(equation.params["dimensions"])
    return graph.add("Slice", x, np.full_like(axes, -1), np.full_like(axes, -_END), axes, np.full_like(axes, -1))


def _split(graph: Graph, equation: Equation, x: Value) -> Value:
    sizes = equation.params["sizes"]
    return graph.add_with_outputs(len(sizes), "Split", x, graph.shape(sizes), axis=int(equation.params["axis"]))


def _stack(graph: Graph, equation: Equation, *inputs: Value) -> Value:
    axis = int(equation.params["axis"])
    return graph.add("Concat", *(graph.add("Unsqueeze", x, integers([axis])) for x in inputs), axis=axis)


def _pad(graph: Graph, equation: Equation, x: Value, filling: Value) -> Value:
    before, after, between = zip(*equation.params["padding_config"], strict=True)
    if any(between):
        raise Unsupported("between the entries")
    return graph.add("Pad", x, graph.shape(before + after), filling)


def _product(graph: Graph, equation: Equation, left: Value, right: Value) -> Value:
    """Brings both sides to stacks of matrices, and multiplies those."""
    (left_summed, right_summed), (left_stacked, right_stacked) = equation.params["dimension_numbers"]
    left_shape, right_shape = map(_shape, equation.invars)
    rows = [axis for axis in range(len(left_shape)) if axis not in (*left_summed, *left_stacked)]
    columns = [axis for axis in range(len(right_shape)) if axis not in (*right_summed, *right_stacked)]

    def as_matrices(x: Value, shape: Any, stacked: Any, first: Any, second: Any) -> tuple[Value, list[Any]]:
        order = [*stacked, *first, *second]
        sizes = [shape[axis] for axis in stacked] + [math.prod(shape[a] for a in axes) for axes in (first, second)]
        return graph.reshape(graph.transpose(x, order), [shape[axis] for axis in order], sizes), sizes

    left, left_sizes = as_matrices(left, left_shape, left_stacked, rows, left_summed)
    right, right_sizes = as_matrices(right, right_shape, right_stacked, right_summed, columns)
    product = graph.add("MatMul", left, right)
    return graph.reshape(product, [*left_sizes[:-1], right_sizes[-1]], _shape(equation.outvars[0]))


def _pads(padding: Any) -> list[int]:
    """Converts a (before, after) for each axis to ONNX's order: all that come before, then all that come after."""
    return list(map(int, itertools.chain(*zip(*padding, strict=True))))


def _convolution(graph: Graph, equation: Equation, x: Value, kernel: Value) -> Value:
    params = equation.params
    if set(params["lhs_dilation"]) != {1} or params["batch_group_count"] != 1:
        raise Unsupported("as a transposed convolution, or in groups of rows")
    input_axes, kernel_axes, output_axes = params["dimension_numbers"]
    y = graph.add(
        "Conv",
        graph.transpose(x, input_axes),
        graph.transpose(kernel, kernel_axes),
        strides=params["window_strides"],
        pads=_pads(params["padding"]),
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return graph.transpose(y, np.argsort(output_axes).tolist())


def _pool(name: str, graph: Graph, equation: Equation, x: Value, **attributes: Any) -> Value:
    """Pools over the middle axes of (n, ..., channels)."""
    window, strides, padding = (equation.params[key] for key in ("window_dimensions", "window_strides", "padding"))
    is_dilated = {*equation.params["base_dilation"], *equation.params["window_dilation"]} != {1}
    if is_dilated or len(window) < 3 or any((window[a], strides[a], *padding[a]) != (1, 1, 0, 0) for a in (0, -1)):
        raise Unsupported("with dilation, or across rows or channels")
    order = [0, len(window) - 1, *range(1, len(window) - 1)]
    attributes |= {"kernel_shape": window[1:-1], "strides": strides[1:-1], "pads": _pads(padding[1:-1])}
    return graph.transpose(graph.add(name, graph.transpose(x, order), **attributes), np.argsort(order).tolist())


def _sum_pool(graph: Graph, equation: Equation, x: Value) -> Value:
    mean = _pool("AveragePool", graph, equation, x, count_include_pad=1)
    return graph.add("Mul", mean, _number(equation, math.prod(equation.params["window_dimensions"])))


def _top_k(graph: Graph, equation: Equation, x: Value) -> Value:
    count, axis = integers([equation.params["k"]]), equation.params["axis"]
    values, places = graph.add_with_outputs(2, "TopK", x, count, axis=axis)
    return [values, graph.cast(places, equation.outvars[1].aval.dtype)]


def _add_by_row(graph: Graph, equation: Equation, x: Value, places: Value, updates: Value) -> Value:
    """Adds (n, k) updates to (n, c), each row at places of its own, as `bincount` does under `vmap`."""
    by_row = jax.lax.ScatterDimensionNumbers((), (1,), (1,), (0,), (0,))
    if equation.params["dimension_numbers"] != by_row or len(_shape(equation.invars[2])) != 2:
        raise Unsupported("except within each row of a matrix")
    places = graph.add("Squeeze", places, integers([2]))
    return graph.add("ScatterElements", x, places, updates, axis=1, reduction="add")


RULES: dict[str, Rule] = {
    **{primitive: functools.partial(_operator, name) for primitive, name in _OPERATORS.items()},
    **{primitive: functools.partial(_logical, name) for primitive, name in _LOGICAL.items()},
    **{primitive: functools.partial(_reduction, name) for primitive, name in _REDUCTIONS.items()},
    **dict.fromkeys(_IDENTITIES, _identity),
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda graph, equation, *parts: graph.add("Concat", *parts, axis=equation.params["dimension"]),
    "conv_general_dilated": _convolution,
    "convert_element_type": _convert,
    "dot_general": _product,
    "erfc": lambda graph, equation, x: graph.add("Sub", _number(equation, 1), graph.add("Erf", x)),
    "expm1": lambda graph, equation, x: graph.add("Sub", graph.add("Exp", x), _number(equation, 1)),
    "gather": _gather,
    "integer_pow": lambda graph, equation, x: graph.add("Pow", x, _number(equation, equation.params["y"])),
    "iota": _iota,
    "log1p": lambda graph, equation, x: graph.add("Log", graph.add("Add", x, _number(equation, 1))),
    "logistic": _logistic,
    "max": _maximum,
    "ne": lambda graph, equation, x, y: graph.add("Not", graph.add("Equal", x, y)),
    "pad": _pad,
    "reduce_window_max": functools.partial(_pool, "MaxPool"),
    "reduce_window_sum": _sum_pool,
    "reshape": _reshape,
    "rev": _reverse,
    "rsqrt": lambda graph, equation, x: graph.add("Reciprocal", graph.add("Sqrt", x)),
    "scatter-add": _add_by_row,
    "select_n": _select,
    "slice": _slice,
    "split": _split,
    "square": lambda graph, equation, x: graph.add("Mul", x, x),
    "squeeze": _reshape,
    "stack": _stack,
    "top_k": _top_k,
    "transpose": lambda graph, equation, x: graph.transpose(x, equation.params["permutation"]),
}
"""The rule of each primitive, by its name."""
