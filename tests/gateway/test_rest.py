"""The REST API as a caller without our client meets it."""

import base64
import gzip
import socket

import httpx
import nibabel as nib
import numpy as np
import pytest

from neurorad.core.limits import MAX_RAW_BYTES
from tests.stack import TOKEN, metric


def problem(response, status, code):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert (response.json()["status"], response.json()["code"]) == (status, code)
    return response.json()["detail"]


def answer_to_headers_alone(url, *headers):
    """Send a prediction's headers but never its body, and return the status line."""
    lines = [
        "POST /v1/predict HTTP/1.1",
        "Host: test",
        "Content-Type: multipart/form-data; boundary=b",
        *headers,
    ]
    with socket.create_connection((httpx.URL(url).host, httpx.URL(url).port), timeout=20) as connection:
        connection.sendall("\r\n".join([*lines, "", ""]).encode())
        return connection.recv(12).decode()


def test_the_answer_holds_the_mask_and_what_openapi_says(http, flair_file):
    mask_file = flair_file.with_name("mask.nii.gz")
    files = {"flair": ("../../Doe.nii.gz", flair_file.read_bytes()), "mask": mask_file.read_bytes()}
    answer = http.post(
        "/v1/predict", files=files, data={"model": "glioma-grade", "clinical": '{"age": 54}'}
    ).json()
    mask = nib.Nifti1Image.from_bytes(gzip.decompress(base64.b64decode(answer["mask_nifti_gz_base64"])))
    np.testing.assert_array_equal(mask.dataobj, nib.load(mask_file).dataobj)
    np.testing.assert_allclose(mask.affine, nib.load(flair_file).affine, atol=1e-4)

    description = http.get("/openapi.json").json()
    assert {"/v1/predict", "/v1/models"} <= set(description["paths"])
    assert all(path.startswith(("/v1/", "/dicomweb/")) for path in description["paths"])
    schemas = description["components"]["schemas"]
    assert answer.keys() == schemas["Prediction"]["properties"].keys()
    assert list(answer["lesion"]) == list(schemas["Lesion"]["properties"])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"clinical": "age=54"}, "not a JSON object"),
        ({"clinical": "[54]"}, "not a JSON object"),
        ({"clinical": "[" * 50_000}, "not a JSON object"),
        ({"clinical": '{"age": 54, "age": 45}'}, "given twice"),
        ({"clinical": '{"age": [54]}', "model": "glioma-grade"}, "not a number"),
        ({"model": ["a", "b"]}, "twice"),
        ({"maks": "x"}, "not one of flair, mask, t1, bold, bold_json, confounds, alff, reho, model"),
    ],
)
def test_a_bad_field_is_named(http, fields, cause):
    assert cause in problem(
        http.post("/v1/predict", files={"flair": b"x"}, data=fields), 400, "invalid_input"
    )


def test_a_body_without_a_scan_is_refused(http):
    assert "not multipart" in problem(http.post("/v1/predict", json={"flair": "x"}), 400, "invalid_input")
    assert "no `flair`" in problem(http.post("/v1/predict", files={"mask": b"x"}), 400, "invalid_input")


@pytest.mark.parametrize(
    "body", [b"noise", b'--b\r\nContent-Disposition: form-data; name="flair"\r\n\r\nx\r\n--b\r\n']
)
def test_a_body_without_its_closing_boundary_is_refused(http, body):
    response = http.post(
        "/v1/predict", content=body, headers={"content-type": "multipart/form-data; boundary=b"}
    )
    assert "cut off or malformed" in problem(response, 400, "invalid_input")


def test_a_long_field_is_over_the_limit(http):
    problem(
        http.post("/v1/predict", files={"flair": b"x"}, data={"clinical": " " * 70_000}), 413, "over_limit"
    )


def test_the_token_and_a_declared_size_are_checked_before_the_body_is_read(stack):
    assert answer_to_headers_alone(stack.rest_url, "Content-Length: 1000") == "HTTP/1.1 401"
    too_large = f"Content-Length: {MAX_RAW_BYTES + 1}"
    assert (
        answer_to_headers_alone(stack.rest_url, too_large, f"Authorization: Bearer {TOKEN}") == "HTTP/1.1 413"
    )


@pytest.mark.parametrize("authorization", ["", TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN}x", "Bearer"])
def test_every_route_but_the_probes_needs_a_token(http, authorization):
    http.headers["authorization"] = authorization
    for path in ("/v1/models", "/v1/predict", "/openapi.json", "/schema.json", "/livez/x", "/metrics"):
        response = http.get(path)
        problem(response, 401, "invalid_token")
        assert response.headers["www-authenticate"] == "Bearer"
    assert [http.get(path).status_code for path in ("/livez", "/readyz")] == [200] * 2


def test_no_page_of_bentoml_or_fastapi_is_served(http):
    assert "<title>neurorad review</title>" in http.get("/").text
    for path in (
        "/docs",
        "/redoc",
        "/docs.json",
        "/schema.json",
        "/static_content/index.css",
        "/healthz",
    ):
        problem(http.get(path), 404, "invalid_input")


def test_a_wrong_method_is_told_the_right_one(http):
    response = http.get("/v1/predict")
    problem(response, 405, "invalid_input")
    assert response.headers["allow"] == "POST"


def test_metrics_count_requests_and_stages_and_hold_no_path(http, stack):
    bad = {"outcome": "invalid_input"}
    series = [
        ("gateway", "neurorad_request_duration_seconds_count", {"protocol": "rest", "operation": "predict"}),
        ("gateway", "neurorad_request_duration_seconds_count", {"protocol": "rest", "operation": "other"}),
        (
            "gateway",
            "neurorad_stage_duration_seconds_count",
            {"stage": "preprocessing", "timed_by": "gateway"},
        ),
        (
            "preprocessing",
            "neurorad_stage_duration_seconds_count",
            {"stage": "preprocessing", "timed_by": "stage"},
        ),
    ]

    def counts():
        return [
            metric(stack.metrics_urls[service], name, **labels, **bad) for service, name, labels in series
        ]

    before = counts()
    http.post("/v1/predict", files={"flair": b"x"})
    assert "MRN-5550123" not in http.get("/patients/MRN-5550123").text
    assert counts() == [count + 1 for count in before]
    assert "MRN-5550123" not in http.get("/metrics").text
