"""Converts the fields of a `Model` to the record and the arrays that a folder or a pickle stores, and back."""

import dataclasses
import os
from typing import Any

import flax.errors
import jax
import numpy as np
import pydantic

from pclp_jax import _imports
from pclp_jax.backbones.families.custom import CustomArchitecture
from pclp_jax.config.fields import is_plain
from pclp_jax.data.copies import Fingerprints
from pclp_jax.encoders import ENCODERS
from pclp_jax.encoders.base import Encoder
from pclp_jax.errors import UserError
from pclp_jax.features import Features
from pclp_jax.joint import LabelPrior
from pclp_jax.methods import HEADS
from pclp_jax.nets.heads import Head
from pclp_jax.nets.network import Network, Variables
from pclp_jax.numerics.calibration import Calibration
from pclp_jax.numerics.precision import PrecisionCurves
from pclp_jax.store import model_files
from pclp_jax.store.migrations.models import upgrade_model
from pclp_jax.store.model_files import NetworkRecord, Record


def pack(
    method: str,
    classes: tuple[str, ...],
    encoder: Encoder,
    network: Network,
    variables: Variables,
    calibration: Calibration,
    prior: LabelPrior,
    seen: Fingerprints | None,
    precision_curves: PrecisionCurves | None,
) -> tuple[Record, dict[str, Any]]:
    """Returns the record and the nested dict of arrays that store a model with these fields."""
    record = Record(
        method=method,
        classes=classes,
        inputs=encoder.spec,
        network=_describe_head(network.head, network.scaling),
        encoder_kind=encoder.stored_as,
        encoder=encoder.record(),
    )
    return record, {
        "network": variables,
        "calibration": calibration._asdict(),
        "prior": prior.arrays(),
        "frozen": encoder.arrays(),
        "seen": {} if seen is None else seen.arrays(),
        "precision": {} if precision_curves is None else precision_curves._asdict(),
    }


def unpack(
    record: Record, arrays: dict[str, Any], allow: _imports.Allowed, network: Network | None = None
) -> dict[str, Any]:
    """Returns the fields of the model that `pack` stored, by name. A given `network` replaces the record's."""
    kinds = {kind.stored_as: kind for kind in ENCODERS}
    if record.encoder_kind not in kinds:
        raise ValueError(f"this version of pclp-jax has no encoder {record.encoder_kind!r}")
    encoder = kinds[record.encoder_kind].restore(record.inputs, record.encoder, arrays.get("frozen", {}), allow)
    if network is None:
        head = _rebuild_head(record.network, len(record.classes), allow)
        network = Network(head, record.network.scaling, encoder.trunk())
    return {
        "method": record.method,
        "classes": record.classes,
        "encoder": encoder,
        "network": network,
        "variables": arrays["network"],
        "calibration": Calibration(**arrays["calibration"]),
        "prior": LabelPrior.from_arrays(arrays["prior"]) if arrays.get("prior") else LabelPrior(),
        "seen": Fingerprints.from_arrays(arrays["seen"]) if arrays.get("seen") else None,
        "precision_curves": PrecisionCurves(**arrays["precision"]) if arrays.get("precision") else None,
    }


def save(path: str | os.PathLike[str], fields: dict[str, Any]) -> None:
    """Writes the model with these fields to the folder `path`."""
    record, arrays = pack(**fields)
    for name, value in record.network.fields.items():
        if not is_plain(value):
            head = record.network.head
            raise UserError(f"The head {head} cannot be saved: {name} must be a number, text or a tuple of them.")
    model_files.write(path, record, arrays)


def load(path: str | os.PathLike[str], allow: _imports.Allowed) -> dict[str, Any]:
    """Returns the fields of the model in the folder `path`, or in the workdir `path`."""
    folder = model_files.find(path)
    try:
        record, arrays = model_files.read(folder)
        fields = unpack(record, arrays, allow)
        _check_shapes(record.classes, fields["encoder"], fields["network"], arrays)
        return fields
    except UserError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError, flax.errors.FlaxError) as error:
        raise UserError(f"{folder / model_files.RECORD} is damaged: {_reason(error)}.") from error


def to_state(fields: dict[str, Any]) -> dict[str, Any]:
    """Returns what a pickle holds of the model with these fields: plain data, NumPy arrays and the user's own code.

    Unlike a folder, it can hold a head whose fields are not JSON, and a network that is built in some other way.
    """
    record, arrays = pack(**fields)
    network, own_code = fields["network"], _own_backbones(fields["encoder"])
    contents = record.model_dump(exclude={"network"}) | {"network": dict(record.network)}
    if _imports.is_name(record.network.head):
        own_code[record.network.head] = type(network.head)
    own_network = None if type(network) is Network and isinstance(network.head, Head) else network
    return {"record": contents, "arrays": jax.device_get(arrays), "own_code": own_code, "own_network": own_network}


def from_state(state: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of the model that `to_state` stored, in this version or an earlier one."""
    contents, arrays = state["record"], state["arrays"]
    if contents["format"] > model_files.FORMAT:
        raise UserError(f"This pickle's model has the newer format {contents['format']}. Upgrade pclp-jax to open it.")
    record = Record.model_validate(upgrade_model(contents, arrays))
    return unpack(record, arrays, state["own_code"], state.get("own_network"))


def _own_backbones(part: Any) -> dict[str, Any]:
    """Finds the functions of the user's backbones within an encoder, by the names that its record gives them."""
    if isinstance(part, CustomArchitecture):
        return {part.name: part.function}
    fields = dataclasses.fields(part) if dataclasses.is_dataclass(part) else ()
    return {name: found for field in fields for name, found in _own_backbones(getattr(part, field.name)).items()}


def _check_shapes(names: tuple[str, ...], encoder: Encoder, network: Network, arrays: dict[str, Any]) -> None:
    """Checks that model.json, which may have been edited, fits the weights. Renaming a class there is fine."""
    classes, width = len(arrays["calibration"]["thresholds"]), len(arrays["network"]["scaling"]["shift"])
    if len(names) != classes or len(set(names)) != classes:
        raise ValueError(f"it must name {classes} different classes, as the weights have")
    if encoder.width != width:
        raise ValueError(f"it gives {encoder.width} features, and the weights have {width}")
    if not encoder.spec.backbone:  # Tracing finds a head that does not fit its variables.
        jax.eval_shape(network.evaluate, arrays["network"], Features(np.zeros((1, width), np.float32)))


def _describe_head(head: Head, scaling: str) -> NetworkRecord:
    name = head.stored_as if type(head) in HEADS.values() else _imports.name_of(head)
    fields = {}
    for field in dataclasses.fields(head):
        if field.init and field.name not in ("classes", "parent"):
            value = getattr(head, field.name)
            # Flax's own field `name`, a dtype or an activation is left out if it is as the class has it.
            if value is not field.default or (is_plain(value) and field.name != "name"):
                fields[field.name] = value
    return NetworkRecord.model_validate({"scaling": scaling, "head": name, "fields": fields})


def _rebuild_head(record: NetworkRecord, classes: int, allow: _imports.Allowed) -> Head:
    """Builds the stored head. Raises a `ValueError` or a `TypeError` for fields that it does not take."""
    if _imports.is_name(record.head):
        kind = _imports.permitted(record.head, allow, "head")
    elif (kind := HEADS.get(record.head)) is None:
        raise ValueError(f"this version of pclp-jax has no head {record.head!r}")
    return kind(classes, **{name: _hashable(value) for name, value in record.fields.items()})


def _hashable(value: Any) -> Any:
    """Turns JSON's lists back into tuples, since a module with a list in it could not be compiled."""
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _reason(error: Exception) -> str:
    """Says in one line why a record was not accepted."""
    if isinstance(error, pydantic.ValidationError):
        first = error.errors()[0]
        return ": ".join(filter(None, (".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, "))))
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
