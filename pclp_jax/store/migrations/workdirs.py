"""Finding and resuming the workdirs of earlier releases. A `record` is the contents of a config.json."""

import dataclasses
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from pclp_jax import _files
from pclp_jax.data.dataset import Dataset


class LegacyReading(NamedTuple):
    """The ways in which an earlier release read the data for a run's checkpoints. The run keeps them until it ends.

    Attributes:
      zero_last: whether feature 0 of a libsvm file comes last.
      random_split: whether rows are set aside at random, and not by strata.
      complete_lists: whether a list of tags is taken to leave nothing out.
    """

    zero_last: bool = False
    random_split: bool = False
    complete_lists: bool = False

    @classmethod
    def of(cls, record: dict[str, Any] | None) -> "LegacyReading":
        """Reads the record of the checkpoints that a run resumes. With none, the data is read as it is today."""
        if record is None:
            return cls()
        return cls(
            "layouts" not in record or any(schema.get("index_base") == "zero_last" for schema in record["layouts"]),
            record.get("split") != "stratified",
            not record.get("lists_may_omit"),
        )

    def as_json(self) -> dict[str, Any]:
        """Returns the keys of config.json that hand these ways on to the next start."""
        return {"split": "random" if self.random_split else "stratified", "lists_may_omit": not self.complete_lists}

    def apply_to_lists(self, dataset: Dataset) -> Dataset:
        """Returns the dataset with its lists of tags taken as the run has taken them."""
        return dataset.map(lambda split: dataclasses.replace(split, from_list=None)) if self.complete_lists else dataset


def upgrade_config(config: dict[str, Any]) -> dict[str, Any]:
    """Adds the key `links` to a stored config that lacks it. Only `prior=scm` used to give a model links."""
    return {"links": config.get("prior", "scm") == "scm", **config}


def is_first_release(record: dict[str, Any]) -> bool:
    """Whether the first release began the run. It recorded neither the command nor which tables it wrote."""
    return "command" not in record


def classes_of(folder: Path, record: dict[str, Any]) -> list[str]:
    """Returns the classes of the run in `folder`. The first release kept them only in results.json."""
    if "classes" not in record and (folder / "results.json").exists():
        return list(_files.read_versioned(folder / "results.json", 1)["data"]["classes"])
    return list(record.get("classes", ()))


def has_moved_with_run(folder: Path, old: Any, new: Any) -> bool:
    """Whether a setting names the same files as it did, in a working directory that has been moved or copied.

    Earlier releases named `folder` by another hash of the relative paths, and config.json has only absolute ones.
    """
    pattern = re.escape(f"{new}{os.sep}").replace(re.escape(f"{Path.cwd()}{os.sep}"), "(.+)")
    if not (match := re.fullmatch(pattern, f"{old}{os.sep}")):
        return False
    return all(not root.exists() or (root / folder).exists() for root in map(Path, match.groups()))


def upgrade_checkpoint(arrays: dict[str, Any]) -> dict[str, Any]:
    """Renames the arrays of a checkpoint of format 1, in which a `TrainState` called its `opt_state` "moments"."""

    def renamed(name: str) -> str:
        for found in re.finditer(r"-moments(?=-|$)", name):
            if f"{name[: found.start()]}-total" in arrays:  # A method's own memory may have a key of that name too.
                return f"{name[: found.start()]}-opt_state{name[found.end() :]}"
        return name

    return {renamed(name): array for name, array in arrays.items()}
