"""Whose scan it is, from a header whose values may be missing or malformed."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from pydicom.dataset import Dataset

from neurorad.gateway.jobs.records import Subject
from neurorad.report.dicom.source import text, valid

_CODE_LISTS = ("ProcedureCodeSequence", "RequestedProcedureCodeSequence", "PerformedProtocolCodeSequence")
_YEARS = {"Y": 1.0, "M": 1 / 12, "W": 7 / 365.25, "D": 1 / 365.25}


def subject_of(header: Dataset) -> Subject:
    scanned_at, born = _scanned_at(header), valid(header, "PatientBirthDate")
    return Subject.model_validate(
        {
            "patient_name": text(header, "PatientName"),
            "patient_id": text(header, "PatientID"),
            "issuer": text(header, "IssuerOfPatientID"),
            "birth_date": born,
            "sex": valid(header, "PatientSex"),
            "age_years": _age_years(valid(header, "PatientAge"), born, scanned_at),
            "study_uid": text(header, "StudyInstanceUID"),
            "accession_number": text(header, "AccessionNumber"),
            "scanned_at": scanned_at,
            "procedure_codes": sorted(set(_procedure_codes(header))),
        }
    )


def _procedure_codes(header: Dataset) -> Iterator[str]:
    for holder in (header, *(header.get("RequestAttributesSequence") or ())):
        for keyword in _CODE_LISTS:
            yield from (text(code, "CodeValue") for code in holder.get(keyword) or ())


def _age_years(stated: str, born: str, scanned_at: datetime | None) -> float | None:
    """The stated age comes first, since anonymisers keep it and replace the birth date."""
    if stated and int(stated[:3]):
        return int(stated[:3]) * _YEARS[stated[3]]
    if born and scanned_at:
        return (int(f"{scanned_at:%Y%m%d}") - int(born)) // 10_000
    return None


def _scanned_at(header: Dataset) -> datetime | None:
    """A header without an offset is taken to be in this server's time zone."""
    day, clock = valid(header, "StudyDate"), valid(header, "StudyTime") or "12"
    stamp = day + clock[:4].ljust(4, "0")
    with suppress(ValueError, OverflowError):
        if day and re.fullmatch(r"[-+]\d{4}", offset := text(header, "TimezoneOffsetFromUTC")):
            return datetime.strptime(stamp + offset, "%Y%m%d%H%M%z")
        if day:
            return datetime.strptime(stamp, "%Y%m%d%H%M").astimezone()
    return None
