"""Decides whether two commands mean the same run, across versions too, and so which default workdir they get."""

import dataclasses
import hashlib
import json
import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pclp_jax import _files, config, config_files
from pclp_jax.backbones.catalog import presets
from pclp_jax.config.settings import Settings
from pclp_jax.errors import UserError
from pclp_jax.methods import METHODS
from pclp_jax.methods.adversarial.settings import FITTED_GUIDES
from pclp_jax.readers.label_sources import WORDS, label_files
from pclp_jax.store import commits
from pclp_jax.store.migrations import workdirs as old_workdirs

FlatConfig = dict[str, Any]
"""A config by dotted key, as JSON holds it."""

RESULT_NEUTRAL_KEYS = (
    "data.workers",
    "data.download",
    "data.papers_fraction",  # Where it matters, the labels differ, and those are compared.
    "train.checkpoint_seconds",
    "train.deterministic",
    "train.quick_compile",
    "backbone.remat",
)
"""Keys that do not change the result."""
WEIGHT_KEYS = ("backbone.weights", "backbone.name", "backbone.second")
"""Keys that may name the files of pretrained weights."""
PATH_KEYS = ("data.path", "data.labels", "data.classes", "rules", "pclp.guide", *WEIGHT_KEYS)
"""Keys that may name files."""
NEXT_CONFIG = "next_config.json"
"""The record of a refit that is under way. Until it is done, config.json describes the model that is there."""

# Values that keep their meaning where a file or a folder, such as the workdir, has the same name.
_RESERVED = {
    "backbone.name": presets(),
    "backbone.second": presets(),
    "backbone.weights": ("random",),
    "pclp.guide": FITTED_GUIDES,
}
RUNS = Path("runs")
"""The folder of the default workdirs."""
_HASH_DIGITS = 8

log = logging.getLogger("pclp_jax")


def flat_config(keys: Mapping[str, Any]) -> FlatConfig:
    """Returns a config by dotted key, with the files that it names made absolute, so that they hold anywhere."""
    flat = json.loads(json.dumps(dict(config.flatten(keys))))
    return {key: _absolute(key, value) for key, value in flat.items()}


def _defaults() -> FlatConfig:
    return flat_config(config.base().to_dict())


def label_sources(setting: str) -> list[str]:
    """Returns the parts of data.labels: words such as xmp, and files, which are made absolute if they exist."""
    words = [part.strip() for part in setting.split(",") if part.strip() in WORDS]
    if setting in WORDS:
        return words
    return words + [str(path.resolve() if os.path.lexists(path) else path) for path in label_files(setting)]


def named_files(key: str, value: Any) -> list[Path]:
    """Returns the files and folders that a key's value names and that exist, made absolute."""
    if key not in PATH_KEYS or not isinstance(value, str) or not value or value in _RESERVED.get(key, ()):
        return []
    paths = label_files(value) if key == "data.labels" else [Path(os.path.expanduser(value))]  # noqa: PTH111
    # Class names and rules are mostly typed out: too long for Path's tests, or by chance the name of a folder.
    exists = os.path.isfile if key in ("data.classes", "rules") else os.path.exists
    return [path.resolve() for path in paths if exists(path)]


def _absolute(key: str, value: Any) -> Any:
    if key == "data.labels":
        return ",".join(label_sources(value))
    return next(map(str, named_files(key, value)), value)


def _is_other_methods_key(key: str, method: str) -> bool:
    """Whether the key lies in the section of a method that the run does not use."""
    section = key.partition(".")[0]
    return section in METHODS and section != method


def differences(old: FlatConfig, new: FlatConfig) -> dict[str, tuple[Any, Any]]:
    """Returns the keys that would change the result, each with its old and its new value.

    A key that one side lacks was added later, and its default is what was done before there was a key.
    """
    defaults = _defaults()
    old, new = defaults | old, defaults | new
    return {
        key: (old.get(key), value)
        for key, value in new.items()
        if old.get(key) != value and key not in RESULT_NEUTRAL_KEYS and not _is_other_methods_key(key, new["method"])
    }


def format_differences(changes: Mapping[str, tuple[Any, Any]]) -> str:
    """Formats `differences` for a message, a line each."""
    return "".join(f"\n  {key}: {old!r} -> {new!r}" for key, (old, new) in changes.items())


def read_record(folder: Path, name: str = "config.json") -> dict[str, Any] | None:
    """Returns a run's config.json, or None if the folder has none."""
    path = commits.visible(folder / name)
    if not path.exists():
        return None
    record = _files.read_versioned(path, config_files.FORMAT)
    if not all(isinstance(record.get(part), dict) for part in ("config", "versions")) or (
        "pclp-jax" not in record["versions"]
    ):
        raise UserError(f"{path} was not written by pclp-jax, and a run would replace it. Choose another --workdir.")
    return record | {"config": old_workdirs.upgrade_config(record["config"])}


@dataclasses.dataclass(frozen=True)
class Command:
    """A command as it was typed: the file behind --config, the keys that flags set, and the settings today."""

    source: config_files.ConfigFile
    typed: tuple[str, ...]
    settings: Settings

    def as_json(self) -> dict[str, Any] | None:
        """Returns the command for config.json; or None unless it names a shipped config, which every version has."""
        if not self.source.is_shipped:
            return None
        values = flat_config(self.settings.as_dict())
        changes = {key: value for key, value in values.items() if key in self.typed and key not in RESULT_NEUTRAL_KEYS}
        return {"config": self.source.path.stem, "variant": self.source.variant, "changes": changes}

    def began(self, record: Mapping[str, Any], ignoring: Iterable[str] = ()) -> bool:
        """Whether this very command began the run of that config.json, whatever values it gave at the time."""
        mine, theirs = self.as_json(), record.get("command")
        if not mine or not theirs or (theirs["config"], theirs["variant"]) != (mine["config"], mine["variant"]):
            return False
        keys = theirs["changes"].keys() | mine["changes"].keys()
        return all(theirs["changes"].get(key) == mine["changes"].get(key) for key in keys - set(ignoring))

    def may_have_begun(self, record: dict[str, Any], changes: Iterable[str]) -> bool:
        """Whether a run that recorded no command differs from this one only in `changes` that were not typed now."""
        return old_workdirs.is_first_release(record) and self.source.is_shipped and set(self.typed).isdisjoint(changes)

    def default_workdir(self) -> Path:
        """Returns the run that these settings began, under any version; or else a new folder that is named for them."""
        named = self._named_folder()
        if named.exists():
            return named
        stem = named.name[:-_HASH_DIGITS]
        siblings = [path for path in sorted(RUNS.glob("*")) if path.name[:-_HASH_DIGITS] == stem]
        if self._is_in_its_run():
            siblings.append(self.source.path.parent)
        records = {folder: record for folder in siblings if (record := record_if_ours(folder))}
        changes = {folder: self._differences(folder, record) for folder, record in records.items()}
        if same := [folder for folder in records if not changes[folder]]:
            return same[0]
        for folder, record in records.items():
            if self.began(record):
                cause = f"This command began {folder}, but the shipped config has changed since"
            elif self.may_have_begun(record, changes[folder]):
                cause = f"This command may have begun {folder} under the first release, but its settings differ"
            else:
                continue
            log.warning(
                "%s:%s\nSo it starts anew in %s. To go on with the old run instead, use --config=%s",
                *(cause, format_differences(changes[folder]), named, folder / "config.json"),
            )
        return named

    def _differences(self, folder: Path, record: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
        changes = differences(flat_config(record["config"]), flat_config(self.settings.as_dict()))
        return {key: pair for key, pair in changes.items() if not old_workdirs.has_moved_with_run(folder, *pair)}

    def _is_in_its_run(self) -> bool:
        """Whether --config names a config.json that still lies in its workdir, and is not a copy."""
        path = self.source.path
        traces = ("checkpoints", "model", "metrics.jsonl")
        return path.name in ("config.json", NEXT_CONFIG) and any((path.parent / name).exists() for name in traces)

    def _named_folder(self) -> Path:
        """Names a folder by a hash of the keys that are off their defaults, so that a new key moves no run.

        If the run of that name began with other defaults, the keys that differ are hashed too.
        """
        values, defaults = dict(config.flatten(self.settings.as_dict())), _defaults()
        hashed = {key for key, value in values.items() if value != defaults.get(key)} - set(RESULT_NEUTRAL_KEYS)

        def named(keys: set[str]) -> Path:
            digest = hashlib.sha256(repr([(key, values[key]) for key in sorted(keys)]).encode()).hexdigest()
            return RUNS / "-".join(filter(None, (self.source.path.stem, self.source.variant, digest[:_HASH_DIGITS])))

        record = record_if_ours(named(hashed))
        changed = self._differences(named(hashed), record) if record else {}
        # A run may have been refitted in its folder with other labels or rules.
        return named(hashed | {key for key in changed if key not in PATH_KEYS and not key.startswith("data.")})


def record_if_ours(folder: Path) -> dict[str, Any] | None:
    """Returns a run's config.json, or None for anything that is not a run's folder."""
    try:
        return read_record(folder)
    except (UserError, OSError):
        return None
