"""A run's tables about texts, whose rows are found again by their words although the data was sorted or added to."""

from collections.abc import Sequence

from pclp_jax.data import text_ids
from pclp_jax.data.texts import canonical
from pclp_jax.readers import provenance
from pclp_jax.readers.names import Index
from pclp_jax.readers.tables import columns
from pclp_jax.readers.tables.rows import Row

_TITLE_ROWS = 10
_OWN_TITLES = ({"class", "probability"}, {columns.words(provenance.TITLE)})
_ID_TITLE, _TEXT_TITLE = map(columns.words, (text_ids.ID_TITLE, text_ids.TEXT_TITLE))


def followed(rows: list[Row], index: Index) -> list[Row]:
    """Gives each row of a run's table the name that its text has now, and takes out the columns of texts and ids.

    A text that has changed or gone gets a name that fits no example. Any other table is returned as it is.
    """
    top = next((number for number, row in enumerate(rows[:_TITLE_ROWS]) if _is_own_header(row)), None)
    if top is None or not index.texts:
        return rows
    titles, body = list(map(columns.words, rows[top].cells)), rows[top + 1 :]
    id_at, text_at = _position(titles, _ID_TITLE), _position(titles, _TEXT_TITLE)
    # A person may have retitled the names, which must not stay beside the new ones.
    retitled = (j for j, title in enumerate(titles) if title in columns.FILE_TITLES)
    name_at = titles.index("row") if "row" in titles else next(retitled, None)
    ids = list(map(text_ids.text_id, index.texts))
    lacks_ids = not all(text_ids.is_id(row.get(id_at)) for row in body)
    by_excerpt = _ids_by_excerpt(index.texts, ids) if lacks_ids else {}

    def listed_as(row: Row) -> tuple[str, str]:
        """Returns the row's name and id. Without its id, it goes by the text that it shows."""
        shown = row.get(text_at)
        by_text = by_excerpt.get(canonical(shown), text_ids.text_id(shown)) if lacks_ids and shown else ""
        return row.get(name_at), row.get(id_at) if text_ids.is_id(row.get(id_at)) else by_text

    listed = list(map(listed_as, body))
    row_of = text_ids.rows_now({pair: pair for pair in listed}, index.names, ids)
    any_copy = dict(zip(reversed(ids), reversed(range(len(ids))), strict=True))
    names = text_ids.unique_names(index.names, index.texts)

    def name_now(name: str, identifier: str) -> str:
        if not identifier:  # A person added the row.
            return name
        if (row := row_of.get((name, identifier), any_copy.get(identifier))) is not None:
            return names[row]
        return f"like the one that was {name}, which has changed or gone"

    def rewritten(row: Row, name: str) -> Row:
        return Row(row.line, [name, *(cell for j, cell in enumerate(row.cells) if j not in (name_at, id_at, text_at))])

    renamed = (rewritten(row, name_now(*pair)) for row, pair in zip(body, listed, strict=True))
    return [rewritten(rows[top], "file" if index.folder else "row"), *renamed]


def _is_own_header(row: Row) -> bool:
    titles = set(map(columns.words, row.cells))
    has_texts = not titles.isdisjoint((_ID_TITLE, _TEXT_TITLE))
    return has_texts and any(own <= titles for own in _OWN_TITLES)


def _position(titles: Sequence[str], title: str) -> int | None:
    return titles.index(title) if title in titles else None


def _ids_by_excerpt(texts: Sequence[str], ids: Sequence[str]) -> dict[str, str]:
    """Maps the canonical form of each excerpt to its text's id, unless different texts share that excerpt."""
    found: dict[str, set[str]] = {}
    for text, identifier in zip(texts, ids, strict=True):
        found.setdefault(canonical(text_ids.excerpt(text)), set()).add(identifier)
    return {excerpt: each.pop() for excerpt, each in found.items() if len(each) == 1}
