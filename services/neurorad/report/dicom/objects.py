"""All of one revision's DICOM objects. Every call gives new UIDs."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, Literal

import highdicom as hd
import numpy as np
from pydicom.dataset import Dataset
from pydicom.uid import EncapsulatedPDFStorage, ExplicitVRLittleEndian, generate_uid

from neurorad.report.dicom.captures import pictures
from neurorad.report.dicom.findings import Findings, software_version
from neurorad.report.dicom.seg import segmentation
from neurorad.report.dicom.source import Source
from neurorad.report.dicom.sr import structured_report
from neurorad.report.overlays import Overlay

Kind = Literal["seg", "sr", "capture", "pdf"]
# Patients see series lists in portals, so these name no disease, and no model, whose name might.
_SERIES: dict[Kind, str] = {"capture": "pictures", "seg": "mask", "sr": "figures", "pdf": "report"}
_FIRST_SERIES_NUMBER = 9000


def dicom_objects(
    findings: Findings, source: Source, slices: Sequence[Overlay], pdf: bytes
) -> Iterator[tuple[Kind, Dataset]]:
    """Yield the objects, each after those that it cites. Without a lesion there is no SEG."""
    study, now = source.study(), datetime.now()
    series_uids = {kind: generate_uid(None) for kind in _SERIES}

    def instance(kind: Kind, number: int = 1) -> dict[str, Any]:
        return {
            "series_instance_uid": series_uids[kind],
            "series_number": _FIRST_SERIES_NUMBER + 10 * findings.revision + list(_SERIES).index(kind),
            "sop_instance_uid": generate_uid(None),
            "instance_number": number,
            "manufacturer": "neurorad",
            "manufacturer_model_name": "neurorad",
            "software_versions": software_version(),
            "device_serial_number": "0",
            "transfer_syntax_uid": ExplicitVRLittleEndian,
        }

    def finished(kind: Kind, dataset: Dataset) -> tuple[Kind, Dataset]:
        dataset.update(study)
        earlier = f" replaces r{findings.replaces.number}" if findings.replaces else ""
        dataset.SeriesDescription = f"neurorad {_SERIES[kind]} r{findings.revision}{earlier} (research)"
        dataset.SeriesDate = dataset.ContentDate = f"{now:%Y%m%d}"
        dataset.SeriesTime = dataset.ContentTime = f"{now:%H%M%S}"
        if kind in ("seg", "capture"):
            dataset.BodyPartExamined = "BRAIN"
            dataset.pop("Laterality", None)
        return kind, dataset

    result, seg = findings.lesions, None
    if result and result.count and source.geometry:
        seg = segmentation(result.mask, findings, source, source.geometry, **instance("seg"))
        yield finished("seg", seg)
    yield finished("sr", structured_report(findings, source, seg, **instance("sr")))
    for number, picture in enumerate(pictures(findings, slices), 1):
        capture = hd.sc.SCImage(
            np.asarray(picture),
            "RGB",
            8,
            "PATIENT",
            study.StudyInstanceUID,
            patient_orientation=("L", "P"),
            **instance("capture", number),
        )
        capture.BurnedInAnnotation = "NO"  # which means no text that identifies the patient
        yield finished("capture", capture)
    yield finished("pdf", _encapsulated(pdf, study.StudyInstanceUID, instance("pdf")))


def _encapsulated(pdf: bytes, study_uid: str, instance: dict[str, Any]) -> Dataset:
    document = hd.base.SOPClass(study_uid, sop_class_uid=EncapsulatedPDFStorage, modality="DOC", **instance)
    document.ConversionType, document.BurnedInAnnotation = "WSD", "YES"
    document.DocumentTitle, document.VerificationFlag = "neurorad report (research)", "UNVERIFIED"
    document.AcquisitionDateTime, document.ConceptNameCodeSequence = "", []
    document.MIMETypeOfEncapsulatedDocument = "application/pdf"
    document.EncapsulatedDocument, document.EncapsulatedDocumentLength = (
        pdf + b"\0" * (len(pdf) % 2),
        len(pdf),
    )
    return document
