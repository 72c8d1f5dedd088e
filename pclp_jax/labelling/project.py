"""One folder or table being labelled: its examples, its answers, and the two threads that work behind the page."""

import contextlib
import dataclasses
import functools
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
from PIL import Image

from pclp_jax import encoders, pipeline, readers
from pclp_jax.answers import naming
from pclp_jax.answers.naming import Tag
from pclp_jax.answers.store import AnswerStore
from pclp_jax.config.settings import Settings
from pclp_jax.data import splits
from pclp_jax.data.dataset import Dataset, is_labeled
from pclp_jax.errors import UserError
from pclp_jax.labelling import commands
from pclp_jax.labelling.collection import Collection, as_jpeg, collection_of
from pclp_jax.labelling.editor import LabelEditor
from pclp_jax.labelling.export import Export
from pclp_jax.labelling.features import FeatureFiller
from pclp_jax.labelling.passages import WordMarker
from pclp_jax.labelling.screens import ScreenPresenter
from pclp_jax.labelling.trainer import BackgroundTrainer
from pclp_jax.outputs import evidence
from pclp_jax.readers.rules import read_rules
from pclp_jax.runs import identity
from pclp_jax.runs.corrections import PAGE_ANSWERS, page_workdir

# The seconds that closing waits for each thread. Nothing is lost if one is cut short.
_STOP_TIMEOUT = 10
_METHODS = ("pclp_direct", "tagger")


@dataclasses.dataclass(frozen=True)
class Project:
    """The state behind the page. It never sees the rows that are `empty`, nor those `set_aside` to test or validate."""

    settings: Settings
    collection: Collection
    editor: LabelEditor
    features: FeatureFiller
    trainer: BackgroundTrainer
    marker: WordMarker
    set_aside: int
    empty: int

    def screens(self) -> ScreenPresenter:
        """Returns the presenter of the labels and the fit as they are now."""
        return ScreenPresenter(self.collection, self.editor.snapshot, self.trainer.fit)

    def state(self) -> dict[str, Any]:
        """Returns the tags, the counts and the progress, which the page asks for every second."""
        screens, is_away = self.screens(), self.collection.is_away
        collection, snapshot, fit = screens.collection, screens.snapshot, screens.fit
        if not is_away and collection.look_again():
            self.editor.changed.set()
        labeled, tags = is_labeled(snapshot.labels), self.editor.tags
        removed = [tag for tag in tags if tag.removed_by]
        return {
            "folder": collection.place.resolve().name,
            "away": is_away,
            "pictures": len(collection),
            "labeled": int(labeled.sum()),
            "in_part": int((labeled & snapshot.unasked.any(axis=1)).sum()),
            "unreadable": len(collection.errors),
            "empty": self.empty,
            "missing": len(collection.missing),
            "gone": self.editor.gone,
            "set_aside": self.set_aside,
            "tags": screens.tags(),
            "removed": [{"name": tag.name, "action": tag.removed_by} for tag in removed],
            "heirs": {tag.id: heir.id for tag in removed if (heir := naming.heir(tag, tags))},
            "features": self.features.status(),
            "model": {
                "number": fit.number,
                "fitting": self.trainer.fitting,
                "current": self.trainer.is_current(snapshot),
                "judges": fit.estimate is not None,
                "error": self.trainer.error,
            },
            "mistakes": len(screens.mistakes()),
            "uses_names": not self.settings.method.needs_labels,
            "phrases": self.features.reads_text,
            "precision": self.settings.precision,
        }

    def evidence(self, row: int, tag: int) -> bytes:
        """Returns a picture as a JPEG that shows where the model finds evidence for a tag."""
        fit, name = self.trainer.fit, self.editor.snapshot.names[self.editor.snapshot.column(tag)]
        if fit.trained is None or not fit.ranks(tag):
            raise UserError(
                f"The model has not learned “{name}” yet. It needs a picture with the tag, and one without."
            )
        picture = Image.open(io.BytesIO(self.collection.jpeg(row, "large")))
        maps = fit.trained.model.explain([self.collection.paths[row]])
        return as_jpeg(evidence.overlay(picture, maps[0, fit.snapshot.columns[tag]]))

    def export(self, precision: float, only_checked: bool) -> Export:
        """Waits for the model of every answer and every picture, and returns what would be exported with it."""
        self.collection.require_present()
        return Export(self.collection, self.trainer.complete(), precision, only_checked)

    @property
    def model_folder(self) -> Path:
        """Where the model is saved: beside the answers, under a name that no training run writes to."""
        return self.editor.path.resolve().with_name(f"{self.editor.path.stem}-model")

    def training_command(self, precision: float, only_checked: bool) -> str:
        """Returns the command that fits the model of `export`, and writes the same tags."""
        snapshot, place = self.editor.snapshot, self.collection.place.resolve()
        # The copy of the user's labels stands in for their files, unless a table's own labels would come before it.
        own = identity.label_sources(self.settings.data.labels) if place.is_file() else []
        withholds = only_checked and not snapshot.is_checked.all()
        changes = {
            "data.path": str(place),
            "data.labels": ",".join([*(each for each in own if each != "none"), str(self.editor.path.resolve())]),
            "data.skip_bad": self.settings.data.skip_bad or bool(self.collection.errors or self.collection.missing),
            "precision": precision,
            "unchecked": "withhold" if withholds else "predict",
        }
        return commands.train(self.settings, snapshot, changes)


def locate_answers(settings: Settings, workdir: Path | None) -> tuple[Settings, Path]:
    """Returns the settings for the page, and the file of its answers, which data.labels may name instead."""
    _check(settings)
    answers = (workdir or page_workdir(settings)) / PAGE_ANSWERS
    given = readers.label_files(settings.data.labels)
    if len(given) == 1 and given[0].suffix == Path(PAGE_ANSWERS).suffix and given[0].is_file() and not workdir:
        answers, settings = given[0], settings.replace(data={"labels": "none"})
    if answers.parent.is_file():
        raise UserError(f"--workdir={answers.parent} is a file. Name a folder.")
    return settings, answers


def _check(settings: Settings) -> None:
    if settings.method_name not in _METHODS:
        raise UserError(
            f"The page refits after every answer, which {settings.method_name} is too slow for. "
            "Use --config=tagger or fast, or text for texts."
        )
    folder = Path(settings.data.path).expanduser()
    if encoders.takes_texts(settings.backbone):
        if not settings.data.path:
            raise UserError("`pclp label` needs a table or a folder of texts in --data, and it is not set.")
    elif not settings.data.path or not folder.is_dir():
        found = f"{folder} is not one" if settings.data.path else "it is not set"
        raise UserError(
            f"`pclp label` needs a folder of pictures in --data, and {found}. For texts, use --config=text."
        )
    read_rules(settings.rules, (), skip_unknown=True, encoding=settings.data.encoding)


def _check_rules(settings: Settings, tags: Sequence[Tag]) -> None:
    """Refuses tags for which the user's rules would contradict each other, as a merge can bring about."""
    names = [tag.name for tag in tags if tag.removed_by is None]
    read_rules(settings.rules, names, True, settings.data.encoding, naming.former_names(tags))


def read(settings: Settings) -> Dataset:
    """Reads the examples and their labels, if any. No picture is decoded, and one that has gone is only a warning."""
    options = readers.options_from(
        dataclasses.asdict(settings.data),
        takes=pipeline.input_kind(settings),
        needs_labels=False,
        check_pictures=False,
        skip_bad=True,
    )
    return splits.divide(readers.read_dataset(settings.data.path, options), settings.data, settings.seed)


@contextlib.contextmanager
def opened(settings: Settings, dataset: Dataset, answers: Path) -> Iterator[Project]:
    """Opens a project, and runs its threads for the length of the block.

    Args:
      settings: the settings, whose method must take frozen features.
      dataset: the examples of `data.path`, with whatever labels and class names the user's files give.
      answers: the SQLite file, which is made if it is absent. One process at a time may have it.
    """
    collection = collection_of(Path(settings.data.path).expanduser(), dataset.train, settings.seed)
    answers.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(answers.with_name(f".{answers.name}.lock")).acquire(timeout=0))
        except filelock.Timeout as error:
            raise UserError(f"Another `pclp label` has {answers} open. Use its page, or stop it first.") from error
        check_tags = functools.partial(_check_rules, settings)
        editor = LabelEditor(AnswerStore(answers, create=True), collection, dataset, check_tags)
        stack.callback(editor.close)
        features = FeatureFiller(settings, dataset, editor)
        trainer = BackgroundTrainer(settings, editor, features)
        for worker in (features, trainer):
            worker.start()
            stack.callback(worker.stop, _STOP_TIMEOUT)
        set_aside = sum(len(part) for part in (dataset.val, dataset.test) if part)
        yield Project(
            settings, collection, editor, features, trainer, WordMarker(collection), set_aside, len(dataset.empty)
        )
