"""Each lesion slice by pyradix in its PyRadiomics mode, with only the features that neurorad has too."""

import json
import tempfile
from pathlib import Path

from pyradix import RadixExtractor
from pyradix.volume import Volume
from worker import lesion_slices, parameter_sets, serve


def extractor(parameters):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "parameters.yaml")).write_text(json.dumps(parameters))
        return RadixExtractor.from_pyradiomics_yaml(path)


EXTRACTORS = [extractor(parameters) for parameters in parameter_sets()]
POWERS = {"Mean": 1, "Median": 1, "MeanAbsoluteDeviation": 1, "Variance": 2, "Energy": 2}  # of intensity


def measure(image, mask, spacing_mm):
    pair = [Volume(array, tuple(spacing_mm), (0, 0, 0), ()) for array in (image, mask)]
    return [one.extract(*pair).values for one in EXTRACTORS]


def named(results):
    plain, bands = results
    found = {name.removeprefix("original_"): value for name, value in plain.items()}
    # Its wavelet is always 3-D. Across one slice the low pass multiplies by √2, and the high pass gives 0.
    for name, value in bands.items():
        band, _, statistic = name.split("_")
        if band.endswith("L"):
            found[f"{band[:-1]}_firstorder_{statistic}"] = value / 2 ** (POWERS.get(statistic, 0) / 2)
    return found


if __name__ == "__main__":
    serve(
        {"all": lambda image, mask, mm: [measure(*pair, mm) for pair in lesion_slices(image, mask, 3)]}, named
    )
