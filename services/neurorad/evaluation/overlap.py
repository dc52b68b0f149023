"""Agreement between a predicted mask and a reference."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from neurorad.core.geometry import TOUCHING
from neurorad.core.volume import Mask

OVERLAP_LABELS = {
    "dice": "Dice per patient",
    "iou": "IoU",
    "precision": "Precision",
    "recall": "Recall",
    "lesion_slice_dice": "Dice on lesion slices",
    "lesion_f1": "Lesion-wise F1",
    "false_positive_ml": "False-positive ml",
}


@dataclass(frozen=True)
class Overlap:
    dice: float
    iou: float
    precision: float | None  # of voxels; None for an empty prediction
    recall: float | None  # None for an empty reference
    lesion_slice_dice: float | None  # the paper's figure; it cannot see false positives on other slices
    lesion_f1: float  # a lesion counts as found, or as real, if it touches one in the other mask
    false_positive_ml: float  # in predicted lesions that touch no reference lesion


def dice(predicted: NDArray[np.bool_], reference: NDArray[np.bool_]) -> float:
    """Return the Dice coefficient; two empty masks agree fully."""
    total = np.count_nonzero(predicted) + np.count_nonzero(reference)
    return float(2 * np.count_nonzero(predicted & reference) / total) if total else 1.0


def overlap(predicted: Mask, reference: Mask) -> Overlap:
    """Compare two masks on one axial grid."""
    ours, theirs = predicted.voxels, reference.voxels
    by_slice = [dice(a, b) for a, b in zip(ours, theirs, strict=True) if b.any()]
    precision, stray_voxels = _touching(ours, theirs)
    recall, _ = _touching(theirs, ours)
    shared, whole = int(np.count_nonzero(ours & theirs)), dice(ours, theirs)
    return Overlap(
        dice=whole,
        iou=whole / (2 - whole),
        precision=shared / int(np.count_nonzero(ours)) if ours.any() else None,
        recall=shared / int(np.count_nonzero(theirs)) if theirs.any() else None,
        lesion_slice_dice=float(np.mean(by_slice)) if by_slice else None,
        lesion_f1=2 * precision * recall / (precision + recall) if precision + recall else 0.0,
        false_positive_ml=stray_voxels * predicted.geometry.voxel_ml,
    )


def _touching(voxels: NDArray[np.bool_], other: NDArray[np.bool_]) -> tuple[float, int]:
    """Return the share of lesions that overlap `other`, and the number of voxels in the rest."""
    labels, count = ndimage.label(voxels, TOUCHING)
    touched = np.unique(labels[voxels & other])
    return len(touched) / count if count else 1.0, int(np.count_nonzero(~np.isin(labels[voxels], touched)))
