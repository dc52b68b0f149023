"""Each lesion slice by PyRadiomics, with only the features that neurorad has too."""

import logging

import SimpleITK
from radiomics.featureextractor import RadiomicsFeatureExtractor
from worker import lesion_slices, parameter_sets, serve

logging.getLogger("radiomics").setLevel(logging.ERROR)
SimpleITK.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
EXTRACTORS = [RadiomicsFeatureExtractor(parameters) for parameters in parameter_sets()]


def measure(image, mask, spacing_mm):
    pair = [SimpleITK.GetImageFromArray(array) for array in (image, mask)]
    for one in pair:
        one.SetSpacing(spacing_mm[::-1])
    return [extractor.execute(*pair) for extractor in EXTRACTORS]


def named(results):
    return {name.removeprefix("original_"): float(value) for one in results for name, value in one.items()}


if __name__ == "__main__":
    serve(
        {"all": lambda image, mask, mm: [measure(*pair, mm) for pair in lesion_slices(image, mask, 3)]}, named
    )
