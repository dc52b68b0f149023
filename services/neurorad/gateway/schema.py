"""The REST API's JSON, for the gateway that writes it, the client that reads it, and OpenAPI."""

import gzip
from base64 import b64decode, b64encode
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from neurorad.core.geometry import Geometry
from neurorad.core.model_info import ModelInfo
from neurorad.core.result import ModelId, Result, Risk, Status
from neurorad.core.volume import NIFTI_AXES, Mask, MaskOrigin

PROBLEM_JSON = "application/problem+json"


class Problem(BaseModel):
    """An error, as in RFC 9457."""

    title: str
    status: int
    detail: str = Field(description="One sentence: what was wrong and what to do.")
    code: str = Field(description="The kind of error, for programs.")


class ModelList(BaseModel):
    models: list[ModelInfo]


class Lesion(BaseModel):
    volume_ml: float | None = Field(description="Null for pictures without `spacing` and `slice_order`.")
    count: int
    origin: MaskOrigin


class RiskAnswer(BaseModel):
    """`baseline` and `contributions` sum to the log-odds of `probability`."""

    outcome: str
    probability: float
    threshold: float
    baseline: float
    contributions: dict[str, float] = Field(
        description="By feature or clinical variable, largest in size first."
    )
    positive: bool


class Prediction(BaseModel):
    """One study's mask, measurements and risk."""

    status: Status
    model: ModelId
    lesion: Lesion
    features: dict[str, float | None] = Field(description="Null where a feature is undefined.")
    risk: RiskAnswer | None = Field(
        description="Null unless the status is ok and the model has a classifier."
    )
    messages: list[str]
    notes: list[str] = Field(description="Those of `messages` that only say how the input was read.")
    timings_ms: dict[str, float]
    notice: str
    mask_nifti_gz_base64: str = Field(description="The mask as a gzipped NIfTI file on the input's own grid.")

    def to_result(self) -> Result:
        return Result(
            status=self.status,
            model=self.model,
            mask=unpack_mask(b64decode(self.mask_nifti_gz_base64), self.lesion.origin),
            volume_ml=self.lesion.volume_ml,
            count=self.lesion.count,
            features=self.features,
            risk=Risk(**self.risk.model_dump(exclude={"positive"})) if self.risk else None,
            messages=tuple(self.messages),
            timings_ms=self.timings_ms,
            notes=tuple(self.notes),
        )


def prediction_json(result: Result) -> dict[str, Any]:
    """Return the answer that `Prediction` describes."""
    return {**result.to_dict(), "mask_nifti_gz_base64": b64encode(pack_mask(result.mask)).decode()}


def pack_mask(mask: Mask) -> bytes:
    return gzip.compress(mask.to_nifti().to_bytes(), compresslevel=1, mtime=0)


def unpack_mask(content: bytes, origin: MaskOrigin) -> Mask:
    from nibabel.nifti1 import Nifti1Image

    image = Nifti1Image.from_bytes(gzip.decompress(content))
    voxels = np.asarray(image.dataobj).T != 0
    return Mask(voxels, Geometry(voxels.shape, image.affine[:, NIFTI_AXES]), origin)
