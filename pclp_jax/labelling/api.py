"""The JSON that the page's scripts ask for and send, under /api."""

import tempfile
from pathlib import Path
from typing import TypeVar

import flask
from pydantic import BaseModel

from pclp_jax.labelling import export, messages
from pclp_jax.labelling.editor import LabelEdit
from pclp_jax.labelling.project import Project
from pclp_jax.labelling.screens import MISTAKES_PAGE, Json

_GLIMPSES = 12

Message = TypeVar("Message", bound=BaseModel)

api = flask.Blueprint("api", __name__, url_prefix="/api")


def project() -> Project:
    return flask.current_app.extensions["project"]


def query(kind: type[Message]) -> Message:
    """Returns the request's parameters, validated."""
    return kind.model_validate(flask.request.args.to_dict())


def body(kind: type[Message]) -> Message:
    """Returns the request's JSON, validated."""
    return kind.model_validate(flask.request.get_json())


def row(key: str) -> int:
    return project().collection.row(key)


@api.get("/state")
def state() -> Json:
    return project().state()


@api.post("/retry")
def retry() -> Json:
    """Starts the features or the refit again after a failure."""
    project().features.start()
    project().editor.changed.set()
    return {}


@api.get("/glimpses")
def glimpses() -> Json:
    """Returns a few pictures for the Start screen."""
    collection = project().collection
    return {"pictures": [collection.keys[each] for each in collection.shuffled[:_GLIMPSES]]}


@api.get("/next")
def next_picture() -> Json:
    asked = query(messages.NextQuery)
    return project().screens().next(row(asked.prefer) if asked.prefer else None, asked.revisit)


@api.get("/pictures/<key>")
def picture(key: str) -> Json:
    return project().screens().picture(row(key))


@api.post("/guesses")
def guesses() -> Json:
    """Returns a picture's guesses, given what is ticked and not yet saved."""
    ticked = body(messages.Ticked)
    return project().screens().picture(row(ticked.picture), {mark.tag: mark.value for mark in ticked.known})


@api.post("/answers")
def answers() -> Json:
    """Saves answers, and returns the action that `undo` takes."""
    sent = body(messages.Answers)
    marks = [LabelEdit(row(mark.picture), mark.tag, mark.value, mark.was) for mark in sent.marks]
    return {"action": project().editor.answer(sent.kind, marks)}


@api.post("/skip")
def skip() -> Json:
    return {"action": project().editor.skip(row(body(messages.Picture).picture))}


@api.post("/undo")
def undo() -> Json:
    project().editor.undo(body(messages.Undo).action)
    return {}


@api.get("/review")
def review() -> Json:
    asked = query(messages.ReviewQuery)
    rows = [row(key) for key in asked.pictures.split(",")] if asked.pictures else None
    return project().screens().review(asked.tag, asked.order, rows)


@api.get("/mistakes")
def mistakes() -> Json:
    return {"mistakes": project().screens().mistakes()[:MISTAKES_PAGE]}


@api.get("/browse")
def browse() -> Json:
    """Returns a page of the pictures of a tag or a phrase."""
    asked, screens = query(messages.BrowseQuery), project().screens()
    rows = project().features.nearest(asked.phrase) if asked.phrase else screens.matching(asked.tag, asked.source)
    return screens.gallery(rows, asked.offset)


@api.post("/tags")
def add_tags() -> Json:
    project().editor.add_tags([(tag.name, tag.description) for tag in body(messages.NewTags).tags])
    return {}


@api.post("/tags/<int:tag>")
def edit_tag(tag: int) -> Json:
    text = body(messages.TagText)
    project().editor.edit_tag(tag, text.name, text.description)
    return {}


@api.post("/tags/<int:tag>/merge")
def merge_tags(tag: int) -> Json:
    merge = body(messages.Merge)
    return {"action": project().editor.merge_tags(tag, merge.into, merge.synonyms)}


@api.post("/tags/<int:tag>/remove")
def remove_tag(tag: int) -> Json:
    return {"action": project().editor.remove_tag(tag)}


@api.get("/progress")
def progress() -> Json:
    return project().screens().progress()


@api.get("/export")
def commands() -> Json:
    return {"train": project().training_command()}


@api.get("/export/all_labels.<any(csv, xlsx, jsonl):ending>")
def table(ending: str) -> flask.Response:
    """Sends the table of all tags as a download, so that no file which a person may have edited is replaced."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, f"all_labels.{ending}")
        export.write_table(path, project().collection, project().trainer.settled(score_all=True))
        headers = {"Content-Disposition": f"attachment; filename={path.name}"}
        return flask.Response(path.read_bytes(), headers=headers, mimetype="application/octet-stream")


@api.post("/export/xmp")
def sidecars() -> Json:
    predicted = body(messages.Sidecars).predicted
    return export.write_sidecars(project().collection, project().trainer.settled(score_all=predicted), predicted)


@api.post("/export/model")
def model() -> Json:
    return project().save_model()
