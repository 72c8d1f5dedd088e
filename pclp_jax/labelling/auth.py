"""Access control: only a browser on this machine that has the printed address is let in, and no other site's page."""

import hmac
import re

import flask

HOST = "127.0.0.1"
# Any port, since a tunnel may change it. Another name is a site that has pointed its DNS at this machine.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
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
        host = request.headers.get("Host", "")
        if not _OWN_HOST.fullmatch(host) or request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            flask.abort(403, f"This server answers only its own page, at {HOST} or localhost.")
        # A script that another imports cannot be given a query, so static files have the token in their path.
        offered = (request.view_args or {}).get("token") or request.args.get("token", "")
        if not hmac.compare_digest(offered.encode(), token.encode()):
            flask.abort(403, "This address lacks the token, or has an old one. Open the one that “pclp label” printed.")

    @app.after_request
    def add_security_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response
