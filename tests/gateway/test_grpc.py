"""The gRPC API as a caller without our client meets it."""

import grpc
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from neurorad.rpc.v1 import gateway_pb2 as pb
from neurorad.rpc.v1.gateway_pb2_grpc import GatewayServiceStub
from neurorad.rpc.v1.types_pb2 import IMAGE_ROLE_FLAIR, FileChunk
from neurorad.settings import STAGES
from tests.stack import AUTHORIZED

METADATA = tuple(AUTHORIZED.items())


@pytest.fixture
def channel(stack):
    with grpc.insecure_channel(stack.grpc_url.removeprefix("grpc://")) as channel:
        yield channel


def services(channel, metadata=()):
    request = reflection_pb2.ServerReflectionRequest(list_services="")
    (answer,) = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(
        iter([request]), metadata=metadata
    )
    return {service.name for service in answer.list_services_response.service}


def is_serving(channel, service):
    answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service))
    return answer.status == health_pb2.HealthCheckResponse.SERVING


def test_health_is_open_and_reflection_needs_the_token(channel):
    assert is_serving(channel, "")
    assert is_serving(channel, "neurorad.v1.GatewayService")
    assert "neurorad.v1.GatewayService" in services(channel, METADATA)
    with pytest.raises(grpc.RpcError) as refused:
        services(channel)
    assert refused.value.code() is grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize(
    ("stage", "method"), list(zip(STAGES, ["Preprocess", "Segment", "Measure", "Classify"], strict=True))
)
def test_each_stage_reports_health_and_describes_itself(stack, stage, method):
    name = f"neurorad.v1.{stage.title()}Service"
    with grpc.insecure_channel(stack.stages[stage]) as channel:
        assert is_serving(channel, name)
        assert name in services(channel)
        described = DescriptorPool(ProtoReflectionDescriptorDatabase(channel)).FindServiceByName(name)
        assert list(described.methods_by_name) == [method]


SCAN = pb.PredictRequest(chunks=[FileChunk(role=IMAGE_ROLE_FLAIR, data=b"x")])


@pytest.mark.parametrize(
    ("requests", "status", "cause"),
    [
        ([], "INVALID_ARGUMENT", "no message"),
        ([pb.PredictRequest()], "INVALID_ARGUMENT", "no `flair`"),
        ([pb.PredictRequest(chunks=[FileChunk(data=b"x")])], "INVALID_ARGUMENT", "no role"),
        (
            [pb.PredictRequest(chunks=[FileChunk(role=IMAGE_ROLE_FLAIR, continues=True)])],
            "INVALID_ARGUMENT",
            "never started",
        ),
        ([SCAN, pb.PredictRequest(model="glioma-grade")], "INVALID_ARGUMENT", "after the first message"),
        ([pb.PredictRequest(model="other"), SCAN], "NOT_FOUND", "no model named 'other'"),
        ([pb.PredictRequest(clinical=[pb.ClinicalValue(value="1" * 70_000)])], "OUT_OF_RANGE", "limit"),
    ],
)
def test_a_malformed_stream_gets_its_status_and_cause(channel, requests, status, cause):
    with pytest.raises(grpc.RpcError) as refused:
        list(GatewayServiceStub(channel).Predict(iter(requests), metadata=METADATA))
    assert refused.value.code().name == status
    assert cause in refused.value.details()
