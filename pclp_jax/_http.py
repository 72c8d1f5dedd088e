"""The checks of a request that the labelling page's server and the model's server share."""

import hmac
import re

# Any port, since a tunnel may change it. Another name is a site that has pointed its DNS at this machine.
_LOOPBACK_HOST = re.compile(r"(127(\.\d+){3}|localhost|\[::1\])(:\d+)?")


def is_local(host: str | None, origin: str | None) -> bool:
    """Whether a request with these Host and Origin headers is addressed to loopback, and not by another site's page."""
    return bool(_LOOPBACK_HOST.fullmatch(host or "")) and origin in (None, f"http://{host}")


def is_token(offered: str, token: str) -> bool:
    """Whether `offered` is the token, found in a time that does not tell how much of it was right."""
    return hmac.compare_digest(offered.encode(errors="backslashreplace"), token.encode())
