"""The encoder of pictures whose backbone is frozen, so that their features are computed once and cached."""

import dataclasses
import functools
import itertools
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar

import jax
import numpy as np

from pclp_jax import _imports
from pclp_jax.backbones import catalog
from pclp_jax.backbones.backbone import Backbone
from pclp_jax.backbones.settings import BackboneSettings
from pclp_jax.data.pictures import Pictures
from pclp_jax.data.sources import Source, Vectors
from pclp_jax.encoders import data_parallel
from pclp_jax.encoders.base import InputSpec, Scored
from pclp_jax.encoders.cache import Cache, CacheUnwritable, stored_features
from pclp_jax.encoders.extractor import Extractor
from pclp_jax.encoders.gradual import GradualFeatures
from pclp_jax.encoders.pictures import PictureEncoder, load_extractor, restore_extractor
from pclp_jax.encoders.text_tower import TextTower
from pclp_jax.errors import UserError
from pclp_jax.features import PARTS, Features
from pclp_jax.nets import inference
from pclp_jax.nets.network import Network, Variables

_SECOND = "second"  # The second backbone's key in a record, among the arrays, and among a head's parts.
_QUADRANT_BYTES = 2**29  # Quadrants up to this size are kept in memory; larger ones are read for each batch.

log = logging.getLogger("pclp_jax")


@dataclasses.dataclass(frozen=True)
class CachedFeatures(Vectors):
    """A frozen backbone's vectors in memory, with its quadrants and patches on disk in `cache`.

    In place of an augmented picture, the strong view is a random mix of the four quadrants, much as a crop or a cutout
    would give.
    """

    cache: Cache

    @classmethod
    def of(cls, cache: Cache) -> "CachedFeatures":
        """Reads the vectors of all the cache's pictures."""
        return cls(cache.read(range(len(cache)), "vector"), cache)

    @property
    def patch_count(self) -> int:
        return self.cache.shapes.patches[0]

    @functools.cached_property
    def second(self) -> "CachedFeatures | None":
        return None if self.cache.second is None else CachedFeatures.of(self.cache.second)

    def plain(self, rows: np.ndarray, parts: Sequence[str] = ()) -> Features:
        return Features(self.matrix[rows], **{part: self._read(rows, part) for part in parts})

    def views(
        self, rows: np.ndarray, seeds: np.ndarray, cutout: float, weak: bool, parts: Sequence[str]
    ) -> tuple[Any, Any]:
        plain = self.plain(rows, parts)
        # Each 16 bits of a seed make an exponential draw, so the mix is uniform over the simplex.
        mix = -np.log((seeds.astype("<u8").view("<u2").reshape(-1, 1, 4) + np.float32(0.5)) / 2**16)
        mixed = mix / mix.sum(axis=2, keepdims=True) @ self._read(rows, "quadrants")
        return plain._replace(vector=mixed[:, 0]), plain if weak else None

    def _read(self, rows: np.ndarray, part: str) -> np.ndarray:
        if part == "quadrants" and 4 * self.matrix.data.nbytes <= _QUADRANT_BYTES:
            return self._quadrants[rows]
        values = self.cache.read(rows, part)
        return values.astype(np.float32) if part == "quadrants" else values

    @functools.cached_property
    def _quadrants(self) -> np.ndarray:
        return self.cache.read(range(len(self)), "quadrants").astype(np.float32)


class _GradualCache(GradualFeatures):
    """Keeps one `Cache` for all the pictures, so that each file is hashed once."""

    chunk: ClassVar[int] = 64

    def __init__(self, cache: Cache, text_tower: Callable[[], TextTower | None]) -> None:
        self._cache, self._text_tower = cache, functools.cache(text_tower)

    @property
    def done(self) -> np.ndarray:
        return self._cache.done

    @property
    def broken(self) -> dict[int, str]:
        return self._cache.broken

    def retry(self, rows: Sequence[int]) -> None:
        self._cache.retry(rows)

    def fill(self, rows: np.ndarray, progress: Callable[[int, int], object], stop: threading.Event) -> None:
        self._cache.fill(rows, progress=progress, stop=stop, skip_broken=True)

    def source(self, rows: np.ndarray) -> Source:
        return CachedFeatures.of(self._cache.take(rows))

    @property
    def reads_phrases(self) -> bool:
        return self._text_tower() is not None

    def phrase_vector(self, phrase: str) -> np.ndarray:
        tower = self._text_tower()
        assert tower is not None
        return tower.embed([phrase])[0]


@dataclasses.dataclass(frozen=True)
class FrozenEncoder(PictureEncoder):
    """Hands the network the features of one frozen backbone, or with `second` of two."""

    stored_as: ClassVar[str] = "frozen"

    second: "FrozenEncoder | None" = None

    @classmethod
    def from_settings(cls, settings: BackboneSettings) -> "FrozenEncoder":
        backbone, size = settings.backbone(), settings.image_size
        if not backbone.pretrained:
            *others, last = (name for name, preset in catalog.presets().items() if preset.pretrained)
            raise UserError(
                f"A frozen backbone needs pretrained weights, and {backbone.name} is given none. Set backbone.name "
                f"to {', '.join(others)} or {last}, and leave backbone.weights empty; or set that to a file."
            )
        first = load_extractor(backbone.at_precision(settings.precision), size)
        if not settings.second:
            return cls(first)
        second = catalog.lookup(settings.second).at_precision(settings.precision)
        # Both read the same pixels, so that an exported model, which has one input, computes what this one does.
        preprocessing = dataclasses.replace(second.preprocessing, resample=backbone.preprocessing.resample)
        second = dataclasses.replace(second, preprocessing=preprocessing)
        return cls(first, cls(Extractor(second, second.pretrained_variables(size), size)))

    @classmethod
    def restore(cls, spec: InputSpec, record: Any, arrays: Variables, allow: _imports.Allowed) -> "FrozenEncoder":
        first = restore_extractor(spec, record, {name: arrays[name] for name in arrays if name != _SECOND}, allow)
        if _SECOND not in record:
            return cls(first)
        second = Extractor(Backbone.restore(record[_SECOND], allow), arrays.get(_SECOND, {}), first.size)
        return cls(first, cls(second))

    @property
    def weights_hash(self) -> str | None:
        return f"{super().weights_hash}+{self.second.weights_hash}" if self.second else super().weights_hash

    def text_tower(self) -> TextTower | None:
        return TextTower.of(self.backbone)

    def cache(self, pictures: Pictures) -> Cache:
        """Returns the cache of these pictures, not yet filled."""
        return Cache(pictures, self.extractor, self.second.extractor if self.second else None)

    def source(self, inputs: Pictures) -> Source:
        """Computes the features that the cache lacks. The processes of a job share that work."""
        cache = self.cache(inputs)
        cache.fill(distributed=True)
        return CachedFeatures.of(cache)

    def gradually(self, inputs: Pictures) -> GradualFeatures:
        return _GradualCache(self.cache(inputs), self.text_tower)

    def keep_features(self, inputs: Pictures, distributed: bool = False) -> None:
        cache = self.cache(inputs)
        try:
            cache.fill(skip_broken=True, distributed=distributed, progress=lambda *_: None)
        except CacheUnwritable as error:
            log.warning("%s The features are not kept.", error)

    def score(
        self, network: Network, variables: Variables, inputs: Pictures, distributed: bool = False
    ) -> Iterator[Scored]:
        """Scores pictures, with the features that the cache has of them. It stores none."""
        extractors = [encoder.extractor for encoder in (self, self.for_network(network).second) if encoder]
        head = inference.compiled(network, "logits")
        on_devices = self._on_devices(variables, lambda: (variables, [each.rounded_variables for each in extractors]))

        def from_features(network_variables: Variables, features: Iterable[Features]) -> Any:
            first, *others = map(_widened, features)
            return head(network_variables, first._replace(second=others[0] if others else None))

        def prepare(data: bytes) -> list[np.ndarray] | bytes:
            if stored := stored_features(data, extractors):
                network_variables, _ = on_devices.on(jax.local_devices()[0])
                return np.asarray(from_features(network_variables, stored), np.float32).tobytes()
            by_filter = {each.backbone.preprocessing.resample: each for each in extractors}  # Decoding is slow.
            pixels = {name: each.pixels(data) for name, each in by_filter.items()}
            return [pixels[each.backbone.preprocessing.resample] for each in extractors]

        def from_pixels(on_device: tuple[Variables, list[Variables]], pixels: list[np.ndarray]) -> Any:
            network_variables, backbone_variables = on_device
            with ThreadPoolExecutor() as threads:  # One backbone leaves cores idle on a lone picture.
                features = threads.map(Extractor.features, extractors, backbone_variables, pixels)
            return from_features(network_variables, features)

        return data_parallel.map_logits(inputs, prepare, from_pixels, on_devices, distributed)

    def features(self, variables: Variables, pictures: Pictures) -> Iterator[Features]:
        """Reads what the cache has and computes the rest. It stores nothing, so it disturbs no thread that fills it."""
        cache = Cache(pictures, self.extractor)
        done = cache.done
        computed = data_parallel.map_features(pictures, np.flatnonzero(~done).tolist(), self.extractor, exact=False)
        second = self.second.features(variables, pictures) if self.second else itertools.repeat(None)
        for row in range(len(pictures)):
            if done[row]:
                first = Features(*(cache.read([row], part).astype(np.float32) for part in PARTS))
            else:
                first = next(computed)
            yield first._replace(second=next(second))

    @property
    def backbones(self) -> tuple[Backbone, ...]:
        return (self.backbone, self.second.backbone) if self.second else (self.backbone,)

    def in_float32(self) -> "FrozenEncoder":
        extractor = dataclasses.replace(self.extractor, backbone=self.backbone.at_precision("float32"))
        return dataclasses.replace(self, extractor=extractor, second=self.second and self.second.in_float32())

    def encode(self, batch: jax.Array) -> Features:
        return self.extractor.plain_features(batch)._replace(second=self.second and self.second.encode(batch))

    def for_network(self, network: Network) -> "FrozenEncoder":
        return self if _SECOND in network.parts else dataclasses.replace(self, second=None)

    def record(self) -> dict[str, Any]:
        return super().record() | ({_SECOND: self.second.backbone.record()} if self.second else {})

    def arrays(self) -> Variables:
        return self.extractor.variables | ({_SECOND: self.second.arrays()} if self.second else {})


def _widened(features: Features) -> Features:
    return Features(*(getattr(features, part).astype(np.float32) for part in PARTS))
