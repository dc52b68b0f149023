"""Other formats, written by other libraries than our readers."""

import numpy as np
from PIL import Image


def write_pictures(planes, folder, suffix="png"):
    """Number without padding, so that alphabetical order is wrong from the tenth on."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"slice{number}.{suffix}" for number in range(1, len(planes) + 1)]
    for plane, path in zip(planes, paths, strict=True):
        Image.fromarray(np.ascontiguousarray(plane)).save(path, quality=95)
    return paths


def write_nrrd(image, path, **fields):
    """Save a nibabel image in LPS, as 3D Slicer does. A fourth axis becomes Slicer's layers."""
    import nrrd

    voxels, lps = np.asarray(image.dataobj), np.diag([-1, -1, 1, 1]) @ image.affine
    header = {
        "space": "left-posterior-superior",
        "space directions": lps[:3, :3].T,
        "space origin": lps[:3, 3],
    }
    if voxels.ndim == 4:
        voxels = np.moveaxis(voxels, 3, 0)
        header["space directions"] = np.vstack([np.full(3, np.nan), header["space directions"]])
        header |= {"kinds": ["list", *["domain"] * 3], "Segment0_Layer": "0", "Segment1_Layer": "1"}
    nrrd.write(str(path), voxels, header | fields)
    return path


def write_seg(labels, series, path, kind="BINARY", **options):
    """Save (slice, row, column) labels of the files `series`, leaving empty frames out."""
    import highdicom as hd
    import pydicom
    from pydicom.sr.codedict import codes

    sources = [pydicom.dcmread(source) for source in series]
    for source in sources:
        source.PatientBirthDate = source.PatientSex = source.AccessionNumber = source.StudyID = ""
        source.StudyDate = source.StudyTime = ""
    segments = [
        hd.seg.SegmentDescription(number, "lesion", codes.SCT.Tissue, codes.SCT.Lesion, "MANUAL")
        for number in range(1, max(1, int(labels.max())) + 1)
    ]
    pixels = labels.astype(np.float32 if kind == "FRACTIONAL" else np.uint8)
    hd.seg.Segmentation(
        sources, pixels, kind, segments, hd.UID(), 99, hd.UID(), 1, "maker", "model", "1", "1", **options
    ).save_as(path)
    return path
