"""The JSON that the page's scripts ask for and send, under /api."""

import tempfile
from pathlib import Path
from typing import TypeVar

import flask
from pydantic import BaseModel

from pclp_jax.labelling import messages
from pclp_jax.labelling.editor import AlreadyDone, LabelEdit
from pclp_jax.labelling.export import Export
from pclp_jax.labelling.project import Project
from pclp_jax.labelling.screens import Json
from pclp_jax.outputs.commands import predict_command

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
    """Returns a few examples for the Start screen."""
    collection = project().collection
    return {"pictures": [collection.shown(each) for each in collection.shuffled[:_GLIMPSES]]}


@api.get("/next")
def next_picture() -> Json:
    asked = query(messages.NextQuery)
    prefer = project().collection.rows([asked.prefer] if asked.prefer else [])
    return project().screens().next(prefer[0] if prefer else None, asked.revisit)


@api.get("/pictures/<key>")
def picture(key: str) -> Json:
    return project().screens().picture(row(key))


@api.post("/guesses")
def guesses() -> Json:
    """Returns a picture's guesses, given what is ticked and not yet saved."""
    ticked = body(messages.Ticked)
    return project().screens().picture(row(ticked.picture), {mark.tag: mark.value for mark in ticked.known})


@api.post("/passages")
def passages() -> Json:
    """Returns texts with the words marked that speak for some tags: whole, or as much around those as a tile holds."""
    sent = body(messages.Passages)
    asked = [(row(each.picture), each.tags) for each in sent.texts]
    return {"texts": project().marker.marked(project().trainer.fit, asked, sent.whole)}


@api.errorhandler(AlreadyDone)
def repeat_reply(done: AlreadyDone) -> Json:
    """Answers a change that is sent again as it was answered the first time."""
    return {"action": done.action}


@api.post("/answers")
def answers() -> Json:
    """Saves answers, and returns the action that `undo` takes."""
    sent = body(messages.Answers)
    marks = [LabelEdit(row(mark.picture), mark.tag, mark.value, mark.was) for mark in sent.marks]
    return {"action": project().editor.answer(sent.kind, marks, sent.request)}


@api.post("/skip")
def skip() -> Json:
    sent = body(messages.Skip)
    return {"action": project().editor.skip(row(sent.picture), sent.request)}


@api.post("/undo")
def undo() -> Json:
    sent = body(messages.Undo)
    return {"action": project().editor.undo(sent.action, sent.request)}


@api.get("/review")
def review() -> Json:
    asked = query(messages.ReviewQuery)
    return project().screens().review(asked.tag, asked.order, project().collection.rows(asked.first))


@api.get("/mistakes")
def mistakes() -> Json:
    return {"mistakes": project().screens().page_of_mistakes()}


@api.get("/browse")
def browse() -> Json:
    """Returns a page of the pictures of a tag or a phrase."""
    asked, screens = query(messages.BrowseQuery), project().screens()
    rows = project().features.nearest(asked.phrase) if asked.phrase else screens.matching(asked.tag, asked.source)
    return screens.gallery(rows, project().collection.rows(asked.shown), asked.more)


@api.post("/tags")
def add_tags() -> Json:
    sent = body(messages.NewTags)
    return {"action": project().editor.add_tags([(tag.name, tag.description) for tag in sent.tags], sent.request)}


@api.post("/tags/<int:tag>")
def edit_tag(tag: int) -> Json:
    sent = body(messages.EditedTag)
    return {"action": project().editor.edit_tag(tag, sent.name, sent.description, sent.was, sent.request)}


@api.get("/tags/<int:tag>/merge")
def preview_merge(tag: int) -> Json:
    return project().screens().merge_outcomes(tag, query(messages.Merge).into)


@api.post("/tags/<int:tag>/merge")
def merge_tags(tag: int) -> Json:
    sent = body(messages.Merge)
    return {"action": project().editor.merge_tags(tag, sent.into, sent.rule, sent.request)}


@api.post("/tags/<int:tag>/remove")
def remove_tag(tag: int) -> Json:
    return {"action": project().editor.remove_tag(tag, body(messages.Change).request)}


@api.get("/progress")
def progress() -> Json:
    return project().screens().progress()


def export(choices: messages.ExportChoices) -> Export:
    return project().export(choices.precision, only_checked=not choices.unchecked)


@api.get("/export")
def preview_export() -> Json:
    """Returns what an export would hold, and the command that writes the same tags."""
    choices = query(messages.ExportChoices)
    train = project().training_command(choices.precision, only_checked=not choices.unchecked)
    return {**export(choices).summary(), "train": train}


@api.get("/export/all_labels.<any(csv, xlsx, jsonl):ending>")
def table(ending: str) -> flask.Response:
    """Sends the table of all tags as a download, so that no file which a person may have edited is replaced."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, f"all_labels.{ending}")
        export(query(messages.ExportChoices)).write_table(path)
        headers = {"Content-Disposition": f"attachment; filename={path.name}"}
        return flask.Response(path.read_bytes(), headers=headers, mimetype="application/octet-stream")


@api.post("/export/xmp")
def sidecars() -> Json:
    sent = body(messages.Sidecars)
    return export(sent).write_sidecars(sent.predicted)


@api.post("/export/model")
def model() -> Json:
    folder = project().model_folder
    export(body(messages.ExportChoices)).save_model(folder)
    return {"folder": str(folder), "predict": predict_command(folder, project().collection.inputs.kind.upper())}
