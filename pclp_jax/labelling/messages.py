"""The schemas of the browser's requests. Pictures are named by their keys, and tags and actions by their ids."""

from typing import Annotated, Literal

import pydantic
from pydantic import BaseModel, Field, NonNegativeInt

_MAX_TEXT_LENGTH = 2000

Id = Annotated[int, Field(ge=1, lt=2**63)]
Text = Annotated[str, pydantic.StringConstraints(strip_whitespace=True, max_length=_MAX_TEXT_LENGTH)]
Value = Literal[0, 1] | None


class Picture(BaseModel):
    picture: str


class Mark(Picture):
    """One answer; None is unsure. `was` is the label that the page showed, which guards against a second tab."""

    tag: Id
    value: Value
    was: Value = None


class Answers(BaseModel):
    kind: Literal["label", "review", "check"]
    marks: list[Mark] = Field(min_length=1)


class Ticked(Picture):
    known: list[Mark]


class Undo(BaseModel):
    action: Id


class TagText(BaseModel):
    name: Text
    description: Text = ""


class NewTags(BaseModel):
    tags: list[TagText]


class Merge(BaseModel):
    into: Id
    synonyms: bool = False


class Sidecars(BaseModel):
    predicted: bool


class NextQuery(BaseModel):
    prefer: str | None = None
    revisit: bool = False


class ReviewQuery(BaseModel):
    """A request for a page of Review. `pictures` are keys with commas between them."""

    tag: Id
    order: Literal["likely", "unsure"] = "likely"
    pictures: str | None = None


class BrowseQuery(BaseModel):
    tag: Id | None = None
    source: Literal["any", "given", "predicted"] = "any"
    phrase: Text = ""
    offset: NonNegativeInt = 0


class PictureQuery(BaseModel):
    size: Literal["small", "large"] = "large"
