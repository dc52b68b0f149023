"""What keeps a result from being lost, or from going out when it should not."""

import io
import json
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from pydicom import dcmread

from neurorad.core.errors import UnavailableError
from neurorad.gateway.pacs.dicomweb import WebPacs
from neurorad.gateway.settings import Peer
from tests.pacs.servers import encoded
from tests.pacs.studies import study


@pytest.mark.parametrize(
    ("status", "listed", "failures", "delivered"),
    [
        (202, 2, "", True),
        (200, 0, "", True),
        (202, 0, "", False),
        (202, 1, "", False),
        (202, 2, "0008119A", False),
        (200, 2, "00081198", False),
    ],
)
def test_a_stow_answer_must_leave_no_object_in_doubt(small, status, listed, failures, delivered):
    objects = [dcmread(io.BytesIO(encoded(one))) for one in study(small)[:2]]
    taken = [{"00081155": {"vr": "UI", "Value": [one.SOPInstanceUID]}} for one in objects[:listed]]
    answer = {"00081199": {"vr": "SQ", "Value": taken}} if taken else {}
    if failures:
        answer[failures] = {"vr": "SQ", "Value": [{"00081197": {"vr": "US", "Value": [0xC000]}}]}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(status)
            self.send_header("content-type", "application/dicom+json; charset=utf-8")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode() if answer else b"")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.handle_request, daemon=True).start()
        with nullcontext() if delivered else pytest.raises(UnavailableError, match="refused some"):
            WebPacs(Peer(address=f"http://127.0.0.1:{server.server_port}")).send(objects)
