"""Generated cohorts with three independent planted effects: in lesion texture, in location and in C3."""

import nibabel as nib
import numpy as np

EFFECT = 1.5  # standard deviations between the outcomes: an AUC of 0.86 for one effect, 0.97 for all three


def write_patient(folder, number, seed=0, voxel_mm=(3, 3, 6), folds=0):
    """Write a ball-shaped head with one lesion, and return its cohort row. Odd numbers are positive.

    `folds` is the depth of dark bands in the brain; without a drawn mask, an even ball counts as a phantom.
    """
    rng, positive = np.random.default_rng([number, seed]), number % 2
    texture, place, c3 = rng.normal(EFFECT * (positive - 0.5), 1, 3)
    x, y, z = np.ix_(*(np.arange(-75, 75, mm, dtype=np.float32) for mm in voxel_mm))
    centre = rng.uniform(-12, 12), 7 * place, rng.uniform(-12, 12)
    lesion = (x - centre[0]) ** 2 + (y - centre[1]) ** 2 + (z - centre[2]) ** 2 < rng.uniform(14, 18) ** 2
    head = x**2 + y**2 + z**2 < 62**2
    grain, noise = rng.standard_normal((2, *head.shape), np.float32)
    image = 1000 * head + lesion * (rng.uniform(700, 900) + (120 + 25 * texture) * grain) + 20 * noise
    image -= folds * (head & ~lesion) * (1 + np.sin(x / 4) * np.sin(y / 4)) / 2
    for name, voxels in (("flair", image.astype(np.int16)), ("mask", lesion.astype(np.uint8))):
        nib.Nifti1Image(voxels, np.diag([*voxel_mm, 1.0])).to_filename(folder / f"{name}{number}.nii")
    return {
        "id": f"p{number}",
        "site": "North" if number % 4 < 2 else "South",
        "flair": f"flair{number}.nii",
        "mask": f"mask{number}.nii",
        "c3": round(1.2 + 0.2 * c3, 3),
        "piirs": positive,
    }
