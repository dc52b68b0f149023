"""Studies to send, and reading results back with plain pydicom and DCMTK, not with our code."""

import subprocess
from copy import deepcopy
from itertools import count

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset

from neurorad.core.geometry import Geometry
from neurorad.core.volume import Volume
from tests.dicom_series import datasets
from tests.pacs.servers import encoded, program

# In every name, id and UID, so that a search for them finds any leak.
MARKER, UID_MARKER = "Zyxwv", "2.25.9876501234"
_numbers = count(1)


def new_uid():
    return f"{UID_MARKER}{uid.generate_uid(None)[-24:]}"


def study(volume, **tags):
    """Return the slices of a new patient's FLAIR."""
    number = next(_numbers)
    own = {"PatientName": f"{MARKER}^Test{number}", "PatientID": f"{MARKER}-{number}"}
    own |= {"AccessionNumber": f"{MARKER}{number}", "StudyDate": "20260506", "StudyTime": "101500"}
    own |= {"PatientBirthDate": "19720304", "PatientSex": "F", "SeriesNumber": 3}
    own |= {f"{name}UID": new_uid() for name in ("StudyInstance", "SeriesInstance", "FrameOfReference")}
    slices = datasets(volume, **(own | tags))
    for one in slices:
        one.SOPInstanceUID = new_uid()
    return slices


def same_study(slices):
    keywords = ("PatientName", "PatientID", "StudyInstanceUID", "AccessionNumber")
    return {keyword: slices[0].get(keyword) for keyword in keywords}


def procedure(value):
    code = Dataset()
    code.CodeValue, code.CodingSchemeDesignator, code.CodeMeaning = value, "99LOCAL", "A study protocol"
    return [code]


def halved(volume):
    """Return a scan with pixels twice as wide."""
    voxels = volume.voxels[:, ::2, ::2]
    return Volume(voxels, Geometry(voxels.shape, volume.geometry.affine @ np.diag([1, 2, 2, 1])))


def tilted(volume):
    from scipy.spatial.transform import Rotation

    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler("xyz", (14, -6, 9), degrees=True).as_matrix()
    return Volume(volume.voxels, Geometry(volume.voxels.shape, turn @ volume.geometry.affine))


def enhanced(slices):
    """Return one Enhanced MR file with its frames out of order, and all geometry only in each frame."""
    frames = [slices[index] for index in np.random.default_rng(0).permutation(len(slices))]
    whole = deepcopy(frames[0])
    whole.SOPClassUID, whole.NumberOfFrames = uid.EnhancedMRImageStorage, len(frames)
    whole.PixelData = b"".join(frame.PixelData for frame in frames)
    whole.PerFrameFunctionalGroupsSequence = [Dataset() for _ in frames]
    for sequence, keyword in (
        ("PlanePositionSequence", "ImagePositionPatient"),
        ("PlaneOrientationSequence", "ImageOrientationPatient"),
        ("PixelMeasuresSequence", "PixelSpacing"),
    ):
        for groups, frame in zip(whole.PerFrameFunctionalGroupsSequence, frames, strict=True):
            setattr(groups, sequence, [Dataset({frame[keyword].tag: frame[keyword]})])
        del whole[keyword]
    return [whole]


def only(results, modality, revision=1):
    (found,) = (one for one in of_revision(results, revision) if one.Modality == modality)
    return found


def of_revision(results, revision):
    return [one for one in results if one.SeriesDescription.split()[2] == f"r{revision}"]


def figures(report):
    """Return a structured report's numbers by their meaning."""
    numbers = (item for item in _items(report) if item.ValueType == "NUM")
    return {
        item.ConceptNameCodeSequence[0].CodeMeaning: float(item.MeasuredValueSequence[0].NumericValue)
        for item in numbers
    }


def wording(report):
    return "\n".join(item.TextValue for item in _items(report) if item.ValueType == "TEXT")


def _items(node):
    for item in node.get("ContentSequence", ()):
        yield item
        yield from _items(item)


def lesion_points(seg, sources):
    """Return the centres of a SEG's voxels in RAS, having checked each frame against the image it cites."""
    by_uid, shared = {one.SOPInstanceUID: one for one in sources}, seg.SharedFunctionalGroupsSequence[0]
    axes = np.array(shared.PlaneOrientationSequence[0].ImageOrientationPatient, float).reshape(2, 3)
    spacing = np.array(shared.PixelMeasuresSequence[0].PixelSpacing, float)
    points = []
    for frame, pixels in zip(seg.PerFrameFunctionalGroupsSequence, seg.pixel_array, strict=True):
        (cited,) = frame.DerivationImageSequence[0].SourceImageSequence
        image = position = orientation = measures = by_uid[cited.ReferencedSOPInstanceUID]
        assert (cited.ReferencedSOPClassUID, seg.Rows, seg.Columns) == (
            image.SOPClassUID,
            image.Rows,
            image.Columns,
        )
        if "NumberOfFrames" in image:
            own = image.PerFrameFunctionalGroupsSequence[cited.ReferencedFrameNumber - 1]
            (position,), (orientation,) = own.PlanePositionSequence, own.PlaneOrientationSequence
            (measures,) = own.PixelMeasuresSequence
        corner = np.array(frame.PlanePositionSequence[0].ImagePositionPatient, float)
        np.testing.assert_allclose(corner, position.ImagePositionPatient, atol=0.05)
        np.testing.assert_allclose(axes.ravel(), orientation.ImageOrientationPatient, atol=1e-4)
        np.testing.assert_allclose(spacing, measures.PixelSpacing, atol=1e-6)
        points.append(corner + (np.argwhere(pixels) * spacing) @ axes[::-1])
    return np.concatenate(points) * [-1, -1, 1]


def assert_on_voxels(seg, sources, mask):
    """`mask` is a nibabel image of what the SEG should hold."""
    points = lesion_points(seg, sources)
    indices = (np.c_[points, np.ones(len(points))] @ np.linalg.inv(mask.affine).T)[:, :3]
    assert np.abs(indices - np.rint(indices)).max() < 0.05
    expected = np.argwhere(np.asarray(mask.dataobj))
    assert len(expected) == len(indices) > 0
    assert set(map(tuple, np.rint(indices).astype(int))) == set(map(tuple, expected))


def assert_conformant(results, folder):
    assert results
    for dataset in results:
        (folder / "checked.dcm").write_bytes(encoded(dataset))
        for tool in ("dciodvfy", *["dsrdump"] * (dataset.Modality == "SR")):
            check = subprocess.run(
                [program(tool), folder / "checked.dcm"], capture_output=True, text=True, errors="replace"
            )
            errors = [line for line in check.stderr.splitlines() if line.startswith(("Error", "E:", "F:"))]
            assert (check.returncode, errors) == (0, []), f"{tool} on {dataset.SeriesDescription}"
