"""A config as the library reads it: frozen, typed and valid. `config.resolve` makes it."""

import dataclasses
from collections.abc import Mapping
from typing import Any, cast

from pclp_jax.backbones.settings import BackboneSettings
from pclp_jax.config import fields
from pclp_jax.data.settings import DataSettings
from pclp_jax.methods import METHODS
from pclp_jax.methods.adversarial.method import Pclp
from pclp_jax.methods.base import FitSettings, Method
from pclp_jax.training.settings import TrainSettings

CUSTOM = "custom"  # The section of a method that is not in `METHODS`.


@dataclasses.dataclass(frozen=True)
class Settings:
    """Every key of a config. The pipeline hands each part of the library only its own section.

    `method_name` is the key `method`. `methods` has each method with its section's settings, by that section's name.
    """

    seed: int
    method_name: str
    prior: str
    links: bool
    alpha: float
    rules: str
    precision: float
    unchecked: str
    data: DataSettings
    backbone: BackboneSettings
    train: TrainSettings
    methods: Mapping[str, Method] = dataclasses.field(repr=False)

    @property
    def method(self) -> Method:
        """The method that the run uses."""
        return self.methods[section_of(self.method_name)]

    @property
    def pclp(self) -> Pclp:
        """The section `pclp`, whichever method the run uses."""
        return cast(Pclp, self.methods["pclp"])

    @property
    def for_methods(self) -> FitSettings:
        """The settings that every method is given."""
        return FitSettings(self.seed, self.prior, self.alpha, self.train)

    def replace(self, **changes: Any) -> "Settings":
        """A copy with other fields. A dict for `data`, `backbone` or `train` changes only the keys that it has."""
        for section in changes.keys() & {"data", "backbone", "train"}:
            changes[section] = dataclasses.replace(getattr(self, section), **changes[section])
        return dataclasses.replace(self, **changes)

    def with_method(self, method: Method) -> "Settings":
        """A copy in which the run's method has the settings of `method`."""
        return self.replace(methods={**self.methods, section_of(self.method_name): method})

    def as_dict(self) -> dict[str, Any]:
        """The config's keys and sections, as a run's config.json holds them."""
        keys = {"seed": self.seed, "method": self.method_name, "prior": self.prior, "alpha": self.alpha}
        sections = {"data": self.data, "backbone": self.backbone, "train": self.train, **self.methods}
        filled = {name: values for name, section in sections.items() if (values := fields.values(section))}
        keys |= {"links": self.links, "rules": self.rules, "precision": self.precision, "unchecked": self.unchecked}
        return keys | filled


def section_of(method_name: str) -> str:
    """The config section that holds the settings of the method of this name."""
    return method_name if method_name in METHODS else CUSTOM
