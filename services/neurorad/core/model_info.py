"""What a caller is told about a model, here or on a server."""

from typing import Self

from pydantic import BaseModel, Field

from neurorad.core.bundle import Bundle
from neurorad.core.manifest import ClinicalVariable, Figure, Pipeline


class ModelInfo(BaseModel):
    """A model that a request can name."""

    name: str
    digest: str
    default: bool = Field(description="Whether a request that names no model gets this one.")
    pipeline: Pipeline = Field(
        Pipeline.LESIONS, description="lesions takes a FLAIR; networks takes T1, BOLD or finished maps."
    )
    description: str
    population: str
    data: str
    licence: str
    outcome: str | None = Field(description="What the risk is of; null for a model without a classifier.")
    clinical: tuple[ClinicalVariable, ...]
    training_mean: dict[str, float] = Field(
        description="Of each input; contributions are measured from here."
    )
    performance: tuple[Figure, ...]

    @classmethod
    def of(cls, bundle: Bundle, default: bool = False) -> Self:
        classifier = bundle.manifest.classifier
        return cls(
            **bundle.manifest.model_dump(include=set(cls.model_fields)),
            digest=bundle.digest,
            default=default,
            pipeline=bundle.manifest.pipeline,
            outcome=classifier.outcome if classifier else None,
            clinical=classifier.clinical if classifier else (),
            training_mean=dict(zip(classifier.inputs, classifier.training_mean, strict=True))
            if classifier
            else {},
        )
