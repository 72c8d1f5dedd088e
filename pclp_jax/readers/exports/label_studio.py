"""Label Studio's JSON: a task for each picture, with the annotations that people made of it.

Its CSV and JSON-MIN exports are tables, and are read as such.
"""

import collections
import math
from typing import Any

from pclp_jax.readers import names
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.exports import choices, findings
from pclp_jax.readers.exports.findings import Finding
from pclp_jax.readers.hierarchy import Hierarchy
from pclp_jax.readers.options import NothingToRead
from pclp_jax.readers.reader import Reader, ReadingContext

_Json = dict[str, Any]


def _recognizes(file: ReadingContext) -> bool:
    first = file.document[0] if isinstance(file.document, list) and file.document else None
    return (
        isinstance(first, dict)
        and isinstance(first.get("data"), dict)
        and bool({"annotations", "completions", "predictions"} & {*first})
    )


def _read(file: ReadingContext) -> Annotations:
    """Reads the tasks. The annotations of one picture must agree, unless one is marked as the ground truth.

    A task that was skipped is unlabelled, and a model's `predictions` are never read. A control that is answered by
    yes or no is a class, and is unknown where it is not answered. `data.label_columns` picks among the controls.
    """
    path, tasks, options = file.path, file.document, file.options
    made = [(_picture(task["data"]), annotation) for task in tasks for annotation in _annotations(task)]
    if not made and not options.expected_classes:
        raise NothingToRead(f"{path} has no annotation that a person submitted. Predictions are not labels.")
    items = [item for _, annotation in made for item in annotation.get("result") or ()]
    controls = sorted(set(map(_control, items)))
    wanted = choices.pick(path, controls, options) or controls
    asked: dict[str, list[str]] = collections.defaultdict(list)
    for item in (item for item in items if _control(item) in wanted and _choices(item)):
        asked[_control(item)] += _choices(item)
    questions = choices.Questions(path, asked, options)
    taxonomy = Hierarchy([steps for item in items for steps in _paths(item)], options.expected_classes)

    def of_annotation(annotation: _Json) -> findings.Findings:
        result = [item for item in annotation.get("result") or () if _control(item) in wanted]
        found = [finding for item in result for finding in questions.answered(_control(item), _choices(item))]
        found += [Finding(tag) for item in result for tag in _region_labels(item)]
        for present, possible in (taxonomy.classes(steps) for item in result for steps in _paths(item)):
            found += [*map(Finding, present), *(Finding(tag, math.nan) for tag in possible)]
        if options.blank_cells != "negative" and (found or options.empty_rows == "auto"):
            answered = {_control(item) for item in result if _choices(item)}
            found += questions.left_open(name for name in questions.yes_no if name not in answered)
        return [finding._replace(by_model=True) for finding in found] if _is_copied(annotation) else found

    pictures, examples = [picture for picture, _ in made], [of_annotation(each) for _, each in made]
    return findings.annotations_of(file.schema, pictures, examples, options, questions.yes_no)


def _annotations(task: _Json) -> list[_Json]:
    every = task.get("annotations") or task.get("completions") or ()
    made = [each for each in every if not (each.get("was_cancelled") or each.get("skipped"))]
    return [each for each in made if each.get("ground_truth")] or made


def _is_copied(annotation: _Json) -> bool:
    """Whether an annotation was made from a prediction in bulk. One that a person submitted has the time it took."""
    from_prediction = annotation.get("parent_prediction") is not None or annotation.get("last_action") == "prediction"
    return from_prediction and not annotation.get("lead_time") and not annotation.get("ground_truth")


def _picture(data: _Json) -> str:
    texts = [value for value in data.values() if isinstance(value, str)]
    return str(next(filter(names.looks_like_picture, texts), data.get("image", "")))


def _control(item: _Json) -> str:
    return str(item.get("from_name"))


def _choices(item: _Json) -> list[str]:
    """Returns the choices that were made. A nested one goes by its last step."""
    return [str(each[-1] if isinstance(each, list) else each) for each in item.get("value", {}).get("choices", ())]


def _region_labels(item: _Json) -> list[str]:
    return [str(tag) for key, tags in item.get("value", {}).items() if key.endswith("labels") for tag in tags]


def _paths(item: _Json) -> list[tuple[str, ...]]:
    paths = item.get("value", {}).get("taxonomy", ())
    return [tuple(map(str, steps if isinstance(steps, list) else [steps])) for steps in paths if steps]


READER = Reader("a Label Studio export", _recognizes, _read, "labels")
