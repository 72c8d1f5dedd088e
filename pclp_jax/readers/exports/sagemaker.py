"""SageMaker Ground Truth's manifest: a JSON line for each picture, with `NAME` and `NAME-metadata` for each job."""

import collections
import math
from pathlib import Path
from typing import Any

from pclp_jax.errors import UserError
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.exports import choices, findings
from pclp_jax.readers.exports.findings import Finding
from pclp_jax.readers.options import NothingToRead
from pclp_jax.readers.reader import Reader, ReadingContext

_Json = dict[str, Any]
_METADATA = "-metadata"


def _read(file: ReadingContext) -> Annotations:
    """Reads classifications and boxes. What is not `human-annotated` is a guess, and a failed task is unlabelled.

    A job's classes are unknown on a picture that it did not label. `data.label_columns` picks among the jobs.
    """
    path, records, options = file.path, file.records, file.options
    jobs = dict.fromkeys(job for record in records for job in _jobs(record))
    if not jobs:
        raise NothingToRead(
            f"{path} is a SageMaker manifest with no classification and no boxes. Give a job's output.manifest."
        )
    wanted = set(choices.pick(path, jobs, options) or jobs)
    said = [{job: _findings(path, record, job) for job in _jobs(record) if job in wanted} for record in records]
    classes: dict[str, set[str]] = collections.defaultdict(set)
    for record in records:
        for job in wanted.intersection(_jobs(record)):
            classes[job].update(map(str, record[job + _METADATA].get("class-map", {}).values()))

    def of_picture(record: _Json, by_job: dict[str, list[Finding]]) -> findings.Findings:
        by_job = {job: found for job, found in by_job.items() if found or _is_by_person(record, job)}
        if not by_job:
            return None
        covered = {name for job in by_job if _is_by_person(record, job) for name in classes[job]}
        others = {name for names in classes.values() for name in names} - covered
        return [*(each for found in by_job.values() for each in found), *(Finding(name, math.nan) for name in others)]

    names = file.index.local_names([str(record["source-ref"]) for record in records])
    return findings.annotations_of(file.schema, names, list(map(of_picture, records, said)), options)


def _jobs(record: _Json) -> list[str]:
    """Returns the jobs that gave this picture classes. An adjustment replaces the jobs before it."""
    metadata = {job: record[job + _METADATA] for job in record if isinstance(record.get(job + _METADATA), dict)}
    jobs = [
        job
        for job, about in metadata.items()
        if {"class-name", "class-map"} & about.keys()
        and "failure-reason" not in about
        and about.get("type") != "groundtruth/label-verification"
    ]
    return [job for job in jobs if "adjustment-status" in metadata[job]][-1:] or jobs


def _is_by_person(record: _Json, job: str) -> bool:
    return str(record[job + _METADATA].get("human-annotated", "yes")).lower() in ("yes", "true")


def _findings(path: Path, record: _Json, job: str) -> list[Finding]:
    value, about = record[job], record[job + _METADATA]
    if "class-name" in about:
        return [Finding(str(about["class-name"]), by_model=not _is_by_person(record, job))]
    numbers = [box["class_id"] for box in value["annotations"]] if isinstance(value, dict) else value
    if unlisted := [number for number in numbers if str(number) not in about["class-map"]]:
        raise UserError(f"{path}: the class-map of {record['source-ref']} lacks the class {unlisted[0]}.")
    return [Finding(str(about["class-map"][str(each)]), by_model=not _is_by_person(record, job)) for each in numbers]


READER = Reader("a SageMaker manifest", lambda file: file.records and "source-ref" in file.records[0], _read, "labels")
