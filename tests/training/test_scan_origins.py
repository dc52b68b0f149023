import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import neurorad
from neurorad.core.bundle import Bundle
from neurorad.core.volume import ScanOrigin
from neurorad.training.scan_origins import served_scans
from tests.writers import write_pictures


@pytest.mark.parametrize("origins", [(), *((origin,) for origin in ScanOrigin)])
def test_a_risk_is_given_only_for_the_kind_of_scan_that_the_bundle_states(synthetic, tmp_path, origins):
    shipped = neurorad.load_model("glioma-grade").bundle
    classifier = shipped.manifest.classifier.model_copy(update={"scan_origins": origins})
    folder = shutil.copytree(shipped.folder, tmp_path / "model")
    Bundle.seal(folder, shipped.manifest.model_copy(update={"classifier": classifier}))
    image, mask = synthetic[0].axial(), synthetic[1]
    write_pictures(image.voxels.astype(np.uint16), tmp_path / "scan")
    pictures = neurorad.read(tmp_path / "scan", image.geometry.spacing_mm[::-1], "foot-to-head")
    drawn = write_pictures(mask.on(image.geometry).voxels, tmp_path / "mask")
    # Saving pictures as NIfTI does not make a scanner volume of them.
    for origin, scan in ((ScanOrigin.VOLUME, image), (ScanOrigin.PICTURES, pictures.to_nifti())):
        result = neurorad.load_model(folder).predict(scan, drawn, {"age": 54}, slice_order="foot-to-head")
        served = not origins or origin in origins
        assert (result.status == "ok") == served != ("not evaluated on" in " ".join(result.messages))


@pytest.mark.parametrize(
    ("pictures", "part", "served"),
    [(6, "train", ("volume", "pictures")), (5, "train", ("volume",)), (6, "test", ("volume",))],
)
def test_an_origin_needs_three_patients_of_each_outcome_outside_the_test_set(pictures, part, served):
    scans = [("volume", "train")] * 6 + [("pictures", part)] * pictures
    admitted = [
        SimpleNamespace(
            patient=SimpleNamespace(person=number, part=own, outcome=bool(number % 2)),
            found=SimpleNamespace(scan_origin=origin),
        )
        for number, (origin, own) in enumerate(scans)
    ]
    assert served_scans(admitted) == served
