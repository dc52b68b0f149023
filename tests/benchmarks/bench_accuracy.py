"""The shipped segmenter on patients that it never saw, as scanned and altered"""

import os

import nibabel as nib
import numpy as np
from scipy import ndimage
from skimage.morphology import disk
from skimage.segmentation import watershed

import neurorad
from neurorad.core.bundle import shipped_models
from neurorad.evaluation.overlap import overlap
from neurorad.formats.cohort import read_cohort
from neurorad.training.split import read_split
from tests.benchmarks.timing import print_table

THIN_MM = 3.1


def main(data):
    """PART=validation scores the validation patients instead, and MODEL=folder another bundle."""
    model = neurorad.load_model(os.environ.get("MODEL", "flair-lesions"))
    parts = read_split(shipped_models() / "split.csv")
    summary, patients, thin = [], [], []
    for cohort in ("glioma", "small-lesions"):
        cases = read_cohort(data / cohort / "cohort.csv").cases
        scores = {}
        for case in (case for case in cases if parts[case.id] == os.environ.get("PART", "test")):
            image = nib.load(case.flair)
            reference = neurorad.Mask.drawn(neurorad.read(case.mask), neurorad.read(image).geometry.axial())
            for name, voxels in alterations(image).items():
                mask = model.predict(nib.Nifti1Image(voxels, image.affine)).mask.on(reference.geometry)
                scores.setdefault(name, []).append(overlap(mask, reference))
            own, slice_mm = scores["as scanned"][-1], reference.geometry.spacing_mm[0]
            patients.append([case.id, slice_mm, reference.volume_ml, *figures([own])])
            if cohort == "glioma" and slice_mm <= THIN_MM:
                thin.append(own)
        summary += [[f"{cohort}, {name}", len(each), *figures(each)] for name, each in scores.items()]
    summary.append([f"glioma with slices of {THIN_MM} mm or less, as scanned", len(thin), *figures(thin)])
    print_table(
        ["Scans", "Patients", "Mean Dice", "Mean lesion-wise F1", "Median false-positive ml"], summary
    )
    print_table(["Patient", "Slice mm", "Lesion ml", "Dice", "Lesion-wise F1", "False-positive ml"], patients)


def figures(scores):
    return [
        f"{np.mean([one.dice for one in scores]):.3f}",
        f"{np.mean([one.lesion_f1 for one in scores]):.2f}",
        f"{np.median([one.false_positive_ml for one in scores]):.2f}",
    ]


def alterations(image):
    voxels = image.get_fdata(dtype=np.float32)
    brain = voxels > 0 if "mslesseg" in image.get_filename() else stripped(image)  # those have no skull
    inside = voxels[brain]
    return {
        "as scanned": voxels,
        "8-bit": np.rint(255 * np.clip(voxels / np.percentile(voxels, 99.9), 0, 1)).astype(np.uint8),
        "z-scored": (voxels - voxels.mean()) / voxels.std(),
        "skull stripped": voxels * brain,
        "stripped, then the brain z-scored": (voxels - inside.mean()) / inside.std() * brain,
    }


def stripped(image):
    """Return the brain by a watershed from the scalp and the head's core, which meet in the dark skull.

    It has nothing in common with training's imitation of stripping, and does not know the lesion.
    """
    voxels = ndimage.gaussian_filter(image.get_fdata(dtype=np.float32), (0.7, 0.7, 0))
    voxels /= np.median(voxels[voxels > voxels.mean()])
    disc = disk(3)[..., None]
    head = ndimage.binary_fill_holes(ndimage.binary_closing(voxels > 0.3, disc), disk(1)[..., None])
    depth_mm = ndimage.distance_transform_edt(head, image.header.get_zooms())
    seeds = (depth_mm < 4) + 2 * ((depth_mm > 0.6 * depth_mm.max()) & (voxels > 0.7))
    # Opening cuts the thin bridges of nerves and vessels; ground that is dark on both sides goes to neither.
    basins = watershed(-ndimage.grey_opening(voxels, footprint=disk(2)[..., None]), seeds)
    brain = ndimage.binary_closing((basins == 2) & (voxels > 0.45), disc, iterations=2)
    return ndimage.binary_fill_holes(brain, disk(1)[..., None])
