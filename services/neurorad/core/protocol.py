"""How a series was acquired, where its file says so."""

from dataclasses import dataclass
from enum import StrEnum


class Contrast(StrEnum):
    """A kind of series, as a message names it."""

    FLAIR = "FLAIR"
    T1 = "T1-weighted"
    T2 = "T2- or PD-weighted"
    STIR = "STIR"
    DIR = "double inversion recovery"
    GRADIENT_ECHO = "gradient-echo"
    DIFFUSION = "diffusion"
    BOLD = "BOLD"
    NOT_MR = "non-MR"
    UNKNOWN = "unidentified"


@dataclass(frozen=True)
class Protocol:
    """Holds no text from the header, so all of it may be shown. A time that is not stated is 0."""

    contrast: Contrast
    repetition_ms: float
    echo_ms: float
    inversion_ms: float
    timed: bool  # `contrast` follows from the times, and not from the description
    original: bool  # not a reformat, projection or subtraction
    after_contrast: bool
    body_part: str  # only if it is not the head
    resting: bool = False  # a BOLD run that is described as one at rest
    realigned: bool = False  # a BOLD run whose motion the scanner has removed

    @property
    def evidence(self) -> str:
        if not self.timed:
            return "by its description or image type"
        times = zip(("TR", "TE", "TI"), (self.repetition_ms, self.echo_ms, self.inversion_ms), strict=True)
        return ", ".join(f"{name} {ms:.0f} ms" for name, ms in times if ms)
