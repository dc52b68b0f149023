import json

import grpc
import httpx
import pytest

from neurorad.rpc.v1.gateway_pb2 import ListModelsRequest
from neurorad.rpc.v1.gateway_pb2_grpc import GatewayServiceStub
from neurorad.settings import STAGES
from tests.stack import AUTHORIZED, served, wait_for


def test_one_request_id_runs_through_the_json_logs_of_all_five_services(flair_file, tmp_path):
    with served(tmp_path, log_format="json") as launcher:

        def entries():
            return [json.loads(line) for line in launcher.log.read_text().splitlines()]

        (ready,) = wait_for(lambda: [entry for entry in entries() if "urls" in entry], timeout_s=180)
        answer = httpx.post(
            f"{ready['urls']['REST']}/v1/predict",
            files={"flair": flair_file.read_bytes()},
            data={"model": "glioma-grade", "clinical": '{"age": 54}'},
            timeout=60,
        )
    ours = [entry for entry in entries() if entry.get("request_id") == answer.headers["x-request-id"]]
    assert [(entry["service"], entry["outcome"]) for entry in ours] == [
        (service, "ok") for service in (*STAGES, "gateway")
    ]


@pytest.mark.parametrize(
    ("offered", "kept"),
    [
        ("7d901ab2-61ab-49b5-a2a5-c16249df0fa7", True),
        ("a67344c0cc4e4bb2b96c9995eef7ab6f", True),
        ("Doe^Jane", False),
    ],
)
def test_a_callers_request_id_is_kept_only_if_it_cannot_name_a_patient(stack, offered, kept):
    refusal = httpx.get(f"{stack.rest_url}/v1/models", headers={"x-request-id": offered})
    with grpc.insecure_channel(stack.grpc_url.removeprefix("grpc://")) as channel:
        metadata = (*AUTHORIZED.items(), ("x-request-id", offered))
        _, call = GatewayServiceStub(channel).ListModels.with_call(ListModelsRequest(), metadata=metadata)
    for given in (refusal.headers["x-request-id"], dict(call.trailing_metadata())["x-request-id"]):
        assert (given == offered) is kept
        assert len(given) >= 32
