"""What a new user waits for first: the demo from an empty cache, beside the first release. It needs a quiet machine."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import common, whole_run


def main(flags: argparse.Namespace) -> None:
    """Prints the table, with a line for each run. The checkouts take turns."""
    checkouts = {"ours": whole_run.HERE} | ({"the first release": flags.release} if flags.release else {})
    lines = []
    for _ in range(flags.repeats):
        for name, checkout in checkouts.items():
            cost = whole_run.measure(["--config=demo"], checkout, empty_cache=True)
            lines.append([name, f"{cost['seconds']:.0f}", f"{cost['cpu_seconds']:.0f}"])
    print(common.table(["The demo", "Seconds", "CPU seconds"], lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", type=Path, help="a checkout of the first release")
    parser.add_argument("--repeats", type=int, default=1)
    common.run(parser, main)
