import socket
import subprocess
import sys
from threading import Thread

import pytest

import neurorad
from neurorad.core.errors import InputError, TokenError, UnavailableError
from neurorad.rpc.files import Part
from tests.stack import TOKEN


def test_the_token_comes_from_the_environment_unless_given(url, monkeypatch):
    monkeypatch.setenv("NEURORAD_TOKEN", TOKEN)
    assert neurorad.Client(url).models()
    with pytest.raises(TokenError, match="not one of this server's"):
        neurorad.Client(url, token="another").models()


def test_a_refusal_is_heard_in_the_middle_of_a_large_upload(url, tmp_path):
    (tmp_path / "scan").write_bytes(bytes(20 * 2**20))
    with pytest.raises(TokenError, match="needs an API token"):
        neurorad.Client(url, token="").predict(flair=tmp_path / "scan")


def test_the_clients_model_is_used_unless_a_call_names_one(url, flair_file):
    client = neurorad.Client(url, TOKEN, model="glioma-grade")
    study = {"flair": flair_file, "mask": flair_file.with_name("mask.nii.gz")}
    assert client.predict(**study).model.name == "glioma-grade"
    assert client.predict(**study, model="flair-lesions").model.name == "flair-lesions"


def test_a_file_that_is_missing_or_vanishes_is_an_input_error(client, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="does not exist"):
        client.predict(flair=tmp_path / "gone")
    monkeypatch.setattr("neurorad.rpc.files.parts_of", lambda study: [Part("flair", tmp_path / "gone")])
    with pytest.raises(InputError, match="cannot be read"):
        client.predict(flair=tmp_path / "gone")


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_a_server_that_is_not_there_gets_one_sentence(scheme):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(UnavailableError, match="The server cannot be reached"):
            neurorad.Client(f"{scheme}://127.0.0.1:{reserved.getsockname()[1]}").models()


@pytest.mark.parametrize(
    "url", ["", "localhost:8000", "ftp://localhost", "grpc://localhost", "http://localhost:port"]
)
def test_a_malformed_url_is_refused(url):
    with pytest.raises(InputError, match="must look like"):
        neurorad.Client(url)


def test_file_names_are_not_sent_and_a_foreign_answer_is_named(tmp_path):
    scan = tmp_path / "Doe_Jane.nii"
    scan.write_bytes(b"the voxels")
    received = bytearray()

    def record(listener):
        with listener.accept()[0] as connection:
            while not received.endswith(b"\n0\r\n\r\n"):
                received.extend(connection.recv(65536))
            connection.sendall(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        Thread(target=record, args=[listener], daemon=True).start()
        with pytest.raises(UnavailableError, match="HTTP 502"):
            neurorad.Client(f"http://127.0.0.1:{listener.getsockname()[1]}").predict(flair=scan)
    assert b"the voxels" in received
    assert b"Doe" not in received


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("client", "numpy grpc httpx pydantic"),
        ("cli.serve", "numpy grpc pydantic"),
        ("gateway.rest_client", "grpc fastapi bentoml scipy"),
        ("gateway.service", "torch numba onnxruntime"),
        ("preprocessing.service", "torch numba onnxruntime fastapi"),
        ("segmentation.service", "torch numba pydicom fastapi"),
        ("features.service", "torch onnxruntime pydicom fastapi"),
        ("classification.service", "torch numba pydicom fastapi"),
    ],
)
def test_a_module_imports_only_what_it_needs(module, unwanted):
    code = f"import sys, neurorad.{module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not set(unwanted.split()) & set(loaded.split())
