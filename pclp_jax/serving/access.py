"""Access control: whoever has the token is let in, or, if there is none, programs on this machine."""

import re
from collections.abc import Mapping
from http import HTTPStatus

from pclp_jax import _http
from pclp_jax.errors import UserError
from pclp_jax.serving.refusal import Refusal

VARIABLE = "PCLP_TOKEN"
HOW_TO_MAKE = f'export {VARIABLE}=$(python3 -c "import secrets; print(secrets.token_urlsafe())")'
_TOKEN = re.compile(r"[!-~]{16,}")


def read_token(environment: Mapping[str, str]) -> str | None:
    """Returns the token, if one is set. An empty one is refused, since whoever set it wanted the server closed."""
    if VARIABLE not in environment:
        return None
    token = environment[VARIABLE].strip()  # A file of secrets often ends in a line break.
    if not _TOKEN.fullmatch(token):
        raise UserError(f"{VARIABLE} must have 16 or more ASCII characters, and no space. Make one:\n  {HOW_TO_MAKE}")
    return token


def refusal(headers: Mapping[str, str], token: str | None) -> Refusal | None:
    """Returns why a request with these headers is not let in, or None if it is."""
    if token is None:
        if _http.is_local(headers.get("Host"), headers.get("Origin")):
            return None
        return Refusal(
            HTTPStatus.FORBIDDEN,
            f"Without {VARIABLE}, this server answers only at 127.0.0.1 or localhost, and answers no web page.",
        )
    scheme, _, offered = headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer" and _http.is_token(offered.strip(), token):
        return None
    return Refusal(
        HTTPStatus.UNAUTHORIZED, f"The token is missing or wrong. Send {VARIABLE} as `Authorization: Bearer TOKEN`."
    )
