"""Registration of altered copies of one real T1 and BOLD run, and of input that has to fail"""

from dataclasses import replace

import numpy as np
from scipy import ndimage

import neurorad
from neurorad.core import mni
from neurorad.preprocessing.bold.nuisance import tissue_masks
from neurorad.preprocessing.registration import anatomy, functional
from tests import heads
from tests.benchmarks.timing import print_table

SAME = np.eye(4)


def main(data):
    t1 = neurorad.read(data / heads.T1)
    normalised = anatomy.normalise(t1)
    t1_copies(data, t1, normalised)
    bold_copies(data, normalised)


def errors_mm(found, expected):
    distances = np.linalg.norm(found - expected, axis=1)
    return f"{distances.mean():.2f}", f"{distances.max():.2f}"


def wide_ventricles(t1, normalised):
    """Fill the tissue round the lateral ventricles with fluid, as atrophy leaves it."""
    seeds_mm = normalised.warp(heads.places_mm(mni.GRID)[tissue_masks()["ventricles"]])
    seeds = np.zeros(t1.voxels.shape, bool)
    seeds[tuple(np.rint(heads.apply(np.linalg.inv(t1.geometry.affine), seeds_mm)).astype(int).T)] = True
    fluid = ndimage.binary_dilation(seeds, iterations=8)
    return replace(t1, voxels=np.where(fluid, np.median(t1.voxels[seeds]), t1.voxels))


def t1_copies(data, t1, normalised):
    far = heads.transform((300, -200, 500), (45, -20, 25))
    small = heads.transform(degrees=(-10, 10, 10), scale=0.8)
    tilted = heads.transform(degrees=(-30, 10, 30), centre_mm=heads.centre_mm(t1))
    bright = np.percentile(t1.voxels, 95)
    speckle = np.random.default_rng(0).uniform(0, bright, t1.voxels.shape).astype(np.float32)
    copies = {
        "Header 600 mm away and turned 55 degrees": lambda: (heads.relabelled(t1, far), far),
        "Head turned 45 degrees in the grid": lambda: (heads.resampled(t1, tilted, order=1), tilted),
        "Head 20% smaller": lambda: (heads.relabelled(t1, small), small),
        "Threefold bias field": lambda: (heads.shaded(t1), SAME),
        "12% noise": lambda: (heads.noisy(t1, 0.12), SAME),
        "Speckle in air, as in MP2RAGE": lambda: (
            replace(t1, voxels=np.where(t1.voxels < 0.12 * bright, speckle, t1.voxels)),
            SAME,
        ),
        "Ventricles widened by about 5 mm": lambda: (wide_ventricles(t1, normalised), None),
        "Upside down": lambda: (heads.relabelled(t1, heads.transform(degrees=(180, 0, 0))), None),
        "Back to front": lambda: (heads.relabelled(t1, heads.transform(degrees=(0, 0, 180))), None),
        "A FLAIR": lambda: (neurorad.read(min(data.glob("small-lesions/msl*/flair.nii.gz"))), None),
    }
    points, rows = (
        heads.brain_points(),
        [["As scanned", "", "", f"{normalised.dice:.3f}", bool(normalised.concerns)]],
    )
    for name, make in copies.items():
        copy, matrix = make()
        found = anatomy.normalise(copy)
        errors = (
            ("", "")
            if matrix is None
            else errors_mm(found.warp(points), heads.apply(matrix, normalised.warp(points)))
        )
        rows.append([name, *errors, f"{found.dice:.3f}", bool(found.concerns)])
    print_table(["T1 to template", "Mean change, mm", "Largest", "Dice", "Concern"], rows)


def bold_copies(data, normalised):
    run = neurorad.read(data / heads.BOLD)
    mean = neurorad.Volume(run.voxels[10:34].mean(axis=0, dtype=np.float32), run.geometry)
    far = heads.transform((300, -200, 500), (35, -20, 25))
    moved = heads.transform((4, -5, 2), (3, -2, 4), centre_mm=heads.centre_mm(mean))
    smooth = ndimage.gaussian_filter(mean.voxels, 1.6)
    flat = np.where(
        smooth > 0.6 * np.percentile(mean.voxels, 95), (mean.voxels + 3 * smooth) / 4, mean.voxels
    )
    copies = {
        "Header 600 mm away and turned 50 degrees": (heads.relabelled(mean, far), far),
        "Head moved 7 mm and 5 degrees in the grid": (heads.resampled(mean, moved), moved),
        "Threefold bias field": (heads.shaded(mean), SAME),
        "A quarter of the contrast, 2% noise": (heads.noisy(replace(mean, voxels=flat), 0.02), SAME),
        "16 of 35 slices, header far away": (heads.relabelled(heads.slab(mean, 14, 30), far), far),
        "Left and right swapped": (heads.relabelled(mean, np.diag([-1.0, 1, 1, 1])), None),
        "Back to front": (heads.relabelled(mean, heads.transform(degrees=(0, 0, 180))), None),
        "Another person": (neurorad.read(data / "dicom/bold_siemens_mosaic_rest_mb3/dicom").volume(0), None),
    }
    points, own = normalised.warp(heads.brain_points()), functional.align(mean, normalised)
    rows = [["As scanned", "", "", f"{own.match:.2f}", own.match < functional.MIN_MATCH]]
    for name, (copy, matrix) in copies.items():
        found = functional.align(copy, normalised)
        errors = (
            ("", "")
            if matrix is None
            else errors_mm(heads.apply(found.matrix, points), heads.apply(matrix @ own.matrix, points))
        )
        rows.append([name, *errors, f"{found.match:.2f}", found.match < functional.MIN_MATCH])
    print_table(["BOLD to T1", "Mean error, mm", "Largest", "Match", "Concern"], rows)
