"""Number types with bounds, which the settings of several methods share."""

from typing import Annotated

import pydantic

Probability = Annotated[float, pydantic.Field(ge=0, le=1)]
Epochs = Annotated[int, pydantic.Field(ge=0, le=10**5)]
Rounds = Annotated[int, pydantic.Field(ge=0, le=1000)]
FoldCount = Annotated[int, pydantic.Field(ge=2, le=1000)]
Width = Annotated[int, pydantic.Field(ge=1, le=2**14)]
