"""The commands and their flags. Nothing heavy is imported here, so that --help is quick."""

import argparse
from collections.abc import Sequence

import pclp_jax

COMMANDS = {
    "train": "train a model, or resume the run that the same command began; this is the default command",
    "check": "read the data, say how it was understood, and train nothing",
    "label": "label pictures or texts in the browser, while a model learns from the answers",
    "predict": "tag new pictures, texts or rows with a saved model",
    "evaluate": "score a saved model against labels",
    "serve": "answer requests for tags over HTTP, with a saved model",
    "export": "write a saved model as one ONNX file, which runs without this library",
    "distill": "teach a small, quick model a saved model's tags, from pictures with no labels",
    "compare": "run methods over data sets, shares and seeds, and write tables and plots of their scores",
    "keys": "list every config key with its meaning and default",
    "cache": "show what the cache holds, or clear it",
    "migrate": "convert a model or an estimator that an earlier release pickled",
    "doctor": "check this machine's devices, with no data and no network",
}
SHORT_FLAGS = {
    "data": ("data.path", "PATH", "the folder of pictures or texts, or the table"),
    "labels": ("data.labels", "FILE", "the file of labels, where the data does not hold them"),
    "classes": ("data.classes", "NAMES", 'the tags to give, as in "dog, beach", or a file that lists them'),
    "method": ("method", "NAME", "the method, or module:Class for one of your own"),
    "backbone": ("backbone.name", "NAME", "the pretrained network that reads the pictures or texts"),
    "seed": ("seed", "N", "the seed of the splits and of training"),
}
"""The flags that stand for a config key: its name, the kind of its value, and its help."""
_RUN_COMMANDS = ("train", "check", "label")
# Every other flag is followed by a value.
_SWITCHES = ("--xmp", "--xmp-rewrite", "--joint", "--keep-features", "--no-browser", "--clear", "--json", "--help")
_WITHOUT_CONFIG = ("serve", "export", "cache", "doctor", "migrate")
_BULK_INPUT = "a picture, a folder, a list of paths, or tar, zip or Parquet files of pictures"
_ANY_KEY = "--config.KEY=VALUE changes one key of the config. `pclp keys` lists them."
_DATA_KEY = "--config.data.KEY=VALUE says how to read the input. `pclp keys data` lists the keys."
_EPILOGS = {"train": _ANY_KEY, "check": _ANY_KEY, "label": _ANY_KEY, "predict": _DATA_KEY, "evaluate": _DATA_KEY}
_EPILOGS["compare"] = "--config.KEY=VALUE changes one key in every run. The same command goes on where it stopped."
_EPILOGS["distill"] = f"--config.backbone.name and --config.backbone.image_size choose the small model. {_DATA_KEY}"
_EPILOGS["migrate"] = (
    "This runs the code that the pickle names, as any unpickling does. Give it only files that you trust."
)


def command_parsers() -> dict[str, argparse.ArgumentParser]:
    """Returns each command's own parser, whose help is that command's reference."""
    return _build_parsers()[1]


def _build_parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Returns the parser of everything but --config.KEY=VALUE, and those of its commands by name."""
    parser = argparse.ArgumentParser(
        "pclp",
        description=pclp_jax.__doc__,
        epilog="Try `pclp --config=demo`. `pclp COMMAND --help` gives a command's flags.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=pclp_jax.__version__)
    # A flag that a command lacks is None in its result.
    parser.set_defaults(**dict.fromkeys(("config", "workdir", "model", "input", "output", "labels")))
    parser.set_defaults(coordinator=None, processes=None, rank=None)
    subparsers = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    commands = {
        name: subparsers.add_parser(
            name, help=text, description=f"{text[0].upper()}{text[1:]}.", epilog=_EPILOGS.get(name), allow_abbrev=False
        )
        for name, text in COMMANDS.items()
    }
    for name in _RUN_COMMANDS:
        _add_run_flags(commands[name])
    for name in ("predict", "evaluate", "serve", "export", "distill"):
        _add_model_flags(commands[name])
    for name in ("predict", "serve", "export"):
        commands[name].add_argument(
            "--precision", type=float, metavar="P", help="the share of tags that must be right, such as 0.95"
        )
    for name in ("train", "predict", "evaluate"):
        _add_cluster_flags(commands[name])

    _add_predict_flags(commands["predict"])
    _add_serve_flags(commands["serve"])
    _add_compare_flags(commands["compare"])

    label = commands["label"]
    label.add_argument(
        "--port", type=int, default=0, metavar="N", help="the port to listen on; by default the last one, if it is free"
    )
    label.add_argument("--no-browser", action="store_true", help="print the address without opening it")

    evaluate = commands["evaluate"]
    evaluate.add_argument("--input", required=True, metavar="PATH", help="the labelled folder or table to read")
    evaluate.add_argument("--labels", metavar="FILE", help="the label table of a folder of pictures or texts")

    distill = commands["distill"]
    distill.add_argument("--input", required=True, metavar="PATH", help=_BULK_INPUT)
    distill.add_argument("--output", required=True, metavar="DIR", help="the folder for the small model")

    commands["export"].add_argument("--output", required=True, metavar="FILE", help="the .onnx file to write")
    commands["cache"].add_argument(
        "--clear", action="store_true", help="delete what can be computed again, unless a running job uses it"
    )

    commands["keys"].add_argument(
        "prefix", nargs="?", default="", help="list only the keys that start with this, such as data"
    )
    commands["keys"].add_argument("--config", metavar="NAME", help="also show the values that this config sets")

    migrate = commands["migrate"]
    migrate.add_argument("--input", required=True, metavar="OLD", help="the pickle or joblib file; it is not changed")
    migrate.add_argument("--output", required=True, metavar="NEW", help="the file to write, which must not exist")
    for name in commands.keys() - {"keys"}:
        commands[name].add_argument("--json", action="store_true", help="print the result as JSON at a terminal too")
    return parser, commands


def _add_run_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--config",
        required=True,
        metavar="NAME",
        help="the config: demo, tagger, text, fast, pard, voc_cpu, voc, coco, nus, a .py file or a run's config.json; "
        "a variant follows a colon, as in voc:authors",
    )
    for flag, (key, kind, meaning) in SHORT_FLAGS.items():
        command.add_argument(f"--{flag}", metavar=kind, help=f"{meaning}; short for --config.{key}")
    command.add_argument("--workdir", metavar="DIR", help="the run's folder; by default under runs/")


def _add_model_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--model", required=True, metavar="DIR", help="the model's folder, or the run's folder that holds it"
    )
    command.add_argument(
        "--allow",
        action="append",
        default=[],
        metavar="MODULE:NAME",
        help="code of your own that the model may import, such as its head or backbone; may be repeated",
    )


def _add_predict_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--input",
        required=True,
        metavar="PATH",
        help=_BULK_INPUT + "; a table, or a file or folder of texts; a pattern or an address will do",
    )
    add("--output", metavar="FILE", help="a .csv, .tsv, .xlsx, .parquet, .jsonl or .json file to write")
    add(
        "--shard",
        metavar="I/N",
        help="tag only part I of N, from 0; or slurm, for a task of an array. In --output, {shard} stands for I",
    )
    add("--keep-features", action="store_true", help="cache the pictures' features, for later models of this backbone")
    add("--labels", metavar="KNOWN", help="a table of known labels, on which the rest are conditioned")
    add("--joint", action="store_true", help="give each example its likeliest whole set of tags")
    add("--xmp", action="store_true", help="add the tags to an XMP sidecar beside each picture")
    add(
        "--xmp-rewrite",
        action="store_true",
        help="like --xmp, but replace the guesses of every model, and write again those that were removed",
    )


def _add_serve_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--port",
        type=int,
        default=8000,
        metavar="N",
        help="the port to listen on, or 0 for a free one; by default 8000",
    )
    add(
        "--host",
        default="127.0.0.1",
        metavar="ADDRESS",
        help="the address to listen on; any but this machine's loopback needs a token in PCLP_TOKEN",
    )


def _add_compare_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--config", default="fast", metavar="NAME", help="the config that every run starts from; by default fast")
    add("--output", required=True, metavar="DIR", help="the folder for the runs, the tables and the plots")
    add("--data", action="append", default=[], metavar="A,B", help="the data sets, each a value of data.path")
    add(
        "--methods",
        metavar="A,B",
        help="the table's rows: a method or module:Class, each with any keys of its own, as in pclp:prior=none; or "
        "another config, as in config=voc:authors",
    )
    add("--seeds", metavar="1,2,3", help="the seeds of the splits and of training; by default 1,2,3")
    add(
        "--protocol",
        default="labeled_share",
        metavar="NAME",
        help="which training labels a method gets: labeled_share (the default), single_positive, known_entries or "
        "false_candidates",
    )
    add(
        "--shares",
        metavar="0.05,0.1",
        help="the protocol's shares: of labelled rows, known entries or false candidates",
    )
    add("--sweep", action="append", default=[], metavar="KEY=A,B", help="run each row with each value; may be repeated")
    add("--metric", default="mAP", metavar="NAME", help="the score in the tables and the plots; by default mAP")
    add("--baseline", metavar="ROW", help="the row against which the others are tested; by default the first")
    add("--shard", metavar="I/N", help="make only every Nth run, from number I; or slurm, for a task of an array")


def _add_cluster_flags(command: argparse.ArgumentParser) -> None:
    cluster = command.add_argument_group("several machines")
    cluster.add_argument("--coordinator", metavar="HOST:PORT", help="the address of the first process, or 'slurm'")
    cluster.add_argument("--processes", type=int, metavar="N", help="how many processes there are in all")
    cluster.add_argument("--rank", type=int, metavar="N", help="this process's number, from 0")


def parse(arguments: Sequence[str]) -> tuple[argparse.Namespace, dict[str, str]]:
    """Returns the flags, and the changes that they make to the config by key. A mistake exits with status 2."""
    rest, overrides = _split_overrides(arguments)
    parser, _ = _build_parsers()
    flags = parser.parse_args(_command_first(rest))
    if flags.command is None:
        parser.error("give a command, or --config=NAME to train")
    if flags.command == "predict" and not (flags.output or flags.xmp or flags.xmp_rewrite):
        parser.error("predict needs --output, or --xmp")
    if flags.command in ("label", "serve") and not 0 <= flags.port < 2**16:
        parser.error("--port must be from 0 to 65535")
    if flags.command in _WITHOUT_CONFIG and overrides:
        parser.error(f"{flags.command} takes no config")
    if flags.command in _RUN_COMMANDS:
        for flag, (key, _, _) in SHORT_FLAGS.items():
            if (value := getattr(flags, flag)) is not None and overrides.setdefault(key, value) != value:
                parser.error(f"--{flag} is short for --config.{key}, and they differ. Give one of them")
    return flags, overrides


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


def _command_first(arguments: list[str]) -> list[str]:
    """Moves the command to the front. It may stand anywhere among the flags, and is `train` if it is left out."""
    if "--version" in arguments:
        return ["--version"]
    is_value = False
    for index, argument in enumerate(arguments):
        if not is_value and not argument.startswith("-"):
            return [argument, *arguments[:index], *arguments[index + 1 :]]
        is_value = argument.startswith("--") and "=" not in argument and argument not in _SWITCHES
    return arguments if set(arguments) <= {"-h", "--help"} else ["train", *arguments]
