import numpy as np
import pytest
import torch
from safetensors.torch import load

from neurorad.classification.classifier import input_row
from neurorad.core.manifest import SegmenterSettings
from neurorad.core.onnx import Runtime, open_session
from neurorad.model import load_model
from neurorad.preprocessing.prepare import prepare
from neurorad.segmentation.view import View
from neurorad.training.classifier import Classifier, Standardiser
from neurorad.training.export import to_onnx
from neurorad.training.fusion import GatedFusion
from neurorad.training.table import Table
from neurorad.training.unetpp import UNetPlusPlus

CPU = Runtime("cpu")


def test_the_default_network_has_the_size_of_the_published_unetpp():
    # The usual UNet++ with widths 32-512 has 9.16 million parameters.
    assert sum(weight.numel() for weight in UNetPlusPlus(SegmenterSettings()).parameters()) == pytest.approx(
        9.16e6, abs=1e4
    )


def test_deep_supervision_reaches_every_weight():
    network = UNetPlusPlus(SegmenterSettings(widths=(4, 8, 8, 8), squeeze_excitation=True))
    heads = network.supervised_logits(torch.rand(2, 1, 16, 24))
    assert [head.shape for head in heads] == [(2, 16, 24)] * 3
    sum(head.sum() for head in heads).backward()
    assert all(weight.grad is not None for weight in network.parameters())


def test_an_exported_network_with_attention_agrees_with_torch_at_another_size():
    torch.manual_seed(0)
    network = UNetPlusPlus(SegmenterSettings(widths=(4, 8, 8), squeeze_excitation=True))
    exported = open_session(
        to_onnx(network, torch.rand(2, 1, 8, 12), "slices", (0, 2, 3), ["probability"]), CPU
    )
    slices = 20 * torch.rand(3, 1, 32, 20)
    with torch.no_grad():
        assert exported.run(None, {"slices": slices.numpy()})[0] == pytest.approx(
            network(slices).numpy(), rel=1e-4
        )


def test_the_shipped_segmenter_agrees_with_torch(synthetic):
    bundle = load_model().bundle
    network = UNetPlusPlus(bundle.manifest.segmenter).eval()
    network.load_state_dict(load(bundle.read("segmenter.safetensors")))
    scan = prepare(synthetic[0])
    image = View.of(scan, bundle.manifest.segmenter).image(scan)
    slices = np.stack([image[:-2], image[1:-1], image[2:]], axis=1)
    with torch.no_grad():
        expected = network(torch.from_numpy(slices)).numpy()
    assert expected.max() > 0.9
    assert (
        np.abs(
            open_session(bundle.read("segmenter.onnx"), CPU).run(None, {"slices": slices})[0] - expected
        ).max()
        < 1e-4
    )


def test_the_shipped_classifier_agrees_with_torch(synthetic):
    model = load_model("glioma-grade")
    result = model.predict(*synthetic, {"age": 54})
    row = input_row(model.bundle.manifest.classifier.inputs, result.features, {"age": 54})[None]
    network = Classifier(Table((), row, None, None, None), GatedFusion(110, 11, 1))
    network.load_state_dict(load(model.bundle.read("classifier.safetensors")))
    assert result.risk.probability == pytest.approx(
        network(torch.from_numpy(row))[0].sigmoid().item(), abs=1e-6
    )


def test_a_missing_input_takes_the_training_median_and_a_constant_one_counts_for_nothing():
    standardise = Standardiser(np.array([[1, 5], [3, 5], [np.nan, 5], [11, 5]], np.float32))
    spread = np.std([1, 3, 3, 11])
    assert standardise(torch.tensor([[np.nan, 9.0]]))[0].tolist() == pytest.approx([(3 - 4.5) / spread, 0])
