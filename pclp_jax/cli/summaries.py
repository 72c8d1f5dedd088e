"""What a command tells a person at a terminal, in place of its JSON: the gist, where the outputs are, and what next."""

import argparse
import collections
import csv
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pclp_jax.errors import format_list
from pclp_jax.outputs.commands import predict_command

Result = Mapping[str, Any]


def lines(flags: argparse.Namespace, result: Result) -> list[str]:
    """Returns the summary of the `result` of any command but `train` and `keys`."""
    return _SUMMARIES[flags.command](flags, result)


def of_run(results: Result, folder: Path) -> list[str]:
    """Returns the summary of a training run in `folder`."""
    from pclp_jax.outputs import report

    cleaned = folder / "cleaned_labels.csv"
    table = cleaned if cleaned.exists() else folder / "all_labels.csv"
    return [
        *report.in_brief(results),
        f"The model is in {folder / 'model'}, and the report in {folder / 'report.html'}.",
        *_lists_to_answer(folder),
        f"The examples' tags are in {table}. To tag a folder or a table of new ones:",
        f"  {predict_command(folder, 'NEW')}",
    ]


def _lists_to_answer(folder: Path) -> list[str]:
    counts = {}
    for name in ("label_next.csv", "likely_mistakes.csv", "missing_tags.csv"):
        if (folder / name).exists():
            with (folder / name).open(encoding="utf-8-sig", newline="") as stream:
                counts[name] = sum(1 for _ in csv.DictReader(stream))
    lists = [f"{name} ({count:,} rows)" for name, count in counts.items() if count]
    return [f"Lists there for you to answer: {', '.join(lists)}."] if lists else []


def _withheld(result: Result) -> list[str]:
    names = result.get("withheld")
    return [f"These classes are withheld, so nothing gets their tags: {format_list(names, 20)}."] if names else []


def _check(_: argparse.Namespace, counts: Result) -> list[str]:
    positives = [f"{name} ({count:,})" for name, count in counts["positives"].items()]
    empty = [f"Empty, and not learned from: {counts['empty']:,}."] if counts.get("empty") else []
    return [
        f"Examples: {counts['labeled']:,} labelled, {counts['unlabeled']:,} unlabelled, {counts['test']:,} to test on.",
        *empty,
        f"Classes, each with the training examples that have it: {format_list(positives, 20)}.",
        "To train, give the same command without the word check.",
    ]


def _predict(_: argparse.Namespace, result: Result) -> list[str]:
    summary = [f"Examples tagged: {result['rows']:,}.", *_withheld(result)]
    if result["skipped"]:
        summary.append(f"Not read: {format_list(result['skipped'])}.")
    if "sidecars" in result:
        summary.append(f"XMP sidecars written beside the pictures: {result['sidecars']:,}.")
    if result.get("sidecars_failed"):
        summary.append(f"Sidecars that could not be written: {result['sidecars_failed']:,}. They are named above.")
    if result["output"]:
        summary.append(f"The tags are in {result['output']}.")
    return summary


def _evaluate(_: argparse.Namespace, scores: Result) -> list[str]:
    names = {"mAP": "mAP", "macro_f1": "macro F1", "micro_f1": "micro F1"}
    shown = [f"{name} {scores[key]:.1f}" for key, name in names.items() if scores[key] is not None]
    return [
        f"On {scores['rows']:,} examples: {', '.join(shown) or 'no score, since no class has both a yes and a no'}.",
        "--json gives every score, and each class's.",
    ]


def _export(_: argparse.Namespace, result: Result) -> list[str]:
    tokenizer = [f"Its tokenizer is {result['tokenizer']}."] if "tokenizer" in result else []
    return [
        f"The model is in {result['output']} ({result['megabytes']} MB), and passed its check.",
        *tokenizer,
        *_withheld(result),
        *(f"Not in the file: {each}" for each in result["not_carried"]),
        "The file's metadata has the classes, their thresholds, and how to prepare the input.",
    ]


def _distill(flags: argparse.Namespace, result: Result) -> list[str]:
    return [
        f"The small model is in {result['output']}, with its agreement.json. To tag with it:",
        f"  {predict_command(result['output'], flags.input)}",
    ]


def _compare(_: argparse.Namespace, counts: Result) -> list[str]:
    output = Path(counts["output"])
    return [
        f"Runs: {counts['finished']} finished, {counts['failed']} failed, {counts['pending']} still to make.",
        *(f"{run} failed: {error}" for run, error in counts["errors"].items()),
        f"The table is in {output / 'table.md'} and table.tex, each run in results.csv, and the plots in plots.",
    ]


def _cache(_: argparse.Namespace, listing: Result) -> list[str]:
    def amounts(by_name: Result) -> str:
        return ", ".join(f"{name} {amount['gb']:.2f} GB" for name, amount in by_name.items())

    summary = [f"Cleared {listing['cleared']['gb']:.2f} GB."] if "cleared" in listing else []
    summary.append(f"{listing['folder']} holds {listing['used_gb']:.2f} GB of at most {listing['bound_gb']:g}.")
    summary.append(f"Entries: {amounts(listing['entries'])}. Running jobs use {listing['in_use']['gb']:.2f} GB.")
    if listing["never_dropped"]:
        summary.append(f"Beside that, and never dropped: {amounts(listing['never_dropped'])}.")
    return summary


def _doctor(_: argparse.Namespace, report: Result) -> list[str]:
    kinds = collections.Counter(device.partition(": ")[2] for device in report["devices"])
    summary = [f"Devices: {', '.join(f'{count} x {kind}' for kind, count in kinds.items())}."]
    for name, step in report["steps"].items():
        speed = f"{step['step_seconds']} s for {step['rows']} pictures of {step['image_size']} px"
        summary.append(f"The {name} step takes {speed}, after {step['compile_seconds']} s of compiling.")
        summary += [f"It FAILED the check {check}." for check, found in step["checks"].items() if not found["ok"]]
    return [*summary, "Every check passed." if report["ok"] else "--json gives the figures of the checks."]


_SUMMARIES: dict[str, Callable[[argparse.Namespace, Result], list[str]]] = {
    "check": _check,
    "predict": _predict,
    "evaluate": _evaluate,
    "export": _export,
    "distill": _distill,
    "compare": _compare,
    "cache": _cache,
    "doctor": _doctor,
    "label": lambda _, result: [f"Examples labelled: {result['labeled']:,}. The answers are in {result['answers']}."],
    "serve": lambda _, result: [f"Examples tagged: {result['answered']:,}."],
    "migrate": lambda _, result: [f"The converted file is {result['output']}."],
}
