"""What a dataclass of settings declares: each field's type, its pydantic constraints, and the docstring below it."""

import contextlib
import dataclasses
import functools
import math
import types
import typing
from collections.abc import Iterator, Mapping
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema

_CONFIG = pydantic.ConfigDict(arbitrary_types_allowed=True, use_attribute_docstrings=True)

# The limits of the library's own keys that declare none. Products and squares of such numbers fit a float32.
_LARGEST = {"integer": 10**6, "number": 1e9}
_SMALLEST_POSITIVE = 1e-12

_KINDS = {"boolean": "True or False", "integer": "a whole number", "number": "a number", "string": "text"}
_BOUNDS = {"minimum": "at least", "exclusiveMinimum": "above", "maximum": "at most", "exclusiveMaximum": "below"}


class _AnyType(GenerateJsonSchema):
    """Says nothing of a type or a default that JSON cannot hold, such as a function in a user's method."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}


def values(settings: Any) -> dict[str, Any]:
    """The fields of a dataclass instance that can be config keys: those that a command line and JSON can hold."""
    found = {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings) if field.init}
    plain = {name: value for name, value in found.items() if is_plain(value)}
    kind: type = type(settings)
    for name, value in plain.items():
        if type(value) is int and _json_schema(kind, name).get("type") == "number":
            plain[name] = float(value)  # A key takes the type of its default.
    return plain


def is_plain(value: Any) -> bool:
    """Whether `value` is a number, text, None, or a tuple of those."""
    if type(value) is tuple:
        return all(map(is_plain, value))
    return value is None or isinstance(value, bool | int | float | str)


def faults(kind: type, section: Mapping[str, Any]) -> Iterator[str]:
    """A sentence, which starts with the field's name, for each value that `kind` does not allow."""
    for name, value in section.items():
        try:
            _adapter(kind, name).validate_python(value)
        except pydantic.ValidationError as error:
            yield f"{name} must be {allowed(kind, name) or error.errors()[0]['msg']}, not {value!r}"
        else:
            if isinstance(value, float) and not math.isfinite(value):
                yield f"{name} must be finite, not {value!r}"
            elif limit := _exceeded_limit(kind, name, value):
                yield f"{name} must be {limit}, not {value!r}"


def _exceeded_limit(kind: type, name: str, value: Any) -> str:
    """Describes the general limit that a number is beyond, or gives "". A user's own class sets its own limits."""
    schema = _json_schema(kind, name)
    if not kind.__module__.startswith("pclp_jax.") or schema.get("type") not in _LARGEST:
        return ""
    largest = _LARGEST[schema["type"]]
    if not {"maximum", "exclusiveMaximum"} & schema.keys() and value > largest:
        return f"at most {largest:.10g}"
    if schema.get("exclusiveMinimum") == 0 and value < _SMALLEST_POSITIVE:
        return f"at least {_SMALLEST_POSITIVE:g}"
    return ""


def allowed(kind: type, name: str) -> str:
    """Describes the values that a field may take, or gives "" where its type is too intricate for that."""
    schema = _json_schema(kind, name)
    if "enum" in schema:
        return f"one of {', '.join(map(str, schema['enum']))}"
    bounds = {word: schema[key] for key, word in _BOUNDS.items() if key in schema}
    if len(bounds) == 2:
        low, high = (
            f"{bound:.10g}{' (excluded)' if word in ('above', 'below') else ''}" for word, bound in bounds.items()
        )
        return f"from {low} to {high}"
    return "".join(f"{word} {bound:.10g}" for word, bound in bounds.items()) or _KINDS.get(schema.get("type", ""), "")


def meanings(kind: type) -> dict[str, str]:
    """The docstring below each field of a dataclass, on one line. A class whose source cannot be found has none."""
    fields: dict[str, Any] = {}
    for owner in filter(dataclasses.is_dataclass, reversed(kind.__mro__)):  # pydantic reads one class's source.
        with contextlib.suppress(pydantic.PydanticUserError):  # A user's class may name types that do not exist.
            listed: Any = types.GenericAlias(list, owner)  # pydantic takes no config for a bare dataclass.
            schema = pydantic.TypeAdapter(listed, config=_CONFIG).json_schema(schema_generator=_AnyType)
            declared = schema["$defs"][schema["items"]["$ref"].rpartition("/")[2]].get("properties", {})
            fields |= {name: field for name, field in declared.items() if "description" in field}
    return {name: " ".join(field["description"].split()) for name, field in fields.items()}


@functools.cache
def _adapter(kind: type, name: str) -> pydantic.TypeAdapter[Any]:
    try:
        hint = typing.get_type_hints(kind, include_extras=True)[name]
    except NameError:  # A user's class may name types that exist only for a type checker.
        hint = Any
    return pydantic.TypeAdapter(hint, config=_CONFIG)


@functools.cache
def _json_schema(kind: type, name: str) -> dict[str, Any]:
    return _adapter(kind, name).json_schema(schema_generator=_AnyType)
