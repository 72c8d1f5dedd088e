"""Label Studio's JSON: a task for each picture, with the annotations that people made of it.

Its CSV and JSON-MIN exports are tables, and are read as such.
"""

from pathlib import Path
from typing import Any

from pclp_jax.data.layout import Layout
from pclp_jax.data.readers import annotations, names
from pclp_jax.data.readers.annotations import Annotations
from pclp_jax.data.readers.options import Options
from pclp_jax.data.readers.tables import columns


def recognizes(document: Any) -> bool:
    """Whether parsed JSON is a list of tasks."""
    first = document[0] if isinstance(document, list) and document else None
    return (
        isinstance(first, dict)
        and isinstance(first.get("data"), dict)
        and bool({"annotations", "completions"} & {*first})
    )


def read(path: Path, tasks: list[dict[str, Any]], options: Options) -> Annotations:
    """Annotations of one picture must agree, unless one is marked as the ground truth.

    A task that was skipped is unlabelled, and a model's `predictions` are never read. `data.label_columns` picks
    among the controls (`from_name`) of a project that has several.
    """
    pictures: list[str] = []
    results: list[list[dict[str, Any]]] = []
    for task in tasks:
        made = [each for each in task.get("annotations") or task.get("completions") or () if not _skipped(each)]
        for annotation in [each for each in made if each.get("ground_truth")] or made:
            pictures.append(_picture(task["data"]))
            results.append(annotation.get("result") or [])
    controls = dict(enumerate(sorted({str(item.get("from_name")) for result in results for item in result})))
    chosen = columns.choose(path, "label_columns", controls, options.label_columns) or controls
    wanted = {controls[position] for position in chosen}
    examples = [
        [tag for item in result if str(item.get("from_name")) in wanted for tag in _tags(item.get("value", {}))]
        for result in results
    ]
    layout = Layout(str(path), "a Label Studio export")
    return annotations.from_tags(layout, pictures, examples, options, empty_is_explicit=True)


def _skipped(annotation: dict[str, Any]) -> bool:
    return bool(annotation.get("was_cancelled") or annotation.get("skipped"))


def _picture(data: dict[str, Any]) -> str:
    texts = [value for value in data.values() if isinstance(value, str)]
    return str(next(filter(names.looks_like_picture, texts), data.get("image", "")))


def _tags(value: dict[str, Any]) -> list[str]:
    """Choices, the classes of boxes and other regions, and the last step of each path in a taxonomy."""
    lists = [items for key, items in value.items() if key in ("choices", "taxonomy") or key.endswith("labels")]
    return [str(item[-1] if isinstance(item, list) else item) for items in lists for item in items]
