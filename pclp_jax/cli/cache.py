"""`pclp cache`: shows what the cache holds, and clears it."""

import argparse
from typing import Any

from pclp_jax import _files
from pclp_jax._cache import contents, eviction
from pclp_jax._cache.eviction import Amount
from pclp_jax.errors import UserError


def run(flags: argparse.Namespace) -> dict[str, Any]:
    """Returns the cache's listing. With `--clear`, it first drops every entry that no running job uses."""
    root, bound = _files.cache_root(), eviction.bound()
    if root.exists() and not root.is_dir():
        raise UserError(f"The cache {root} is not a folder. Set PCLP_CACHE to one.")
    cleared = eviction.clear(root) if flags.clear else None
    amounts, in_use = eviction.usage(root)
    if cleared is not None and not cleared.files and sum(each.files for each in amounts.values()) > in_use.files:
        raise UserError(f"Nothing could be deleted from {root}. It is read-only, or belongs to another user.")
    kept = {name: list(contents.kept_sizes(root / name)) for name in contents.KEPT}
    return {
        "folder": str(root),
        "bound_gb": bound / 1e9,
        "used_gb": _gigabytes(sum(amount.size for amount in amounts.values())),
        "entries": {name: _describe(amount) for name, amount in amounts.items()},
        "in_use": _describe(in_use),
        "never_dropped": {name: _describe(Amount(len(sizes), sum(sizes))) for name, sizes in kept.items() if sizes},
    } | ({} if cleared is None else {"cleared": _describe(cleared)})


def _gigabytes(size: int) -> float:
    return round(size / 1e9, 4)


def _describe(amount: Amount) -> dict[str, float]:
    return {"files": amount.files, "gb": _gigabytes(amount.size)}
