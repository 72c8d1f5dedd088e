"""Runs the demo or the tests in the clone's .venv, which it first fills with the tested versions.

    python3 start.py demo [arguments for pclp]
    python3 start.py test [arguments for pytest, with paths from the top of the clone]
    python3 start.py setup [extras, such as dev or cuda12]

It needs only Python's standard library.
"""

import hashlib
import importlib.util
import os
import platform
import re
import signal
import subprocess
import sys
from pathlib import Path

OLDEST_PYTHON = (3, 11, 4)

# So that an old Python gets this far, the file keeps to the syntax of 3.6, and the annotated functions come later.
if sys.version_info < OLDEST_PYTHON:
    sys.exit(
        f"pclp-jax needs Python {'.'.join(map(str, OLDEST_PYTHON))} or newer, and {sys.executable} is "
        f"{platform.python_version()}. Run this with a newer one."
    )

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = PROGRAMS / ("python.exe" if os.name == "nt" else "python")
PCLP = PROGRAMS / ("pclp.exe" if os.name == "nt" else "pclp")
RECEIPT = VENV / "pclp-installed.txt"  # Of the last install that finished: its fingerprint, then its extras.


def main(arguments: list[str]) -> int:
    """Does what the command line says, and returns the exit status."""
    command, *rest = arguments or [""]
    if command == "demo":
        set_up(extras=set())
        return hand_over([str(PCLP), "--config=demo", *rest])
    if command == "test":
        set_up(extras={"test"})
        if os.environ.get("PCLP_DATA"):
            os.environ["PCLP_DATA"] = str(Path(os.environ["PCLP_DATA"]).absolute())
        os.chdir(ROOT)
        return hand_over([str(PYTHON), "-m", "pytest", *rest])
    if command == "setup":
        check_extras(set(rest))
        set_up(extras=set(rest))
        print(f"Installed. For the command pclp, activate {VENV}.", file=sys.stderr)
        return 0
    asked_for_help = command in ("-h", "--help")
    print(__doc__, file=sys.stdout if asked_for_help else sys.stderr)
    return 0 if asked_for_help else 2


def check_extras(extras: set[str]) -> None:
    """Refuses a misspelt extra, of which pip would only warn."""
    import tomllib  # An old Python has none, and must get as far as the message above.

    known = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["optional-dependencies"]
    unknown = extras - set(known)
    if unknown:
        sys.exit(f"There is no extra {', '.join(sorted(unknown))}. The extras are {', '.join(known)}.")


def set_up(extras: set[str]) -> None:
    """Installs the clone and `extras` in .venv, unless an earlier call did and nothing has changed since."""
    make_environment()
    wanted = fingerprint()
    installed, *installed_extras = (RECEIPT.read_text().split() if RECEIPT.exists() else []) or [""]
    if installed == wanted and extras <= set(installed_extras):
        return
    extras = extras | set(installed_extras)
    RECEIPT.unlink(missing_ok=True)  # So an install that is interrupted is made again.
    print(f"Installing in {VENV}. The first time takes a few minutes.", file=sys.stderr)
    target = f".[{','.join(sorted(extras))}]" if extras else "."
    install = ["-m", "pip", "install", "--quiet", "--constraint", "constraints.txt", "--editable", target]
    status = call_patiently([str(PYTHON), "-I", *install])
    if status:
        print("The install failed, as pip says above. The same command tries it again.", file=sys.stderr)
        sys.exit(status)
    RECEIPT.write_text(" ".join([wanted, *sorted(extras)]))


def call_patiently(command: list[str]) -> int:
    """Runs a silent command at the top of the clone, and says now and then that it goes on. Returns its exit status."""
    with subprocess.Popen(command, cwd=ROOT) as process:
        while True:
            try:
                return process.wait(timeout=20)
            except subprocess.TimeoutExpired:
                print("Still installing.", file=sys.stderr)


def make_environment() -> None:
    """Leaves a .venv with a Python that is new enough, and with pip. It deletes nothing."""
    if not os.path.lexists(PYTHON):
        if not all(importlib.util.find_spec(module) for module in ("venv", "ensurepip")):
            sys.exit(
                f"{sys.executable} lacks the module venv or ensurepip, so it cannot make an environment. "
                "On Debian and Ubuntu, install the package python3-venv."
            )
        if subprocess.call([sys.executable, "-m", "venv", VENV]):
            sys.exit(f"{VENV} could not be made, as Python says above.")
    if not succeeds("-c", f"import sys; sys.exit(sys.version_info < {OLDEST_PYTHON} or sys.prefix == sys.base_prefix)"):
        sys.exit(f"The Python in {VENV} is too old or does not run. Delete that folder, and run this again.")
    if not succeeds("-c", "import pip") and not succeeds("-m", "ensurepip"):
        sys.exit(f"{VENV} has no pip, and ensurepip cannot add it. Delete that folder, and run this again.")


def succeeds(*arguments: str) -> bool:
    """Whether the environment's Python runs with these arguments and exits with 0."""
    try:
        return subprocess.run([PYTHON, "-I", *arguments], capture_output=True).returncode == 0
    except OSError:
        return False


def fingerprint() -> str:
    """A hash of what an editable install depends on: the pins, the packaging, the version and the clone's place."""
    version = re.findall(rb"__version__ = .*", (ROOT / "pclp_jax" / "__init__.py").read_bytes())
    files = [(ROOT / name).read_bytes() for name in ("constraints.txt", "pyproject.toml")]
    return hashlib.sha256(b"\0".join([*files, *version, os.fsencode(ROOT)])).hexdigest()


def hand_over(command: list[str]) -> int:
    """Runs a program of the environment, whose signals and exit status are then this script's."""
    os.environ["PATH"] = os.pathsep.join([str(PROGRAMS), os.environ.get("PATH", os.defpath)])
    if os.name != "nt":
        os.execv(command[0], command)
    # Windows cannot replace a process. Ctrl-C reaches both, and the program is left to stop in its own way.
    signal.signal(signal.SIGINT, lambda *_: None)
    return subprocess.call(command)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
