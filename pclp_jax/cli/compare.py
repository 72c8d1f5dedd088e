"""Turns the flags of `pclp compare` into its grid of typed settings, so that a mistake shows before any run."""

import argparse
import itertools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from ml_collections import ConfigDict

from pclp_jax import config, config_files
from pclp_jax._sharding import WHOLE, Shard
from pclp_jax.compare import command
from pclp_jax.compare.grid import PROTOCOLS, Cell, Column, Grid, Row
from pclp_jax.config.settings import CUSTOM
from pclp_jax.errors import UserError

_TEST_FRACTION = 0.3  # Of data that has no test rows, unless data.test_fraction says otherwise.
_SEEDS = [1, 2, 3]
# A colon starts a change only before KEY=, so module:Class and voc:authors stay whole.
_NEXT_CHANGE = re.compile(r":(?=[\w.]+=)")

T = TypeVar("T")


def run(flags: argparse.Namespace, overrides: Mapping[str, str]) -> dict[str, Any]:
    """Runs the comparison, and returns the counts of its runs."""
    shard = Shard.parse(flags.shard, os.environ) if flags.shard else WHOLE
    return command.run(parse(flags, overrides), Path(flags.output).expanduser(), shard)


def parse(flags: argparse.Namespace, overrides: Mapping[str, str]) -> Grid:
    """The grid that the flags describe. Later ones win: the config, --config.KEY, a row's own keys, and the axes."""
    if flags.protocol not in PROTOCOLS:
        raise UserError(f"--protocol={flags.protocol} is not one of {', '.join(PROTOCOLS)}.")
    protocol, sweeps = PROTOCOLS[flags.protocol], _sweeps(flags.sweep)
    shared = config.updated(config_files.load(flags.config), _without_custom(overrides))
    methods = _listed("methods", flags.methods, str) or [str(shared.method)]
    rows = [Row(method, swept) for method in methods for swept in itertools.product(*sweeps)]
    _check_axes(flags, overrides, rows)
    configs = {row: _row_config(flags.config, {**protocol.changes, **overrides}, row) for row in rows}
    known = {key for each in configs.values() for key, _ in config.flatten(each)}
    if unknown := {*overrides, *dict(rows[0].swept)} - known - {"config"}:
        raise UserError(f"None of --methods has the setting {min(unknown)}.")

    seeds = _listed("seeds", flags.seeds, int) or ([shared.seed] if "seed" in overrides else _SEEDS)
    paths = _data_sets(flags.data) or _data_sets([shared.data.path])
    if not paths:
        raise UserError("Name the data sets, as in --data=yeast.mat,photos.")
    cells = []
    for (name, path), seed, share, row in itertools.product(paths.items(), seeds, _shares(flags), rows):
        axes = {"data.path": path, "seed": seed} | ({} if share is None else {protocol.share_key: share})
        cells.append(Cell(row, Column(name, share), config.resolve(config.updated(configs[row], axes))))
    return Grid(tuple(cells), flags.protocol, flags.metric, flags.baseline or "")


def _listed(flag: str, text: str | None, kind: Callable[[str], T]) -> list[T]:
    """The values between the commas, each once."""
    try:
        return list(dict.fromkeys(kind(part.strip()) for part in (text or "").split(",") if part.strip()))
    except ValueError as error:
        raise UserError(
            f"--{flag}={text} must be {'whole ' if kind is int else ''}numbers with commas between."
        ) from error


def _shares(flags: argparse.Namespace) -> Sequence[float | None]:
    shares, has_share = _listed("shares", flags.shares, float), PROTOCOLS[flags.protocol].share_key
    if shares and not has_share:
        raise UserError(f"--protocol={flags.protocol} has no share. Leave out --shares.")
    if has_share and not shares and flags.protocol != "labeled_share":
        raise UserError(f"--protocol={flags.protocol} needs --shares, such as --shares=0.2,0.5.")
    return shares or [None]


def _sweeps(given: Sequence[str]) -> list[list[tuple[str, str]]]:
    """For each --sweep, its key with each of its values."""
    sweeps = {}
    for text in given:
        key, equals, values = text.partition("=")
        if not equals or key in sweeps:
            raise UserError(f"--sweep={text} must have the form KEY=VALUE,VALUE, and each key may be swept once.")
        sweeps[key] = [(key, value) for value in dict.fromkeys(value.strip() for value in values.split(","))]
    return list(sweeps.values())


def _data_sets(given: Sequence[str]) -> dict[str, str]:
    """Each value of `data.path` by its name in the table: the last part of the path, if that tells them apart."""
    # A comma divides paths, unless a file has it in its name.
    parts = ([text] if _exists(text) else _listed("data", text, str) for text in given if text)
    paths = list(dict.fromkeys(itertools.chain.from_iterable(parts)))
    places = [Path(path).expanduser() for path in paths]
    names = [(place.stem if place.is_file() else place.name) or path for place, path in zip(places, paths, strict=True)]
    return dict(zip(names if len(set(names)) == len(names) else paths, paths, strict=True))


def _exists(text: str) -> bool:
    return os.path.exists(Path(text).expanduser())  # noqa: PTH110 - a list of paths may be too long for Path's test.


def _parse_method(entry: str) -> dict[str, str]:
    """The config keys that an entry of --methods sets: METHOD, METHOD:KEY=VALUE:..., or the keys alone."""
    parts = (part.partition("=") for part in _NEXT_CHANGE.split(entry))
    return {key if equals else "method": value if equals else key for key, equals, value in parts}


def _check_axes(flags: argparse.Namespace, overrides: Mapping[str, str], rows: Sequence[Row]) -> None:
    """Refuses a key that an axis of the table would silently overrule."""
    own = {key for row in rows for key in _parse_method(row.method)}
    swept = dict(rows[0].swept).keys()
    if twice := own & swept:
        raise UserError(f"{min(twice)} is both swept and set in --methods. Give it in one of them.")
    axes = {"seed": "seeds", "data.path": "data"}
    if flags.shares:
        axes[PROTOCOLS[flags.protocol].share_key] = "shares"
    for key, flag in axes.items():
        if key in own or key in swept or (key in overrides and getattr(flags, flag)):
            raise UserError(f"In a comparison, {key} comes from --{flag} alone.")


def _is_custom(key: str) -> bool:
    return key.startswith(f"{CUSTOM}.")


def _without_custom(changes: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in changes.items() if not _is_custom(key)}


def _row_config(name: str, shared: Mapping[str, Any], row: Row) -> ConfigDict:
    """The config of a row. Of the keys `custom.*` that all rows are given, it takes those that its method has."""
    own, swept = _parse_method(row.method), dict(row.swept)
    base = config_files.load(own.pop("config", "") or swept.pop("config", name))
    changes = {**shared, **own, **swept}
    chosen = config.updated(base, _without_custom(changes))  # First, since the method decides which there are.
    taken = dict(config.flatten(chosen)).keys() | own.keys()
    chosen = config.updated(chosen, {key: changes[key] for key in changes if _is_custom(key) and key in taken})
    return chosen if chosen.data.test_fraction else config.updated(chosen, {"data.test_fraction": _TEST_FRACTION})
