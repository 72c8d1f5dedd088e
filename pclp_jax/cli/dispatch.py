"""Runs the command that the flags name, and prints its result. Each command imports only what it needs."""

import argparse
import json
import logging
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pclp_jax._progress import heartbeat
from pclp_jax._sharding import WHOLE, Shard
from pclp_jax.cli import summaries

log = logging.getLogger("pclp_jax")


def run(flags: argparse.Namespace, overrides: dict[str, str]) -> int:
    """Runs a command, and returns its exit status."""
    if flags.command != "cache":  # It needs no JAX, which is slow to import.
        _prepare_jax(flags)
    if flags.command == "keys":
        from pclp_jax.cli import keys

        _print(keys.listing(flags.config, overrides, flags.prefix))
        return 0
    if flags.command == "train":
        _train(flags, overrides)
        return 0
    if flags.command in ("label", "serve"):  # Silence is no fault in a server that waits.
        result = _serve(flags, overrides)
    else:
        with heartbeat():
            result = _work(flags, overrides)
    _print(json.dumps(result, indent=2) if _wants_json(flags) else "\n".join(summaries.lines(flags, result)))
    has_failed = (flags.command == "doctor" and not result["ok"]) or (flags.command == "compare" and result["errors"])
    return 1 if has_failed else 0


def _wants_json(flags: argparse.Namespace) -> bool:
    return flags.json or not sys.stdout.isatty()


def _print(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:  # As in `pclp keys | head`. What is still buffered must not be flushed at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _prepare_jax(flags: argparse.Namespace) -> None:
    from pclp_jax import runtime

    runtime.prepare()
    if flags.coordinator:
        runtime.leave_on_signals()
        with heartbeat():
            runtime.join(flags.coordinator, flags.processes, flags.rank)


def _workdir(flags: argparse.Namespace) -> Path | None:
    return Path(flags.workdir).expanduser() if flags.workdir else None


def _train(flags: argparse.Namespace, overrides: Mapping[str, str]) -> None:
    from pclp_jax.cli.overrides import parse_command
    from pclp_jax.ops.devices import is_main_process
    from pclp_jax.runs import train

    with heartbeat():
        command = parse_command(flags.config, overrides)
        folder = _workdir(flags) or command.default_workdir()
        results = train.train(command.settings, folder, command)
    if _wants_json(flags):
        _print(json.dumps(results, indent=2))
    if is_main_process():
        # Beside the JSON the summary goes to the log, and comes last so that it stays on the screen.
        say = log.info if _wants_json(flags) else _print
        say("\n".join(summaries.of_run(results, folder)))


def _serve(flags: argparse.Namespace, overrides: Mapping[str, str]) -> dict[str, Any]:
    if flags.command == "serve":
        from pclp_jax.cli import serve

        return serve.run(flags)

    from pclp_jax.cli import label
    from pclp_jax.cli.overrides import parse_command

    settings = parse_command(flags.config, overrides).settings
    return label.serve(settings, _workdir(flags), flags.port, not flags.no_browser)


def _work(flags: argparse.Namespace, overrides: Mapping[str, str]) -> dict[str, Any]:
    """Runs a command that ends by itself and does not train, and returns its result."""
    if flags.command == "cache":
        from pclp_jax.cli import cache

        return cache.run(flags)
    if flags.command == "check":
        from pclp_jax.cli.overrides import parse_command
        from pclp_jax.runs import train

        return train.check(parse_command(flags.config, overrides).settings, _workdir(flags))
    if flags.command == "doctor":
        from pclp_jax.diagnostics import doctor

        return doctor.run()
    if flags.command == "compare":
        from pclp_jax.cli import compare

        return compare.run(flags, overrides)
    if flags.command == "migrate":
        from pclp_jax.model import Model
        from pclp_jax.store.migrations import pickles

        pickles.migrate(Path(flags.input).expanduser(), Path(flags.output).expanduser(), Model)
        return {"output": flags.output}
    if flags.command == "export":
        from pclp_jax.cli import export

        return export.run(flags)
    if flags.command == "distill":
        from pclp_jax.cli import distill

        return distill.run(flags, overrides)
    return _run_with_model(flags, overrides)


def _run_with_model(flags: argparse.Namespace, overrides: Mapping[str, str]) -> dict[str, Any]:
    from pclp_jax.cli.overrides import reading_settings
    from pclp_jax.runs import evaluate, predict

    reading = reading_settings(overrides) | ({"labels": flags.labels} if flags.labels else {})
    if flags.command == "evaluate":
        return evaluate.evaluate(flags.model, flags.input, allow=flags.allow, **reading)
    return predict.predict(
        flags.model,
        flags.input,
        flags.output,
        joint=flags.joint,
        precision=flags.precision,
        sidecars=flags.xmp or flags.xmp_rewrite,
        rewrite=flags.xmp_rewrite,
        shard=Shard.parse(flags.shard, os.environ) if flags.shard else WHOLE,
        keep_features=flags.keep_features,
        allow=flags.allow,
        **reading,
    )
