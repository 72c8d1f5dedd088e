"""What a program must know to use an exported model: the file's metadata."""

from typing import Any

from pclp_jax.errors import format_list
from pclp_jax.model import Model
from pclp_jax.outputs.onnx import inputs


def metadata(model: Model) -> dict[str, Any]:
    """Returns the JSON values that the file carries. `not_carried` says what the model does and the file does not."""
    graph_inputs = inputs.of(model)
    not_carried = ["Known labels and --joint: the file gives each class's own probability, from the input alone."]
    if rules := model.prior.rules.describe(model.classes):
        not_carried.append(f"The rules, which the file's probabilities and tags may break: {format_list(rules)}.")
    return {
        "classes": model.classes,
        "thresholds": model.thresholds.tolist(),
        **graph_inputs.metadata(),
        "method": model.method,
        "input": graph_inputs.describe(),
        "not_carried": not_carried + graph_inputs.not_carried(),
    }
