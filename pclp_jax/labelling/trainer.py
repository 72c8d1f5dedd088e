"""Refitting the model in a thread of its own. The page reads the latest `FitSnapshot`, and never waits for the next."""

import dataclasses
import functools
import threading
from typing import Any

import numpy as np

from pclp_jax import pipeline
from pclp_jax.active.advisor import Advisor, Entry
from pclp_jax.answers.snapshot import LabelSnapshot
from pclp_jax.config.settings import Settings
from pclp_jax.data.dataset import Dataset, Split, is_checked, is_labeled
from pclp_jax.labelling.editor import LabelEditor
from pclp_jax.labelling.features import FeatureFiller, report_error
from pclp_jax.numerics import coverage
from pclp_jax.outputs import predictions

# A refit learns from the answered pictures and at most this many others, so its time does not grow with the folder.
# The rest are scored between refits, a block at a time.
POOL, _BLOCK = 5000, 500
# A larger pool is fitted with the method's quick settings.
_QUICK_ABOVE = 3000
# The suggestions that one fit leaves, which is more than a person gets through before the next.
_QUEUE = 60
_MISSING = 200  # The missing tags that are shown at a time.
# The answered pictures that a first estimate needs, and the whole pictures' worth of answers that make a round.
_FIRST_ESTIMATE, _ROUND = 20, 10


@dataclasses.dataclass(frozen=True, eq=False)
class FitSnapshot:
    """A model and its advice, learned from one snapshot. Rows are the collection's, and columns that snapshot's.

    Attributes:
      number: the count of fits that gave a model; 0 if this one did not.
      queue: the rows to label next, in order.
      trained: the model, or None while the labels are too few.
      probabilities: (n, c) predictions, NaN where there is none. Outside the pool they are at first an older model's.
      stale: (n,), the rows that this model has yet to score.
      estimate: the estimated scores, as `Advisor.estimate` gives them.
      mistakes: the labels that the model disputes, and then the tags that lists probably left out.
      left_out: (n, c), the entries that are taken as unknown, since their lists are incomplete.
      in_full: the number of pictures that it was fitted to with the method's full settings; 0 with the quick ones.
    """

    snapshot: LabelSnapshot
    probabilities: np.ndarray
    stale: np.ndarray
    queue: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, int))
    number: int = 0
    trained: pipeline.Trained | None = None
    estimate: dict[str, Any] | None = None
    mistakes: tuple[Entry, ...] = ()
    left_out: np.ndarray | None = None
    in_full: int = 0

    @functools.cached_property
    def stated(self) -> np.ndarray:
        """The snapshot's labels, with NaN for what incomplete lists left out."""
        return self.snapshot.labels if self.left_out is None else np.where(self.left_out, np.nan, self.snapshot.labels)

    def ranks(self, tag: int) -> bool:
        """Whether the model's scores say anything of the tag with this id. Even a name that it withholds ranks."""
        column = self.snapshot.columns.get(tag)
        if self.trained is None or column is None:
            return False
        return bool(self.trained.is_learned[column]) or column in self.trained.unverified

    @classmethod
    def blank(cls, snapshot: LabelSnapshot) -> "FitSnapshot":
        """Returns a fit with no model and no suggestions."""
        return cls(snapshot, np.full(snapshot.labels.shape, np.nan, np.float32), np.zeros(len(snapshot.labels), bool))


class BackgroundTrainer:
    """Keeps a model up to date with the editor's labels.

    Attributes:
      fit: the latest fit.
      fitting: whether a refit is under way.
      error: why the latest attempt failed, if it did.
    """

    def __init__(self, settings: Settings, editor: LabelEditor, features: FeatureFiller) -> None:
        self.fit, self.fitting = FitSnapshot.blank(editor.snapshot), False
        self.error: str | None = None
        # An export applies these two keys itself.
        self._settings = settings.replace(precision=0.0, unchecked="predict")
        self._editor, self._features = editor, features
        self._pool = np.zeros(0, int)
        self._session: pipeline.Session | None = None
        self._fitted_session: pipeline.Session | None = None
        self._fit_count, self._cursor = 0, 0
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="trainer", daemon=True)

    def start(self) -> None:
        """Starts the thread, which refits whenever the labels change."""
        self._thread.start()

    def stop(self, timeout: float) -> None:
        """Stops the thread, and waits up to `timeout` seconds for a refit that is under way."""
        self._stop.set()
        self._editor.changed.set()
        self._thread.join(timeout)

    def is_current(self, snapshot: LabelSnapshot) -> bool:
        """Whether the latest fit saw these tags and labels, with the latest pool."""
        fitted = self.fit.snapshot
        if self._session is None or self._session is not self._fitted_session:
            return False
        if (fitted.tags, fitted.former_names) != (snapshot.tags, snapshot.former_names):
            return False
        pairs = (
            (fitted.labels, snapshot.labels),
            (fitted.from_list, snapshot.from_list),
            (fitted.unsure, snapshot.unsure),
        )
        return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)

    def complete(self) -> FitSnapshot:
        """Waits for the fit that a run would make, of every answer and picture so far. The screens then show it too."""
        with self._lock:
            self._refit()
            rows = np.flatnonzero(self._features.done)
            if self.fit.trained and self.fit.in_full < len(rows):
                self.fit = self._fit(self._open(rows), rows, self.fit.snapshot, quick=False)
            return self.fit

    def _run(self) -> None:
        while not self._stop.is_set():
            if self.error or not self.fit.stale.any():
                self._editor.changed.wait()
            self._editor.changed.clear()
            try:
                with self._lock:
                    if not self._stop.is_set():
                        self._refit()
                        self._score_block()
                self.error = None
            except Exception as error:  # The last good fit stays, and the next answer tries again.
                self.error = report_error(error)

    def _refit(self) -> None:
        """Refits the model, unless the labels, the tags and the pool are as they were."""
        snapshot = self._editor.snapshot
        self.fitting = True
        try:
            self._update_pool(snapshot)
            if self._session is None:
                self.fit = FitSnapshot.blank(snapshot)
            elif not self.is_current(snapshot):
                quick = len(self._pool) > _QUICK_ABOVE
                self.fit, self._fitted_session = self._fit(self._session, self._pool, snapshot, quick), self._session
            elif self.fit.trained:
                # Pictures whose features have come since the fit.
                self.fit.stale[:] |= self._features.done & np.isnan(self.fit.probabilities[:, 0])
        finally:
            self.fitting = False

    def _update_pool(self, snapshot: LabelSnapshot) -> None:
        """Renews the pool if it lacks answered rows, or would be twice as large, full or final.

        It waits that long because opening a pool reads all its features.
        """
        is_final = self._features.stage != "computing"
        done, shuffled = self._features.done, self._editor.collection.shuffled
        answered, others = np.flatnonzero(is_labeled(snapshot.labels) & done), shuffled[done[shuffled]][:POOL]
        has_grown = len(others) >= 2 * len(self._pool) or len(self._pool) < len(others) == POOL or is_final
        rows = np.union1d(answered, others)
        if not np.isin(rows if has_grown else answered, self._pool).all():
            self._pool, self._session = rows, self._open(rows)

    def _open(self, rows: np.ndarray) -> pipeline.Session:
        collection = self._editor.collection
        inputs, names = collection.inputs.take(rows), [collection.names[row] for row in rows]
        groups = None if collection.groups is None else collection.groups[rows]
        dataset = Dataset((), Split(names, inputs, np.zeros((len(rows), 0), np.float32), groups=groups))
        sources = pipeline.Sources(self._features.cache.source(rows), None, None, self._features.encoder)
        return pipeline.Session(self._settings, dataset, sources)

    def _fit(self, session: pipeline.Session, pool: np.ndarray, snapshot: LabelSnapshot, quick: bool) -> FitSnapshot:
        labels = snapshot.labels[pool]
        passed = (snapshot.judged | snapshot.skipped)[pool]
        if not self._can_learn(labels):
            return dataclasses.replace(
                FitSnapshot.blank(snapshot), queue=pool[coverage.suggest(session.features, _QUEUE, passed)]
            )

        descriptions = [tag.description for tag in snapshot.tags]
        trained = session.fit(
            labels, snapshot.names, quick, descriptions, snapshot.from_list[pool], snapshot.former_names
        )
        probabilities = np.full(snapshot.labels.shape, np.nan, np.float32)
        if self.fit.snapshot.tags == snapshot.tags:
            probabilities[:] = self.fit.probabilities
        omission, held_out, left_out = trained.omission, trained.held_out, np.zeros(snapshot.labels.shape, bool)
        probabilities[pool] = predictions.for_training_rows(
            trained.probabilities, is_labeled(labels), held_out, omission
        )
        if omission:
            left_out[pool] = omission.lists.left_out
        stale = self._features.done.copy()
        stale[pool] = False

        model = trained.model
        advisor = Advisor(labels, trained.probabilities, model.thresholds, held_out, session.features, omission)
        can_estimate = is_labeled(labels).sum() >= min(_FIRST_ESTIMATE, len(pool))
        mistakes = advisor.likely_mistakes(model.prior) if can_estimate else []
        if found := trained.estimated_omission if can_estimate else omission:
            shown = {entry[:2] for entry in mistakes}
            missing = [each for each in advisor.missing_tags(found) if labels[each[:2]] == 0 and each[:2] not in shown]
            mistakes += missing[:_MISSING]
        self._fit_count += 1
        return FitSnapshot(
            snapshot,
            probabilities,
            stale,
            queue=pool[[entry.row for entry in advisor.label_next(_QUEUE, trained.unverified, passed)]],
            left_out=left_out,
            in_full=0 if quick else len(pool),
            number=self._fit_count,
            trained=trained,
            estimate=self._estimate(advisor, snapshot) if can_estimate else None,
            mistakes=tuple(entry._replace(row=int(pool[entry.row])) for entry in mistakes),
        )

    def _can_learn(self, labels: np.ndarray) -> bool:
        if not labels.shape[1]:
            return False
        return bool(is_checked(labels).any() or not self._settings.method.needs_labels)

    def _estimate(self, advisor: Advisor, snapshot: LabelSnapshot) -> dict[str, Any] | None:
        """Estimates the scores, and stores them as a round if enough has been answered since the last one."""
        remaining = int((snapshot.unasked.any(axis=1) & self._editor.collection.readable).sum())
        estimate = advisor.estimate(snapshot.names, self._editor.rounds(), remaining)
        if estimate and estimate["mAP"] is not None:
            *earlier, now = estimate["history"]
            if not earlier or now["answers"] >= earlier[-1]["answers"] + _ROUND * len(snapshot.tags):
                self._editor.add_round(now)
        return estimate

    def _score_block(self) -> None:
        """Scores the next stale rows, round-robin, so that every row has its turn however often the model changes."""
        fit = self.fit
        rows = np.flatnonzero(fit.stale)
        rows = np.roll(rows, -int(np.searchsorted(rows, self._cursor)))[:_BLOCK]
        if len(rows) and fit.trained:
            fit.probabilities[rows] = fit.trained.predict(self._features.cache.source(rows))
            fit.stale[rows], self._cursor = False, int(rows[-1]) + 1
