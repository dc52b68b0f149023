"""The gRPC API's answers, to and from the types of the Python API."""

from collections.abc import Iterable, Iterator

from google.protobuf.json_format import MessageToDict, ParseDict

from neurorad.core.model_info import ModelInfo
from neurorad.core.result import NOTICE, ModelId, Result, Status
from neurorad.gateway.schema import pack_mask, unpack_mask
from neurorad.rpc import messages
from neurorad.rpc.files import CHUNK_BYTES
from neurorad.rpc.v1 import gateway_pb2 as pb
from neurorad.rpc.v1.types_pb2 import Measurements


def encode_result(result: Result) -> Iterator[pb.PredictResponse]:
    summary = pb.Result(
        status=pb.Status.Value(f"STATUS_{result.status.name}"),
        model_name=result.model.name,
        model_digest=result.model.digest,
        mask_origin=messages.encode_origin(result.mask.origin),
        measurements=Measurements(
            volume_ml=result.volume_ml, count=result.count, features=messages.encode_values(result.features)
        ),
        risk=messages.encode_risk(result.risk) if result.risk else None,
        messages=result.messages,
        timings_ms=messages.encode_values(result.timings_ms),
        notice=NOTICE,
        notes=result.notes,
    )
    mask = pack_mask(result.mask)
    for start in range(0, len(mask), CHUNK_BYTES):
        yield pb.PredictResponse(
            result=None if start else summary, mask_nifti_gz=mask[start : start + CHUNK_BYTES]
        )


def decode_result(stream: Iterable[pb.PredictResponse]) -> Result:
    responses = list(stream)
    summary = responses[0].result
    measured = messages.decode_measurements(summary.measurements)
    mask = b"".join(response.mask_nifti_gz for response in responses)
    return Result(
        status=Status[pb.Status.Name(summary.status).removeprefix("STATUS_")],
        model=ModelId(summary.model_name, summary.model_digest),
        mask=unpack_mask(mask, messages.decode_origin(summary.mask_origin)),
        volume_ml=measured.volume_ml if summary.measurements.HasField("volume_ml") else None,
        count=measured.count,
        features=measured.features,
        risk=messages.decode_risk(summary.risk) if summary.HasField("risk") else None,
        messages=tuple(summary.messages),
        timings_ms=messages.decode_numbers(summary.timings_ms),
        notes=tuple(summary.notes),
    )


def encode_model(model: ModelInfo) -> pb.Model:
    return ParseDict(model.model_dump(mode="json"), pb.Model())


def decode_model(model: pb.Model) -> ModelInfo:
    fields = MessageToDict(model, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)
    figures = [{"low": None, "high": None, **figure} for figure in fields["performance"]]
    clinical = [{**variable, "plausible": variable["plausible"] or None} for variable in fields["clinical"]]
    return ModelInfo.model_validate({"outcome": None, **fields, "clinical": clinical, "performance": figures})
