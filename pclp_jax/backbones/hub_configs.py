"""Reading the JSON files that transformers and timm write. Each family reads its own sizes from them."""

import logging
from typing import Annotated, Any, get_args

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, TypeAdapter

from pclp_jax.backbones.architecture import Architecture
from pclp_jax.backbones.checkpoint import Checkpoint
from pclp_jax.backbones.pixels import IMAGENET, Preprocessing, Resample

log = logging.getLogger("pclp_jax")

# The arguments of `timm.create_model` that the shapes show, or that leave the features as they are, in any family.
_TIMM_ARGUMENTS = {"img_size", "in_chans", "num_classes", "global_pool", "drop_rate", "drop_path_rate"}
_Side = PositiveInt | dict[str, PositiveInt | None] | None


class _Processor(BaseModel):
    do_rescale: bool = True
    rescale_factor: PositiveFloat = 1 / 255
    do_normalize: bool = True
    image_mean: tuple[float, float, float] | float | None = None
    image_std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | PositiveFloat | None = None
    resample: Annotated[int, Field(ge=0, lt=len(get_args(Resample)))] | None = None
    do_center_crop: bool | None = None
    crop_size: _Side = None
    size: _Side = None

    def preprocessing(self, usual: Preprocessing) -> Preprocessing:
        # We always scale to 0..1 first, so any other scale goes into the mean and the deviation.
        white = round(255 * (self.rescale_factor if self.do_rescale else 1), 9)

        def channels(given: Any, default: tuple[float, ...]) -> Any:
            values = default if given is None else given if isinstance(given, tuple) else (given,) * 3
            return tuple(value / white for value in values)

        mean, std = (self.image_mean, self.image_std) if self.do_normalize else (0.0, 1.0)
        side = (self.do_center_crop and self.crop_size) or self.size
        if isinstance(side, dict):
            side = side.get("height") or side.get("shortest_edge")
        resample = usual.resample if self.resample is None else get_args(Resample)[self.resample]
        return Preprocessing(channels(mean, usual.mean), channels(std, usual.std), resample, side or IMAGENET.size)


def read_transformers(
    family: type[Architecture], config: dict[str, Any], checkpoint: Checkpoint
) -> tuple[Architecture, Preprocessing]:
    """Reads a model that transformers wrote. Values that we cannot compute raise ValueError."""
    architecture, usual = family.from_transformers(config)
    processor = checkpoint.json("preprocessor_config.json")
    if processor is None:
        processor = (checkpoint.json("processor_config.json") or {}).get("image_processor")
    if processor is None:
        log.warning("%s has no preprocessor_config.json, so its family's usual one is taken.", checkpoint.source)
        return architecture, usual
    return architecture, _Processor.model_validate(processor).preprocessing(usual)


def read_timm(
    family: type[Architecture], config: dict[str, Any], checkpoint: Checkpoint
) -> tuple[Architecture, Preprocessing]:
    """Reads a model that timm wrote. Values that we cannot compute raise ValueError.

    Its config gives only the architecture's name, so the sizes come from the tensors' shapes. Some of timm's variants
    have the tensors of a plain network and compute something else, so the name and the arguments must be known.
    """
    arguments = config.get("model_args") or {}
    if unknown := sorted(arguments.keys() - {*_TIMM_ARGUMENTS, *family.timm_arguments}):
        raise ValueError(f"the model argument {unknown[0]} is not supported")
    published = config.get("pretrained_cfg", config)
    preprocessing = TypeAdapter(Preprocessing).validate_python(
        {
            "mean": published["mean"],
            "std": published["std"],
            "resample": published["interpolation"],
            "size": published["input_size"][-1],
        }
    )
    return family.from_timm(config["architecture"], arguments, checkpoint.tensors().shapes), preprocessing
