"""How a series was acquired, judged from its header.

Descriptions are typed by people and can hold a name, so they are searched here and never kept or shown.
"""

import re

from pydicom.dataset import Dataset

from neurorad.core.protocol import Contrast, Protocol
from neurorad.formats.dicom.parse import frame_groups, hint

# The first match wins: "T1 FLAIR" is T1-weighted, and "T2 FLAIR" is FLAIR.
_DESCRIBED = (
    (Contrast.DIFFUSION, r"\b(dwi|dti|adc|diff|diffusion|trace|tracew)\b"),
    (Contrast.T1, r"(?<![a-z])[se]?t1(?!\d)|mp ?2?rage|spgr|bravo"),
    (Contrast.FLAIR, r"flair|dark ?fluid|da fl"),
    (Contrast.BOLD, r"bold|fmri|\brest"),
    (Contrast.STIR, r"\bstir\b"),
    (Contrast.T2, r"(?<![a-z])[se]?t2(?!\d)|\bpdw?\b"),
)
# Terms of PS3.16 annex L. Sites leave other words here too, so only a listed one counts against a scan.
_OTHER_BODY_PART = re.compile(
    "ABDOMEN|ANKLE|BREAST|CHEST|ELBOW|EXTREMITY|FOOT|HAND|HEART|HIP|KIDNEY|KNEE|LEG|LIVER|LUNG|PELVIS"
    "|PROSTATE|SHOULDER|[CTL]?S?SPINE|THIGH|THORAX|WRIST"
)
_DOUBLE_INVERSION = r"\b([23]d)?dir([23]d)?\b|double ?(ir|inv)"
_AFTER_CONTRAST = (
    r"\+ ?(c|gd|km|cm)\b|\bc ?\+|\bpost(c|con|gd|km|cm)?\b|postcontrast|postgad"
    r"|\b(gd|gad|gado\w*|gadavist|dotarem|ce|km|cm|pg|contrast|contraste|enhanced)\b"
)
_WITHOUT_CONTRAST = r"\b(pre|non|no|without|wo|w o|ohne|sans|sin|before|vor) \w+|\d cm\b"
_RESTING = r"\brest|resting|\b(rs|rfmri|rsfmri|fcmri|ruhe\w*|repos\w*)\b"
_HEAD = r"brain|head|hirn|kopf|cerebr|crane"


def read_protocol(header: Dataset) -> Protocol:
    groups = next(frame_groups(header))
    repetition_ms = hint(groups.find("MRTimingAndRelatedParametersSequence"), "RepetitionTime")
    echo_ms = hint(groups.find("MREchoSequence"), "EffectiveEchoTime", "EchoTime")
    inversion_ms = hint(groups.find("MRModifierSequence"), "InversionTimes", "InversionTime")
    described = _words(header, "SeriesDescription") or _words(header, "ProtocolName")
    kind = _words(header, "ImageType", "AcquisitionContrast")
    named = next((one for one, pattern in _DESCRIBED if re.search(pattern, described)), Contrast.UNKNOWN)
    planar = (
        "ep" in _words(header, "ScanningSequence").split() or header.get("EchoPlanarPulseSequence") == "YES"
    )

    by_times = _by_times(repetition_ms, echo_ms, inversion_ms, planar, _words(header, "ScanningSequence"))
    if header.get("Modality") in ("CT", "PT", "NM", "US", "CR", "DX"):
        contrast = Contrast.NOT_MR
    elif re.search(r"\b(diffusion|adc)\b", kind) or hint(
        groups.find("MRDiffusionSequence"), "DiffusionBValue"
    ):
        contrast = Contrast.DIFFUSION
    elif "fmri" in kind or (named is Contrast.BOLD and by_times is Contrast.GRADIENT_ECHO):
        contrast = Contrast.BOLD
    elif (
        by_times is Contrast.FLAIR and named is not Contrast.FLAIR and re.search(_DOUBLE_INVERSION, described)
    ):
        # Double inversion recovery has the times of FLAIR, but nulls white matter too.
        contrast = Contrast.DIR
    elif by_times is Contrast.UNKNOWN or (named is Contrast.FLAIR and by_times is Contrast.T2):
        # Some scanners and anonymisers leave out the inversion time, the one mark of FLAIR against T2.
        contrast = Contrast.FLAIR if "fluid attenuated" in kind else named
    else:
        contrast = by_times

    part = str(header.get("BodyPartExamined") or "").upper()
    # A combined brain and spine examination often carries one body part on all its series.
    elsewhere = _OTHER_BODY_PART.fullmatch(part) and not re.search(
        _HEAD, _words(header, "SeriesDescription", "ProtocolName", "StudyDescription")
    )
    return Protocol(
        contrast,
        repetition_ms,
        echo_ms,
        inversion_ms,
        timed=contrast is by_times is not Contrast.UNKNOWN,
        original=not re.search(r"\b(derived|mpr|reformatted|projection|mip)\b", kind),
        after_contrast=bool(re.search(_AFTER_CONTRAST, re.sub(_WITHOUT_CONTRAST, "", described))),
        body_part=part.lower() if elsewhere else "",
        resting=contrast is Contrast.BOLD and bool(re.search(_RESTING, described)),
        realigned=contrast is Contrast.BOLD and bool(re.search(r"\bmoco(series)?\b", f"{kind} {described}")),
    )


def _by_times(tr_ms: float, te_ms: float, ti_ms: float, planar: bool, sequence: str) -> Contrast:
    """FLAIR nulls fluid with an inversion 1.5-3 s before a long echo; T1 FLAIR has a short echo."""
    if not (tr_ms and te_ms):
        return Contrast.UNKNOWN
    if ti_ms >= 1200 and te_ms >= 60:
        return Contrast.FLAIR
    if planar and not ti_ms:
        return Contrast.BOLD if te_ms < 55 else Contrast.DIFFUSION
    if 50 < ti_ms < 350 and tr_ms > 1500:
        return Contrast.STIR
    if te_ms < 40 and (ti_ms >= 350 or (tr_ms < 1000 and (te_ms < 10 or "gr" not in sequence))):
        return Contrast.T1
    if "gr" in sequence:
        return Contrast.GRADIENT_ECHO
    return Contrast.T2 if tr_ms >= 1500 and not ti_ms and "ir" not in sequence else Contrast.UNKNOWN


def _words(header: Dataset, *keywords: str) -> str:
    text = " ".join(str(header.get(keyword) or "") for keyword in keywords)
    return " ".join(re.findall(r"[a-z0-9+]+", text.lower()))
