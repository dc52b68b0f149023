"""Writing a torch network into a bundle."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
import torch
from safetensors.torch import save
from torch import Tensor, nn

from neurorad.core.onnx import import_onnxruntime

_OPSET = 18  # ONNX Runtime refuses the onnx package's newer default


def to_onnx(
    network: nn.Module, example: Tensor, name: str, free_axes: Sequence[int], outputs: Sequence[str]
) -> bytes:
    """Return the network as an ONNX model with one input, whose `free_axes` take any size."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network.eval(),
            (example,),
            input_names=[name],
            output_names=outputs,
            opset_version=_OPSET,
            dynamic_shapes=(dict.fromkeys(free_axes, torch.export.Dim.AUTO),),
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter records stack traces, and with them paths on the machine that trained.
    for node in model.graph.node:
        del node.metadata_props[:]
    del model.graph.metadata_props[:]
    return bytes(model.SerializeToString())


def to_half_precision(model: bytes) -> bytes:
    """Return an ONNX model that computes in float16, and still takes and gives float32."""
    import_onnxruntime()
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    with warnings.catch_warnings(action="ignore"):  # one for each weight that rounds to nearly 0
        converted = convert_float_to_float16(onnx.load_from_string(model), keep_io_types=True)
    OnnxModel.graph_topological_sort(converted.graph, is_deterministic=True)  # its casts are added last
    return bytes(converted.SerializeToString())


def write_network(onnx_file: Path, model: bytes, weights: Mapping[str, Tensor]) -> None:
    """Write an ONNX model, and beside it the weights for fine-tuning."""
    onnx_file.write_bytes(model)
    onnx_file.with_suffix(".safetensors").write_bytes(
        save({key: value.contiguous() for key, value in weights.items()})
    )
