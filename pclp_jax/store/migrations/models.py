"""Opening the model folders of earlier releases."""

import logging
from pathlib import Path
from typing import Any

from pclp_jax.backbones.catalog import presets
from pclp_jax.data import copies
from pclp_jax.data.dataset import Dataset

# Models of format 1 have two numbers for any head, and these are the fields that they fill.
_FORMAT_1_FIELDS = {
    "readouts": {"top": "size"},
    "relation": {"width": "width"},
    "embeddings": {"width": "width"},
    "votes": {"width": "width"},
}

log = logging.getLogger("pclp_jax")


def upgrade_model(record: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """Returns the contents of a model.json of any format, as today's format has them. `arrays` are the model's."""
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


def infer_seen(run: dict[str, Any] | None, path: str, dataset: Dataset) -> copies.Fingerprints | None:
    """Infers which rows of `dataset`, read from `path`, a model has seen that was stored with no record of them.

    They are the rows outside the test split, if there is one or if the model was trained on this very data. `run` is
    the config.json beside the model, if it has one.
    """
    trained_on = Path(run["config"]["data"]["path"]).expanduser().resolve() if run else None
    if dataset.test or trained_on == Path(path).expanduser().resolve():
        return copies.learned_from(dataset)
    log.warning(
        "This model was stored with no record of its rows, so the score is too high if it learned from any of these. "
        "Train it again to have them left out."
    )
    return None
