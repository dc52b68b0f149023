"""From a job's stored files to a new revision, or to the finding that the latest one still holds."""

import json
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import Row, exists, select

from neurorad.core.bundle import Bundle
from neurorad.core.errors import BundleError, InputError
from neurorad.core.layout import Layout
from neurorad.core.model_info import ModelInfo
from neurorad.core.result import Result
from neurorad.core.study import Clinical, Study
from neurorad.core.volume import Volume
from neurorad.formats.dicom.choice import choose, is_whole
from neurorad.formats.dicom.series import read_volume
from neurorad.formats.dicom.stack import Stack
from neurorad.formats.dicom.study import Series, survey
from neurorad.formats.images import dicom_files, read
from neurorad.formats.results.findings import Findings, Replaced
from neurorad.formats.results.source import Source, read_header
from neurorad.gateway.access.caller import hashed
from neurorad.gateway.jobs.outputs import write_revision
from neurorad.gateway.jobs.records import HIDDEN, Content, Subject
from neurorad.gateway.jobs.rules import check_eligible
from neurorad.gateway.jobs.schema import inputs, jobs
from neurorad.gateway.jobs.store import JobRow, JobStore
from neurorad.gateway.jobs.subject import subject_of
from neurorad.gateway.jobs.values import Gathered, gather
from neurorad.gateway.settings import Rule

Predict = Callable[[Bundle, Study, Clinical], Future[Result]]
_TWO_PATIENTS = "This study's UID has come with two patient ids. Delete the wrong job, then retry the other."
_OTHER_SERIES = (
    "The replacement mask was not drawn on the series that is now chosen. Go back to the model's mask, and "
    "correct that if need be."
)


class Parked(Exception):
    """Only a person can take this job further. The text says how."""


class Incomplete(Exception):
    """More slices may be on their way."""


@dataclass(frozen=True)
class Outcome:
    subject: Subject | None
    gathered: Gathered
    content: Content  # of the revision that now stands
    fingerprint: str | None = None  # set if that revision is new


@dataclass(frozen=True)
class _Scan:
    """What the headers say. All is empty for a scan that is not DICOM."""

    source: Source | None = None
    series: Series | None = None
    refusal: str = ""


@dataclass(frozen=True)
class Analysis:
    """One run of one job."""

    store: JobStore
    job: JobRow
    rule: Rule
    bundle: Bundle
    predict: Predict
    may_wait: bool  # for missing slices

    def run(self) -> Outcome:
        job, store = self.job, self.store
        with store.database.reading() as connection:
            latest, sent = store.latest(connection, job), store.latest(connection, job, released=True)
            rows = connection.execute(select(inputs).filter_by(job_id=job.id).order_by("name")).all()
        if latest and job.examined == job.version:  # only a lab value can be new
            subject = Subject(**job.subject) if job.subject else None
            check_eligible(self.rule, subject, job.origin)
            standing = Outcome(subject, self._gather(subject), Content(**latest.content))
            if standing.gathered.values == standing.content.values:
                return standing

        with TemporaryDirectory(prefix="job-") as scratch, ExitStack() as archives:
            files: dict[str, list[Path]] = defaultdict(list)
            for number, row in enumerate(rows):  # pictures are stacked in the order of their names
                files[row.role].append(Path(scratch, f"{number:06}"))
                store.blobs.fetch(job.id, row.sha256, files[row.role][-1])
            scan = self._scan(files["flair"], archives)
            if store.settings.destinations(self.rule) and not scan.source:
                raise Parked(
                    scan.refusal or "The scan is not DICOM, so there is no study to send results to."
                )
            series_uid = scan.series.identity.series_uid if scan.series else None
            masks = (row for row in rows if row.role == "mask")
            # An upload's images never change, but a repeat scan on the same grid may join any other job.
            if job.origin != "upload" and series_uid and any(row.drawn_on != series_uid for row in masks):
                raise Parked(_OTHER_SERIES)
            subject = subject_of(scan.source.header) if scan.source else None
            gathered = self._gather(subject)

            # A series that was not chosen changes nothing.
            chosen = sorted({frame.instance_uid for frame in scan.series.frames}) if scan.series else None
            others = [row.sha256 for row in rows if not (chosen and row.role == "flair")]
            numbers = {name: one.value for name, one in gathered.values.items()}
            fingerprint = hashed(json.dumps([chosen, others, numbers, self.bundle.digest], sort_keys=True))
            if latest and latest.fingerprint == fingerprint:
                return Outcome(subject, gathered, Content(**latest.content))

            findings = Findings(
                ModelInfo.of(self.bundle),
                revision=latest.number + 1 if latest else 1,
                replaces=_replaced(sent) if sent else None,
                values={name: (one.value, one.source) for name, one in gathered.values.items()},
            )
            image: Volume | None = None
            try:
                result, image = self._measure(scan, files, numbers)
                findings = replace(findings, result=result, messages=(*result.messages, *gathered.notes))
            except BundleError:
                raise
            except InputError as error:
                if latest and "mask" in files:  # a slip on the review page must not reach the PACS
                    raise Parked(f"The replacement mask cannot be used. {error}") from None
                findings = replace(findings, messages=(str(error),))
            content = write_revision(store.blobs, job.id, findings, gathered.values, scan.source, image)
        content = content.model_copy(update={"source_series_uid": series_uid})
        return Outcome(subject, gathered, content, fingerprint)

    def _gather(self, subject: Subject | None) -> Gathered:
        return gather(self.bundle, subject, self.job.entered, self.job.found, self.store.settings.fhir)

    def _scan(self, paths: list[Path], archives: ExitStack) -> _Scan:
        if not paths:
            raise Parked("The study holds no series that this job's rule wants.")
        openers, series = [], None
        try:
            if not (openers := archives.enter_context(dicom_files(paths))):
                return _Scan()
            found = survey(openers)
            if self.job.origin != "upload" and len({one.identity.patient_id for one in found.series}) > 1:
                raise Parked(_TWO_PATIENTS)
            series = choose(found).series
            scan = _Scan(Source.of(Stack.of(series)), series)
        except InputError as error:
            # An upload may mix patients, and a refusal must not be filed under the wrong one.
            known = openers and self.job.origin != "upload"
            scan = _Scan(Source(read_header(openers[0])) if known else None, refusal=str(error))
        if scan.source:
            self._check_patient(scan.source)
        if self.may_wait and not (scan.series and is_whole(scan.series)):
            raise Incomplete(scan.refusal or "The series does not cover the head yet.")
        return scan

    def _check_patient(self, source: Source) -> None:
        subject, store = subject_of(source.header), self.store
        check_eligible(self.rule, subject, self.job.origin)
        if subject.study_uid and store.settings.destinations(self.rule):
            other = exists().where(
                jobs.c.study_uid == subject.study_uid,
                jobs.c.patient_id != subject.patient_id,
                jobs.c.state.not_in(HIDDEN),
            )
            with store.database.reading() as connection:
                if connection.scalar(select(other)):
                    raise Parked(_TWO_PATIENTS)

    def _measure(self, scan: _Scan, files: dict[str, list[Path]], values: Clinical) -> tuple[Result, Volume]:
        if scan.refusal:
            raise InputError(scan.refusal)
        layout = Layout.parse(**(self.job.request or {}).get("layout", {}))
        predicting = self.predict(self.bundle, Study(files["flair"], files.get("mask"), layout), values)
        try:  # the pictures need the pixels, which are read here while the stages work
            image = read_volume(scan.series) if scan.series else read(files["flair"], layout)
        finally:
            result = predicting.result()
        return result, image


def _replaced(revision: Row[Any]) -> Replaced:
    report = next((file for file in Content(**revision.content).files if file.kind == "sr"), None)
    return (
        Replaced(revision.number, report.series_uid, report.sop_uid) if report else Replaced(revision.number)
    )
