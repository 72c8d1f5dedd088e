"""ARFF, dense or sparse. Mulan names the labels in an XML file; MEKA counts them in the relation's name."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pclp_jax.data import limits
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.schema import VALUES, Role, TableSchema
from pclp_jax.data.table import Table
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import assemble, text
from pclp_jax.readers.options import Options, log
from pclp_jax.readers.reader import Reader, ReadingContext
from pclp_jax.readers.tables import group_columns, marks, numbers, split_columns
from pclp_jax.readers.tables.columns import choose
from pclp_jax.readers.tables.rows import Row

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_VALUE = re.compile(rf"(?:{_QUOTED}|[^,])+")
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|[^%])*")
_SAMPLE = 200  # The rows from which the attributes' roles are worked out.
_WEIGHT = re.compile(r"(?:,|(?<=\}))\s*\{\s*[-+.\deE]+\s*\}$")  # Of an instance, after its values.


class Attribute(NamedTuple):
    """A column as an ARFF file declares it."""

    name: str
    values: tuple[str, ...] | None  # None for a number; empty for free text, which is not read.

    @property
    def columns(self) -> list[str]:
        """The names of its features. Two values need one; more get one each, since they have no order."""
        if self.values is None or len(self.values) == 2:
            return [self.name]
        return [f"{self.name}={value}" for value in self.values]


def _uncommented(line: str) -> str:
    """Removes a comment, which runs from a % outside quotation marks. In `5%`, the sign is part of a word."""
    before = _BEFORE_COMMENT.match(line)[0] if "%" in line else line  # type: ignore[index]
    if before[-1:].isalnum() and line.lower().startswith("@"):
        return line
    return before.strip()


def _unquote(token: str) -> str:
    token = token.strip()
    return re.sub(r"\\(.)", r"\1", token[1:-1]) if token[:1] in ("'", '"') else token


def _attribute(path: Path, number: int, line: str) -> Attribute:
    match = _ATTRIBUTE.fullmatch(line)
    if match is None:
        raise UserError(f"{path}, line {number}: expected @attribute, a name and a type, not {line[:60]!r}.")
    name, kind = _unquote(match[1]), match[2]
    if kind.startswith("{"):
        return Attribute(name, tuple(map(_unquote, _VALUE.findall(kind[1:].rpartition("}")[0]))))
    return Attribute(name, None if kind.lower().startswith(("numeric", "real", "integer")) else ())


def _label_positions(path: Path, relation: str, attributes: list[Attribute], options: Options) -> list[int]:
    names = {j: attribute.name for j, attribute in enumerate(attributes)}
    stem = re.sub(r"(?i)([-_](train|test))?\.arff(\.\w+)?$", "", path.name)
    named_xml = options.labels.lower().endswith(".xml")
    xml = Path(options.labels).expanduser() if named_xml else path.with_name(f"{stem}.xml")
    if options.label_columns:
        return choose(path, "label_columns", names, options.label_columns)
    if options.classes and set(options.classes) <= set(names.values()):
        return [j for j, name in names.items() if name in options.classes]
    if xml.exists():
        listed = {name for node in text.read_xml(xml, options.encoding).iter() if (name := node.get("name"))}
        if missing := sorted(listed - set(names.values())):
            raise UserError(f"{xml} names labels that {path} lacks: {format_list(missing)}.")
        return [j for j, name in names.items() if name in listed]
    if count := re.search(r"-C\s+(-?[1-9]\d{0,8})", relation, re.IGNORECASE):
        chosen = choose(path, "label_columns", names, count[1])
        # A file converted from MEKA's order to Mulan's can keep a count that no longer holds.
        named = [j for j, name in names.items() if name.lower().startswith(("class", "label"))]
        if not (len(set(named) - set(chosen)) >= len(chosen) > 1):
            return chosen
    if not options.needs_labels or options.labels:
        return []
    raise UserError(f"{path}: which attributes are labels? Put {xml.name} beside it, or set data.label_columns.")


def _entries(line: str, count: int) -> list[tuple[int, str]]:
    if not line.startswith("{"):
        tokens = _VALUE.findall(line) if "'" in line or '"' in line else line.removesuffix(",").split(",")
        if len(tokens) != count:
            raise ValueError(f"it has {len(tokens)} values, and there are {count} attributes")
        return list(enumerate(tokens))
    pairs = [pair.split(maxsplit=1) for pair in _VALUE.findall(line[1:].partition("}")[0]) if pair.strip()]
    if "}" not in line or any(len(pair) != 2 or not 0 <= int(pair[0]) < count for pair in pairs):
        raise ValueError(f"a sparse row is {{index value, ...}}, with indices from 0 to {count - 1}")
    return [(int(index), token) for index, token in pairs]


def _features(attribute: Attribute, token: str) -> list[tuple[int, float]]:
    """Returns the (offset among the attribute's columns, value) pairs of one token."""
    if token == "?":
        return [(offset, np.nan) for offset in range(len(attribute.columns))]
    if attribute.values is None:
        return [(0, float(token))]
    if attribute.values and token not in attribute.values:
        raise ValueError(f"{token!r} is not a value of {attribute.name}")
    if len(attribute.values) == 2:
        return [(0, attribute.values.index(token))]
    return [(attribute.values.index(token), 1)] if attribute.values else []


def _label(name: str, token: str) -> float:
    meaning = marks.USUAL.meaning(token)
    if meaning is None:
        raise ValueError(f"the label {name} is {token!r}, not 0, 1 or ?")
    return VALUES[meaning]


def _other_roles(path: Path, titles: dict[int, str], sample: list[Row], options: Options) -> dict[int, Role]:
    """Returns the roles of the attributes that are neither labels nor features."""
    of_the_model = {title.partition("=")[0] for title in options.columns or ()} | set(options.columns or ())
    ignored = choose(path, "ignore_columns", titles, options.ignore_columns)
    titles = {j: title for j, title in titles.items() if j not in ignored and title not in of_the_model}
    roles: dict[int, Role] = dict.fromkeys(group_columns.ids(titles, sample, options), "id")
    roles |= dict.fromkeys(ignored, "unused")
    roles |= dict.fromkeys(split_columns.find(path, titles, sample, options), "split")
    group = group_columns.named(titles, options)
    return roles if group is None else roles | {group: "group"}


def _cells(path: Path, attributes: list[Attribute], number: int, line: str, wanted: Sequence[int]) -> Row:
    """Returns the `wanted` values of a line as a row. One that a sparse row omits is 0 or the first nominal one."""
    try:
        tokens = dict(_entries(line, len(attributes)))
    except ValueError as error:
        raise UserError(f"{path}, line {number}: {error}.") from error
    cells = [_unquote(tokens[j]) if j in tokens else (attributes[j].values or ("0",))[0] for j in wanted]
    return Row(number, ["" if cell == "?" else cell for cell in cells])


def _read(file: ReadingContext) -> Dataset:
    """Reads an ARFF file.

    A nominal attribute with more than two values gets a column for each. Instance weights are not used.
    """
    path, options = file.path, file.options
    lines = [(number, kept) for number, line in file.lines() if (kept := _uncommented(line))]
    start = next((i for i, (_, line) in enumerate(lines) if line.lower().startswith("@data")), None)
    if start is None:
        raise UserError(f"{path} has no @data line, so it is not an ARFF file.")
    relation = "".join(line for _, line in lines[:start] if line.lower().startswith("@relation"))
    attributes = [_attribute(path, *line) for line in lines[:start] if not line[1].lower().startswith("@relation")]
    label_at = {j: k for k, j in enumerate(_label_positions(path, relation, attributes, options))}
    classes = tuple(attributes[j].name for j in label_at)
    assemble.check_names(path, classes)
    body = [(number, _WEIGHT.sub("", line) if line[-1] == "}" else line) for number, line in lines[start + 1 :]]
    if body != lines[start + 1 :]:
        log.warning("%s gives weights to its rows. They are not used: every row counts the same.", path)
    limits.check_labels(path, len(body), len(classes))
    titles = {j: attribute.name for j, attribute in enumerate(attributes) if j not in label_at}
    sample = [_cells(path, attributes, *line, range(len(attributes))) for line in body[:_SAMPLE]]
    roles = _other_roles(path, titles, sample, options)

    columns: list[str] = []
    offsets = {}
    for j, attribute in enumerate(attributes):
        offsets[j] = len(columns)
        columns += [] if j in label_at or j in roles else attribute.columns
    # A sparse row leaves out each nominal attribute that has its first value.
    implied = {
        j: values[0] for j, (_, values) in enumerate(attributes) if values and (len(values) != 2 or j in label_at)
    }

    labels, features = np.zeros((len(body), len(classes)), np.float32), numbers.SparseRows()
    for i, (number, line) in enumerate(body):
        try:
            row = []
            for j, token in (implied | dict(_entries(line, len(attributes)))).items():
                if j in label_at:
                    labels[i, label_at[j]] = _label(attributes[j].name, _unquote(token))
                elif j not in roles:
                    row += [(offsets[j] + k, value) for k, value in _features(attributes[j], _unquote(token))]
            features.add(row)
        except ValueError as error:
            raise UserError(f"{path}, line {number}: {error}.") from error
    rows = Split(list(assemble.numbered(len(body))), Table(features.matrix(path, len(columns))), labels)
    if not roles:
        return Dataset(classes, rows, columns=tuple(columns))

    others = [_cells(path, attributes, *line, list(roles)) for line in body]
    schema = TableSchema(str(path), "ARFF").with_roles([titles[j] for j in roles], dict(enumerate(roles.values())))
    schema = group_columns.settled(schema, others, options).showing(rows.names, classes, labels)
    groups = group_columns.values(schema, others)
    rows = dataclasses.replace(rows, groups=np.array(groups) if groups else None)
    divides = options.needs_labels and not options.keeps_order
    dataset = assemble.by_role(classes, rows, np.array(split_columns.roles(schema, others) if divides else ["train"]))
    return dataclasses.replace(dataset, columns=tuple(columns), schemas=(schema,))


READER = Reader("ARFF", lambda file: file.ending == ".arff", _read, help="an .arff file of Mulan or MEKA")
