"""`make bench-gpu`: checks the GPU path against the CPU's masks, and times it against PyTorch eager.

It needs no reference data. `python -m tests.benchmarks.gpu cpu` rehearses the same steps, briefly, on a CPU.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from safetensors.torch import load

import neurorad
from neurorad.core.manifest import SegmenterSettings
from neurorad.core.onnx import Runtime, open_session
from neurorad.demo.synthetic import synthetic_flair
from neurorad.evaluation.overlap import dice
from neurorad.launcher import running
from neurorad.preprocessing.prepare import prepare
from neurorad.segmentation import gpu
from neurorad.segmentation.segmenter import segment
from neurorad.settings import Settings
from neurorad.training.export import to_half_precision, to_onnx
from neurorad.training.unetpp import UNetPlusPlus
from tests.benchmarks.timing import print_table

CALLERS = 4
VARIANTS = {
    "as served": {},
    "with CUDA graphs": {"enable_cuda_graph": 1},
    "with channels last": {"prefer_nhwc": 1},
}


def main(device):
    real = device == "cuda"
    if real and not (Runtime().tries_gpu and torch.cuda.is_available()):
        sys.exit("This needs a GPU that both ONNX Runtime and torch can use; see docs/gpu.md.")
    if not real:
        gpu.BATCH_SIZES = (1, 2)
    print(
        torch.cuda.get_device_name() if real else "A rehearsal on the CPU: these are not GPU figures.", "\n"
    )
    bundle = neurorad.load_model().bundle
    images = [synthetic_flair(seed)[0] for seed in range(4 if real else 1)]

    scans = map(prepare, images)
    agreement = min(
        dice(*(segment(bundle, scan, Runtime(on)).voxels for on in (device, "cpu"))) for scan in scans
    )
    print(f"Lowest Dice against the CPU's masks, on {len(images)} synthetic scans: {agreement:.4f}\n")

    shipped = UNetPlusPlus(bundle.manifest.segmenter)
    shipped.load_state_dict(load(bundle.read("segmenter.safetensors")))
    networks = {
        "Shipped widths": (shipped, bundle.manifest.segmenter),
        "The paper's widths, untrained": (UNetPlusPlus(SegmenterSettings()), SegmenterSettings()),
    }
    rows = [row for name, pair in networks.items() for row in network_rows(name, *pair, device)]
    print_table(["Network and runtime", "Slices a second", "Speed"], rows)
    gateway_table(images[0], device, studies=200 if real else 4)
    if agreement < 0.99:
        sys.exit("The GPU's masks disagree with the CPU's.")


def network_rows(name, network, settings, device):
    """Both sides take a study of 19 slices from host memory and bring its probabilities back."""
    count, studies = (19, 200) if device == "cuda" else (1, 2)
    study = np.random.default_rng(0).random((count, settings.channels, 256, 256), np.float32)
    example = torch.zeros(2, settings.channels, 64, 96)
    model = to_half_precision(to_onnx(network, example, "slices", (0, 2, 3), ["probability"]))
    network.to(device).eval()

    @torch.inference_mode()
    def eager():
        return network(torch.from_numpy(study).to(device)).cpu().numpy()

    # PyTorch gets whichever of one caller and several suits it.
    baseline = count * max(run(eager, studies, callers)[0] for callers in (1, CALLERS))
    yield [f"{name}, PyTorch eager", baseline, "1 x"]
    for variant, options in VARIANTS.items():
        served = gpu.GpuNetwork(
            open_session(model, Runtime(device, gpu_memory_mb=16384), **options), settings
        )
        assert np.abs(served(study) - eager()).max() < 0.05, f"{name}, {variant}, disagrees with PyTorch"
        # ONNX Runtime allows a session with CUDA graphs only one thread.
        callers = 1 if "enable_cuda_graph" in options else CALLERS
        rate = count * run(lambda served=served: served(study), studies, callers)[0]
        yield [f"{name}, {variant}", rate, f"{rate / baseline:.1f} x"]


def gateway_table(image, device, studies):
    settings = Settings(port=0, jobs=False, device=device, workers=CALLERS, log_level="warning")
    with running(settings) as addresses, neurorad.Client(addresses.grpc_url, model="glioma-grade") as client:
        rate, calls = run(lambda: client.predict(flair=image, clinical={"age": 54}), studies, 2 * CALLERS)
    p50, p99 = np.percentile([ms for ms, _ in calls], [50, 99]).tolist()
    stages = {
        stage: float(np.mean([result.timings_ms[stage] for _, result in calls]))
        for stage in calls[0][1].timings_ms
    }
    print_table(
        ["Through the gateway", "Studies a second", "p50, ms", "p99, ms", "Slowest stage"],
        [[f"{2 * CALLERS} callers", rate, p50, p99, max(stages, key=stages.get)]],
    )
    print_table(["Stage", "Mean ms, with its wait"], stages.items())


def run(work, times, callers):
    """Return calls a second after a warm-up, and each call's milliseconds and answer."""

    def timed(_):
        start = time.perf_counter()
        answer = work()
        return 1000 * (time.perf_counter() - start), answer

    with ThreadPoolExecutor(callers) as pool:
        each = pool.map if callers > 1 else map
        list(each(timed, range(min(times, callers))))
        start = time.perf_counter()
        calls = list(each(timed, range(times)))
        return times / (time.perf_counter() - start), calls


if __name__ == "__main__":
    main(*sys.argv[1:] or ["cuda"])
