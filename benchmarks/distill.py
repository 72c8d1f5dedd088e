"""Students of one teacher, from a data set's training pictures with no labels: their test mAP, and their speed."""

import argparse
import functools
import os
import statistics
import sys
import tempfile
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1]))

import pclp_jax
from benchmarks import common
from benchmarks.predict import seconds
from pclp_jax.backbones.settings import BackboneSettings
from pclp_jax.errors import UserError
from pclp_jax.runs import distill

_TIMED_PICTURES = 24


def main(flags: argparse.Namespace) -> None:
    dataset, teacher = common.read(flags.data), pclp_jax.load(flags.model)
    if not dataset.test or dataset.classes != teacher.classes:
        raise UserError(f"{flags.data} must have test pictures, and the classes of {flags.model}.")
    models, same_tags = {"teacher": teacher}, {"teacher": ""}
    with tempfile.TemporaryDirectory() as scratch:
        (listed := Path(scratch, "train.txt")).write_text("\n".join(map(os.path.abspath, dataset.train.inputs.paths)))
        for size in flags.sizes:
            name, output = f"student at {size} px", Path(scratch, str(size))
            report = distill.distill(flags.model, str(listed), output, BackboneSettings(image_size=size), seed=1)
            models[name], same_tags[name] = pclp_jax.load(output), f"{report['agreement']['same_tags']}%"

        times: dict[str, list[float]] = {name: [] for name in models}
        with mock.patch.dict(os.environ, PCLP_CACHE=scratch):  # No picture's features are there.
            for _ in range(1 + flags.rounds):  # The first round compiles.
                for name, model in models.items():
                    timed = dataset.test.inputs.paths[:_TIMED_PICTURES]
                    times[name].append(seconds(functools.partial(model.predict_proba, timed)))

    lines = []
    for name, model in models.items():
        model.encoder.keep_features(dataset.test.inputs)
        score = common.mean_ap(dataset.test.targets, model.scores(dataset.test.inputs))
        speed = statistics.median(times["teacher"][1:]) / statistics.median(times[name][1:])
        lines.append([name, f"{score:.1f}", f"{speed:.1f}x", same_tags[name]])
    print(common.table(["Model", "Test mAP", "Speed", "Held-out pictures with the teacher's tags"], lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="the teacher")
    parser.add_argument("--data", required=True, help="a data set of picture files, with a test split")
    parser.add_argument("--sizes", type=common.listed(int), default=[distill.STUDENT_SIZE], help="the students' sides")
    parser.add_argument("--rounds", type=int, default=5, help="the rounds of the timing")
    common.run(parser, main)
