"""A text table, a workbook or a Parquet file whose rows hold features or texts, and labels."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pclp_jax import _files
from pclp_jax._sharding import Shard
from pclp_jax.data import limits
from pclp_jax.data.dataset import Dataset, Split, unlabeled
from pclp_jax.data.inputs import Inputs
from pclp_jax.data.schema import Column, TableSchema, two_readings
from pclp_jax.data.table import Table, feature_matrix, rows_in_block
from pclp_jax.data.tags import normalize_name
from pclp_jax.data.texts import Texts, joined
from pclp_jax.errors import UserError
from pclp_jax.readers import assemble
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.options import Options, log
from pclp_jax.readers.tables import (
    authorship,
    cell_values,
    columns,
    feature_columns,
    group_columns,
    labels,
    late_tags,
    numbers,
    prose,
    split_columns,
    text_rows,
)
from pclp_jax.readers.tables.rows import Row
from pclp_jax.readers.tables.rows import read as read_rows

_SAMPLE = 1000  # The rows from which the columns' roles are worked out.
_SAMPLE_CELLS = 2_000_000
BLOCK_TEXTS = 1024


class InferredTable(NamedTuple):
    """A table of features with its schema worked out, and taken apart so that a long one costs little but its numbers.

    Attributes:
      schema: the schema of the whole table.
      features: the (rows, features) values, or the (rows,) texts.
      rows: the cells of the other columns that have a role.
      row_schema: the schema by which `rows` are read.
      groups: each example's group, if a column gives one.
    """

    schema: TableSchema
    features: np.ndarray
    rows: list[Row]
    row_schema: TableSchema
    groups: np.ndarray | None


def read(path: Path, options: Options) -> Dataset:
    """Reads a table of features or texts. Its rows are named by its own column for that, or else numbered from 0."""
    if options.reads_texts and not options.classes:  # A table of texts may lack labels, so they are always sought.
        options = dataclasses.replace(options, needs_labels=True)
    schema, features, rows, row_schema, groups = infer_schema(*_cells(path, options), options)
    file = row_schema.position("file")
    names = [str(number) if file is None else row.get(file) for number, row in enumerate(rows)]
    if _reads_labels(schema, options):
        given = labels.annotations(row_schema, rows)
        late_tags.mask_earlier_rows(given, options)
        number_of = {row.line: number for number, row in enumerate(rows)}
        firsts = [number_of[line] for line in given.lines]
        if len(firsts) < len(rows):
            features, names = features[firsts], [names[number] for number in firsts]
        if schema.having("value") and len(set(names)) < len(names):
            line = _first_repeat(given)
            raise UserError(f"{path} gives a class as both present and absent for one example, on line {line}.")
        classes, values, from_list, roles = given.classes, given.labels, given.from_list, given.roles
    else:
        classes, values, from_list = (), np.zeros((len(rows), 0), np.float32), None
        roles = split_columns.roles(row_schema, rows) if options.needs_labels and not options.keeps_order else ()
    examples = Split(names, _inputs(schema, features), values, groups=groups, from_list=from_list)
    roles = roles if roles and not options.keeps_order else ["train"] * len(names)
    dataset = assemble.by_role(classes, examples, np.array(roles))
    shown = schema.showing(names, classes, values)
    return dataclasses.replace(dataset, columns=_input_titles(schema, options), schemas=(shown,))


def read_blocks(path: Path, options: Options, shard: Shard, prefix: str = "") -> Iterator[Dataset]:
    """Yields the shard's rows a block at a time, with no labels. `prefix` goes before the number of an unnamed row."""
    schema, rows = _with_roles(*_cells(path, options, streamed=True), options)
    file, titles, numbered = schema.position("file"), _input_titles(schema, options), enumerate(rows)
    size = BLOCK_TEXTS if options.reads_texts else rows_in_block(len(schema.columns))
    named = ((number, f"{prefix}{number}" if file is None else row.get(file), row) for number, row in numbered)
    mine = ((number, name, row) for number, name, row in named if shard.holds(name))
    while block := list(itertools.islice(mine, size)):
        row_numbers, names, cells = zip(*block, strict=True)
        inputs = _inputs(schema, _separate(schema, cells, [], options)[0], row_numbers)
        yield Dataset((), unlabeled(names, inputs), columns=titles)


def _cells(path: Path, options: Options, streamed: bool = False) -> tuple[TableSchema, Iterator[Row]]:
    return (text_rows.read if options.reads_texts else read_rows)(path, options, streamed)


def _inputs(schema: TableSchema, values: np.ndarray, row_numbers: Sequence[int] = ()) -> Inputs:
    return (
        Texts(values.tolist()) if schema.having("text") else Table(feature_matrix(values, schema.source, row_numbers))
    )


def _input_titles(schema: TableSchema, options: Options) -> tuple[str, ...] | None:
    """Returns the titles of the features, or of the texts. Texts with no header have none."""
    if not schema.having("text"):
        return tuple(column.name for column in schema.having("feature"))
    titles = tuple(schema.columns[position].name for position in _text_positions(schema, options))
    return None if schema.header_row == "none" else titles


def _text_positions(schema: TableSchema, options: Options) -> list[int]:
    return prose.in_order({column.position: column.name for column in schema.having("text")}, options)


def prose_titles(path: Path, options: Options) -> list[str]:
    """Returns the titles of the columns that hold prose, if the file were read for its texts."""
    options = dataclasses.replace(options, takes=Texts)
    schema, rows = text_rows.read(path, options)
    sample = [row for row in itertools.islice(rows, _SAMPLE) if row.cells]
    titles, _, start = feature_columns.find_header(schema, sample, ".", options) if sample else ([], "", 0)
    return [title for j, title in enumerate(titles) if prose.holds_prose(sample[start:], j)]


def infer_schema(schema: TableSchema, rows: Iterable[Row], options: Options) -> InferredTable:
    """Works out how a table of features is to be read, or refuses it as ambiguous.

    `schema` and `rows` are as `rows.read` gives them. The roles of the columns come from the first rows, and the
    meanings of the cells from all of them. The rows are gone through only once, so the features are parsed on the way.
    """
    schema, rows = _with_roles(schema, rows, options)
    author_columns = _author_columns(schema, options)
    features, row_schema, body, authors = _separate(schema, rows, author_columns, options)
    examples = body
    if _reads_labels(schema, options):
        options = _with_shape(row_schema, body, features, options)
        author_titles = {j: column.name for j, column in enumerate(author_columns)}
        by_models = authorship.lines_without_human_labels(schema.source, author_titles, authors, options)
        if options.reads_texts:  # An empty row is not one that somebody may have found to have no tags.
            by_models |= {row.line for row, text in zip(body, features, strict=True) if not (text or any(row.cells))}
        body = [_without_labels(row_schema, row) if row.line in by_models else row for row in body]
        row_schema = cell_values.complete(row_schema, body, options)
        examples = [body[indices[0]] for indices in labels.example_rows(row_schema, body)]
        schema = dataclasses.replace(row_schema, columns=schema.columns)
    schema, groups = _with_groups(schema, row_schema, examples, options)
    return InferredTable(schema, features, body, row_schema, groups)


def _with_roles(schema: TableSchema, rows: Iterable[Row], options: Options) -> tuple[TableSchema, Iterator[Row]]:
    """Returns the schema with the roles that the first rows give its columns, and the rows below the header."""
    remaining, sample, cells = iter(rows) if options.reads_texts else _without_totals(schema.source, rows), [], 0
    for row in remaining:
        sample.append(row)
        cells += len(row.cells)
        if len(sample) >= _SAMPLE or (cells > _SAMPLE_CELLS and len(sample) > 2):
            break
    if not any(row.cells for row in sample):
        raise UserError(f"{schema.source} is empty.")
    may_end_in_totals = options.reads_texts and len(sample) > 2 and _begins_with_total(sample[-1])
    schema, start = feature_columns.find(schema, sample[:-1] if may_end_in_totals else sample, options)
    body: Iterator[Row] = itertools.chain(sample[start:], remaining)
    if options.reads_texts:
        body = _rows_of_texts(schema, body)
    titles = [column.name for column in schema.columns]
    # Tables that were pasted together repeat their header. In a single column, a text may equal the title.
    return schema, (row for row in body if row.cells != titles or len(titles) == 1)


def _rows_of_texts(schema: TableSchema, rows: Iterable[Row]) -> Iterator[Row]:
    """Yields the rows that are examples, with their texts as they are, and the other cells as in any table."""
    texts, is_named = {column.position for column in schema.having("text")}, bool(schema.having("file"))
    for row in _without_totals(schema.source, rows, texts):
        if len(row.cells) > len(schema.columns):
            raise text_rows.too_many_cells(schema.source, row.line, len(row.cells), len(schema.columns))
        if schema.delimiter:
            cells = [cell if j in texts else _files.unescape_formula(cell) for j, cell in enumerate(row.cells)]
            row = Row(row.line, cells)
        if row.cells or not is_named:  # Where rows are known by their numbers, an empty one counts.
            yield row


def _reads_labels(schema: TableSchema, options: Options) -> bool:
    return options.needs_labels and bool(schema.having("class", "tags"))


def _author_columns(schema: TableSchema, options: Options) -> list[Column]:
    """Returns the columns that may say who labelled each row."""
    titles = {column.position: column.name for column in schema.columns}
    ignored = columns.choose(schema.source, "ignore_columns", titles, options.ignore_columns)
    unused = (column for column in schema.having("unused") if column.position not in ignored)
    return [column for column in unused if authorship.may_name_authors(column.name)]


def _without_labels(schema: TableSchema, row: Row) -> Row:
    """Returns the row with "?" in place of its labels."""
    label_columns = set(schema.having("value") or schema.having("class", "tags"))
    return Row(row.line, ["?" if column in label_columns else row.get(column.position) for column in schema.columns])


def _with_groups(
    schema: TableSchema, row_schema: TableSchema, examples: list[Row], options: Options
) -> tuple[TableSchema, np.ndarray | None]:
    """Settles the role of the id columns, and gives each example's group. Rows' names may be their groups too."""
    file = row_schema.position("file")
    names_repeat = file is not None and 1 < len({row.get(file) for row in examples}) < len(examples)

    def with_names(each: TableSchema) -> TableSchema:
        if wanted := options.group_column:
            named = (column for column in each.having("file") if normalize_name(column.name) == normalize_name(wanted))
            added = [column._replace(role="group") for column in named]
        else:
            added = [column._replace(role="id") for column in each.having("file") if names_repeat]
        return dataclasses.replace(each, columns=(*each.columns, *added))

    row_schema = group_columns.settled(with_names(row_schema), examples, options)
    schema = group_columns.with_ids(with_names(schema), [column.name for column in row_schema.having("id")])
    groups = group_columns.values(row_schema, examples)
    return schema, np.array(groups) if groups else None


def _without_totals(source: str, rows: Iterable[Row], texts: Iterable[int] = ()) -> Iterator[Row]:
    """Yields all the rows but a last one that begins with Total, and has nothing in the columns of `texts`."""
    end = Row(0, [])
    for row, following in itertools.pairwise(itertools.chain(rows, [end])):
        if following is end and _begins_with_total(row) and not any(map(row.get, texts)):
            log.warning("%s, line %d is read as a total, and passed over.", source, row.line)
        else:
            yield row


def _begins_with_total(row: Row) -> bool:
    return row.get(0).casefold().rstrip(":") in ("total", "totals", "sum")


def _separate(
    schema: TableSchema, body: Iterable[Row], author_columns: list[Column], options: Options
) -> tuple[np.ndarray, TableSchema, list[Row], list[Row]]:
    """Returns the inputs; the schema and rows of the other columns with a role; and the rows of `author_columns`."""
    titles = [column.name for column in schema.columns]
    features = {column.position: column.name for column in schema.having("feature")}
    texts = _text_positions(schema, options)
    kept = schema.having("file", "split", "group", "id", "class", "tags", "value")
    spills = schema.columns[-1].role == "tags"
    decimal = "," if schema.decimal == "comma" else "."
    rows: list[Row] = []
    authors: list[Row] = []
    values: list[np.ndarray | str] = []
    for row in body:
        if len(row.cells) > len(titles) and not spills:
            raise UserError(
                f"{schema.source}, line {row.line} has {len(row.cells)} cells, and the header {len(titles)}."
            )
        if texts:
            values.append(joined(map(row.get, texts)))
        else:
            if len(values) % _SAMPLE == 0:
                limits.check_features(schema.source, len(values), len(features), dense=True)
            with np.errstate(over="ignore"):
                values.append(_parse_features(schema.source, row, features, decimal).astype(np.float32))
        rows.append(Row(row.line, [row.get(column.position) for column in kept] + row.cells[len(titles) :]))
        if author_columns:
            authors.append(Row(row.line, [row.get(column.position) for column in author_columns]))
    moved = tuple(column._replace(position=position) for position, column in enumerate(kept))
    matrix = np.array(values, object) if texts else np.array(values).reshape(len(values), len(features))
    return matrix, dataclasses.replace(schema, columns=moved), rows, authors


def _parse_features(source: str, row: Row, features: dict[int, str], decimal: str) -> np.ndarray:
    if decimal == ".":
        with contextlib.suppress(ValueError, IndexError):  # Most rows hold plain numbers, which this reads faster.
            return np.array([float(row.cells[position]) for position in features])
    for position, title in features.items():
        if not numbers.is_number(row.get(position), decimal):
            raise UserError(f"{source}, line {row.line}, {title}: {row.get(position)[:40]!r} is not a number.")
    return np.array([numbers.parse(row.get(position), decimal) for position in features], float)


def _with_shape(schema: TableSchema, rows: list[Row], features: np.ndarray, options: Options) -> Options:
    """Settles `table_shape`: rows that share a name are one example only if they share their inputs too."""
    if options.table_shape != "auto" or not schema.having("tags"):
        return options
    groups = [group for group in labels.rows_by_name(schema, rows) if len(group) > 1]
    if all(len({each if options.reads_texts else each.tobytes() for each in features[group]}) == 1 for group in groups):
        return options
    if schema.having("value"):
        readings = {"value_column=none": "each row is an example", "table_shape=long": "an example has its first row's"}
        raise two_readings(schema.source, "rows with one name differ in their features", readings)
    return dataclasses.replace(options, table_shape="wide")


def _first_repeat(given: Annotations) -> int:
    """Returns the first line whose example came before."""
    first_line = dict(zip(reversed(given.names), reversed(given.lines), strict=True))
    return next(line for name, line in zip(given.names, given.lines, strict=True) if first_line[name] != line)
