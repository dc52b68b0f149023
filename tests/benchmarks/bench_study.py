"""A warm study, file to risk, on one thread"""

import tempfile
from functools import partial
from pathlib import Path

import nibabel as nib
import torch

import neurorad
from neurorad.core.manifest import SegmenterSettings
from neurorad.launcher import running
from neurorad.settings import Settings
from neurorad.training.unetpp import UNetPlusPlus
from tests.benchmarks.timing import median_ms, print_table, side_by_side_ms
from tests.dicom_series import write_series

MODEL, AGE = "glioma-grade", {"age": 54}


def main(data):
    model = neurorad.load_model(MODEL, device="cpu", threads=1)
    settings = Settings(port=0, jobs=False, device="cpu", threads=1, log_level="warning")
    with tempfile.TemporaryDirectory() as folder, running(settings) as addresses:
        # A test patient's top 19 slices, which is the paper's format.
        small = Path(folder, "flair.nii.gz")
        nib.load(data / "glioma/TCGA_HT_7602/flair.nii.gz").slicer[:, :, -19:].to_filename(small)
        write_series(neurorad.read(small), Path(folder, "dicom"))
        result = model.predict(small, clinical=AGE)
        assert result.risk is not None
        assert result.mask.voxels.shape == (19, 256, 256)

        routes = [
            model,
            *(neurorad.Client(url, model=MODEL) for url in (addresses.rest_url, addresses.grpc_url)),
        ]
        inputs = {
            "19 x 256 x 256, NIfTI": small,
            "19 x 256 x 256, DICOM": Path(folder, "dicom"),
            "182 x 218 x 182, NIfTI": data / "small-lesions/mslesseg-P18/flair.nii.gz",
        }
        times = {
            name: side_by_side_ms([partial(route.predict, flair=path, clinical=AGE) for route in routes])
            for name, path in inputs.items()
        }
        paper_ms = paper_network_ms(neurorad.read(small).voxels)

    print_table(
        ["Input", "In process, ms", "REST, ms", "gRPC, ms", "REST adds, ms", "gRPC adds, ms"],
        [
            [name, local, rest, grpc, rest - local, grpc - local]
            for name, (local, rest, grpc) in times.items()
        ],
    )
    local, rest, _ = next(iter(times.values()))
    print_table(
        ["19 x 256 x 256", "ms", "Speed"],
        [
            ["The paper's network alone (widths 32-512, PyTorch eager, untrained)", paper_ms, "1 x"],
            ["neurorad, file to risk, in process", local, f"{paper_ms / local:.1f} x"],
            [
                "neurorad, file to risk, through the gateway and four services",
                rest,
                f"{paper_ms / rest:.1f} x",
            ],
        ],
    )


@torch.inference_mode()
def paper_network_ms(voxels):
    """Time the forward pass alone, slice by slice, which on a CPU is no slower than batches."""
    torch.set_num_threads(1)
    network = UNetPlusPlus(SegmenterSettings()).eval()
    slices = torch.tensor(voxels[:, None, None], dtype=torch.float32) / 255
    return median_ms(lambda: [network(one) for one in slices], repeats=1)
