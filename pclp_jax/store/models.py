"""From the parts of a `Model` to the record and the arrays of `model_files`, and back."""

import dataclasses
import os
from typing import Any

import flax.errors
import jax
import numpy as np
import pydantic

from pclp_jax import _imports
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
from pclp_jax.store.model_files import NetworkRecord, Record

_NOT_STORED = ("classes", "parent", "name")  # Of a head's fields. The last two are Flax's.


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
    """The record and the nested dict of arrays that store a model with these fields."""
    record = Record(
        method=method,
        classes=classes,
        inputs=encoder.spec,
        network=describe_head(network.head, network.scaling),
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


def unpack(record: Record, arrays: dict[str, Any], allow: _imports.Allowed) -> dict[str, Any]:
    """The inverse of `pack`: a model's fields, by name."""
    kinds = {kind.stored_as: kind for kind in ENCODERS}
    if record.encoder_kind not in kinds:
        raise ValueError(f"this version of pclp-jax has no encoder {record.encoder_kind!r}")
    encoder = kinds[record.encoder_kind].restore(record.inputs, record.encoder, arrays.get("frozen", {}), allow)
    head = rebuild_head(record.network, len(record.classes), allow)
    network = Network(head, record.network.scaling, encoder.trunk())
    _check_shapes(record.classes, encoder, network, arrays)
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


def save(path: str | os.PathLike[str], **fields: Any) -> None:
    """Writes the model with these fields to the folder `path`."""
    model_files.write(path, *pack(**fields))


def load(path: str | os.PathLike[str], allow: _imports.Allowed) -> dict[str, Any]:
    """The fields of the model in the folder `path`, or in the workdir `path`."""
    folder = model_files.find(path)
    try:
        return unpack(*model_files.read(folder), allow)
    except UserError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError, flax.errors.FlaxError) as error:
        raise UserError(f"{folder / model_files.RECORD} is damaged: {_reason(error)}.") from error


def _check_shapes(names: tuple[str, ...], encoder: Encoder, network: Network, arrays: dict[str, Any]) -> None:
    """The weights have a checksum, but model.json may have been edited. Renaming a class there is fine."""
    classes, width = len(arrays["calibration"]["thresholds"]), len(arrays["network"]["scaling"]["shift"])
    if len(names) != classes or len(set(names)) != classes:
        raise ValueError(f"it must name {classes} different classes, as the weights have")
    if encoder.width != width:
        raise ValueError(f"it gives {encoder.width} features, and the weights have {width}")
    if not encoder.spec.backbone:  # Tracing finds a head that does not fit its variables.
        jax.eval_shape(network.evaluate, arrays["network"], Features(np.zeros((1, width), np.float32)))


def describe_head(head: Head, scaling: str) -> NetworkRecord:
    """The record from which `rebuild_head` makes an equal head."""
    name = head.stored_as if type(head) in HEADS.values() else _imports.name_of(head)
    fields = {}
    for field in dataclasses.fields(head):
        value = getattr(head, field.name)
        if field.name in _NOT_STORED or (value is field.default and not is_plain(value)):
            continue  # Such as a dtype or an activation that was left as the class has it.
        if not is_plain(value):
            raise UserError(f"The head {name} cannot be saved: {field.name} must be a number, text or a tuple of them.")
        fields[field.name] = value
    return NetworkRecord.model_validate({"scaling": scaling, "head": name, "fields": fields})


def rebuild_head(record: NetworkRecord, classes: int, allow: _imports.Allowed = ()) -> Head:
    """Raises a `ValueError` or a `TypeError` for fields that the head does not take."""
    if _imports.is_name(record.head):
        kind = _imports.permitted(record.head, allow, "head")
    elif (kind := HEADS.get(record.head)) is None:
        raise ValueError(f"this version of pclp-jax has no head {record.head!r}")
    return kind(classes, **{name: _hashable(value) for name, value in record.fields.items()})


def _hashable(value: Any) -> Any:
    """JSON has no tuples, and a module with a list in it could not be compiled."""
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _reason(error: Exception) -> str:
    """Why a record was not accepted, in a line."""
    if isinstance(error, pydantic.ValidationError):
        first = error.errors()[0]
        return ": ".join(filter(None, (".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, "))))
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
