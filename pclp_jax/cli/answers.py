"""What a person has typed into a run's lists, which the same command then learns from."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from ml_collections import ConfigDict

from pclp_jax import config as settings
from pclp_jax.advice import Entry
from pclp_jax.cli import identity, workdir
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.readers import Options
from pclp_jax.data.readers.tables import rows
from pclp_jax.data.tags import fold
from pclp_jax.errors import UserError
from pclp_jax.outputs.written import EDITED, Written

PAGE_ANSWERS = "answers.sqlite"
"""The file of a workdir in which `pclp label` keeps what was answered."""

_WORKBOOKS = (".xlsx", ".xls", ".ods")  # What a spreadsheet offers to save a list as.

log = logging.getLogger("pclp_jax")


def lists(folder: Path) -> list[Path]:
    """The run's lists that a person has typed into, oldest first. A run that has taken steps cannot use them."""
    if not (folder / "config.json").exists():
        return []
    record = Written(folder)
    if not workdir.has_progress(folder):
        return record.edited(workdir.LISTS)
    if any(record.is_edited(folder / name) for name in workdir.LISTS):
        log.warning(
            "This run keeps the labels that it began with. To train on answers typed into its lists, which will be "
            "kept in %s, add them to data.labels and choose another --workdir.",
            folder / EDITED,
        )
    return []


def point_out_others(folder: Path, config: ConfigDict) -> None:
    """Before a default workdir is begun, names the answers that runs beside it hold for the same data."""
    if folder.exists():
        return
    data, given = identity.values(config)["data.path"], identity.named_files("data.labels", config.data.labels)
    for other in sorted(folder.parent.glob("*")):
        record = identity.record_if_ours(other)
        # Without a record of what was written, as in the first release's runs, every list would count as edited.
        if not record or "command" not in record or record["config"]["data"]["path"] != data:
            continue
        if typed := [str(path) for path in Written(other).edited(workdir.LISTS) if path.resolve() not in given]:
            log.warning(
                "These settings start a new workdir, which does not see what was typed into %s. To use it, add that "
                "to data.labels.",
                ",".join(typed),
            )


def point_out_unread(folder: Path, config: ConfigDict) -> None:
    """Names the answers in the workdir that no run reads by itself: the page's, and lists saved as workbooks."""
    saved_as = [(folder / name).with_suffix(ending) for name in workdir.LISTS for ending in _WORKBOOKS]
    given = identity.named_files("data.labels", config.data.labels)
    for path in (folder / PAGE_ANSWERS, *saved_as):
        if path.is_file() and path.resolve() not in given:
            log.warning("%s is not read. To train on the answers in it, add it to data.labels.", path)


def without_own_lists(config: ConfigDict, folder: Path) -> ConfigDict:
    """The config without the run's own lists in data.labels. They are read anyway, and each run writes them anew."""
    own = {str((folder / name).resolve()) for name in workdir.LISTS}
    given = identity.label_sources(config.data.labels)
    if own.isdisjoint(given) or not (folder / "config.json").exists() or workdir.has_progress(folder):
        return config
    return settings.updated(config, {"data.labels": ",".join(source for source in given if source not in own)})


def unreviewed(folder: Path, dataset: Dataset, mistakes: Sequence[Entry]) -> list[Entry]:
    """The likely mistakes without those that an earlier list asked about and got an answer to."""
    reviewed = {pair for path in Written(folder).edited(["likely_mistakes.csv"]) for pair in _answered(path)}
    names, classes = dataset.train.names, dataset.classes
    return [each for each in mistakes if (fold(names[each.row]), fold(classes[each.column])) not in reviewed]


def _answered(path: Path) -> Iterator[tuple[str, str]]:
    """The folded example and class of each row that has an answer."""
    titles: list[str] = []
    with contextlib.suppress(UserError):  # A run that learns from the file has already said what is wrong with it.
        for row in rows.read(path, Options())[1]:
            cells = list(map(fold, row.cells))
            if "answer" not in titles:  # Until the header is found.
                titles = cells
            elif (line := dict(zip(titles, cells, strict=False))).get("answer"):
                yield line.get("file", line.get("row", "")), line.get("class", "")
