"""First-order and texture features by Pictologics' low-level calls, named by IBSI id."""

from pictologics.features.intensity import (
    calculate_intensity_features,
    calculate_intensity_histogram_features,
)
from pictologics.features.texture import calculate_all_texture_features
from pictologics.preprocessing import discretise_image
from worker import BINS, crop, lesion_slices, serve


def measure(image, mask):
    inside = mask.view(bool)
    levels = discretise_image(image, "FBN", mask, n_bins=BINS)
    found = calculate_intensity_features(image[inside])
    found |= calculate_intensity_histogram_features(levels[inside], BINS)
    found |= calculate_all_texture_features(levels, mask, BINS, families=("glcm", "glrlm", "glszm", "ngtdm"))
    return found


def named(found):
    # It has an id of its own for small zone emphasis.
    return {name[-4:].replace("P001", "5QRC"): value for name, value in found.items()}


if __name__ == "__main__":
    serve(
        {
            "slices": lambda image, mask, _: [measure(*pair) for pair in lesion_slices(image, mask)],
            "3d": lambda image, mask, _: [measure(*crop(image, mask))],
        },
        named,
    )
