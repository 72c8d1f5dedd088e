"""The error for a request, or one example of it, that the server does not answer."""

from http import HTTPStatus

from pclp_jax.errors import UserError


class Refusal(UserError):
    """A cause that is told to the client, with the HTTP status that goes with it."""

    def __init__(self, status: HTTPStatus, cause: str) -> None:
        super().__init__(cause)
        self.status = status


def too_large(cause: str) -> Refusal:
    """Returns the refusal of something that exceeds one of the server's limits."""
    return Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, cause)


def unreadable(cause: str) -> Refusal:
    """Returns the refusal of something that is not what the model takes."""
    return Refusal(HTTPStatus.UNPROCESSABLE_ENTITY, cause)
