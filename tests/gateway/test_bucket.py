"""Not among the PACS tests: s3fs has one thread, which would stay on their private network."""

import pytest

from neurorad.core.errors import UnavailableError
from neurorad.gateway.jobs.blobs import Bucket
from tests.pacs.doubles import answering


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
