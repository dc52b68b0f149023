"""The part of a recipe that says how to train a segmenter."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from neurorad.core.manifest import Record, SegmenterSettings

Share = Annotated[float, Field(ge=0, le=1)]


class Augmentation(Record):
    """Every crop is turned and zoomed. Each share says how many crops get that change."""

    turn_degrees: float = Field(20.0, ge=0, le=180)
    zoom: float = Field(1.25, ge=1, le=2)
    vertical_flips: Share = 0.0  # half of all crops are flipped from left to right
    scanner: Share = 1.0  # gain, gamma, bias field, blur and noise of random strength
    brightness_contrast: Share = 0.0
    noise: float = Field(0.0, ge=0)  # standard deviation on every crop, where typical brain is 1
    thick_slices: Share = 0.0
    skull_stripping: Share = 0.0
    brain_cuts: Share = 0.0  # of stripped crops; pieces of brain go too, as with a poor stripping tool
    clipping: Share = 0.0  # bright values are cut off, as in an 8-bit export
    synthetic_lesions: Share = 0.0
    transplanted_lesions: Share = 0.0  # small lesions of another training patient
    lesion_contrast: Share = 0.0


class Loss(Record):
    dice: Share = 0.7  # the rest is cross-entropy (section 2.4)
    by_crop: Share = 0.5  # of the Dice term, taken crop by crop so that large lesions do not drown small ones
    each_lesion: float = Field(0.0, ge=0)  # weight of a term in which every lesion counts alike
    served_head: Share | None = 0.5  # its share of the loss; null counts all heads alike


class SegmenterRecipe(Record):
    network: SegmenterSettings = SegmenterSettings()
    start_from: str | None = None  # a bundle to fine-tune; its network then takes the place of `network`
    steps: PositiveInt | None = None
    epochs: PositiveInt | None = None  # each draws as many crops as the training patients have slices
    patience: PositiveInt | None = None  # validations without a lower loss; the best weights are then kept
    batch: int = Field(12, ge=2)
    crop: PositiveInt = 128  # pixels a side
    lesion_share: Share = 0.6  # of crops that are placed on a lesion
    end_share: Share = 0.0  # of the other crops, taken from the top and bottom of the head
    site_weights: dict[str, PositiveFloat] = Field({})  # how much more often a site's patients are drawn
    site_groups: dict[str, str] = Field({})  # a name for sites that are reported together
    loss: Loss = Loss()
    optimiser: Literal["adamw", "muon"] = "adamw"
    learning_rate: PositiveFloat = 3e-3
    warm_up: Share = 0.02  # of the steps; a cosine decay follows
    weight_decay: float = Field(0.01, ge=0)
    max_gradient_norm: PositiveFloat = 1.0
    average_weights: bool = True  # keep a running average over the last few percent of the steps
    bfloat16: bool = False  # on a CPU: about twice as fast on those that have it, far slower on others
    validate_every: PositiveInt = 1000  # steps; with `epochs`, validation follows each epoch
    augmentation: Augmentation = Augmentation()

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give either steps or epochs")
        if self.crop % self.network.size_multiple:
            raise ValueError(f"crop must be a multiple of {self.network.size_multiple}")
        return self

    def continuing(self, network: SegmenterSettings) -> Self:
        """Return this recipe for a trained network, with any thresholds that the recipe states."""
        stated = self.network.model_dump(include={"threshold", "seed_threshold"}, exclude_unset=True)
        multiple = network.size_multiple
        crop = -(-self.crop // multiple) * multiple
        return self.model_copy(update={"network": network.model_copy(update=stated), "crop": crop})
