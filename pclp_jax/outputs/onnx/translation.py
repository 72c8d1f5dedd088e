"""Translates a JAX function of one batch into an ONNX model that takes any batch size.

No existing converter serves. jax2onnx 0.20 excludes the orbax-checkpoint that checkpoints need, and 0.13, the last
release that installs beside it, fails on both ResNet and DINOv2. jax2tf no longer writes the TensorFlow operations
that tf2onnx reads.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend import core
from jax.interpreters import partial_eval
from onnx import helper

from pclp_jax.errors import UserError
from pclp_jax.outputs.onnx.graph import Graph, Unsupported, Value, element_type
from pclp_jax.outputs.onnx.primitives import OPSET, RULES, Equation

# Primitives that only call another jaxpr, and the parameter that holds it.
_CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


def translate(
    function: Callable[..., Sequence[jax.Array]],
    inputs: Mapping[str, jax.ShapeDtypeStruct],
    outputs: Sequence[str],
    formulas: Mapping[str, str] | None = None,
) -> onnx.ModelProto:
    """Returns `function` as an ONNX model. Whatever does not depend on the inputs is computed now, and stored.

    Args:
      function: maps the inputs to one array for each of `outputs`.
      inputs: the shape and the type of each input, by its name. A size may be one of `jax.export.symbolic_shape`.
      outputs: the names of the outputs.
      formulas: the value of any other symbolic size that `function` uses, as `Graph` takes it.
    """
    traced = _trace(function, list(inputs.values()))
    # What no output needs, such as a head's terms for training, need not have a translation.
    jaxpr, _ = partial_eval.dce_jaxpr(traced.jaxpr, [True] * len(outputs), instantiate=True)

    opsets = [helper.make_opsetid("", OPSET)]
    model = onnx.ModelProto(ir_version=helper.find_min_ir_version_for(opsets), opset_import=opsets)
    axes = {str(size): (name, axis) for name, array in inputs.items() for axis, size in enumerate(array.shape)}
    graph = Graph(model.graph, axes, formulas or {})
    model.graph.input.extend(_declare(name, array) for name, array in inputs.items())
    # JAX traces integers of 64 bits as those of 32.
    as_traced = [
        name if inputs[name].dtype == array.dtype else graph.cast(name, array.dtype)
        for name, array in zip(inputs, traced.in_avals, strict=True)
    ]
    results = _evaluate(graph, jaxpr, traced.consts, as_traced)
    for name, result, array in zip(outputs, results, traced.out_avals, strict=True):
        model.graph.node.append(helper.make_node("Identity", [graph.name(result)], [name]))
        model.graph.output.append(_declare(name, array))
    return model


def _trace(function: Callable[..., Any], inputs: Sequence[jax.ShapeDtypeStruct]) -> core.ClosedJaxpr:
    try:
        with jax.default_matmul_precision("highest"):
            return jax.make_jaxpr(function)(*inputs)
    except Exception as error:  # A head or a backbone may be the user's own program.
        reason = str(error.__cause__ or error).partition("\n")[0]
        raise UserError(
            f"This model cannot be traced with a batch of any size ({reason}). In a head or a backbone of your own, "
            "write x.shape[0] for len(x), and do not branch on it."
        ) from error


def _declare(name: str, array: Any) -> onnx.ValueInfoProto:
    shape = [str(size) if jax.export.is_symbolic_dim(size) else size for size in array.shape]
    return helper.make_tensor_value_info(name, element_type(array.dtype), shape)


def _evaluate(graph: Graph, jaxpr: core.Jaxpr, constants: Sequence[Value], inputs: Sequence[Value]) -> list[Value]:
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def read(variable: Any) -> Value:
        is_literal = isinstance(variable, core.Literal)
        return np.asarray(variable.val, variable.aval.dtype) if is_literal else values[variable]

    for equation in jaxpr.eqns:
        results = _apply(graph, equation, list(map(read, equation.invars)))
        values.update(zip(equation.outvars, results if isinstance(results, list) else [results], strict=True))
    return list(map(read, jaxpr.outvars))


def _apply(graph: Graph, equation: Equation, inputs: list[Value]) -> Value:
    name = equation.primitive.name
    if name in _CALLS:
        called = equation.params[_CALLS[name]]
        return _evaluate(graph, getattr(called, "jaxpr", called), getattr(called, "consts", ()), inputs)
    sizes = [size for output in equation.outvars for size in output.aval.shape]
    is_known = not any(isinstance(each, str) for each in inputs) and not any(map(jax.export.is_symbolic_dim, sizes))
    if is_known and name != "dim_as_value":
        return equation.primitive.bind(*inputs, **equation.params)
    try:
        if name not in RULES:
            raise Unsupported("at all")
        return RULES[name](graph, equation, *inputs)
    except Unsupported as error:
        raise UserError(
            f"This model cannot be exported: JAX's operation `{name}` is not translated to ONNX {error}. "
            "Write that step of your head or backbone with other operations, or run the model with `pclp serve`."
        ) from None
