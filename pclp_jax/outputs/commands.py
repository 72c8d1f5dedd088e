"""Shell commands that are shown to the user, quoted so that a path stays one argument."""

import shlex
from pathlib import Path


def predict_command(model: str | Path, inputs: str) -> str:
    """Returns the command that tags `inputs`, a path or a placeholder for one, with a saved model."""
    return shlex.join(["pclp", "predict", f"--model={model}", f"--input={inputs}", "--output=tags.csv"])
