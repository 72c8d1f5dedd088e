"""What one run of the command line costs, from the start of Python to the report. It needs Linux or macOS."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

_REPOSITORY = Path(__file__).resolve().parents[1]


def measure(arguments: Sequence[str], empty_cache: bool = False) -> dict[str, float]:
    """Returns the "seconds", "cpu_seconds" and "peak_bytes" of a run in a new workdir."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pclp_jax.main", *arguments, f"--workdir={folder}/run"]
        environment = {**os.environ, "PYTHONPATH": str(_REPOSITORY)}
        if empty_cache:
            environment["PCLP_CACHE"] = f"{folder}/cache"
        began = time.monotonic()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=_REPOSITORY, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - began
    if status:
        raise SystemExit(f"This run failed: {' '.join(command)}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"seconds": seconds, "cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_bytes": peak}
