"""Maps and bundles for the tests of the network pipeline."""

from contextlib import suppress

import nibabel as nib
import numpy as np
import psutil
import pytest

from neurorad.core.bundle import Bundle, ModelStore
from neurorad.core.errors import BundleError
from neurorad.core.manifest import ClassifierSettings, ClinicalVariable
from neurorad.segmentation.aal import aal_files
from tests.conftest import unavailable

AGE = ClinicalVariable(name="age", unit="year")
WEIGHTS = {"ReHo_Insula_L_mean": 2.0, "ReHo_Precuneus_R_p90": -1.0, "age": 0.05}


@pytest.fixture(scope="session")
def aal():
    """The atlas at 1 mm, as Debian has it."""
    try:
        return nib.load(aal_files()[0])
    except BundleError as error:
        unavailable(str(error))


@pytest.fixture(scope="session")
def reho_file(data, aal):
    """One person's ReHo map from C-PAC."""
    return data / "abide-reho/reho/NYU_0050954_reho.nii.gz"


@pytest.fixture(scope="session")
def raw(data, aal):
    """One person's scans as they left the scanner. The run's sidecar lies beside it."""
    return raw_files(data)


def raw_files(data):
    folder = data / "raw-fmri"
    return {"t1": folder / "sub-02_T1w.nii.gz", "bold": folder / "sub-02_task-oneback_bold.nii.gz"}


def raw_processes(data_dir):
    """Return the raw runs of the services that use this data folder."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            ours = process.environ().get("TMPDIR", "").startswith(str(data_dir))
            found += [process] * (ours and "neurorad.preprocessing.apart" in process.cmdline())
    return found


def risk_bundle(folder, map_origins=None, clinical=(AGE,), **changes):
    """Write a network bundle whose logit is the sum of WEIGHTS times its inputs."""
    import onnx

    folder.mkdir(parents=True)
    graph = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        logistic (float[n, 3] inputs) => (float[n] logit, float[n] outlier)
        <float[3] weights = {{{", ".join(map(str, WEIGHTS.values()))}}}, float median = {{1}}> {{
            blank = IsNaN(inputs)
            filled = Where(blank, median, inputs)
            logit = MatMul(filled, weights)
            outlier = Sub(logit, logit)
        }}""")
    onnx.save(graph, folder / "classifier.onnx")
    classifier = ClassifierSettings(
        outcome="a synthetic outcome",
        inputs=tuple(WEIGHTS),
        clinical=clinical,
        training_mean=(1, 1, 20),
        threshold=0.5,
        outlier_limit=1,
        map_origins=map_origins or {"ReHo": ("supplied",)},
    )
    shipped = ModelStore().by_name("brain-networks").manifest
    return Bundle.seal(
        folder, shipped.model_copy(update={"name": folder.name, "classifier": classifier, **changes})
    )


def cut(path, target, above_mm):
    """Save a map without what lies above a height, as a short stack of slices leaves it."""
    image = nib.load(path)
    voxels = image.get_fdata()
    voxels[:, :, image.affine[2, 3] + image.affine[2, 2] * np.arange(voxels.shape[2]) > above_mm] = 0
    nib.Nifti1Image(voxels, image.affine).to_filename(target)
    return target
