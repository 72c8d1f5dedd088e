"""Runs what a comparison lacks, and keeps its tables up to date meanwhile."""

import logging
from pathlib import Path
from typing import Any

from pclp_jax import _files
from pclp_jax._sharding import Shard
from pclp_jax.compare import cells, plots, tables
from pclp_jax.compare.grid import Grid
from pclp_jax.compare.scores import Scores
from pclp_jax.errors import UserError

_MARKER = "comparison.json"  # Says that the folder's tables and plots are ours to replace.
_OUTPUTS = (*tables.NAMES, "plots", "cells")

log = logging.getLogger("pclp_jax")


def run(grid: Grid, output: Path, shard: Shard) -> dict[str, Any]:
    """Makes the shard's runs that are not finished, and writes the tables and plots of all that are."""
    _check_output(output)
    store = cells.Cells(output)
    folders = [store.folder(cell.settings) for cell in grid.cells]
    _files.check_writable(output, "Free some room or allow writing there, or choose another --output.")
    _files.write_json(output / _MARKER, {"format": cells.FORMAT})

    results: dict[Path, cells.Result] = {folder: {} for folder in folders}

    def latest_scores() -> Scores:
        """Reads what any process has ended since the last call. A finished run never changes."""
        results.update({folder: cells.stored(folder) for folder, result in results.items() if "scores" not in result})
        return Scores(grid, [results[folder] for folder in folders])

    # Rows that differ only in a key that their method does not have share one run.
    distinct = list(dict(zip(folders, grid.cells, strict=True)).items())
    mine = distinct[shard.number :: shard.total]
    todo = [(folder, cell) for folder, cell in mine if "scores" not in cells.stored(folder)]
    log.info("%d of %d runs are finished already.", len(mine) - len(todo), len(mine))
    # Runs that were begun before go last, so that one which kills the process cannot hold up the rest.
    for number, (folder, cell) in enumerate(sorted(todo, key=lambda each: each[0].exists()), 1):
        log.info("Run %d of %d: %s.", number, len(todo), grid.describe(cell))
        result = store.run(cell.settings, folder)
        if result is None:
            log.info("Another process is making it.")
        elif "error" in result:
            log.warning("It failed, and %s has the traceback. %s", folder / "error.txt", result["error"])
        with _files.folder_lock(output, wait=True):
            tables.write(output, latest_scores(), folders)

    with _files.folder_lock(output, wait=True):
        scores = latest_scores()
        log.info("\n%s", tables.write(output, scores, folders))
        plots.write(output / "plots", scores)
    statuses = [tables.status(result) for result in scores.results]
    return {
        "output": str(output),
        **{status: statuses.count(status) for status in ("finished", "failed", "pending")},
        "errors": {
            grid.describe(cell): results[folder]["error"] for folder, cell in mine if "error" in results[folder]
        },
    }


def _check_output(output: Path) -> None:
    if output.is_file():
        raise UserError(f"--output={output} is a file. Name a folder.")
    taken = [name for name in _OUTPUTS if (output / name).exists()]  # First: another shard may be starting too.
    if (output / _MARKER).exists():
        _files.read_versioned(output / _MARKER, cells.FORMAT)
        _files.check_closed(output / "results.csv")
    elif taken:
        raise UserError(f"{output} has {', '.join(taken)}, which a comparison would replace. Choose another --output.")
