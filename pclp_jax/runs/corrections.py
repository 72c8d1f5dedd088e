"""Gathers what a person has typed into a run's lists or answered on the page, for training to learn from."""

import contextlib
import hashlib
import heapq
import logging
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from pclp_jax import _files, encoders
from pclp_jax.active.advisor import Entry
from pclp_jax.answers import reader
from pclp_jax.config.settings import Settings
from pclp_jax.data import text_ids
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError
from pclp_jax.outputs.edits import EditTracker
from pclp_jax.readers import Options
from pclp_jax.readers.tables import rows
from pclp_jax.runs import identity, workdir
from pclp_jax.store.migrations.workdirs import is_first_release

PAGE_ANSWERS = "answers.sqlite"
"""The file of a workdir in which `pclp label` keeps what was answered."""

_PREDICTIONS = ("pseudo_labels.csv", "completed_labels.csv", "cleaned_labels.csv")
_STARTING_ANSWERS = Path(".written", "answers")  # Copies of the answers that a workdir's checkpoints rest on.

log = logging.getLogger("pclp_jax")


def page_workdir(settings: Settings) -> Path:
    """Returns the default workdir of `pclp label`. It is named for `data.path` alone, so it serves any config.

    A folder may hold both pictures and texts, and each kind has its own.
    """
    place = Path(settings.data.path).expanduser().resolve()
    stem = "label-texts" if encoders.takes_texts(settings.backbone) else "label"
    return identity.RUNS / f"{stem}-{place.name}-{hashlib.sha256(os.fsencode(place)).hexdigest()[:8]}"


def gather(settings: Settings, folder: Path | None, begins: bool = False) -> list[Path]:
    """Returns the files of answers that a run learns from beside `data.labels`, oldest first.

    A run that `begins` keeps copies in its workdir, since once it has taken steps it must resume with the same answers.
    """
    groups = [[path] for path in _page_answers(settings, folder)]
    if folder:
        groups += map(_edited_tables, [*_other_runs(settings, folder), folder])
    given = identity.named_files("data.labels", settings.data.labels)
    found = [path for path in heapq.merge(*groups, key=_mtime) if path.resolve() not in given]
    if folder and workdir.has_progress(folder):
        copies = sorted((folder / _STARTING_ANSWERS).glob("*"))
        began = min(map(_mtime, copies), default=0)
        if later := [str(path) for path in found if _mtime(path) > began]:
            log.warning(
                "This run has taken training steps, so it keeps the labels that it began with. To train on the "
                "answers in %s, choose another --workdir and add them to data.labels.",
                ",".join(later),
            )
        return copies
    for path in found:
        log.info("The answers in %s are used.", path)
    if folder and begins:
        _keep_copies(found, folder / _STARTING_ANSWERS)
    return found


def _mtime(path: Path) -> int:
    return path.stat().st_mtime_ns


def _page_answers(settings: Settings, folder: Path | None) -> list[Path]:
    """Returns the page's files for these examples, unless `data.labels` names one itself or asks for no labels."""
    place, sources = Path(settings.data.path).expanduser(), identity.label_sources(settings.data.labels)
    # Path's own tests fail on overlong names.
    has_page = os.path.exists if encoders.takes_texts(settings.backbone) else os.path.isdir
    if not settings.data.path or not has_page(place):
        return []
    if sources == ["none"] or any(source.endswith(Path(PAGE_ANSWERS).suffix) for source in sources):
        return []
    places = {each.resolve(): each / PAGE_ANSWERS for each in (page_workdir(settings), folder) if each}
    return [path for path in places.values() if path.is_file()]


def _edited_tables(folder: Path, names: Sequence[str] = (*_PREDICTIONS, *workdir.LISTS)) -> list[Path]:
    """Returns a run's tables that were edited, or saved as workbooks, oldest first."""
    if not (folder / "config.json").exists():
        return []
    edited = EditTracker(folder).edited(names)
    kept = [path for path in edited if path.parent != folder]
    saved_as = [(folder / name).with_suffix(ending) for name in names for ending in rows.WORKBOOK_ENDINGS]
    in_place = [path for path in (*edited, *saved_as) if path.parent == folder and path.is_file()]
    return list(heapq.merge(kept, sorted(in_place, key=_mtime), key=_mtime))


def _other_runs(settings: Settings, folder: Path) -> Iterator[Path]:
    """Yields the default workdirs beside a default one that other settings began on the same data and labels."""
    if folder.parent.resolve() != identity.RUNS.resolve() or not re.search(r"-[0-9a-f]{8}$", folder.name):
        return
    now = identity.flat_config(settings.as_dict())
    for other in sorted(folder.parent.glob("*")):
        record = identity.record_if_ours(other)
        # Without a record of what was written, as in the first release's runs, every list would count as edited.
        if other.name == folder.name or not record or is_first_release(record):
            continue
        then = record["config"]["data"]
        if then["path"] != now["data.path"]:
            continue
        if set(identity.label_sources(then["labels"])) <= set(identity.label_sources(settings.data.labels)):
            yield other
        elif typed := _edited_tables(other):
            log.warning(
                "%s was answered for other label files, and is not used. To use it, add it to data.labels.",
                ",".join(map(str, typed)),
            )


def _keep_copies(paths: Sequence[Path], target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    for number, path in enumerate(paths):
        with _files.atomic(target / f"{number:04d}.{path.name}") as scratch:
            if path.name == PAGE_ANSWERS:
                reader.copy(path, scratch)
            else:
                shutil.copyfile(path, scratch)


def without_own_lists(settings: Settings, folder: Path) -> Settings:
    """Drops the run's own lists from data.labels. They are read anyway, and each run writes them anew."""
    # With data.label_columns, a person vouches for every row of a table of predictions.
    names = workdir.LISTS if settings.data.label_columns else (*workdir.LISTS, *_PREDICTIONS)
    own = {str((folder / name).resolve()) for name in names}
    given = identity.label_sources(settings.data.labels)
    if own.isdisjoint(given) or not (folder / "config.json").exists() or workdir.has_progress(folder):
        return settings
    return settings.replace(data={"labels": ",".join(source for source in given if source not in own)})


def unreviewed(folder: Path, dataset: Dataset, mistakes: Sequence[Entry], encoding: str) -> list[Entry]:
    """Returns the likely mistakes without those that an earlier list asked about and got an answer to."""
    reviewed = {pair for path in _edited_tables(folder, ["likely_mistakes.csv"]) for pair in _answered(path, encoding)}
    train, classes = dataset.train, dataset.classes

    def listed_as(entry: Entry) -> tuple[str, str]:
        text = train.inputs.text(entry.row)
        example = train.names[entry.row] if text is None else text_ids.text_id(text)
        return normalize_name(example), normalize_name(classes[entry.column])

    return [each for each in mistakes if listed_as(each) not in reviewed]


def _answered(path: Path, encoding: str) -> Iterator[tuple[str, str]]:
    """Yields the normalised example and class of each row that has an answer."""
    titles: list[str] = []
    with contextlib.suppress(UserError):  # A run that learns from the file has already said what is wrong with it.
        for row in rows.read(path, Options(encoding=encoding))[1]:
            cells = list(map(normalize_name, row.cells))
            if "answer" not in titles:  # Until the header is found.
                titles = cells
            elif (line := dict(zip(titles, cells, strict=False))).get("answer"):
                example = next(filter(text_ids.is_id, cells), None) or line.get("file", line.get("row", ""))
                yield example, line.get("class", "")
