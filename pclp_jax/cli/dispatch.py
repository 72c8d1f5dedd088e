"""Runs the command that the flags name, and prints its result. Each command imports only what it needs."""

import argparse
import json
import logging
import os
import sys
from pathlib import Path
from typing import Any

from pclp_jax._sharding import WHOLE, Shard

log = logging.getLogger("pclp_jax")


def _print(result: dict[str, Any] | str) -> None:
    try:
        print(result if isinstance(result, str) else json.dumps(result, indent=2), flush=True)
    except BrokenPipeError:  # As in `pclp keys | head`. What is still buffered must not be flushed at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def run(flags: argparse.Namespace, overrides: dict[str, str]) -> int:
    """Runs a command, and returns its exit status."""
    from pclp_jax import runtime

    runtime.prepare()
    if flags.coordinator:
        runtime.leave_on_signals()
        runtime.join(flags.coordinator, flags.processes, flags.rank)
    if flags.command == "doctor":
        from pclp_jax.diagnostics import doctor

        _print(verdict := doctor.run())
        return 0 if verdict["ok"] else 1
    if flags.command == "compare":
        from pclp_jax.cli import compare

        _print(counts := compare.run(flags, overrides))
        return 1 if counts["errors"] else 0
    if flags.command == "keys":
        from pclp_jax.cli import keys

        _print(keys.listing(flags.config, overrides, flags.prefix))
    elif flags.command == "migrate":
        from pclp_jax.model import Model
        from pclp_jax.store.migrations import pickles

        pickles.migrate(Path(flags.input).expanduser(), Path(flags.output).expanduser(), Model)
        _print({"output": flags.output})
    elif flags.command == "cache":
        from pclp_jax.cli import cache

        _print(cache.run(flags))
    elif flags.command == "serve":
        from pclp_jax.cli import serve

        _print(serve.run(flags))
    elif flags.command == "export":
        from pclp_jax.cli import export

        _print(export.run(flags))
    elif flags.command in ("predict", "evaluate"):
        _print(_run_with_model(flags, overrides))
    else:
        _run_with_config(flags, overrides)
    return 0


def _run_with_config(flags: argparse.Namespace, overrides: dict[str, str]) -> None:
    from pclp_jax.cli.overrides import parse_command
    from pclp_jax.runs import train

    command = parse_command(flags.config, overrides)
    folder = Path(flags.workdir).expanduser() if flags.workdir else None
    if flags.command == "label":
        from pclp_jax.cli import label

        _print(label.serve(command.settings, folder, flags.port, not flags.no_browser))
    elif flags.command == "check":
        _print(train.check(command.settings, folder))
    else:
        folder = folder or command.default_workdir()
        _print(results := train.train(command.settings, folder, command))
        _conclude(results, folder)


def _conclude(results: dict[str, Any], folder: Path) -> None:
    """Logs the gist of a run's results. It comes after the long JSON, so that it stays on the screen."""
    from pclp_jax.ops.devices import is_main_process
    from pclp_jax.outputs import report

    if is_main_process():
        for sentence in report.in_brief(results):
            log.info("%s", sentence)
        log.info("The model is in %s, and the report in %s.", folder / "model", folder / "report.html")


def _run_with_model(flags: argparse.Namespace, overrides: dict[str, str]) -> dict[str, Any]:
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
