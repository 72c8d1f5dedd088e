"""Access control: only a browser on this machine that has the printed address is let in, and no other site's page."""

import flask

from pclp_jax import _http

HOST = "127.0.0.1"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    # The token is in the address, which must reach no other site.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def protect(app: flask.Flask, token: str) -> None:
    """Makes every request carry the token in its address. No cookie is set, so no other page can ride on one."""

    @app.before_request
    def authorize() -> None:
        request = flask.request
        if not _http.is_local(request.headers.get("Host"), request.headers.get("Origin")):
            flask.abort(403, f"This server answers only its own page, at {HOST} or localhost.")
        # A script that another imports cannot be given a query, so static files have the token in their path.
        offered = (request.view_args or {}).get("token") or request.args.get("token", "")
        if not _http.is_token(offered, token):
            flask.abort(403, "This address lacks the token, or has an old one. Open the one that “pclp label” printed.")

    @app.after_request
    def add_security_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response
