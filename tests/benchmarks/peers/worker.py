"""The loop that each peer runs in its own environment, and the slicing that they share."""

import json
import sys
import time
from statistics import median

import numpy as np

BINS = 32


def serve(tasks, named):
    """Answer each line of `[task, scan file, repeats]` with the median CPU ms and the values.

    A task returns a result for each slice or volume, which `named` turns into values, untimed.
    """
    answers, sys.stdout = sys.stdout, sys.stderr  # whatever a peer prints stays out of the answers
    for line in sys.stdin:
        task, path, repeats = json.loads(line)
        with np.load(path) as scan:
            arguments = scan["image"], scan["mask"], scan["spacing_mm"].tolist()
        times = []
        for _ in range(repeats + 1):
            start = time.process_time()
            rows = tasks[task](*arguments)
            times.append(1000 * (time.process_time() - start))
        rows = [named(row) for row in rows]
        values = {name: float(np.nanmean([row.get(name, np.nan) for row in rows])) for name in rows[0]}
        print(json.dumps([median(times[1:]), values]), file=answers, flush=True)


def crop(image, mask, margin=0):
    """Return both arrays cut to the lesion, with `margin` in the last two axes and an even size if so."""
    slices = np.flatnonzero(mask.any(axis=(1, 2)))
    box = [slice(slices[0], slices[-1] + 1)]
    shadow = np.logical_or.reduce(mask[box[0]])
    for axis in (1, 0):
        found = np.flatnonzero(shadow.any(axis=axis))
        start, stop = found[0] - margin, found[-1] + 1 + margin
        box.append(slice(start, stop + ((stop - start) % 2 if margin else 0)))
    return np.ascontiguousarray(image[tuple(box)], np.float64), np.ascontiguousarray(
        mask[tuple(box)], np.uint8
    )


def lesion_slices(image, mask, margin=0):
    """Yield each lesion slice, cropped so that a peer filters no more pixels than it must."""
    for index in np.flatnonzero(mask.any(axis=(1, 2))):
        yield crop(image[index : index + 1], mask[index : index + 1], margin)


def parameter_sets():
    """Return PyRadiomics parameters for the names on the command line.

    The bands get a set of their own, or texture would be computed on each of them too.
    """
    setting = {"binCount": BINS, "force2D": True, "additionalInfo": False, "minimumROIDimensions": 1}
    classes = {"Original": {}, "Wavelet": {}}
    for name in sys.argv[1:]:
        *band, family, feature = name.split("_")
        wanted = classes["Wavelet" if band else "Original"].setdefault(family, [])
        if feature not in wanted:
            wanted.append(feature)
    return [{"setting": setting, "imageType": {kind: {}}, "featureClass": classes[kind]} for kind in classes]
