"""Prepares `pclp label`: finds the file for its answers, and reads its pictures."""

import dataclasses
from pathlib import Path

from pclp_jax import readers
from pclp_jax.config.settings import Settings
from pclp_jax.data import splits
from pclp_jax.data.dataset import Dataset
from pclp_jax.errors import UserError
from pclp_jax.readers.rules import read_rules
from pclp_jax.runs.corrections import PAGE_ANSWERS, page_workdir

_METHODS = ("pclp_direct", "tagger")


def locate_answers(settings: Settings, workdir: Path | None) -> tuple[Settings, Path]:
    """Returns the settings for the page, and the file of its answers, which data.labels may name instead."""
    folder = _picture_folder(settings)
    answers = (workdir or page_workdir(folder)) / PAGE_ANSWERS
    given = readers.label_files(settings.data.labels)
    if len(given) == 1 and given[0].suffix == Path(PAGE_ANSWERS).suffix and given[0].is_file() and not workdir:
        answers, settings = given[0], settings.replace(data={"labels": "none"})
    if answers.parent.is_file():
        raise UserError(f"--workdir={answers.parent} is a file. Name a folder.")
    return settings, answers


def _picture_folder(settings: Settings) -> Path:
    if settings.method_name not in _METHODS:
        raise UserError(
            f"The page refits after every answer, which {settings.method_name} is too slow for. "
            "Use --config=tagger or fast."
        )
    folder = Path(settings.data.path).expanduser()
    if not settings.data.path or not folder.is_dir():
        found = f"{folder} is not one" if settings.data.path else "it is not set"
        raise UserError(f"`pclp label` needs a folder of pictures in --config.data.path, and {found}.")
    read_rules(settings.rules, (), skip_unknown=True, encoding=settings.data.encoding)
    return folder


def read(settings: Settings) -> Dataset:
    """Reads the folder and its labels, if any. No picture is decoded, and one that has gone is only a warning."""
    options = readers.options_from(
        dataclasses.asdict(settings.data), needs_labels=False, check_pictures=False, skip_bad=True
    )
    return splits.divide(readers.read_dataset(settings.data.path, options), settings.data, settings.seed)
