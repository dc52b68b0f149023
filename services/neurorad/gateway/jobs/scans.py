"""What the DICOM headers of a job's files say: which series will be read, whose it is, and if it is whole."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from neurorad.core.errors import InputError
from neurorad.formats.dicom.choice import choose, is_whole
from neurorad.formats.dicom.parse import hint
from neurorad.formats.dicom.stack import Stack
from neurorad.formats.dicom.study import Series, survey
from neurorad.formats.images import dicom_files
from neurorad.gateway.jobs.rules import CONTRASTS
from neurorad.report.dicom.source import Source, read_header

TWO_PATIENTS = "This study's UID has come with two patient ids. Delete the wrong job, then retry the other."
_FEWEST_VOLUMES = 60  # a shorter series is a run's first images, or its reference scan


class Parked(Exception):
    """Only a person can take this job further. The text says how."""


class Incomplete(Exception):
    """More images may be on their way. The text says which."""


@dataclass(frozen=True)
class Scans:
    """All is empty for images that are not DICOM."""

    source: Source | None = None  # of the FLAIR, or else of the T1, or else of the BOLD run
    series: Mapping[str, Series] = field(default_factory=dict)  # by role
    refusal: str = ""

    @classmethod
    def of(cls, files: Mapping[str, Sequence[Path]], archives: ExitStack, uploaded: bool) -> "Scans":
        chosen: dict[str, Series] = {}
        sources, openers, patients = [], [], set()
        try:
            for role in (role for role in CONTRASTS if role in files):
                if not (openers := archives.enter_context(dicom_files(files[role]))):
                    continue
                found = survey(openers)
                patients |= {one.identity.patient_id for one in found.series}
                if not uploaded and len(patients) > 1:
                    raise Parked(TWO_PATIENTS)
                chosen[role] = choose(found, CONTRASTS[role]).series
                sources.append(Source.of(Stack.of(chosen[role])))
            if len({series.identity.patient_id for series in chosen.values()}) > 1:
                raise InputError("The T1 and the BOLD run have different patient ids; give one patient's.")
        except InputError as error:
            # An upload may mix patients, and a refusal must not be filed under the wrong one.
            known = openers and not uploaded
            return cls(Source(read_header(openers[0])) if known else None, refusal=str(error))
        return cls(sources[0] if sources else None, chosen)

    @property
    def lack(self) -> str:
        """Why more images may be coming; empty if every series is whole."""
        if not self.series or not all(map(is_whole, self.series.values())):
            return f"Waiting for more slices. {self.refusal or 'The series does not cover the head yet.'}"
        if run := self.series.get("bold"):
            counts = {len(repeats) for repeats in Stack.of(run).slices}
            stated = hint(read_header(run.frames[0].pixels.opener), "NumberOfTemporalPositions")
            if len(counts) > 1 or min(counts) < (stated if stated > 1 else _FEWEST_VOLUMES):
                return f"Waiting for more of the BOLD run, which has {min(counts)} whole volumes."
        return ""
