"""Writing a Volume as a classic MR FLAIR series, straight from PS3.3 C.7.6.2 and not through our reader."""

from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid
from pydicom.valuerep import format_number_as_ds

PATIENT_NAME = "Doe^Jane"
PATIENT_ID = "MRN-5550123"
STUDY_UID = generate_uid()


def write_series(volume, folder, seed=0, **tags):
    """Write one file a slice, with names and instance numbers that say nothing of the order.

    Returns the paths in slice order. `tags` are set on every slice; None deletes one.
    """
    return save(datasets(volume, seed, **tags), folder, seed)


def datasets(volume, seed=0, **tags):
    """Return the slices in order, for a test to damage before `save`.

    Whole numbers that fit 16 bits are stored as they are; others are rounded to 16 bits under a rescale.
    """
    voxels, slope, intercept = _stored(volume.voxels)
    lps = np.diag([-1, -1, 1, 1]) @ volume.geometry.affine
    slice_mm, row_mm, column_mm = np.linalg.norm(lps[:3, :3], axis=0)
    numbers = np.random.default_rng(seed).permutation(len(voxels)) + 1
    shared = {
        "SOPClassUID": MRImageStorage,
        "StudyInstanceUID": STUDY_UID,
        "SeriesInstanceUID": generate_uid(),
        "FrameOfReferenceUID": generate_uid(),
        "PatientName": PATIENT_NAME,
        "PatientID": PATIENT_ID,
        "Modality": "MR",
        "SeriesDescription": "AX T2 FLAIR",
        "ImageType": ["ORIGINAL", "PRIMARY", "M"],
        "ScanningSequence": ["SE", "IR"],
        "SequenceVariant": "SK",
        "MRAcquisitionType": "2D",
        "RepetitionTime": 9000,
        "EchoTime": 120,
        "InversionTime": 2500,
        "SliceThickness": _decimals([slice_mm])[0],
        "PixelSpacing": _decimals([row_mm, column_mm]),
        "ImageOrientationPatient": _decimals([*lps[:3, 2] / column_mm, *lps[:3, 1] / row_mm]),
        "RescaleSlope": _decimals([slope])[0],
        "RescaleIntercept": _decimals([intercept])[0],
    }
    slices = []
    for index, pixels in enumerate(voxels):
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        dataset.set_pixel_data(np.ascontiguousarray(pixels), "MONOCHROME2", 16)
        dataset.InstanceNumber = int(numbers[index])
        dataset.ImagePositionPatient = _decimals((lps @ [index, 0, 0, 1])[:3])
        for keyword, value in (shared | tags).items():
            if value is None:
                dataset.pop(keyword, None)
            else:
                setattr(dataset, keyword, value)
        slices.append(dataset)
    return slices


def save(slices, folder, seed=0):
    """Write datasets under random names with no extension, and return the paths in the order given."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    paths = [Path(folder, rng.bytes(4).hex().upper()) for _ in slices]
    for dataset, path in zip(slices, paths, strict=True):
        dataset.save_as(path, enforce_file_format=True)
    return paths


def _stored(voxels):
    low, high = float(voxels.min()), float(voxels.max())
    if np.array_equal(voxels, np.rint(voxels.astype(np.float64))):
        for dtype in (np.int16, np.uint16):
            if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
                return voxels.astype(dtype), 1, 0
    slope = (high - low) / 65535 or 1
    return np.rint((voxels.astype(np.float64) - low) / slope).astype(np.uint16), slope, low


def _decimals(numbers):
    return [format_number_as_ds(float(number)) for number in numbers]
