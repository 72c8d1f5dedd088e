"""How pictures enter a model. The pipeline and a saved model ask this object, and need not know the backbone."""

import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from pydantic import TypeAdapter

from pclp_jax import outside
from pclp_jax.backbones import catalog, frozen, own, passes
from pclp_jax.backbones.architecture import Training
from pclp_jax.backbones.backbone import Backbone
from pclp_jax.backbones.cache import Cache, CacheUnwritable
from pclp_jax.backbones.features import PARTS, Features
from pclp_jax.backbones.frozen import Extractor
from pclp_jax.backbones.settings import BackboneSettings
from pclp_jax.backbones.weights import Variables, Weights
from pclp_jax.data import stream
from pclp_jax.data.dataset import Pictures
from pclp_jax.data.sources import Pixels, Source, Vectors
from pclp_jax.errors import UserError
from pclp_jax.nets.network import Network, Trunk
from pclp_jax.nets.ops import conv
from pclp_jax.training import scoring
from pclp_jax.training.devices import Devices

log = logging.getLogger("pclp_jax")

_SECOND = "second"  # Its key in a record, and among the collections of `frozen_variables`.
_SCORED_TOGETHER = 2048  # Pictures whose vectors are in memory at once.


@dataclasses.dataclass(frozen=True)
class Encoder:
    """A backbone as one run uses it: frozen in front of the network, or training as part of it.

    Attributes:
      first: the backbone, its picture size, and its pretrained variables, which are empty if it has none.
      training: how it trains; None if it is frozen.
      second: a second frozen backbone.
    """

    first: Extractor
    training: Training | None = None
    second: Extractor | None = None

    @staticmethod
    def open(settings: BackboneSettings, trains: bool) -> "Encoder":
        """Finds the backbones of the config section `backbone`, and loads their weights."""
        backbone, size = catalog.choose(settings), settings.image_size
        if not (backbone.pretrained or trains):
            raise UserError(
                f"A frozen backbone needs pretrained weights, and {backbone.name} is given none. Set backbone.name "
                "to resnet18, resnet50, dinov2_small or siglip2_base, and leave backbone.weights empty."
            )
        published = backbone.preprocessing.size
        if published != size and backbone.name not in catalog.BACKBONES and not isinstance(backbone.layout, own.Layout):
            log.info("%s was published for %d px, and backbone.image_size is %d.", backbone.name, published, size)
        backbone = backbone if trains else backbone.at_precision(settings.precision)
        first = Extractor(backbone, backbone.pretrained_variables(size) if backbone.pretrained else {}, size)
        if trains:
            return Encoder(first, Training("float32", settings.frozen_stages, settings.train_norm, settings.remat))
        if not settings.second:
            return Encoder(first)
        second = catalog.describe(settings.second).at_precision(settings.precision)
        return Encoder(first, second=Extractor(second, second.pretrained_variables(size), size))

    @property
    def backbone(self) -> Backbone:
        """The first backbone."""
        return self.first.backbone

    @property
    def size(self) -> int:
        """Pictures are squashed to this side."""
        return self.first.size

    @property
    def weights(self) -> Weights | None:
        """The pretrained weights of the first backbone, if it has any."""
        return self.first.weights if self.first.variables else None

    @property
    def identity(self) -> str | None:
        """Tells its pretrained weights from any others."""
        hashes = [each.weights.identity for each in (self.first, self.second) if each and each.variables]
        return "+".join(hashes) or None

    @property
    def scaling(self) -> str:
        """The kind of `numerics.scaling` that suits its vectors."""
        if self.training and not self.first.variables:
            return "none"
        return "root" if self.backbone.rectified else "unit"

    def trunk(self, precision: str = "float32") -> Trunk | None:
        """The backbone as part of a network, if it trains. `precision` is a value of `train.precision`."""
        if self.training is None:
            return None
        dtype = precision if precision != "auto" else "float32" if conv.on_cpu() else "bfloat16"
        return Trunk(self.backbone, dtype, self.training.frozen_stages, self.training.train_norm, self.training.remat)

    def cache(self, pictures: Pictures) -> Cache:
        """The cache of these pictures, not yet filled."""
        return Cache(pictures, self.first, self.second)

    def source(self, pictures: Pictures) -> Source:
        """What the network reads for these pictures. If frozen, it computes the features that the cache lacks.

        The processes of a `jax.distributed` job share that work, so they must all make this call.
        """
        if self.training:
            return Pixels(pictures, self.size, self.backbone.preprocessing.resample)
        cache = self.cache(pictures)
        cache.fill(divided=True)
        return Vectors(cache.read(range(len(cache)), "vector"), cache)

    def stream(
        self, network: Network, variables: Variables, pictures: Pictures, divided: bool = False
    ) -> Iterator[np.ndarray | str]:
        """For each picture in turn the logits (classes,) of `network`, or why it cannot be read.

        A frozen backbone's features go through the cache, if that can be written and has room for them.
        If `divided`, the processes of a `jax.distributed` job share the work, and each gets all the results.
        """
        encoder = self.for_network(network)
        if not self.training:
            cache = encoder.cache(pictures)
            if cache.has_room(divided):
                try:
                    cache.fill(skip_broken=True, divided=divided)
                    return _score_cached(network, variables, cache)
                except CacheUnwritable as error:
                    log.info("%s This prediction goes on without the cache.", error)
        return encoder._score_pixels(network, variables, pictures, divided)

    def _score_pixels(
        self, network: Network, variables: Variables, pictures: Pictures, divided: bool
    ) -> Iterator[np.ndarray | str]:
        extractors = [self.first, self.second] if self.second else [self.first]
        logits = scoring.compiled(network, "logits")

        def prepare(data: bytes) -> list[np.ndarray]:
            return [extractor.pixels(data) for extractor in extractors]

        def compute(on_device: tuple[Variables, list[Variables]], pixels: list[np.ndarray]) -> list[bytes]:
            of_network, of_backbones = on_device
            inputs: Any = pixels[0]
            if not self.training:
                first, *others = map(_features, extractors, of_backbones, pixels)
                inputs = first._replace(second=others[0] if others else None)
            return [row.tobytes() for row in np.asarray(logits(of_network, inputs), np.float32)]

        of_backbones = [] if self.training else [extractor.rounded_variables for extractor in extractors]
        for result in passes.run(pictures, range(len(pictures)), prepare, compute, (variables, of_backbones), divided):
            yield result if isinstance(result, str) else np.frombuffer(result, np.float32)

    def for_network(self, network: Network) -> "Encoder":
        """The same without a second backbone that `network` does not read, which a saved model need not carry."""
        return self if _SECOND in network.parts else dataclasses.replace(self, second=None)

    @property
    def frozen_variables(self) -> Variables | None:
        """What a saved model must hold for `restore`. A backbone that trained is part of the network."""
        if self.training:
            return None
        return self.first.variables | ({_SECOND: self.second.variables} if self.second else {})

    def record(self) -> dict[str, Any]:
        """JSON values for `restore`."""
        second = {_SECOND: self.second.backbone.record()} if self.second else {}
        return self.backbone.record() | {"image_size": self.size, "frozen": self.training is None} | second

    @staticmethod
    def restore(record: dict[str, Any], frozen_variables: Variables | None, allow: outside.Allowed = ()) -> "Encoder":
        """The encoder of a saved model. No hub is asked, and no code is imported that `allow` does not hold.

        A model of format 1 records only "name" and "image_size". A damaged record raises KeyError,
        TypeError or pydantic's ValidationError.
        """
        backbone = Backbone.restore(record, allow) if "family" in record else catalog.BACKBONES[record["name"]]
        size = TypeAdapter(BackboneSettings).validate_python({"image_size": record["image_size"]}).image_size
        if not record.get("frozen", frozen_variables is not None):
            return Encoder(Extractor(backbone, {}, size), Training())
        variables, second = dict(frozen_variables or {}), None
        if _SECOND in record:
            second = Extractor(Backbone.restore(record[_SECOND], allow), variables.pop(_SECOND, {}), size)
        return Encoder(Extractor(backbone, variables, size), second=second)


def _score_cached(network: Network, variables: Variables, cache: Cache) -> Iterator[np.ndarray | str]:
    broken, device = cache.broken, Devices(tuple(jax.local_devices()[:1]))
    for block in stream.blocks(len(cache), _SCORED_TOGETHER):
        rows = range(block.start, block.stop)
        readable = cache.take([row for row in rows if row not in broken])
        every = np.arange(len(readable))
        source = Vectors(readable.read(every, "vector"), readable)
        logits = iter(scoring.score(network, variables, source, every, device) if len(readable) else ())
        yield from (broken[row] if row in broken else next(logits) for row in rows)


def _features(extractor: Extractor, variables: Variables, pixels: np.ndarray) -> Features:
    """Rounded as the cache rounds them, and widened again."""
    rounded = frozen.features(extractor.backbone, variables, pixels)
    return Features(*(getattr(rounded, part).astype(np.float32) for part in PARTS))
