"""The schemas of the browser's requests. Pictures and texts, both called `picture`, are named by their keys.

Tags and actions are named by their ids.
"""

from typing import Annotated, Literal

import pydantic
from pydantic import BaseModel, Field

from pclp_jax.answers.snapshot import State

_MAX_TEXT_LENGTH = 2000
_MAX_PASSAGES = 60

Id = Annotated[int, Field(ge=1, lt=2**63)]
Text = Annotated[str, pydantic.StringConstraints(strip_whitespace=True, max_length=_MAX_TEXT_LENGTH)]
Value = Literal[0, 1] | None
# In a query, pictures' keys have commas between them.
Keys = Annotated[list[str], pydantic.BeforeValidator(lambda text: list(dict.fromkeys(filter(None, text.split(",")))))]


class Change(BaseModel):
    """A request that writes. Sent again under the same name in `request`, it is still carried out once."""

    request: Annotated[str, Field(min_length=1, max_length=100)] | None = None


class Picture(BaseModel):
    picture: str


class Skip(Picture, Change):
    pass


class Mark(Picture):
    """One answer; None is unsure. `was` is what the page showed as saved, which guards against a second tab."""

    tag: Id
    value: Value
    was: State = None


class Answers(Change):
    kind: Literal["label", "review", "check"]
    marks: list[Mark] = Field(min_length=1)


class Ticked(Picture):
    known: list[Mark]


class MarkedText(Picture):
    tags: list[Id]


class Passages(BaseModel):
    texts: list[MarkedText] = Field(min_length=1, max_length=_MAX_PASSAGES)
    whole: bool = False


class Undo(Change):
    action: Id


class TagText(BaseModel):
    name: Text
    description: Text = ""


class EditedTag(TagText, Change):
    was: tuple[str, str] | None = None


class NewTags(Change):
    tags: list[TagText] = Field(min_length=1)


class Merge(Change):
    into: Id
    rule: Literal["same", "either"] = "same"


class ExportChoices(BaseModel):
    """The thresholds of an export: the `precision` to keep, or 0; and whether to guess tags that are `unchecked`."""

    precision: Annotated[float, Field(ge=0, lt=1)] = 0.0
    unchecked: bool = False


class Sidecars(ExportChoices):
    predicted: bool


class NextQuery(BaseModel):
    prefer: str | None = None
    revisit: bool = False


class ReviewQuery(BaseModel):
    """A request for a page of Review. `first` are the pictures that it begins with."""

    tag: Id
    order: Literal["likely", "unsure", "random"] = "likely"
    first: Keys = []


class BrowseQuery(BaseModel):
    tag: Id | None = None
    source: Literal["any", "given", "predicted", "unsure", "skipped"] = "any"
    phrase: Text = ""
    shown: Keys = []
    more: bool = False


class PictureQuery(BaseModel):
    size: Literal["small", "large"] = "large"
