"""Answers that look like success to our libraries, and are not."""

import asyncio
import json
import ssl
from contextlib import contextmanager, nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from urllib.parse import parse_qs, urlsplit

import pytest
from fastapi import Request

from neurorad.core.errors import DeadlineError, UnavailableError
from neurorad.gateway.jobs.blobs import Bucket
from neurorad.gateway.jobs.fhir import fhir_version
from neurorad.gateway.jobs.routes import _small_body
from neurorad.gateway.pacs.dicomweb import WebPacs
from neurorad.gateway.settings import Fhir, Peer
from tests.deploy.programs import ROOT, run
from tests.pacs.servers import encoded
from tests.pacs.studies import study


@contextmanager
def answering(answer, tls=None):
    """Yield the address of a server that sends `answer(path, query)`, headers and a body, with a 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            url = urlsplit(self.path)
            headers, body = answer(url.path, parse_qs(url.query, keep_blank_values=True))
            self.send_response(200)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        def do_POST(self):
            self.do_GET()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("pages", "sent", "fault"), [(True, 2, ""), (True, 1, "fewer images"), (False, 2, "only some")]
)
def test_a_pull_gets_every_page_of_series_and_every_image(small, pages, sent, fault):
    part = b"--edge\r\nContent-Type: application/dicom\r\n\r\n%b\r\n" % encoded(study(small)[0])

    def answer(path, query):
        if not path.endswith("/series"):
            return {"content-type": "multipart/related; boundary=edge"}, part * sent + b"--edge--"
        offset = int(query.get("offset", [0])[0]) * pages
        series = {
            "0020000E": {"vr": "UI", "Value": [f"2.25.{offset}"]},
            "00201209": {"vr": "IS", "Value": [2]},
        }
        more = {"warning": f"299 pacs: There are {2 - offset} additional results that can be requested"}
        return more if offset < 2 else {}, json.dumps([series]).encode()

    kept = []
    with (
        answering(answer) as address,
        pytest.raises(UnavailableError, match=fault) if fault else nullcontext(),
    ):
        WebPacs(Peer(address=f"http://{address}")).retrieve("2.25.9", kept.append)
        assert len(kept) == 3 * 2


def test_a_bucket_that_refuses_to_delete_a_key_is_noticed(monkeypatch):
    def answer(_, query):
        key = b"<Key>site/job/scan</Key>"
        if "delete" in query:
            return {}, b"<DeleteResult><Error>%b<Code>AccessDenied</Code></Error></DeleteResult>" % key
        return {}, b"<ListBucketResult><Contents>%b<Size>1</Size></Contents></ListBucketResult>" % key

    with answering(answer) as address:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{address}")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(name, "for-the-tests")
        with pytest.raises(UnavailableError, match="kept a job's files"):
            Bucket("s3://jobs/site").remove("job")


def test_a_fhir_servers_certificate_is_checked_however_https_is_spelled(tmp_path):
    run(ROOT / "deploy/certificates.sh", tmp_path, str(tmp_path.stat().st_uid))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "tls.crt", tmp_path / "tls.key")
    with answering(lambda *_: ({}, b'{"fhirVersion": "4.0.1"}'), tls) as address:
        settings = {"url": f"HTTPS://{address}", "patient_system": "urn:patients", "codes": {"c3": "4485-9"}}
        assert fhir_version(Fhir(**settings, ca=tmp_path / "ca.crt")) == "4.0.1"
        with pytest.raises(UnavailableError, match="cannot be reached"):
            fhir_version(Fhir(**settings))


def test_a_json_body_that_never_ends_meets_the_deadline():
    with pytest.raises(DeadlineError):
        asyncio.run(_small_body(Request({"type": "http"}, asyncio.Event().wait), 0.01))
