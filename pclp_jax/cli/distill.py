"""The command `pclp distill`: its flags and keys."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pclp_jax import config
from pclp_jax.cli.overrides import reading_settings
from pclp_jax.errors import UserError
from pclp_jax.runs import distill

_STUDENT_KEYS = ("seed", *(f"backbone.{key}" for key in ("name", "weights", "image_size", "normalize", "precision")))


def run(flags: argparse.Namespace, overrides: Mapping[str, str]) -> dict[str, Any]:
    """Distils the model. Keys of `backbone` choose the student, and keys of `data` say how to read the input."""
    of_student = {key: value for key, value in overrides.items() if key in _STUDENT_KEYS}
    reading = reading_settings({key: value for key, value in overrides.items() if key not in of_student})
    if reading.get("labels"):
        raise UserError("Distilling reads no labels. To learn from some, train with them.")
    settings = config.resolve(config.updated(config.base(), {"backbone.image_size": distill.STUDENT_SIZE} | of_student))
    output = Path(flags.output).expanduser()
    return distill.distill(
        flags.model, flags.input, output, settings.backbone, settings.seed, allow=flags.allow, **reading
    )
