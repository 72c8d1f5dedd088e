"""Addresses in a cloud's storage, as names of local pictures. Nothing is ever fetched."""

import posixpath
from collections.abc import Sequence

from pclp_jax.readers.names import Index


def as_names(addresses: Sequence[str], index: Index) -> list[str]:
    """Returns the addresses without the folders that they all share, since a local copy may lie under any name.

    As many of those folders are kept as the pictures here have too.
    """
    paths = [(address.partition("://")[2] or address).split("/") for address in addresses]
    shared = len(posixpath.commonprefix([path[:-1] for path in paths]))
    readings = [["/".join(path[start:]) for path in paths] for start in range(shared + 1)]

    def fit(names: Sequence[str]) -> int:
        found = (index.find(name) for name in names[:200])
        return sum(len(rows) == 1 for rows in found)

    return max(reversed(readings), key=fit)
