"""When two commands mean the same run, across versions too, and the default workdir that follows from it."""

import dataclasses
import functools
import hashlib
import importlib.resources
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
from pclp_jax.readers.label_sources import WORDS, label_files
from pclp_jax.store import commits

Values = dict[str, Any]
"""A config by dotted key, as JSON holds it."""

FREE = (
    "data.workers",
    "data.download",
    "data.papers_fraction",  # Where it matters, the labels differ, and those are compared.
    "train.checkpoint_seconds",
    "train.deterministic",
    "train.quick_compile",
    "backbone.remat",
)
"""Keys that do not change the result."""
WEIGHT_PLACES = ("backbone.weights", "backbone.name", "backbone.second")
"""Keys that may name the files of pretrained weights."""
PLACES = ("data.path", "data.labels", "data.classes", "rules", "pclp.guide", *WEIGHT_PLACES)
"""Keys that may name files."""
NEXT_CONFIG = "next_config.json"
"""The record of a refit that is under way. Until it is done, config.json describes the model that is there."""

# Values that keep their meaning where a file or a folder, such as the workdir, has the same name.
_RESERVED = {
    "backbone.name": presets(),
    "backbone.second": presets(),
    "backbone.weights": ("random",),
    "pclp.guide": ("pclp_direct",),
}
_RUNS = Path("runs")
_HASH_DIGITS = 8

log = logging.getLogger("pclp_jax")


@functools.cache
def _first_release() -> dict[str, Any]:
    """The first release's `base` config, and what each of its shipped `configs` changed. Never edit that file."""
    return dict(json.loads(importlib.resources.files("pclp_jax.runs").joinpath("first_release.json").read_text()))


def values(keys: Mapping[str, Any]) -> Values:
    """The keys of a config, with the files that it names made absolute, so that they hold from any folder."""
    flat = json.loads(json.dumps(dict(config.flatten(keys))))
    return {key: _absolute(key, value) for key, value in flat.items()}


def label_sources(setting: str) -> list[str]:
    """The parts of data.labels: words such as xmp, and files, which are made absolute if they exist."""
    words = [part.strip() for part in setting.split(",") if part.strip() in WORDS]
    if setting in WORDS:
        return words
    return words + [str(path.resolve() if os.path.lexists(path) else path) for path in label_files(setting)]


def named_files(key: str, value: Any) -> list[Path]:
    """The files and folders that a key's value names and that exist, made absolute."""
    if key not in PLACES or not isinstance(value, str) or not value or value in _RESERVED.get(key, ()):
        return []
    paths = label_files(value) if key == "data.labels" else [Path(os.path.expanduser(value))]  # noqa: PTH111
    # Class names and rules are mostly typed out: too long for Path's tests, or by chance the name of a folder.
    exists = os.path.isfile if key in ("data.classes", "rules") else os.path.exists
    return [path.resolve() for path in paths if exists(path)]


def _absolute(key: str, value: Any) -> Any:
    if key == "data.labels":
        return ",".join(label_sources(value))
    return next(map(str, named_files(key, value)), value)


def _is_idle(key: str, method: str) -> bool:
    """Whether the key belongs to a method other than the one in use."""
    section = key.partition(".")[0]
    return section in METHODS and section != method


def differences(old: Values, new: Values) -> dict[str, tuple[Any, Any]]:
    """The keys that would change the result, each with its old and its new value.

    A key that one side lacks was added later, and its default is what was done before there was a key.
    """
    defaults = values(config.base().to_dict())
    old, new = defaults | old, defaults | new
    return {
        key: (old.get(key), value)
        for key, value in new.items()
        if old.get(key) != value and key not in FREE and not _is_idle(key, new["method"])
    }


def listed(changes: Mapping[str, tuple[Any, Any]]) -> str:
    """`differences`, a line each."""
    return "".join(f"\n  {key}: {old!r} -> {new!r}" for key, (old, new) in changes.items())


def read_record(folder: Path, name: str = "config.json") -> dict[str, Any] | None:
    """A run's config.json, or None if the folder has none."""
    path = commits.visible(folder / name)
    if not path.exists():
        return None
    record = _files.read_versioned(path, config_files.FORMAT)
    if not all(isinstance(record.get(part), dict) for part in ("config", "versions")) or (
        "pclp-jax" not in record["versions"]
    ):
        raise UserError(f"{path} was not written by pclp-jax, and a run would replace it. Choose another --workdir.")
    return record


@dataclasses.dataclass(frozen=True)
class Command:
    """What was typed, and the config that it gives today.

    Attributes:
      source: the file behind --config.
      typed: the keys that --config.KEY=VALUE set.
    """

    source: config_files.Source
    typed: tuple[str, ...]
    settings: Settings

    @classmethod
    def parse(cls, name: str, overrides: Mapping[str, Any]) -> "Command":
        """From the values of --config and of each --config.KEY."""
        settings = config.resolve(config.updated(config_files.load(name), overrides))
        return cls(config_files.find(name), tuple(overrides), settings)

    def as_json(self) -> dict[str, Any] | None:
        """For config.json. None unless the config is a shipped one, whose name means the same in every version."""
        if not self.source.is_shipped:
            return None
        changes = {
            key: value
            for key, value in values(self.settings.as_dict()).items()
            if key in self.typed and key not in FREE
        }
        return {"config": self.source.path.stem, "variant": self.source.variant, "changes": changes}

    def began(self, record: Mapping[str, Any], ignoring: Iterable[str] = ()) -> bool:
        """Whether these very words began the run of that config.json, whatever values they gave at the time."""
        mine, theirs, release = self.as_json(), record.get("command"), _first_release()
        if mine is None:
            return False
        if "command" in record:
            if not theirs or (theirs["config"], theirs["variant"]) != (mine["config"], mine["variant"]):
                return False
            keys = theirs["changes"].keys() | mine["changes"].keys()
            return all(theirs["changes"].get(key) == mine["changes"].get(key) for key in keys - set(ignoring))
        if mine["variant"] or mine["config"] not in release["configs"]:
            return False
        then = values(release["base"] | release["configs"][mine["config"]] | mine["changes"])
        return differences(values(record["config"]), then).keys() <= set(ignoring)

    def default_workdir(self) -> Path:
        """The run that these settings began, under any version; or else a new folder that is named for them."""
        named, now = _RUNS / self._name(), values(self.settings.as_dict())
        if named.exists():
            return named
        stem = named.name[: -_HASH_DIGITS - 1]
        siblings = [path for path in sorted(_RUNS.glob("*")) if path.name[: -_HASH_DIGITS - 1] == stem]
        if self._is_in_its_run():
            siblings.append(self.source.path.parent)
        records = {folder: record for folder in siblings if (record := record_if_ours(folder))}
        changes = {folder: differences(values(record["config"]), now) for folder, record in records.items()}
        if same := [folder for folder in records if not changes[folder]]:
            return same[0]
        for folder in (folder for folder, record in records.items() if self.began(record)):
            log.warning(
                "This command began %s, but the shipped config has changed since:%s\nSo it starts anew in %s. "
                "To go on with the old run instead, use --config=%s",
                *(folder, listed(changes[folder]), named, folder / "config.json"),
            )
        return named

    def _is_in_its_run(self) -> bool:
        """Whether --config names a config.json that still lies in its workdir, and is not a copy."""
        path = self.source.path
        traces = ("checkpoints", "model", "metrics.jsonl")
        return path.name in ("config.json", NEXT_CONFIG) and any((path.parent / name).exists() for name in traces)

    def _name(self) -> str:
        """A hash of the settings. A key added since the first release counts only if it is off its default."""
        released, defaults = _first_release()["base"], dict(config.flatten(config.base()))
        hashed = dict(released)
        for key, value in config.flatten(self.settings.as_dict()):
            in_use = key in released and not _is_idle(key, self.settings.method_name)
            if in_use or value != defaults.get(key):
                hashed[key] = value
        fixed = sorted((key, value) for key, value in hashed.items() if key not in FREE)
        digits = hashlib.sha256(repr(fixed).encode()).hexdigest()[:_HASH_DIGITS]
        return "-".join(filter(None, (self.source.path.stem, self.source.variant, digits)))


def record_if_ours(folder: Path) -> dict[str, Any] | None:
    """As `read_record`, but None for anything that is not a run's folder."""
    try:
        return read_record(folder)
    except (UserError, OSError):
        return None
