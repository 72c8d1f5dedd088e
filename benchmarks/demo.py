"""Times the demo from an empty cache, which is what a new user waits for first. It needs a quiet machine."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import common, whole_run


def main(flags: argparse.Namespace) -> None:
    """Prints the table, with a line for each run."""
    costs = [whole_run.measure(["--config=demo"], empty_cache=True) for _ in range(flags.repeats)]
    lines = [[str(run), f"{cost['seconds']:.0f}", f"{cost['cpu_seconds']:.0f}"] for run, cost in enumerate(costs, 1)]
    print(common.table(["Run of the demo", "Seconds", "CPU seconds"], lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1)
    common.run(parser, main)
