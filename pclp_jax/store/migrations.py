"""All that is done only to open what earlier releases stored. Today's formats are read without it."""

import re
from typing import Any

from pclp_jax.backbones.catalog import presets

# Models of format 1 have two numbers for any head, and these are the fields that they fill.
_FORMAT_1_FIELDS = {
    "readouts": {"top": "size"},
    "relation": {"width": "width"},
    "embeddings": {"width": "width"},
    "votes": {"width": "width"},
}


def upgrade_model(record: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """The contents of a model.json of any format, as today's format has them. `arrays` are the model's."""
    if record["format"] == 1:
        network, inputs, encoder = record["network"], record["inputs"], None
        fields = {field: network[name] for field, name in _FORMAT_1_FIELDS.get(network["head"], {}).items()}
        if name := inputs.get("backbone"):  # That format knows a backbone by its name alone.
            encoder = presets()[name].record() | {"image_size": inputs["image_size"], "frozen": "frozen" in arrays}
        record = record | {"network": network | {"fields": fields}, "encoder": encoder}
    if "encoder_kind" in record:
        return record
    if not record.get("encoder"):
        return record | {"encoder_kind": "table"}
    return record | {"encoder_kind": "frozen" if record["encoder"]["frozen"] else "trainable"}


def upgrade_checkpoint(arrays: dict[str, Any]) -> dict[str, Any]:
    """The arrays of a checkpoint of format 1, in which a `TrainState` called its `opt_state` "moments"."""

    def renamed(name: str) -> str:
        for found in re.finditer(r"-moments(?=-|$)", name):
            if f"{name[: found.start()]}-total" in arrays:  # A method's own memory may have a key of that name too.
                return f"{name[: found.start()]}-opt_state{name[found.end() :]}"
        return name

    return {renamed(name): array for name, array in arrays.items()}
