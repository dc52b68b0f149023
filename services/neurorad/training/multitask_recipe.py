"""The part of a recipe that says how to train the multi-task network."""

from pydantic import Field, PositiveFloat, PositiveInt

from neurorad.core.manifest import Record, SegmenterSettings


class MultiTaskRecipe(Record):
    """The defaults are the paper's (sections 2.6 to 2.8), which gives no batch or voxel size."""

    enabled: bool = False  # it is slow without a GPU
    widths: tuple[PositiveInt, ...] = Field(
        (32, 64, 128, 256, 512), min_length=2
    )  # the last is the bottleneck
    pixel_mm: float = Field(1.0, ge=0.25, le=10)
    min_slice_mm: float = Field(6.0, ge=0.5, le=30)  # thinner slices are averaged to this
    clinical: bool = True  # the classification head also sees the study's clinical values
    epochs: int = Field(50, ge=1, le=10_000)
    patience: PositiveInt = 10
    batch: int = Field(4, ge=2)  # patients
    chunk: int = Field(4, ge=2)  # slices
    learning_rate: PositiveFloat = 1e-4
    weight_decay: float = Field(1e-5, ge=0)
    segmentation_weight: float = Field(0.5, ge=0, le=1)  # the rest of the loss is classification
    lime_samples: int = Field(1000, ge=50, le=100_000)

    @property
    def view(self) -> SegmenterSettings:
        """The slices that the network is shown."""
        return SegmenterSettings(widths=self.widths, pixel_mm=self.pixel_mm, min_slice_mm=self.min_slice_mm)
