"""The web application, and the server that runs it on loopback."""

import logging
import mimetypes
import os
import secrets
import socket
import sqlite3
from pathlib import Path
from typing import Any

import flask
import pydantic
import waitress
from werkzeug.exceptions import HTTPException

from pclp_jax.answers.snapshot import Conflict
from pclp_jax.data.decoding import BrokenPicture
from pclp_jax.errors import UserError
from pclp_jax.labelling import api, auth, messages
from pclp_jax.labelling.collection import FolderAway
from pclp_jax.labelling.project import Project

_HERE = Path(__file__).parent
# A browser opens six connections. The other threads leave room for a second tab, and for an export that waits.
_THREADS = 10
_MAX_REQUEST_BYTES = 2**22
_PORTS = range(20_000, 32_000)  # These lie below the ports that systems hand out by themselves.
_PICTURE_SECONDS = 600  # How long the browser may cache a picture.

# Windows takes types from its registry, where .js may be text/plain, and browsers then refuse the scripts.
_TYPES = mimetypes.MimeTypes()


def application(project: Project, token: str) -> flask.Flask:
    """Builds the app that serves the page, its pictures and its JSON to whoever has the token."""
    app = flask.Flask(__name__, static_folder=None, template_folder=str(_HERE))
    app.extensions["project"] = project
    app.register_blueprint(api.api)
    for kind in (HTTPException, UserError, pydantic.ValidationError, sqlite3.Error, OSError):
        app.register_error_handler(kind, _error_response)
    auth.protect(app, token)

    @app.get("/")
    def page() -> str:
        names = {"project": project.editor.project_id, "noun": project.collection.noun}
        return flask.render_template("page.html.j2", token=token, **names)

    @app.get("/static/<token>/<path:name>")
    def static_file(token: str, name: str) -> flask.Response:
        return flask.send_from_directory(_HERE / "static", name, mimetype=_TYPES.guess_type(name)[0])

    @app.get("/pictures/<key>")
    def picture(key: str) -> flask.Response:
        jpeg = project.collection.jpeg(api.row(key), api.query(messages.PictureQuery).size)
        headers = {"Cache-Control": f"private, max-age={_PICTURE_SECONDS}"}
        return flask.Response(jpeg, headers=headers, mimetype="image/jpeg")

    @app.get("/pictures/<key>/evidence/<int:tag>")
    def evidence(key: str, tag: int) -> flask.Response:
        return flask.Response(project.evidence(api.row(key), tag), mimetype="image/jpeg")

    return app


def _error_response(error: Exception) -> flask.Response:
    """Turns an error into JSON for the scripts, or into plain text for a person who opened the address."""
    if isinstance(error, HTTPException):
        status, reason = error.code or 500, error.description or error.name
    elif isinstance(error, pydantic.ValidationError):
        first = error.errors()[0]
        status, reason = 400, f"{'.'.join(map(str, first['loc'])) or 'The request'}: {first['msg']}."
    elif isinstance(error, UserError):
        status, reason = {Conflict: 409, BrokenPicture: 404, FolderAway: 503}.get(type(error), 400), str(error)
    else:
        status, reason = 507, f"The disk refused: {error}. What was saved before is intact."
    is_page = flask.request.path == "/"
    response = flask.Response(reason, mimetype="text/plain") if is_page else flask.jsonify(error=reason)
    response.status_code = status
    return response


def listen(project: Project, port: int) -> tuple[Any, str]:
    """Returns a server that is bound but not yet running, and the address of its page.

    With port 0 a project has the same port at each start, if that is free, so that a tab which was left open can go on.
    """
    token = secrets.token_urlsafe(24)
    # A grid of pictures is always more requests than threads, which is no cause for a warning.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    options = {"threads": _THREADS, "max_request_body_size": _MAX_REQUEST_BYTES, "ident": None}
    server = waitress.create_server(application(project, token), sockets=[_bind(project, port)], **options)
    return server, f"http://{auth.HOST}:{server.effective_port}/?token={token}"


def _bind(project: Project, port: int) -> socket.socket:
    own = _PORTS[int(project.editor.project_id, 16) % len(_PORTS)]
    try:
        return socket.create_server((auth.HOST, port or own))
    except OSError as error:
        if port:
            reason = os.strerror(error.errno or 0)
            raise UserError(f"Port {port} cannot be used ({reason}). Choose another --port, or none.") from error
    return socket.create_server((auth.HOST, 0))
