"""The base config, changes to it, and its validation. Configs in `configs/` start from `base()`.

A `ConfigDict` goes no further than this package, the flags and the estimator: `resolve` turns it into `Settings`.
Each section is the fields of one dataclass, which declares their defaults, meanings and constraints.
"""

import ast
import dataclasses
import difflib
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple

from ml_collections import ConfigDict
from pydantic import Field

from pclp_jax import _imports, methods
from pclp_jax.backbones.settings import BackboneSettings
from pclp_jax.config import fields
from pclp_jax.config.settings import CUSTOM, Settings, section_of
from pclp_jax.data.settings import DataSettings
from pclp_jax.errors import UserError
from pclp_jax.methods import METHODS
from pclp_jax.methods.base import Method
from pclp_jax.training.settings import TrainSettings

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclasses.dataclass(frozen=True)
class RunSettings:
    """The config keys that lie outside any section."""

    seed: Annotated[int, Field(ge=0, le=2**31 - 1)] = 1
    """The seed of the split and of all other randomness."""
    method: str = "pclp"
    """The method to train: one of the library's, or package.module:Class for your own, whose keys are `custom.*`."""
    prior: Literal["scm", "factorized", "none"] = "scm"
    """The prior that guides pseudo-labels in training: the causal model, independent labels, or no generative term."""
    links: bool = True
    """Whether the model learns how its labels go together, for predicting whole sets and from known labels."""
    alpha: Annotated[float, Field(ge=0, le=10**6)] = 1.0
    """The weight of pseudo-labels in the predictor's loss, Eq. 1."""
    rules: str = ""
    """Constraints that hold in every output, such as "ship implies water; day excludes night", or a file of them."""
    precision: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of each class's tags that must be right, such as 0.95. With 0, the thresholds give the best F1."""
    unchecked: Literal["predict", "withhold"] = "predict"
    """Whether the model gives tags for a class that has no labelled yes, or no labelled no."""

    def faults(self) -> list[str]:
        if self.method in METHODS or _imports.is_name(self.method):
            return []
        return [f"method={self.method} is not one of {', '.join(METHODS)}, nor of the form package.module:Class"]


class Key(NamedTuple):
    """A config key: its dotted name, its default, what it does, and in words the values that it may take."""

    name: str
    default: Any
    meaning: str
    allowed: str


class _NamedInstance(str):
    """The name of a method that was given as an object. It carries the object, whose class may not be importable."""

    instance: Method

    @classmethod
    def of(cls, instance: Method) -> "_NamedInstance":
        name = cls(methods.name_of(instance))
        name.instance = instance
        return name


def _sections(config: ConfigDict | None = None) -> dict[str, Any]:
    """The default settings of each section. That of the keys outside any section is named ""."""
    found = {"": RunSettings(), "data": DataSettings(), "backbone": BackboneSettings(), "train": TrainSettings()}
    found |= {name: kind() for name, kind in METHODS.items()}
    if config is not None and _imports.is_name(config.method):
        found[CUSTOM] = _prototype(config)
    return found


def _dotted(section: str, name: str) -> str:
    return f"{section}.{name}" if section else name


def base() -> ConfigDict:
    """The defaults, which suit a table or a frozen backbone. A method with settings has a section of its name."""
    sections = {name: fields.values(settings) for name, settings in _sections().items()}
    return ConfigDict(sections.pop("") | {name: values for name, values in sections.items() if values}).lock()


def documented(config: ConfigDict | None = None) -> list[Key]:
    """Lists every key of the base config, and those of the user's own method if `config` names one."""
    keys = []
    for section, settings in _sections(config).items():
        kind, meanings = type(settings), fields.meanings(type(settings))
        keys += [
            Key(_dotted(section, name), default, meanings.get(name, ""), fields.allowed(kind, name))
            for name, default in fields.values(settings).items()
        ]
    return keys


def flatten(settings: Mapping[str, Any] | ConfigDict, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each dotted key of a nested config, with its value."""
    for key, value in settings.items():
        if isinstance(value, Mapping | ConfigDict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def updated(config: ConfigDict, changes: Mapping[str, Any]) -> ConfigDict:
    """A copy of `config` with `changes`, which may be nested or have dotted keys.

    Text is read as the key's type. "method" may also be a `Method`, whose fields then become its section.
    """
    config, flat = ConfigDict(config.to_dict()).lock(), dict(flatten(changes))
    if "method" in flat:
        _choose_method(config, flat.pop("method"))  # First, since it decides which keys there are.
    if "data.labeled_fraction" in flat:
        flat.setdefault("data.papers_fraction", 1.0)  # A share that was asked for holds for any data.
    for key, value in flat.items():
        assign(config, key, value)
    return config


def assign(config: ConfigDict, key: str, value: Any) -> None:
    """Sets a dotted key in place. Text is read as the key's type."""
    known = dict(flatten(config))
    if key not in known:
        same_field = [name for name in known if name.endswith(f".{key.rpartition('.')[2]}")]
        custom = [name for name in same_field if name.startswith(f"{CUSTOM}.")]
        close = custom + difflib.get_close_matches(key, known, 1) + same_field
        raise UserError(f"There is no setting {key}." + (f" Did you mean {close[0]}?" if close else ""))
    kind = type(known[key])
    try:
        value = _converted(value, kind)
    except (KeyError, ValueError, TypeError, SyntaxError, OverflowError, RecursionError) as error:
        wanted = {bool: "True or False", int: "a whole number", float: "a number"}.get(kind, "a Python literal")
        raise UserError(f"{key} must be {wanted}, not {value!r}.") from error
    section, _, name = key.rpartition(".")
    (config[section] if section else config)[name] = value


def _converted(value: Any, kind: type) -> Any:
    if kind is bool:
        return _BOOLEANS[str(value).lower()]
    if kind is int:
        return int(str(value))  # Through text, so that 2.5 is refused instead of cut to 2.
    if kind in (float, str):
        return kind(value)
    # A user's method may have a tuple or None for a default.
    value = ast.literal_eval(value) if isinstance(value, str) else value
    return tuple(value) if kind is tuple or isinstance(value, list) else value


def _choose_method(config: ConfigDict, choice: Any) -> None:
    """Sets `method` in place, and gives it its section. `choice` is a name, a `Method`, or a class of them."""
    if isinstance(choice, str) and choice == config.method and CUSTOM in config:
        return
    name = choice if isinstance(choice, str) else _NamedInstance.of(methods.instantiate(choice))
    with config.unlocked():
        del config["method"]
        config.method = str(name) if name in METHODS else name
        if CUSTOM in config:
            del config[CUSTOM]
        if _imports.is_name(name):
            config[CUSTOM] = fields.values(_prototype(config))
        elif isinstance(name, _NamedInstance) and name in config:
            config[name].update(fields.values(name.instance))
    config.lock()


def _prototype(config: ConfigDict) -> Method:
    """The config's method, before its section is applied."""
    name = config.method
    if name in METHODS:
        return METHODS[name]()
    if isinstance(name, _NamedInstance):
        return name.instance
    if not _imports.is_name(name):
        raise UserError(RunSettings(method=name).faults()[0] + ".")
    return methods.instantiate(_imports.resolve(name, "method"))


def method(config: ConfigDict) -> Method:
    """The method that `config` names, with its settings."""
    prototype = _prototype(config)
    section = dict(config.get(section_of(config.method), {}))
    return (
        prototype if section.items() <= fields.values(prototype).items() else dataclasses.replace(prototype, **section)
    )


def validate(config: ConfigDict) -> None:
    """Raises a `UserError` that names every value which its section does not allow."""
    faults = []
    for section, defaults in _sections(config).items():
        given = config.get(section, {}) if section else config
        values = {name: given[name] for name in fields.values(defaults) if name in given}
        found = list(fields.faults(type(defaults), values))
        in_use = section not in METHODS or section == config.method
        if not found and in_use and hasattr(defaults, "faults"):
            settings = method(config) if isinstance(defaults, Method) else dataclasses.replace(defaults, **values)
            found = settings.faults()
        faults += [_dotted(section, fault) for fault in found]
    if faults:
        raise UserError("; ".join(faults) + ".")


def resolve(config: ConfigDict) -> Settings:
    """The frozen, typed settings of a config. Raises a `UserError` if it is not valid."""
    validate(config)
    sections = {name: kind(**config.get(name, {})) for name, kind in METHODS.items()}
    return Settings(
        seed=config.seed,
        method_name=str(config.method),
        prior=config.prior,
        links=config.links,
        alpha=config.alpha,
        rules=config.rules,
        precision=config.precision,
        unchecked=config.unchecked,
        data=DataSettings(**config.data),
        backbone=BackboneSettings(**config.backbone),
        train=TrainSettings(**config.train),
        methods=sections | {section_of(config.method): method(config)},
    )
