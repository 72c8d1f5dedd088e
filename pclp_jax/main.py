"""The command line. JSON goes to standard output; progress and warnings go to standard error."""

import argparse
import json
import logging
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pclp_jax
from pclp_jax.errors import UserError

_USAGE = """
  pclp --config=NAME [--workdir=DIR] [--config.KEY=VALUE ...]    train; the same command again resumes
  pclp check --config=NAME [--config.KEY=VALUE ...]              read the data, and train nothing
  pclp predict --model=DIR --input=PATH --output=FILE.csv
  pclp evaluate --model=DIR --input=PATH [--labels=FILE] [--config.data.KEY=VALUE ...]"""
_NEEDS = {
    "train": ["config"],
    "check": ["config"],
    "predict": ["model", "input", "output"],
    "evaluate": ["model", "input"],
}
_MAY = {"train": ["workdir", "coordinator", "processes", "rank"], "check": ["workdir"], "evaluate": ["labels"]}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("pclp", _USAGE, pclp_jax.__doc__, allow_abbrev=False)
    parser.add_argument("command", nargs="?", default="train", choices=list(_NEEDS), help=argparse.SUPPRESS)
    parser.add_argument("--version", action="version", version=pclp_jax.__version__)
    parser.add_argument("--config", help="demo, fast, pard, voc_cpu, voc, coco, nus, a .py file or a run's config.json")
    parser.add_argument("--workdir", help="where the run is written; by default under runs/")
    parser.add_argument("--model", help="a run's model folder")
    parser.add_argument("--input", help="a picture, a folder or a table")
    parser.add_argument("--output", help="the CSV file to write")
    parser.add_argument("--labels", help="the label table of a folder of pictures")
    parser.add_argument("--coordinator", help="for several machines: HOST:PORT of the first, or 'slurm'")
    parser.add_argument("--processes", type=int, help="how many processes there are in all")
    parser.add_argument("--rank", type=int, help="this process's number, from 0")
    return parser


def _split_overrides(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Takes out --config.KEY=VALUE, --config.KEY VALUE, --config.FLAG and --noconfig.FLAG."""
    rest, overrides, left = [], {}, list(arguments)
    while left:
        argument = left.pop(0)
        name, equals, value = argument.partition("=")
        if name.startswith("--noconfig."):
            overrides[name.removeprefix("--noconfig.")] = "False"
        elif name.startswith("--config."):
            if not equals:
                value = left.pop(0) if left and not left[0].startswith("--") else "True"
            overrides[name.removeprefix("--config.")] = value
        else:
            rest.append(argument)
    return rest, overrides


def _dispatch(flags: argparse.Namespace, overrides: dict[str, str]) -> dict[str, Any]:
    from pclp_jax import runtime  # After the flags are read, so that --help is quick.

    runtime.prepare()
    if flags.coordinator:
        runtime.join(flags.coordinator, flags.processes, flags.rank)

    from pclp_jax import commands, config, config_files, splits, workdir

    settings = config.updated(config_files.load(flags.config) if flags.config else config.base(), overrides)
    if flags.command == "check":
        return commands.check(settings)
    if flags.command == "train":
        folder = Path(flags.workdir).expanduser() if flags.workdir else workdir.default(flags.config, settings)
        return commands.train(settings, folder)
    if unused := overrides.keys() - {f"data.{name}" for name in splits.READING}:
        raise UserError(f"{flags.command} takes its settings from the model, so {min(unused)} cannot be changed.")
    config.validate(settings)
    reading = {name: settings.data[name] for name in splits.READING} | (
        {"labels": flags.labels} if flags.labels else {}
    )
    if flags.command == "predict":
        return commands.predict(flags.model, flags.input, Path(flags.output).expanduser(), **reading)
    return commands.evaluate(flags.model, flags.input, **reading)


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 2 for a user's mistake or a full disk, and 128 plus the number of a signal."""
    rest, overrides = _split_overrides(sys.argv[1:] if arguments is None else arguments)
    parser = _parser()
    flags = parser.parse_args(rest)
    given = {name for name, value in vars(flags).items() if value is not None} - {"command"}
    if missing := [name for name in _NEEDS[flags.command] if name not in given]:
        parser.error(f"{flags.command} needs --{missing[0]}")
    if extra := given - {*_NEEDS[flags.command], *_MAY.get(flags.command, ())}:
        parser.error(f"{flags.command} does not take --{min(extra)}")
    try:
        print(json.dumps(_dispatch(flags, overrides), indent=2))
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        print(f"error: {error}. What was saved before is intact; mend this and run the command again.", file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        print("\nStopped. The same command goes on from what was saved.", file=sys.stderr)
        return 128 + (stop.args[0] if stop.args else signal.SIGINT)
    return 0


def _stop(number: int, _: Any) -> None:
    raise KeyboardInterrupt(number)


def run() -> None:
    log = logging.getLogger("pclp_jax")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    logging.getLogger("absl").setLevel(logging.ERROR)
    signal.signal(signal.SIGTERM, _stop)
    sys.exit(main())


if __name__ == "__main__":
    run()
